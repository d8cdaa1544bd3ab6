// The tuner on real modules, by a made-up clock; and tuning on first call, by the real one, of
// which nothing is asserted.
#include <normforge/openmp.h>
#include <stdlib.h>

#include "fixture.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"
#include "runtime/tune/timing.h"
#include "tests/support/gpu.h"

TestSuite(tuner, .init = enter_folder, .fini = leave_folder);

#define SCALED "kernel 'k' { function(x) return x * 3.25 end }"

// Wide enough that few tiles are candidates.
static const nf_problem wide = {NF_FORWARD, 9, 1, 8192};

static double likes_tile_4(const nf_built *built) {
  cr_assert_eq(built->schedule.unroll, 2, "scalar code is never unrolled, so this is a repeat");
  return built->schedule.tile == 4 ? 1e-3 : 2e-3;
}

static double indifferent(const nf_built *built) { return built ? 1e-3 : 0; }

Test(tuner, a_winner_is_recorded_and_used) {
  open_spec(SCALED, (nf_jit_options){0});
  const nf_module *before = module_for(wide);
  nf_tune_result result;
  SUCCEEDS(tune_by_cost(likes_tile_4, wide, (nf_tune_options){0}, &result));
  cr_expect_str_eq(result.schedule, "tile=4");
  cr_expect(result.recorded && result.timed >= 2 && !result.wrong && !result.stopped);
  cr_expect(result.seconds == 1e-3 && result.default_seconds == 2e-3);
  cr_expect_eq(module_for(wide)->partition.tile, 4);
  cr_expect_eq(nf_spec_builder(spec)->compiles, 1, "the winner was not left in the cache");
  cr_expect_eq(module_for((nf_problem){NF_FORWARD, 17, 1, 8192}), before);

  SUCCEEDS(tune_by_cost(indifferent, wide, (nf_tune_options){1e-3}, &result));
  cr_expect_not(result.recorded, "a run with no time replaced a record");
  SUCCEEDS(tune_by_cost(indifferent, wide, (nf_tune_options){0}, &result));
  cr_expect(result.recorded && !*result.schedule && !*all_records().items[0].schedule);
  cr_expect_eq(module_for(wide), before);
}

static bool until_recorded(void *data, double spent) {
  (void)data;
  cr_assert(spent >= 0 && spent <= 1);
  return nf_count_records(&cache).files == 0;
}

// The record is on disk while the search still runs, so kill -9 keeps it too.
Test(tuner, backward_with_flags_and_threads_keeps_its_winner_when_stopped) {
  open_spec("kernel 'k' { backward = true, layer_norm() }", (nf_jit_options){0});
  const nf_tensor_use uses[] = {{"beta", NF_ABSENT}, {"grad_gamma", NF_ACCUMULATE}};
  const nf_problem problem = {NF_BACKWARD, 40, 1, 4096, 2, uses, 2};
  nf_tune_result result;
  nf_tune_options options = {.parallel_for = nf_openmp_parallel_for, .progress = until_recorded};
  SUCCEEDS(tune_by_cost(likes_tile_4, problem, options, &result));
  cr_expect(result.stopped && result.recorded && !result.wrong);
  cr_expect_eq(module_for(problem)->partition.tile, 4);
}

// Each candidate must give the default's bits, so every trial has to start from the same state.
Test(tuner, states_tables_and_packed_tensors_are_tuned_like_any_others) {
  static const char *const specs[] = {"kernel 'k' { batch_norm() }",
                                      "kernel 'k' { glu(relu), rope { indexed = true }, quantize { "
                                      "'mxfp4', scale_layout = 'swizzled' } }"};
  for (int i = 0; i < 2; i++) {
    open_spec(specs[i], (nf_jit_options){0});
    nf_tune_result result;
    SUCCEEDS(tune_by_cost(indifferent, wide, (nf_tune_options){0}, &result));
    cr_expect(result.recorded && result.timed >= 2 && !result.wrong, "%s: %d timed, %d wrong",
              specs[i], result.timed, result.wrong);
  }
}

