// See fixture.h.
#include "fixture.h"
#include "runtime/tune/verify.h"

const nf_gpu *gpu;
const nf_driver *driver;
nf_jit_options options;
nf_problem problem = {NF_FORWARD, ROWS, 1, WIDTH, .device = NF_CUDA};
nf_spec *spec;
nf_kernel *kernel;
nf_error error;
nf_trial *trial;
nf_arg args[NF_MAX_SLOTS];
nf_execution execution;

void open_gpu(void) {
  gpu = need_gpu();
  driver = gpu->driver;
}

void skip_without_second_gpu(void) {
  if (driver->device_count < 2) cr_skip_test("this needs two GPUs");
}

void make_current(int index) {
  nf_gpu chosen;
  SUCCEEDS(nf_gpu_describe(&chosen, index, &error));
  SUCCEEDS(nf_gpu_retain(&chosen, &error));
  DRIVER(CtxPushCurrent(chosen.context));
}

nf_cu_context current_context(void) {
  nf_cu_context context;
  DRIVER(CtxGetCurrent(&context));
  return context;
}

nf_driver *driver_table(void) { return (nf_driver *)driver; }

void close_all(void) {
  nf_trial_close(trial);
  nf_spec_close(spec);
  trial = NULL;
  spec = NULL;
}

void open_spec(const char *text) {
  close_all();
  SUCCEEDS(nf_spec_parse(&spec, text, "k.lua", &options, &error));
  kernel = nf_spec_kernel_at(spec, 0);
}

void open_tensors(void) {
  nf_trial_options shape = {problem.samples,   problem.positions,
                            problem.channels,  .seed = 1,
                            .device = NF_CUDA, .device_index = problem.device_index};
  nf_trial_close(trial);
  SUCCEEDS(nf_trial_open(&trial, kernel, &shape, &error));
  for (int direction = NF_FORWARD; direction <= nf_kernel_signature(kernel)->backward; direction++)
    SUCCEEDS(nf_trial_upload(trial, direction, &error));
  nf_trial_device_arguments(trial, args, &execution);
}

void expect_right_values(nf_direction direction) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count;
  trial->execution.stream = execution.stream;
  SUCCEEDS(nf_trial_download(trial, direction, &error));
  SUCCEEDS(nf_trial_verify(trial, direction, verdicts, &count, &error));
  cr_assert(count > 0);
  for (const nf_verdict *v = verdicts; v < verdicts + count; v++)
    cr_expect(!v->wrong && !v->unbounded, "%s has %g, not %g",
              nf_kernel_signature(kernel)->slots[v->slot].name, v->got, v->wanted.value);
}

int slot(const char *name) {
  int index = nf_kernel_slot(kernel, name);
  cr_assert(index >= 0, "no slot %s", name);
  return index;
}

nf_cu_stream new_stream(void) {
  nf_cu_stream stream;
  DRIVER(StreamCreate(&stream, NF_CU_STREAM_NON_BLOCKING));
  return stream;
}

void expect_driver_success(int result, const char *call) {
  if (result) nf_driver_failure(driver, result, call, &error);
  cr_assert_eq(result, NF_CU_SUCCESS, "%s", error.message);
}

void expect_failure(nf_status status, nf_status wanted, const char *words) {
  cr_expect(status == wanted && strstr(error.message, words), "status %d (%s), not %d (%s)", status,
            status ? error.message : "", wanted, words);
}

void expect_no_plan(nf_status wanted, const char *words) {
  nf_plan plan;
  expect_failure(nf_plan_init(&plan, kernel, &problem, &error), wanted, words);
}
