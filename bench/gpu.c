// Checks each workload of bench/workloads.txt on GPU 0 at a reduced size, then times it against a
// device copy. Run it from the top of the source tree, or of a bundle.
//
//   bench_gpu [--check]     --check: only check, at a size that suits compute-sanitizer
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/os/error.h"
#include "runtime/tune/timing.h"
#include "runtime/tune/verify.h"
#include "workload.h"

#define SECONDS 0.3

enum { L2_MULTIPLE = 5, CHECKED_ELEMENTS = 1 << 21, FEW_ELEMENTS = 1 << 15 };

static nf_trial_options options_for(const nf_kernel *kernel, const nf_shape *shape) {
  nf_trial_options options = {.seed = 1, .device = NF_CUDA};
  nf_trial_set_shape(&options, nf_kernel_signature(kernel)->layout, shape);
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
static nf_status check(const workload *w, nf_kernel *kernel, int64_t most_elements,
                       double *bytes_per_element, nf_error *error) {
  nf_trial_options options = options_for(kernel, &w->shape);
  while (elements_of(&options) > most_elements && options.samples * options.positions > 1) {
    int64_t *larger = options.samples > options.positions ? &options.samples : &options.positions;
    *larger = (*larger + 1) / 2;
  }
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

static void print_start(const workload *w, const nf_shape *shape) {
  char text[NF_MAX_RANK * 21] = "";
  for (int i = 0, used = 0; shape && i < shape->rank; i++)
    used += snprintf(text + used, sizeof text - (size_t)used, "%s%" PRId64, i ? "x" : "",
                     shape->extent[i]);
  printf("%2d %-20s %-16s ", w->number, w->kernel, text);
}

static nf_status measure(const workload *w, nf_kernel *kernel, double least_elements,
                         nf_error *error) {
  nf_shape shape = w->shape;
  nf_trial_options options = options_for(kernel, &shape);
  if (!w->decodes) shape.extent[0] *= (int64_t)ceil(least_elements / (double)elements_of(&options));
  options = options_for(kernel, &shape);
  nf_trial *trial;
  nf_status status = nf_trial_open(&trial, kernel, &options, error);
  for (nf_direction direction = NF_FORWARD; !status && direction <= w->last; direction++) {
    nf_timing timing;
    if ((status = nf_trial_time(trial, direction, SECONDS, &timing, error))) break;
    print_start(w, &shape);
    printf("%-8s %9.2f us %6.0f GB/s   copy %9.2f us   %3.0f%% of the copy's speed\n",
           direction == NF_FORWARD ? "forward" : "backward", timing.seconds * 1e6,
           timing.bytes / timing.seconds * 1e-9, timing.copy_seconds * 1e6,
           100 * timing.copy_seconds / timing.seconds);
  }
  nf_trial_close(trial);
  return status;
}

static bool run_workload(const workload *w, const nf_gpu *gpu, bool times) {
  nf_spec *spec;
  nf_kernel *kernel;
  nf_error error;
  double bytes_per_element = 1;
  nf_status status = nf_spec_open(&spec, w->spec, NULL, &error);
  if (!status) status = nf_spec_kernel(spec, w->kernel, &kernel, &error);
  if (!status)
    status = check(w, kernel, times ? CHECKED_ELEMENTS : FEW_ELEMENTS, &bytes_per_element, &error);
  if (!status && times)
    status = measure(w, kernel, L2_MULTIPLE * (double)gpu->l2_bytes / bytes_per_element, &error);
  if (status || !times) {
    print_start(w, NULL);
    printf("%s%s\n", status ? "FAILED: " : "checked", status ? error.message : "");
  }
  nf_spec_close(spec);
  return status == NF_OK;
}

int main(int count, char **words) {
  bool only_checks = count == 2 && strcmp(words[1], "--check") == 0;
  if (count != 1 + only_checks) return fputs("usage: bench_gpu [--check]\n", stderr), 2;
  nf_gpu gpu;
  nf_error error;
  if (nf_gpu_describe(&gpu, 0, &error)) return fprintf(stderr, "%s\n", error.message), 1;
  FILE *list = fopen(WORKLOADS, "r");
  if (!list) return perror(WORKLOADS), 1;
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("%s, sm_%d, %d MiB of L2\n", gpu.name, gpu.architecture, gpu.l2_bytes >> 20);
  if (gpu.simulated) puts("Timing skipped: the driver is the stand-in.");
  int failures = 0;
  for (char line[512]; fgets(line, sizeof line, list);) {
    workload w;
    if (read_workload(line, &w))
      failures += !run_workload(&w, &gpu, !only_checks && !gpu.simulated);
  }
  fclose(list);
  return failures != 0;
}