static void miscompile(const char *mark) {
  setenv("MARK", mark, 1);
  cr_assert_eq(shell("cat >wrong-cc <<'END'\n#!/bin/sh\nfor a; do case $a in *.c)\n"
                     "if grep -q \"$MARK\" $a; then sed -i 's/3\\.25/3.5/' $a; fi;; esac; done\n"
                     "exec cc \"$@\"\nEND\nchmod +x wrong-cc"),
               0);
  setenv("NORMFORGE_CC", "./wrong-cc", 1);
}

Test(tuner, wrong_code_is_never_timed) {
  static const char *const specs[] = {
      SCALED, "kernel 'k' { invariant = false, function(x) return x * 3.25 end }"};
  miscompile("define TILE 4$");
  for (int i = 0; i < 2; i++) {
    open_spec(specs[i], (nf_jit_options){0});
    nf_tune_result result;
    SUCCEEDS(tune_by_cost(likes_tile_4, wide, (nf_tune_options){0}, &result));
    cr_expect(result.wrong == 1 && result.recorded && !*result.schedule);
  }
}

Test(tuner, a_wrong_default_is_an_error) {
  miscompile("define TILE");
  open_spec(SCALED, (nf_jit_options){0});
  cr_expect_eq(tune_by_cost(indifferent, wide, (nf_tune_options){0}, NULL), NF_ERROR_COMPILE);
  expect_part(error.message, "wrong results");
  cr_expect_eq(all_records().count, 0);
}

static double likes_short_tiles(const nf_built *built) { return built->schedule.tile == 4 ? 1 : 2; }

Test(tuner, with_permission_a_winner_may_reorder_sums) {
  open_spec("kernel 'k' { invariant = false, group_norm(2) }", (nf_jit_options){0});
  nf_tune_result result;
  SUCCEEDS(tune_by_cost(likes_short_tiles, (nf_problem){NF_FORWARD, 2, 300, 8},
                        (nf_tune_options){.progress = until_recorded}, &result));
  cr_expect_str_eq(result.schedule, "tile=4");
  cr_expect_eq(result.wrong, 0);
}

static void expect_refusal(nf_problem problem, double seconds, const char *part) {
  cr_expect_neq(nf_tune(kernel, &problem, &(nf_tune_options){seconds}, NULL, &error), NF_OK);
  expect_part(error.message, part);
}

Test(tuner, bad_calls_say_what_to_do) {
  open_spec(SCALED, (nf_jit_options){0});
  expect_refusal(wide, -1, "budget");
  expect_refusal((nf_problem){NF_FORWARD, 0, 1, 8}, 1, "empty");
  expect_refusal((nf_problem){NF_BACKWARD, 1, 1, 8}, 1, "backward = true");
  expect_refusal((nf_problem){NF_FORWARD, 1, 1, 8, 2}, 1, "parallel_for");
  open_spec(SCALED, (nf_jit_options){.cache = "/dev/null/cache"});
  expect_refusal(wide, 1, "NORMFORGE_CACHE");
  setenv("NORMFORGE_JIT", "0", 1);
  open_spec(SCALED, (nf_jit_options){0});
  expect_refusal(wide, 1, "NORMFORGE_JIT=0");
  kernel = &(nf_kernel){kernel->signature};
  expect_refusal(wide, 1, "already compiled");
  nf_spec *other;
  setenv("NORMFORGE_TUNE", "0,5", 1);
  cr_expect_eq(nf_spec_parse(&other, SCALED, NULL, NULL, &error), NF_ERROR_ARGUMENT);
  expect_part(error.message, "NORMFORGE_TUNE is '0,5'");
}

// ---- On first call. The budgets are far more than the searches need.

