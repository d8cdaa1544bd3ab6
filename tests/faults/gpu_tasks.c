// The tasks that run on the stand-in for the CUDA driver.
#include "inject.h"
#include "runtime/aot/export.h"
#include "runtime/jit/jit.h"
#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/tune/trial.h"
#include "runtime/tune/tuner.h"
#include "runtime/tune/verify.h"
#include "tasks.h"
#include "tests/support/gpu.h"

static const nf_driver *driver;

void tasks_enter_with_gpu(void) {
  prefer_standin();
  driver = need_gpu()->driver;
  inject_into_driver(driver);
  tasks_enter();
}

void reset_the_gpu(void) {
  while (driver->DevicePrimaryCtxRelease(0) == NF_CU_SUCCESS) continue;
}

static nf_status run_and_verify(nf_kernel *kernel, nf_error *error) {
  nf_trial *trial = NULL;
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count = 0;
  nf_trial_options shape = {SCALING_ROWS, 1, CHANNELS, .seed = 1, .device = NF_CUDA};
  nf_status status = nf_trial_open(&trial, kernel, &shape, error);
  if (!status) status = nf_trial_run(trial, NF_FORWARD, error);
  if (!status) status = nf_trial_verify(trial, NF_FORWARD, verdicts, &count, error);
  nf_trial_close(trial);
  if (status || (count == 1 && !verdicts->wrong)) return status;
  return NF_REPORT(error, WRONG_VALUE, "y is wrong");
}

static nf_status with_a_spec(nf_pack *pack, nf_status (*use)(nf_kernel *kernel, nf_error *error),
                             nf_error *error) {
  nf_spec *spec;
  nf_status status = nf_spec_open_on(&spec, "k.lua", pack, NULL, error);
  if (!status) status = use(nf_spec_kernel_at(spec, 0), error);
  nf_spec_close(spec);
  return status;
}

static void start_cold(void) {
  reset_the_gpu();
  nf_remove_tree("cache");
}

static nf_status run_a_spec(nf_error *error) { return with_a_spec(NULL, run_and_verify, error); }

const task running_on_a_gpu = {"running on a GPU", NULL, start_cold, run_a_spec, true};

// ---- Tuning, by a made-up clock that lets one batch of candidates run, all equally fast

static double now(void *data) { return *(const double *)data; }

static double sample(void *data, const nf_built *built) {
  (void)built;
  *(double *)data += 1e-4;
  return 1e-4;
}

static nf_status tune(nf_kernel *kernel, nf_error *error) {
  nf_problem problem = {NF_FORWARD, SCALING_ROWS, 1, CHANNELS, .device = NF_CUDA};
  nf_tune_result result;
  nf_status status = nf_tune_by(&(nf_clock){now, sample, &(double){0}}, kernel, &problem,
                                &(nf_tune_options){.seconds = 0.007}, &result, error);
  if (status || (result.timed && !result.wrong)) return status;
  return NF_REPORT(error, WRONG_VALUE, "%d were timed, and %d wrong", result.timed, result.wrong);
}

static nf_status tune_a_spec(nf_error *error) { return with_a_spec(NULL, tune, error); }

static void write_a_norm(void) { fixture_write("k.lua", "kernel 'k' { rms_norm() }"); }

const task tuning_on_a_gpu = {"tuning on a GPU", write_a_norm, reset_the_gpu, tune_a_spec, true};

// ---- Packs

static void export_for_a_gpu(void) {
  nf_export_options options = {(const char *[]){"k.lua"}, NULL, (const char *[]){"sm_80"},
                               .spec_count = 1, .target_count = 1};
  SUCCEEDS(nf_export_pack("gpu.pack", &options, &error));
}

static nf_status run_a_pack(nf_error *error) {
  nf_pack *pack;
  nf_status status = nf_pack_open(&pack, "gpu.pack", error);
  if (!status) status = with_a_spec(pack, run_and_verify, error);
  nf_pack_close(pack);
  return status;
}

const task using_a_pack_on_a_gpu = {"using a pack on a GPU", export_for_a_gpu, reset_the_gpu,
                                    run_a_pack};
