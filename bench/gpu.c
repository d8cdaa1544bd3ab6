// Checks workloads of bench/workloads.txt on GPU 0 at a reduced size, then times them against the
// faster of the driver's memcpy and a copy kernel. It prints the rows of a Markdown table. Run it
// from the top of the source tree, or of a bundle.
//
//   bench_gpu [--check | --wait] [NUMBER...]
//
//   --check   only check, at a size that suits compute-sanitizer
//   --wait    before timing a workload, print "ready" and read a line
//
// On the stand-in driver it does all the same at the smaller size, and prints no times.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "copy_kernel.h"
#include "runtime/os/error.h"
#include "runtime/tune/timing.h"
#include "runtime/tune/verify.h"
#include "workload.h"

#define SECONDS 0.3

enum { L2_MULTIPLE = 5, CHECKED_ELEMENTS = 1 << 21, FEW_ELEMENTS = 1 << 15 };
enum { RAGGED_FROM = 1024, EXTRA_ROWS = 4, MOST_SHAPES = 3 }; // as in bench/suite/workloads.py

typedef enum { TIMES, ONLY_CHECKS, WAITS } mode;

static nf_trial_options options_for(const nf_kernel *kernel, const nf_shape *shape) {
  nf_trial_options options = {.seed = 1, .device = NF_CUDA};
  nf_trial_set_shape(&options, nf_kernel_signature(kernel), shape);
  return options;
}

static int64_t elements_of(const nf_trial_options *options) {
  return options->samples * options->positions * options->channels;
}

static nf_status verify(nf_trial *trial, nf_direction direction, nf_error *error) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count = 0;
  nf_status status = nf_trial_run(trial, direction, error);
  if (!status) status = nf_trial_verify(trial, direction, verdicts, &count, error);
  for (const nf_verdict *v = verdicts; v < verdicts + count; v++)
    if (v->wrong)
      return NF_REPORT(error, NF_ERROR_SYSTEM, "%s has %" PRId64 " of %" PRId64 " wrong",
                       nf_kernel_signature(trial->kernel)->slots[v->slot].name, v->wrong,
                       v->elements);
  return status;
}

// The width stays, so the module that is checked is the one that is timed.
static void shrink(nf_trial_options *options, int64_t most_elements) {
  while (elements_of(options) > most_elements && options->samples * options->positions > 1) {
    int64_t *rows = options->samples > options->positions ? &options->samples : &options->positions;
    *rows = (*rows + 1) / 2;
  }
}

static nf_status check(const workload *w, nf_kernel *kernel, int64_t most_elements,
                       double *bytes_per_element, nf_error *error) {
  nf_trial_options options = options_for(kernel, &w->shape);
  shrink(&options, most_elements);
  nf_trial *trial;
  nf_status status = nf_trial_open(&trial, kernel, &options, error);
  for (nf_direction direction = NF_FORWARD; !status && direction <= w->last; direction++)
    status = verify(trial, direction, error);
  if (!status) // of the full-size tensors: the parameters do not grow with the rows
    *bytes_per_element =
        floor(nf_trial_minimum_bytes(trial, NF_FORWARD) / (double)elements_of(&options));
  nf_trial_close(trial);
  return status;
}

// One that outgrows the L2 cache; and for many rows, those of the list and a few more than those.
static int choose_shapes(const workload *w, double growth, nf_shape *shapes) {
  for (int i = 0; i < MOST_SHAPES; i++) shapes[i] = w->shape;
  if (!w->decodes) shapes[0].extent[0] *= (int64_t)ceil(growth);
  if (w->shape.rank != 2 || w->shape.extent[0] < RAGGED_FROM) return 1;
  int count = growth > 1 ? 3 : 2;
  shapes[count - 1].extent[0] += EXTRA_ROWS;
  return count;
}

