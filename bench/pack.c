// What a pack costs a new process: opening one of 100 kernels, planning one and running it.
#include <normforge/pack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"
#include "runtime/aot/export.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/os/files.h"
#include "runtime/os/process.h"
#include "runtime/pack/file.h"
#include "runtime/pack/writer.h"
#include "runtime/tune/timing.h"

enum { KERNELS = 100, REPEATS = 21, WIDTH = 768, PLANS = 10000, MAX_TARGETS = 5 };

static const struct {
  const char *name, *spec, *targets[MAX_TARGETS];
} cases[] = {
    {"forward, one target",
     "kernel 'k' { channels = 768, bias, residual, layer_norm }",
     {"native"}},
    {"backward too, two targets",
     "kernel 'k' { channels = 768, backward = true, bias, residual, layer_norm }",
     {"native", "scalar"}},
    {"and three CUDA targets",
     "kernel 'k' { channels = 768, backward = true, bias, residual, layer_norm }",
     {"native", "scalar", "sm_80", "sm_89", "sm_90"}},
    {"near the most that is hashed",
     "kernel 'k' { shapes = { { 1, 768 }, { 1, 1024 } }, backward = true, rms_norm }",
     {"native", "scalar"}},
};

static nf_error error;

// Compiling 100 kernels would take minutes, so one is stored under 100 names, each with a copy of
// the code.
static void multiply(const nf_pack_file *one, const char *path) {
  static nf_packed_kernel kernels[KERNELS];
  static char names[KERNELS][16];
  int modules = one->module_count;
  nf_pack_item *items = calloc((size_t)modules * KERNELS, sizeof *items);
  nf_packed_code *codes = calloc((size_t)modules, sizeof *codes);
  if (!items || !codes) exit(1);
  for (int m = 0; m < modules; m++)
    must(nf_pack_file_code(one, &one->modules[m], &codes[m], &error), &error);
  for (int k = 0; k < KERNELS; k++) {
    snprintf(names[k], sizeof names[k], "k%d", k);
    kernels[k] = one->kernels[0];
    kernels[k].signature.name = names[k];
    for (int m = 0; m < modules; m++)
      items[k * modules + m] = (nf_pack_item){path, &kernels[k], one->modules[m], codes[m]};
  }
  must(nf_write_pack(path, items, modules * KERNELS, &error), &error);
  for (int m = 0; m < modules; m++) nf_packed_code_free(&codes[m]);
  free(codes);
  free(items);
}

static void make_pack(size_t index) {
  FILE *spec = fopen("one.lua", "w");
  if (!spec || fputs(cases[index].spec, spec) < 0 || fclose(spec) != 0) exit(1);
  nf_export_options options = {(const char *[]){"one.lua"}, .spec_count = 1,
                               .targets = cases[index].targets};
  while (options.target_count < MAX_TARGETS && options.targets[options.target_count])
    options.target_count++;
  must(nf_export_pack("one.pack", &options, &error), &error);
  nf_pack_file file;
  must(nf_pack_file_open(&file, "one.pack", true, &error), &error);
  multiply(&file, "all.pack");
  nf_pack_file_close(&file);
  must(nf_pack_file_open(&file, "all.pack", false, &error), &error);
  printf("%-28s %8d %6.1f", cases[index].name, file.module_count, (double)file.size / 1e6);
  nf_pack_file_close(&file);
}

enum { OPENED, RAN, PLANNED_AGAIN, TIMES };

// What the new process does. It writes its times to its standard output.
static int measure(void) {
  static float tensors[NF_MAX_SLOTS][WIDTH];
  double times[TIMES], start = nf_monotonic_seconds();
  nf_pack *pack;
  nf_kernel *kernel;
  nf_plan plan;
  nf_problem problem = {NF_FORWARD, 1, 1, WIDTH};
  must(nf_pack_open(&pack, "all.pack", &error), &error);
  times[OPENED] = nf_monotonic_seconds() - start;
  must(nf_pack_kernel(pack, "k99", &kernel, &error), &error);
  must(nf_plan_init(&plan, kernel, &problem, &error), &error);
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  for (int slot = 0; slot < nf_kernel_signature(kernel)->slot_count; slot++)
    if (nf_kernel_signature(kernel)->slots[slot].role != NF_SCALAR) args[slot].out = tensors[slot];
  nf_execution execution = {malloc(nf_plan_workspace_bytes(&plan) + 1),
                            nf_plan_workspace_bytes(&plan)};
  must(nf_run(&plan, args, &execution, &error), &error);
  times[RAN] = nf_monotonic_seconds() - start;
  for (int i = 0; i < PLANS; i++) must(nf_plan_init(&plan, kernel, &problem, &error), &error);
  times[PLANNED_AGAIN] = (nf_monotonic_seconds() - start - times[RAN]) / PLANS;
  free(execution.workspace);
  nf_pack_close(pack);
  return write(STDOUT_FILENO, times, sizeof times) != sizeof times;
}

static void in_new_process(double times[TIMES]) {
  int channel[2];
  fflush(stdout);
  if (pipe(channel) != 0) exit(1);
  if (fork() == 0) {
    dup2(channel[1], STDOUT_FILENO);
    execl("/proc/self/exe", "bench_pack", "measure", (char *)NULL);
    _exit(1);
  }
  close(channel[1]);
  if (read(channel[0], times, TIMES * sizeof *times) != TIMES * sizeof *times) exit(1);
  close(channel[0]);
  wait(NULL);
}

int main(int count, char **words) {
  if (count > 1 && strcmp(words[1], "measure") == 0) return measure();
  char folder[] = "/tmp/normforge-pack-XXXXXX";
  if (!mkdtemp(folder) || chdir(folder) != 0) return perror(folder), 1;
  printf("%-28s %8s %6s %9s %13s %16s\n", "a pack of 100 kernels", "modules", "MB", "open, ms",
         "and run, ms", "later plans, ns");
  for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
    double times[TIMES], series[TIMES][REPEATS];
    if (cases[index].targets[2] && nf_nvrtc_open(&(const nf_nvrtc *){0}, 0, NULL)) continue;
    make_pack(index);
    for (int i = 0; i < REPEATS; i++) {
      in_new_process(times);
      for (int which = 0; which < TIMES; which++) series[which][i] = times[which];
    }
    printf(" %9.2f %13.2f %16.0f\n", nf_median(series[OPENED], REPEATS) * 1e3,
           nf_median(series[RAN], REPEATS) * 1e3, nf_median(series[PLANNED_AGAIN], REPEATS) * 1e9);
  }
  nf_remove_tree(folder);
  return 0;
}