Test(tuner, first_call_leaves_the_callers_data_alone) {
  open_spec("kernel 'k' { dropout(0), residual() }", (nf_jit_options){.tune_seconds = 600});
  enum { WIDTH = 8192 };
  static float x[WIDTH], residual[WIDTH];
  for (int i = 0; i < WIDTH; i++) x[i] = 1, residual[i] = 2;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "residual")].in = args[nf_kernel_slot(kernel, "y")].out = residual;
  nf_plan plan;
  SUCCEEDS(nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, WIDTH}, &error));
  cr_assert_eq(all_records().count, 1);
  nf_execution execution = {malloc(nf_plan_workspace_bytes(&plan) + 1),
                            nf_plan_workspace_bytes(&plan)};
  SUCCEEDS(nf_run(&plan, args, &execution, &error));
  free(execution.workspace);
  for (int i = 0; i < WIDTH; i++) cr_assert(residual[i] == 3 && x[i] == 1);
}

Test(tuner, first_call_updates_running_statistics_once) {
  open_spec("kernel 'k' { batch_norm { momentum = 0.5, affine = false } }",
            (nf_jit_options){.tune_seconds = 600});
  enum { WIDTH = 8192 };
  static float x[2][WIDTH], y[2][WIDTH], mean[WIDTH], variance[WIDTH];
  for (int i = 0; i < WIDTH; i++) x[0][i] = 3, x[1][i] = 5, variance[i] = 1;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "y")].out = y;
  args[nf_kernel_slot(kernel, "running_mean")].out = mean;
  args[nf_kernel_slot(kernel, "running_var")].out = variance;
  nf_plan plan;
  SUCCEEDS(nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 2, 1, WIDTH}, &error));
  cr_assert_eq(all_records().count, 1);
  nf_execution execution = {malloc(nf_plan_workspace_bytes(&plan) + 1),
                            nf_plan_workspace_bytes(&plan)};
  SUCCEEDS(nf_run(&plan, args, &execution, &error));
  free(execution.workspace);
  int wrong = 0;
  for (int i = 0; i < WIDTH; i++) wrong += mean[i] != 2 || variance[i] != 1.5f;
  cr_expect_eq(wrong, 0, "the first has a mean of %g and a variance of %g", mean[0], variance[0]);
}

Test(tuner, first_call_tunes_a_handful_of_buckets_once) {
  open_spec(SCALED, (nf_jit_options){0});
  module_for((nf_problem){NF_FORWARD, 1, 1, 128});
  cr_assert_eq(all_records().count, 0, "tuning is opt-in");
  setenv("NORMFORGE_TUNE", "600.5", 1);
  for (int pass = 0; pass < 2; pass++) {
    open_spec(SCALED, (nf_jit_options){0});
    for (int64_t rows = 0; rows <= 2000; rows++) module_for((nf_problem){NF_FORWARD, rows, 1, 128});
    cr_assert_eq(all_records().count, 6);
    cr_expect_eq(shell(pass ? "ls -i cache/tuning/* | cmp - files" : "ls -i cache/tuning/* >files"),
                 0);
  }
}

// ---- CUDA

static bool is_capturing(void *data, int device_index) {
  return *(bool *)data && device_index == 0;
}
static void count_warning(void *data, const char *message) {
  expect_part(message, "stand-in");
  ++*(int *)data;
}

static double likes_shared(const nf_built *built) {
  nf_schedule usual = nf_default_schedule(built->computation);
  cr_assert(!built->spilled_bytes || memcmp(&built->schedule, &usual, sizeof usual) == 0);
  return built->schedule.hold == NF_HOLD_SHARED ? 1e-5 : 2e-5;
}

static const nf_problem on_gpu = {NF_FORWARD, 3, 1, 256, .device = NF_CUDA};

