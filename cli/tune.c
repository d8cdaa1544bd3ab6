// normforge tune.
#include <math.h>
#include <normforge/openmp.h>
#include <normforge/tune.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "runtime/os/interruption.h"
#include "runtime/os/process.h"

enum { BAR_WIDTH = 20 };

// Backward takes longer to compile and to run. It also gets whatever forward leaves.
#define FORWARD_SHARE 0.4

// The signal that asked to stop. A handler has no other way to say so.
static volatile sig_atomic_t interruption;

static void interrupt(int number) { interruption = number; }

static bool was_signalled(void *unused) {
  (void)unused;
  return interruption;
}

typedef struct {
  const chosen_kernel *chosen;
  const char *shape;
  nf_direction direction;
  double start;
  int drawn; // the bar's percentage, or -1 if there is no bar on the screen
} job;

// Rows wait here, so that the table comes whole and after the bar.
typedef struct {
  FILE *rows;
  int count;
} table;

// ---- Output

static bool show_progress(void *data, double spent) {
  (void)spent; // the bar covers both directions
  job *j = data;
  double share = fmin((nf_monotonic_seconds() - j->start) / j->chosen->given->budget, 1);
  if (lround(100 * share) != j->drawn && isatty(STDERR_FILENO)) {
    j->drawn = (int)lround(100 * share);
    fputs("\r\033[K", stderr);
    for (int cell = 0; cell < BAR_WIDTH; cell++)
      fputs(cell < lround(share * BAR_WIDTH) ? "█" : "░", stderr);
    fprintf(stderr, " %3d%%  %.24s %.16s %s", j->drawn, j->chosen->definition->signature.name,
            j->shape, nf_direction_words[j->direction]);
  }
  return true;
}

static void erase_bar(job *j) {
  if (j->drawn >= 0) fputs("\r\033[K", stderr);
  j->drawn = -1;
}

static const char *verdict_of(const nf_tune_result *result) {
  if (*result->schedule) return result->schedule;
  if (result->recorded) return "(the default)";
  return result->stopped ? "(interrupted)" : "(not decided: raise --budget)";
}

static void print_row(FILE *to, const job *j, const nf_tune_result *result, bool first) {
  if (first)
    fprintf(to, "%-26s %-16s %-11s %-8s %12s %11s %8s %5s  schedule\n", "kernel", "shape", "target",
            "pass", "default (us)", "tuned (us)", "speed-up", "timed");
  fprintf(to, "%-26s %-16s %-11s %-8s ", j->chosen->definition->signature.name, j->shape,
          j->chosen->target, nf_direction_words[j->direction]);
  int digits = result->seconds < 1e-5 ? 2 : result->seconds < 1e-3;
  if (result->seconds > 0)
    fprintf(to, "%12.*f %11.*f %7.2fx", digits, result->default_seconds * 1e6, digits,
            result->seconds * 1e6, result->default_seconds / result->seconds);
  else
    fprintf(to, "%12s %11s %8s", "-", "-", "-");
  fprintf(to, " %5d  %s\n", result->timed, verdict_of(result));
  if (result->reordered_seconds > 0)
    fprintf(to, "  with invariant = false, %s would be %.2fx as fast again\n",
            result->reordered_schedule, result->seconds / result->reordered_seconds);
}

// Names are identifiers, so nothing needs escaping.
static void print_object(FILE *to, const job *j, const nf_problem *problem,
                         const nf_tune_result *result, bool first) {
  fprintf(to,
          "%s\n  {\"kernel\": \"%s\", \"shape\": \"%s\", \"target\": \"%s\", \"pass\": \"%s\", "
          "\"threads\": %d, \"default_seconds\": %.6g, \"seconds\": %.6g, \"noise\": %.3g, "
          "\"schedule\": \"%s\", \"reordered_seconds\": %.6g, \"reordered_schedule\": \"%s\", "
          "\"timed\": %d, \"spilled\": %d, \"wrong\": %d, \"recorded\": %s}",
          first ? "[" : ",", j->chosen->definition->signature.name, j->shape, j->chosen->target,
          nf_direction_words[j->direction], problem->threads, result->default_seconds,
          result->seconds, result->noise, result->schedule, result->reordered_seconds,
          result->reordered_schedule, result->timed, result->spilled, result->wrong,
          result->recorded ? "true" : "false");
}

// ---- Tuning

static int tune_direction(job *j, nf_problem problem, double seconds) {
  const chosen_kernel *chosen = j->chosen;
  const char *name = chosen->definition->signature.name;
  const nf_tune_options setup = {seconds, nf_openmp_parallel_for, NULL, show_progress, j};
  nf_tune_result result;
  nf_error error;
  problem.direction = j->direction;
  nf_status status = nf_tune(chosen->kernel, &problem, &setup, &result, &error);
  erase_bar(j);
  if (status && interruption)
    result.stopped = true;
  else if (status)
    return fail("%s at %s: %s", name, j->shape, error.message);
  table *results = chosen->data;
  if (chosen->given->json)
    print_object(results->rows, j, &problem, &result, results->count++ == 0);
  else
    print_row(results->rows, j, &result, results->count++ == 0);
  if (result.wrong)
    fprintf(stderr,
            "warning: %s at %s: %d schedules gave wrong results and were dropped, which is a bug "
            "in normforge or the compiler\n",
            name, j->shape, result.wrong);
  return SUCCEEDED;
}

static int tune_shape(const chosen_kernel *chosen, const nf_trial_options *size, const char *shape,
                      void *data) {
  (void)data;
  const nf_problem problem = {.samples = size->samples,
                              .positions = size->positions,
                              .channels = size->channels,
                              .threads = size->device == NF_CPU ? size->threads : 1,
                              .device = size->device};
  job j = {chosen, shape, NF_FORWARD, nf_monotonic_seconds(), -1};
  double budget = chosen->given->budget;
  bool backward = chosen->definition->signature.backward;
  if (interruption) return SUCCEEDED;
  int result = tune_direction(&j, problem, backward ? FORWARD_SHARE * budget : budget);
  if (result || !backward || interruption) return result;
  j.direction = NF_BACKWARD;
  return tune_direction(&j, problem, fmax(j.start + budget - nf_monotonic_seconds(), 1e-6));
}

static int tune_kernel(const chosen_kernel *chosen) {
  return for_each_shape(chosen, tune_shape, NULL);
}

// A second signal ends the program at once. One that was ignored, as in the background, stays so.
static void catch_signal(int number) {
  struct sigaction before;
  struct sigaction action = {.sa_handler = interrupt, .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
  if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
    sigaction(number, &action, NULL);
}

int command_tune(const options *given) {
  char *text = NULL;
  size_t size;
  table results = {open_memstream(&text, &size)};
  if (!results.rows) return fail("out of memory");
  catch_signal(SIGINT);
  catch_signal(SIGTERM);
  nf_watch watch = {was_signalled};
  nf_begin_watch(&watch);
  int result = for_each_kernel(given, tune_kernel, &results);
  nf_end_watch(&watch);
  if (given->json && results.count) fputs("\n]\n", results.rows);
  if (fclose(results.rows) == 0 && text)
    fputs(text, stdout);
  else
    result = fail("out of memory");
  free(text);
  if (!interruption) return result;
  fail("interrupted; what was found is recorded");
  raise(interruption); // so that a shell's loop stops too
  return FAILED;
}
