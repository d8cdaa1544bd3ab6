// What it costs to get to a kernel: the first call of a new process on a cold and on a warm cache,
// and what nf_run adds to the generated function.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/core/plan.h"
#include "runtime/jit/timing.h"

enum { REPEATS = 5 };

static const struct {
  const char *name, *text;
  nf_direction direction;
} kernels[] = {
    {"LayerNorm f32", "kernel 'k' { layer_norm }"},
    {"LayerNorm f32, backward", "kernel 'k' { backward = true, layer_norm }", NF_BACKWARD},
    {"residual, output, RMSNorm bf16",
     "kernel 'k' { dtype = 'bf16', residual, output 'sum', rms_norm }"},
    {"bias, dropout, residual, LayerNorm bf16",
     "kernel 'k' { dtype = 'bf16', bias, dropout(0.1), residual, layer_norm }"},
    {"GroupNorm, SiLU f16", "kernel 'k' { dtype = 'f16', group_norm(32), silu }"},
};

static void must(nf_status status, const nf_error *error) {
  if (status == NF_OK) return;
  fprintf(stderr, "%s\n", error->message);
  exit(1);
}

// From the spec's text to the end of a run.
static double first_call(int index, const char *cache) {
  static float tensors[NF_MAX_SLOTS][768];
  double start = nf_monotonic_seconds();
  nf_spec *spec;
  nf_plan plan;
  nf_error error;
  must(nf_spec_parse(&spec, kernels[index].text, NULL, &(nf_jit_options){.cache = cache}, &error),
       &error);
  nf_kernel *kernel = nf_spec_kernel_at(spec, 0);
  must(nf_plan_init(&plan, kernel, &(nf_problem){kernels[index].direction, 1, 1, 768}, &error),
       &error);
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  for (int slot = 0; slot < nf_kernel_signature(kernel)->slot_count; slot++)
    if (nf_kernel_signature(kernel)->slots[slot].role != NF_SCALAR) args[slot].out = tensors[slot];
  nf_execution execution = {malloc(nf_plan_workspace(&plan) + 1), nf_plan_workspace(&plan)};
  must(nf_run(&plan, args, &execution, &error), &error);
  double seconds = nf_monotonic_seconds() - start;
  free(execution.workspace);
  nf_spec_close(spec);
  return seconds;
}

static double in_new_process(int index, const char *cache) {
  int channel[2];
  double seconds = 0;
  fflush(stdout);
  if (pipe(channel) != 0) exit(1);
  if (fork() == 0) {
    seconds = first_call(index, cache);
    _exit(write(channel[1], &seconds, sizeof seconds) != sizeof seconds);
  }
  close(channel[1]);
  if (read(channel[0], &seconds, sizeof seconds) != sizeof seconds) exit(1);
  close(channel[0]);
  wait(NULL);
  return seconds;
}

static void through_the_api(void *trial) { nf_trial_run(trial, NF_FORWARD, NULL); }

static void directly(void *data) {
  const nf_trial *trial = data;
  const nf_planned *plan = nf_planned_of(&trial->plans[NF_FORWARD]);
  plan->module->phases[0].run(&(nf_work){&plan->geometry, trial->data.args, NULL, NULL, 0, 1, 1});
}

static void measure_run_call(const char *cache) {
  nf_spec *spec;
  nf_trial *trial;
  nf_error error;
  must(nf_spec_parse(&spec, kernels[0].text, NULL, &(nf_jit_options){.cache = cache}, &error),
       &error);
  must(nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &(nf_trial_options){1, 1, 768}, &error),
       &error);
  nf_contender contenders[] = {{through_the_api, trial}, {directly, trial}};
  nf_race(contenders, 2, 0.5);
  printf("\n1x768 LayerNorm: %.0f ns through nf_run, %.0f ns called directly, %.0f ns added\n",
         contenders[0].seconds * 1e9, contenders[1].seconds * 1e9,
         (contenders[0].seconds - contenders[1].seconds) * 1e9);
  nf_trial_close(trial);
  nf_spec_close(spec);
}

int main(void) {
  char folder[] = "/tmp/normforge-latency-XXXXXX";
  if (!mkdtemp(folder)) return perror(folder), 1;
  nf_cache cache;
  nf_cache_init(&cache, folder);
  printf("%-42s %9s %9s\n", "first call, ms", "cold", "warm");
  for (int index = 0; index < (int)(sizeof kernels / sizeof *kernels); index++) {
    double cold[REPEATS], warm[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
      nf_cache_clear(&cache, &(nf_cache_tally){0}, NULL);
      cold[i] = in_new_process(index, folder);
      warm[i] = in_new_process(index, folder);
    }
    printf("%-42s %9.0f %9.1f\n", kernels[index].name, nf_median(cold, REPEATS) * 1e3,
           nf_median(warm, REPEATS) * 1e3);
  }
  measure_run_call(folder);
  nf_cache_clear(&cache, &(nf_cache_tally){0}, NULL);
  return rmdir(folder) != 0;
}