Test(tuner, cuda_winners_are_recorded_for_the_gpu_but_never_by_the_stand_ins_times) {
  prefer_standin();
  const nf_gpu *gpu = need_gpu();
  bool capturing = true;
  int warnings = 0;
  open_spec("kernel 'k' { rms_norm() }",
            (nf_jit_options){"cuda", .warn = count_warning, .warn_data = &warnings,
                             .tune_seconds = 600, .is_capturing = is_capturing,
                             .capture_data = &capturing});
  const nf_module *before = module_for(on_gpu);
  expect_refusal(on_gpu, 1, "capture");
  cr_expect_eq(warnings, 0, "it tried to tune during capture");
  capturing = false;
  cr_expect_eq(module_for(on_gpu), before);
  cr_expect_eq(warnings, 1, "it did not try once the capture was over");
  expect_refusal(on_gpu, 1, "stand-in");
  cr_expect_eq(all_records().count, 0);

  nf_tune_result result;
  SUCCEEDS(tune_by_cost(likes_shared, on_gpu, (nf_tune_options){0}, &result));
  cr_expect_str_eq(result.schedule, "hold=shared");
  cr_expect_str_eq(all_records().items[0].tuning.model, gpu->name);
  cr_expect_neq(module_for(on_gpu), before);

  nf_trial *trial;
  double seconds = -1;
  SUCCEEDS(
      nf_trial_open(&trial, kernel, &(nf_trial_options){3, 1, 256, .device = NF_CUDA}, &error));
  SUCCEEDS(nf_trial_run(trial, NF_FORWARD, &error));
  SUCCEEDS(nf_trial_sample(trial, &trial->plans[NF_FORWARD], &seconds, &error));
  cr_expect_geq(seconds, 0);
  nf_trial_close(trial);
}

// The second run finds them in the cache, where there is no compiler's report.
static double likes_more_threads(const nf_built *built) {
  return (built->schedule.items == 1 ? 1 : 2) * (built->schedule.rows == 2 ? 0.8 : 1);
}

// More rows in a block change no sum of this kernel, and fewer vectors for a thread do.
Test(tuner, another_order_of_sums_is_reported_and_taken_only_with_consent) {
  prefer_standin();
  need_gpu();
  const nf_problem problem = {NF_FORWARD, 4, 1, 256, .device = NF_CUDA};
  nf_tune_result result;
  open_spec("kernel 'k' { rms_norm() }", (nf_jit_options){"cuda"});
  SUCCEEDS(tune_by_cost(likes_more_threads, problem, (nf_tune_options){0}, &result));
  cr_expect_str_eq(result.schedule, "rows=2");
  cr_expect_str_eq(result.reordered_schedule, "items=1,rows=2");
  cr_expect_float_eq(result.seconds / result.reordered_seconds, 2, 0.01);
  cr_expect_eq(all_records().count, 1);
  cr_expect_eq(module_for(problem)->partition.block[0], 16);

  open_spec("kernel 'k' { invariant = false, rms_norm() }", (nf_jit_options){"cuda"});
  SUCCEEDS(tune_by_cost(likes_more_threads, problem, (nf_tune_options){0}, &result));
  cr_expect_str_eq(result.schedule, "items=1,rows=2");
  cr_expect(!result.reordered_seconds && !*result.reordered_schedule);
  cr_expect_eq(module_for(problem)->partition.block[0], 64);
}

Test(tuner, cuda_candidates_that_spill_are_dropped) {
  prefer_standin();
  need_gpu();
  open_spec("kernel 'k' { dtype = 'f16', invariant = false, backward = true, "
            "bias(), scale(), residual(), layer_norm() }",
            (nf_jit_options){"cuda"});
  for (int pass = 0; pass < 2; pass++) {
    nf_tune_result result;
    SUCCEEDS(tune_by_cost(likes_shared, (nf_problem){NF_BACKWARD, 1, 1, 8192, .device = NF_CUDA},
                          (nf_tune_options){0.25}, &result));
    cr_expect_gt(result.spilled, 0);
  }
}
