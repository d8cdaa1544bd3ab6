// normforge bench.
#include <math.h>
#include <stdio.h>

#include "cli.h"
#include "runtime/tune/timing.h"

enum { BAR_WIDTH = 20 };

static void print_row(const chosen_kernel *chosen, const char *shape, const char *target,
                      nf_direction direction, nf_timing timing, bool first) {
  if (first) {
    printf("%-26s %-16s %-11s %-8s %11s %7s  %-10s  share of that floor", "kernel", "shape",
           "target", "pass", "time (us)", "GB/s", "bound by");
    if (nf_spec_target(chosen->spec)->device == NF_CPU)
      printf(", %d thread%s", chosen->given->threads, chosen->given->threads == 1 ? "" : "s");
    putchar('\n');
  }
  double share = nf_floor_of(&timing) / timing.seconds;
  int decimals = timing.seconds < 1e-5 ? 2 : timing.seconds < 1e-3;
  const char *bound = timing.arithmetic_seconds > timing.copy_seconds ? "arithmetic" : "copy";
  printf("%-26s %-16s %-11s %-8s %11.*f %7.1f  %-10s  ", chosen->definition->signature.name, shape,
         target, nf_direction_words[direction], decimals, timing.seconds * 1e6,
         timing.bytes / timing.seconds * 1e-9, bound);
  for (int cell = 0; cell < BAR_WIDTH; cell++)
    fputs(cell < lround(share * BAR_WIDTH) ? "█" : "░", stdout);
  printf(" %3.0f%%\n", share * 100);
}

// Names are identifiers, so nothing needs escaping.
static void print_object(const chosen_kernel *chosen, const char *shape, const char *target,
                         nf_direction direction, nf_timing timing, bool first) {
  printf("%s\n  {\"kernel\": \"%s\", \"shape\": \"%s\", \"target\": \"%s\", \"pass\": \"%s\", "
         "\"threads\": %d, "
         "\"bytes\": %.0f, \"seconds\": %.6g, \"copy_seconds\": %.6g, "
         "\"arithmetic_seconds\": %.6g}",
         first ? "[" : ",", chosen->definition->signature.name, shape, target,
         nf_direction_words[direction], chosen->given->threads, timing.bytes, timing.seconds,
         timing.copy_seconds, timing.arithmetic_seconds);
}

static int bench_trial(const chosen_kernel *chosen, nf_trial *trial, const char *shape) {
  int *rows = chosen->data;
  for (int direction = NF_FORWARD; direction <= chosen->definition->signature.backward;
       direction++) {
    nf_timing timing;
    nf_error error;
    if (nf_trial_time(trial, chosen->definition, direction, chosen->given->seconds, &timing,
                      &error))
      return fail("%s at %s: %s", chosen->definition->signature.name, shape, error.message);
    (chosen->given->json ? print_object : print_row)(
        chosen, shape, target_of(chosen, trial, direction), direction, timing, (*rows)++ == 0);
    fflush(stdout);
  }
  return SUCCEEDED;
}

static int bench_kernel(const chosen_kernel *chosen) {
  return for_each_trial(chosen, 0, bench_trial);
}

int command_bench(const options *given) {
  int rows = 0, result = for_each_kernel(given, bench_kernel, &rows);
  if (given->json && rows) puts("\n]");
  return result;
}
