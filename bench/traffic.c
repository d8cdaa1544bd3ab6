// What the CUDA kernels of bench/workloads.txt move and execute, counted on the stand-in driver as
// sm_90 at a reduced row count, and what they cost to compile. Nothing here is a GPU's speed.
//
// Usage: bench_traffic [NUMBER]...   With no number, every workload.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/plan.h"
#include "tests/support/census.h"
#include "workload.h"

enum { ARCHITECTURE = 90, USUAL_ELEMENTS = 1 << 18, LEAST_ROWS = 16, ACCESS_ELEMENTS = 8 };

// In the form of workloads.txt: the widest rows that should move only once.
static const char *const extra_workloads[] = {
    "21 specs/norms.lua layer_norm_f32  2048x16384 FB",
    "22 specs/norms.lua layer_norm_bf16 2048x16384 FB",
};

static const char legend[] =
    "Traffic is 32 bytes for each sector that a warp's instruction touches; no cache is modelled.\n"
    "The minimum reads each full-size input once and writes each full-size output once.\n"
    "  shape    samples x positions x channels, as run\n"
    "  traffic  of the full-size tensors, over the minimum\n"
    "  bytes    the same, counting the bytes that threads ask for instead of sectors\n"
    "  params   traffic of parameters and statistics, as a share of the minimum\n"
    "  work     traffic of the workspace, likewise; with few rows, partial sums weigh more\n"
    "  size     of the workspace at the workload's own shape, as a share of the minimum there\n"
    "  16 B     the share of the full-size bytes that move in 16-byte accesses\n"
    "  instr    PTX instructions for each element, over all lanes\n"
    "  regs     the most registers of any of the module's kernels\n"
    "  compile  seconds of CPU time in NVRTC, with no cache\n";

static void must(nf_status status, const nf_error *error) {
  if (status == NF_OK) return;
  fprintf(stderr, "%s\n", error->message);
  exit(1);
}

static void plan_for(nf_plan *plan, nf_kernel *kernel, const nf_trial_options *shape,
                     nf_direction direction) {
  nf_problem problem = {direction, shape->samples, shape->positions, shape->channels,
                        .device = NF_CUDA};
  nf_error error;
  must(nf_plan_init(plan, kernel, &problem, &error), &error);
}

// Keeps the width, the alignment of a line of positions, and two tiles, so that sums still split.
static nf_trial_options reduced(nf_kernel *kernel, nf_trial_options shape) {
  nf_plan plan;
  plan_for(&plan, kernel, &shape, NF_FORWARD);
  int64_t tile = nf_planned_of(&plan)->module->partition.tile;
  int64_t rows = LEAST_ROWS;
  while (rows < 2 * tile || 2 * rows * shape.channels <= USUAL_ELEMENTS) rows *= 2;
  if (shape.positions > rows) shape.positions = rows - (-shape.positions & (ACCESS_ELEMENTS - 1));
  if (shape.samples > rows / shape.positions) shape.samples = rows / shape.positions;
  return shape;
}

static void print_row(int number, nf_trial *trial, const nf_trial_options *whole,
                      nf_direction direction) {
  const nf_trial_options *run = &trial->options;
  nf_error error;
  run_census counted;
  compile_census compiled;
  must(count_traffic(trial, direction, &counted, &error), &error);
  must(count_resources(trial->kernel, (nf_variant){direction, run->channels}, ARCHITECTURE,
                       &compiled, &error),
       &error);
  int registers = 0;
  for (int i = 0; i < compiled.kernel_count; i++)
    if (compiled.kernels[i].registers > registers) registers = compiled.kernels[i].registers;

  nf_plan plan;
  plan_for(&plan, trial->kernel, whole, direction);
  double rows = (double)(run->samples * run->positions), percent = 100 / counted.minimum;
  double reduction = rows / (double)(whole->samples * whole->positions);
  char shape[64];
  snprintf(shape, sizeof shape, "%" PRId64 "x%" PRId64 "x%" PRId64, run->samples, run->positions,
           run->channels);
  printf("%2d %-19s %c %-11s %7.3f %6.3f %6.1f%% %6.1f%% %5.1f%% %4.0f%% %6.1f %4d %7.2f\n", number,
         nf_kernel_signature(trial->kernel)->name, "FB"[direction], shape,
         counted.full / counted.minimum, counted.accessed / counted.minimum,
         counted.small * percent, counted.workspace * percent,
         (double)nf_plan_workspace(&plan) * reduction * percent,
         100 * counted.wide / counted.accessed,
         counted.instructions / (rows * (double)run->channels), registers, compiled.seconds);
  fflush(stdout);
}

static void measure(const char *line, char **numbers) {
  workload w;
  if (!read_workload(line, &w) || !is_wanted(&w, numbers)) return;
  nf_spec *spec;
  nf_kernel *kernel;
  nf_trial *trial;
  nf_error error;
  must(nf_spec_open(&spec, w.spec, &(nf_jit_options){.target = "sm_90"}, &error), &error);
  must(nf_spec_kernel(spec, w.kernel, &kernel, &error), &error);
  nf_trial_options whole = {.seed = 1, .device = NF_CUDA};
  nf_trial_set_shape(&whole, nf_kernel_signature(kernel)->layout, &w.shape);
  nf_trial_options run = reduced(kernel, whole);
  must(nf_trial_open(&trial, kernel, &run, &error), &error);
  print_row(w.number, trial, &whole, NF_FORWARD);
  if (w.last == NF_BACKWARD) print_row(w.number, trial, &whole, NF_BACKWARD);
  nf_trial_close(trial);
  nf_spec_close(spec);
}

// NVRTC's first compile in a process also pays for its start.
static void start_nvrtc(void) {
  nf_cuda_code code;
  nf_error error;
  must(nf_cuda_compile("__global__ void nothing() {}", ARCHITECTURE, &code, &error), &error);
  free(code.bytes);
}

int main(int count, char **words) {
  setenv("NORMFORGE_LIBCUDA", NF_STANDIN, 1);
  setenv("NF_STANDIN_ARCH", "90", 1);
  FILE *list = chdir(NF_SOURCE_DIR) == 0 ? fopen(WORKLOADS, "re") : NULL;
  if (!list) return perror(NF_SOURCE_DIR "/" WORKLOADS), 1;
  start_nvrtc();
  if (count == 1) puts(legend);
  printf("%-24s %-11s %7s %6s %7s %7s %6s %5s %6s %4s %7s\n", "", "shape", "traffic", "bytes",
         "params", "work", "size", "16 B", "instr", "regs", "compile");
  for (char line[512]; fgets(line, sizeof line, list);) measure(line, words + 1);
  fclose(list);
  for (size_t i = 0; i < sizeof extra_workloads / sizeof *extra_workloads; i++)
    measure(extra_workloads[i], words + 1);
  return 0;
}