static nf_status measure(const workload *w, const nf_shape *shape, nf_trial *trial,
                         nf_direction direction, nf_error *error) {
  nf_timing timing = {.bytes = nf_trial_minimum_bytes(trial, direction)};
  double by_kernel, seconds = trial->gpu.simulated ? 1e-9 : SECONDS;
  nf_status status = nf_gpu_race(trial, direction, seconds, &timing, error);
  if (!status) status = time_copy_kernel(&trial->gpu, timing.bytes, &by_kernel, error);
  if (status) return status;
  printf("| %d | %s | ", w->number, w->kernel);
  for (int i = 0; i < shape->rank; i++) printf("%s%" PRId64, i ? "x" : "", shape->extent[i]);
  printf(" | %s |", direction == NF_FORWARD ? "forward" : "backward");
  if (trial->gpu.simulated)
    puts(" | | | | |");
  else
    printf(" %.2f | %.0f | %.2f | %.2f | %.0f%% |\n", timing.seconds * 1e6,
           timing.bytes / timing.seconds * 1e-9, timing.copy_seconds * 1e6, by_kernel * 1e6,
           100 * fmin(timing.copy_seconds, by_kernel) / timing.seconds);
  return NF_OK;
}

static nf_status time_workload(const workload *w, nf_kernel *kernel, const nf_gpu *gpu,
                               double bytes_per_element, mode how, nf_error *error) {
  nf_trial_options options = options_for(kernel, &w->shape);
  double bytes = bytes_per_element * (double)elements_of(&options);
  nf_shape shapes[MOST_SHAPES];
  nf_trial *trials[MOST_SHAPES] = {0};
  int count = choose_shapes(w, L2_MULTIPLE * (double)gpu->l2_bytes / bytes, shapes);
  nf_status status = NF_OK;
  for (int i = 0; !status && i < count; i++) {
    options = options_for(kernel, &shapes[i]);
    options.repeats = true;
    if (gpu->simulated) shrink(&options, FEW_ELEMENTS);
    status = nf_trial_open(&trials[i], kernel, &options, error);
    for (nf_direction direction = NF_FORWARD; !status && direction <= w->last; direction++)
      status = nf_trial_run(trials[i], direction, error);
  }
  if (!status && how == WAITS) {
    puts("ready");
    for (int letter = 0; letter != '\n' && letter != EOF;) letter = getchar();
  }
  for (int i = 0; i < count; i++) {
    for (nf_direction direction = NF_FORWARD; !status && direction <= w->last; direction++)
      status = measure(w, &shapes[i], trials[i], direction, error);
    nf_trial_close(trials[i]);
  }
  return status;
}

static bool run_workload(const workload *w, const nf_gpu *gpu, mode how) {
  nf_spec *spec;
  nf_kernel *kernel;
  nf_error error;
  double bytes_per_element = 1;
  int64_t checked = how == ONLY_CHECKS || gpu->simulated ? FEW_ELEMENTS : CHECKED_ELEMENTS;
  nf_status status = nf_spec_open(&spec, w->spec, NULL, &error);
  if (!status) status = nf_spec_kernel(spec, w->kernel, &kernel, &error);
  if (!status) status = check(w, kernel, checked, &bytes_per_element, &error);
  if (!status && how != ONLY_CHECKS)
    status = time_workload(w, kernel, gpu, bytes_per_element, how, &error);
  if (status || how == ONLY_CHECKS)
    printf("%d %s: %s\n", w->number, w->kernel, status ? error.message : "checked");
  nf_spec_close(spec);
  return status == NF_OK;
}

int main(int count, char **words) {
  const char *first = count > 1 ? words[1] : "";
  mode how = !strcmp(first, "--check") ? ONLY_CHECKS : !strcmp(first, "--wait") ? WAITS : TIMES;
  if (how == TIMES && *first == '-')
    return fputs("usage: bench_gpu [--check | --wait] [NUMBER...]\n", stderr), 2;
  nf_gpu gpu;
  nf_error error;
  if (nf_gpu_describe(&gpu, 0, &error)) return fprintf(stderr, "%s\n", error.message), 1;
  FILE *list = fopen(WORKLOADS, "r");
  if (!list) return perror(WORKLOADS), 1;
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("%s, sm_%d, %d MiB of L2\n", gpu.name, gpu.architecture, gpu.l2_bytes >> 20);
  if (how != ONLY_CHECKS)
    puts("| # | Kernel | Shape | Pass | µs | GB/s | memcpy | Copy kernel | Share of the faster |\n"
         "| --- | --- | --- | --- | ---: | ---: | ---: | ---: | ---: |");
  int failures = 0;
  for (char line[512]; fgets(line, sizeof line, list);) {
    workload w;
    if (read_workload(line, &w) && is_wanted(&w, words + 1 + (how != TIMES)))
      failures += !run_workload(&w, &gpu, how);
  }
  fclose(list);
  return failures != 0;
}
