// What the CUDA kernels of bench/workloads.txt move and execute, counted on the stand-in driver as
// sm_90 at a reduced row count, and what they cost to compile. Nothing here is a GPU's speed.
//
// Usage: bench_traffic [NUMBER]...   With no number, every workload.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "must.h"
#include "runtime/core/planned.h"
#include "tests/support/census.h"
#include "workload.h"

enum { ARCHITECTURE = 90, USUAL_ELEMENTS = 1 << 18, LEAST_ROWS = 16, ACCESS_ELEMENTS = 8 };

// An H100 has 132 multiprocessors of 128 lanes, at about 1.7 GHz, and moves about 3 TB/s.
#define INSTRUCTIONS_PER_BYTE (132 * 128 * 1.7e9 / 3e12)

// Of a multiprocessor of sm_90, which has four schedulers.
enum {
  SCHEDULERS = 4,
  LANE_REGISTERS = 512,
  MOST_WARPS = 64,
  MOST_BLOCKS = 32,
  SHARED_BYTES = 228 * 1024
};
enum { WARP = 32, REGISTER_QUANTUM = 8, RESERVED_BYTES = 1024 };

// In the form of workloads.txt: the widest rows that should move only once.
static const char *const extra_workloads[] = {
    "101 specs/norms.lua layer_norm_f32  2048x16384 FB",
    "102 specs/norms.lua layer_norm_bf16 2048x16384 FB",
    "103 specs/norms.lua layer_norm_bf16 2048x18432 FB",
};

static const char legend[] =
    "Traffic is 32 bytes for each sector that a warp's instruction touches; no cache is modelled.\n"
    "The minimum reads each full-size input once and writes each full-size output once.\n"
    "  shape    samples x positions x channels, as run\n"
    "  traffic  of the full-size tensors, over the minimum\n"
    "  params   traffic of parameters and statistics, as a share of the minimum\n"
    "  work     traffic of the workspace, likewise; with few rows, partial sums weigh more\n"
    "  size     of the workspace at the workload's own shape, as a share of the minimum there\n"
    "  16 B     the share of the full-size bytes that move in 16-byte accesses\n"
    "  instr    PTX instructions for each element: 32 for each that a warp issues. Folding\n"
    "           kernels are left out: their work does not grow with the rows\n"
    "  f64      those of them that compute in f64, or convert to or from it\n"
    "  issue    the instructions, over what an H100 can issue while it moves the minimum\n"
    "  spill    the most bytes of local memory of any of the module's kernels\n"
    "  warps    the fewest that fit a multiprocessor, of any kernel that walks the tensors\n"
    "  compile  seconds of CPU time in NVRTC, with no cache\n";

static void plan_for(nf_plan *plan, nf_kernel *kernel, const nf_trial_options *shape,
                     nf_direction direction) {
  nf_problem problem = {direction, shape->samples, shape->positions, shape->channels,
                        .device = NF_CUDA};
  nf_error error;
  must(nf_plan_init(plan, kernel, &problem, &error), &error);
}

// Keeps the width, the alignment of a line of positions, and two chunks, so that sums still split.
static nf_trial_options reduced(nf_kernel *kernel, nf_trial_options shape) {
  nf_plan plan;
  plan_for(&plan, kernel, &shape, NF_FORWARD);
  int64_t tile = nf_planned_of(&plan)->geometry.step[NF_POSITION];
  int64_t rows = LEAST_ROWS;
  while (rows < 2 * tile || 2 * rows * shape.channels <= USUAL_ELEMENTS) rows *= 2;
  if (shape.positions > rows) shape.positions = rows - (-shape.positions & (ACCESS_ELEMENTS - 1));
  if (shape.samples > rows / shape.positions) shape.samples = rows / shape.positions;
  return shape;
}

static int least(int a, int b) { return a < b ? a : b; }

static int resident_warps(const nf_phase *phase, int registers) {
  int warps = (phase->block[0] * phase->block[1] + WARP - 1) / WARP;
  int allotted = (registers + REGISTER_QUANTUM - 1) & -REGISTER_QUANTUM;
  int room = least(LANE_REGISTERS / allotted * SCHEDULERS, MOST_WARPS);
  return warps * least(least(room / warps, MOST_BLOCKS),
                       SHARED_BYTES / (phase->shared_bytes + RESERVED_BYTES));
}

static bool is_in_use(const nf_planned *plan, const nf_phase *phase, const char *kernel) {
  size_t length = strlen(phase->kernel);
  return strncmp(kernel, phase->kernel, length) == 0 &&
         strcmp(kernel + length, plan->may_align ? NF_ALIGNED_SUFFIX : "") == 0;
}

static void print_resources(const nf_planned *plan, const compile_census *compiled) {
  const nf_module *module = plan->module;
  int spilt = 0, warps = MOST_WARPS;
  for (int i = 0; i < compiled->kernel_count; i++) {
    const nf_kernel_usage *usage = &compiled->kernels[i];
    if (usage->local_bytes > spilt) spilt = usage->local_bytes;
    for (const nf_phase *phase = module->phases; phase < module->phases + module->phase_count;
         phase++)
      if (!phase->finishing && is_in_use(plan, phase, usage->name))
        warps = least(warps, resident_warps(phase, usage->registers));
  }
  printf(" %5d %5d %7.2f\n", spilt, warps, compiled->seconds);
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
  nf_plan plan;
  plan_for(&plan, trial->kernel, whole, direction);
  double rows = (double)(run->samples * run->positions), percent = 100 / counted.minimum;
  double reduction = rows / (double)(whole->samples * whole->positions);
  double elements = rows * (double)run->channels;
  char shape[64];
  snprintf(shape, sizeof shape, "%" PRId64 "x%" PRId64 "x%" PRId64, run->samples, run->positions,
           run->channels);
  printf("%3d %-21s %c %-11s %7.2f %5.0f%% %4.0f%% %4.0f%% %4.0f%% %6.1f %5.2f %5.2f", number,
         nf_kernel_signature(trial->kernel)->name, "FB"[direction], shape,
         counted.full / counted.minimum, counted.small * percent, counted.workspace * percent,
         (double)nf_plan_workspace_bytes(&plan) * reduction * percent,
         100 * counted.wide / counted.accessed, counted.instructions / elements,
         counted.f64 / elements, counted.instructions / counted.minimum / INSTRUCTIONS_PER_BYTE);
  print_resources(nf_planned_of(&plan), &compiled);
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
  nf_trial_set_shape(&whole, nf_kernel_signature(kernel), &w.shape);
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
  printf("%-27s shape       traffic params  work  size  16 B  instr   f64 issue spill warps "
         "compile\n",
         "");
  for (char line[512]; fgets(line, sizeof line, list);) measure(line, words + 1);
  fclose(list);
  for (size_t i = 0; i < sizeof extra_workloads / sizeof *extra_workloads; i++)
    measure(extra_workloads[i], words + 1);
  return 0;
}
