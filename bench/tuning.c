// Tunes each workload in a cache of its own, and then judges the result apart from the tuner: a new
// race of the tuned plan against the default, and a comparison of every byte that they write. The
// default runs twice in that race, which shows the noise. Run it from the top of the source tree.
//
//   bench_tuning [NUMBER...]
#include <math.h>
#include <normforge/openmp.h>
#include <normforge/tune.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "must.h"
#include "runtime/os/files.h"
#include "runtime/tune/timing.h"
#include "workload.h"

#define BUDGET 20.0
#define RACE_SECONDS 0.3

typedef struct {
  const char *cache;
  double log_gains;
  int rows, mismatches;
} tally;

typedef struct {
  const nf_trial *trial;
  const nf_plan *plan;
} runner;

static void run(void *data) {
  const runner *r = data;
  nf_error error;
  must(nf_run(r->plan, r->trial->data.args, &r->trial->execution, &error), &error);
}

static bool write_the_same(const nf_trial *a, const nf_trial *b, nf_direction direction) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (nf_plan_writes(&a->plans[direction], slot) &&
        memcmp(a->regions[slot].data, b->regions[slot].data, a->regions[slot].bytes) != 0)
      return false;
  return true;
}

// Both race on one set of tensors, since where pages lie changes a time as much as tuning does.
static void judge(tally *t, const workload *w, nf_trial *usual, nf_trial *tuned,
                  nf_direction direction, const char *schedule) {
  nf_error error;
  must(nf_trial_run(usual, direction, &error), &error);
  must(nf_trial_run(tuned, direction, &error), &error);
  bool same = write_the_same(usual, tuned, direction);
  bool roomier = tuned->execution.workspace_bytes > usual->execution.workspace_bytes;
  runner runners[] = {{roomier ? tuned : usual, &usual->plans[direction]},
                      {roomier ? tuned : usual, &tuned->plans[direction]}};
  nf_contender race[] = {{run, &runners[0]}, {run, &runners[1]}, {run, &runners[0]}};
  nf_race(race, 3, RACE_SECONDS);
  double before = (race[0].seconds + race[2].seconds) / 2, gain = before / race[1].seconds;
  printf("%2d %-21s %-8s %10.2f %10.2f %6.2f %5.0f%% %-6s %s\n", w->number, w->kernel,
         direction == NF_FORWARD ? "forward" : "backward", before * 1e6, race[1].seconds * 1e6,
         gain, 100 * fabs(race[0].seconds - race[2].seconds) / before, same ? "same" : "DIFFER",
         schedule);
  t->log_gains += log(gain);
  t->rows++;
  t->mismatches += !same;
}

static void measure(tally *t, const workload *w) {
  nf_spec *spec;
  nf_kernel *kernel;
  nf_trial *usual, *tuned;
  nf_error error;
  nf_jit_options jit = {.cache = t->cache, .parallel_for = nf_openmp_parallel_for};
  must(nf_spec_open(&spec, w->spec, &jit, &error), &error);
  must(nf_spec_kernel(spec, w->kernel, &kernel, &error), &error);
  nf_trial_options options = {
      .threads = nf_available_threads(), .parallel_for = jit.parallel_for, .seed = 1};
  nf_trial_set_shape(&options, nf_kernel_signature(kernel), &w->shape);
  must(nf_trial_open(&usual, kernel, &options, &error), &error);
  nf_tune_result results[2];
  for (nf_direction direction = NF_FORWARD; direction <= w->last; direction++) {
    nf_problem problem = {direction, options.samples, options.positions, options.channels,
                          options.threads};
    double share = w->last == NF_FORWARD ? 1 : direction == NF_FORWARD ? 0.4 : 0.6;
    must(nf_tune(kernel, &problem, &(nf_tune_options){share * BUDGET}, &results[direction], &error),
         &error);
  }
  must(nf_trial_open(&tuned, kernel, &options, &error), &error);
  for (nf_direction direction = NF_FORWARD; direction <= w->last; direction++)
    judge(t, w, usual, tuned, direction,
          results[direction].recorded ? results[direction].schedule : "(undecided)");
  nf_trial_close(usual);
  nf_trial_close(tuned);
  nf_spec_close(spec);
}

int main(int count, char **words) {
  (void)count;
  FILE *list = fopen(WORKLOADS, "re");
  if (!list) return perror(WORKLOADS), 1;
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("%-33s %10s %10s %6s %6s %-6s %s\n", "", "default us", "tuned us", "gain", "noise", "bits",
         "changes");
  tally t = {0};
  workload w;
  for (char line[512], cache[PATH_MAX]; fgets(line, sizeof line, list);) {
    if (!read_workload(line, &w) || !is_wanted(&w, words + 1)) continue;
    if (!nf_format_path(cache, "%s/normforge-XXXXXX", nf_temporary_root(0)) || !mkdtemp(cache)) {
      perror(cache);
      exit(1);
    }
    t.cache = cache;
    measure(&t, &w);
    nf_remove_tree(cache);
  }
  fclose(list);
  if (t.rows) printf("geometric mean of the gains: %.3f\n", exp(t.log_gains / t.rows));
  return t.mismatches != 0;
}
