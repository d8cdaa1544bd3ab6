// Each bad input gives a status and says what to do, and nothing runs on the CPU in a GPU's place.
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"
#include "runtime/tune/timing.h"

TestSuite(refusals, .fini = close_all);

Test(refusals, no_driver) {
  setenv("NORMFORGE_LIBCUDA", "/absent/libcuda.so.1", 1);
  open_spec(NORM);
  expect_no_plan(NF_ERROR_UNSUPPORTED, "NORMFORGE_LIBCUDA names a file that does not load");
}

Test(refusals, no_nvrtc) {
  prefer_standin();
  open_spec(NORM);
  setenv("NORMFORGE_NVRTC", "/absent/libnvrtc.so.13", 1);
  expect_no_plan(NF_ERROR_COMPILE, "correct it, or unset it to search for NVRTC");
  setenv("NORMFORGE_NVRTC", "libm.so.6", 1);
  expect_no_plan(NF_ERROR_COMPILE, "libm.so.6 is not NVRTC 12 or later");
}

Test(refusals, a_target_of_the_other_device) {
  static const char *const targets[] = {"scalar", "cuda", "sm_90"};
  for (int i = 0; i < 3; i++) {
    options.target = targets[i];
    problem.device = i ? NF_CPU : NF_CUDA;
    open_spec(NORM);
    expect_no_plan(NF_ERROR_ARGUMENT, i ? "device is NF_CPU, but" : "device is NF_CUDA, but");
  }
}

Test(refusals, no_such_device) {
  open_gpu();
  open_spec(NORM);
  problem.device_index = driver->device_count;
  expect_no_plan(NF_ERROR_ARGUMENT, "there is no GPU");
  problem.device_index = -1;
  expect_no_plan(NF_ERROR_ARGUMENT, "there is no GPU -1");
  problem.device = NF_CPU;
  expect_no_plan(NF_ERROR_ARGUMENT, "device_index is -1, but device is NF_CPU");
  problem.device = (nf_device)2;
  expect_no_plan(NF_ERROR_ARGUMENT, "device must be NF_CPU or NF_CUDA");
}

static int (*real_attribute)(int *, nf_cu_enum, int);

static int attribute_of_sm_70(int *value, nf_cu_enum attribute, int device) {
  int result = real_attribute(value, attribute, device);
  if (attribute == NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 7;
  if (attribute == NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 0;
  return result;
}

Test(refusals, a_gpu_that_is_too_old) {
  open_gpu();
  real_attribute = driver->DeviceGetAttribute;
  driver_table()->DeviceGetAttribute = attribute_of_sm_70;
  open_spec(NORM);
  expect_no_plan(NF_ERROR_UNSUPPORTED, "is sm_70, and normforge needs sm_75 or later");
}

Test(refusals, a_target_newer_than_the_gpu) {
  open_gpu();
  options.target = "sm_990";
  open_spec(NORM);
  expect_no_plan(NF_ERROR_UNSUPPORTED, "the target is sm_990, but GPU 0");
}

Test(refusals, host_pointers) {
  static float host[1 << 16];
  open_gpu();
  open_spec(NORM);
  open_tensors();
  static const char *const names[] = {"x", "gamma", "y", "rstd"};
  for (int i = 0; i < 4; i++) {
    char words[64];
    snprintf(words, sizeof words, "'%s' is host memory", names[i]);
    nf_trial_device_arguments(trial, args, &execution);
    args[slot(names[i])].out = host;
    expect_failure(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error), NF_ERROR_ARGUMENT,
                   words);
  }
  nf_trial_device_arguments(trial, args, &execution);
  execution.workspace = trial->workspace.data;
  expect_failure(nf_run(&trial->plans[NF_BACKWARD], args, &execution, &error), NF_ERROR_ARGUMENT,
                 "the workspace is host memory");
  cr_expect_null(current_context());
}

Test(refusals, pointers_and_streams_of_another_gpu) {
  open_gpu();
  skip_without_second_gpu();
  open_spec(NORM);
  open_tensors();
  make_current(1);
  nf_cu_context before = current_context();
  nf_arg x = args[slot("x")];
  nf_cu_pointer foreign;
  DRIVER(MemAlloc(&foreign, sizeof(float[ELEMENTS])));
  args[slot("x")].u64 = foreign;
  expect_failure(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error), NF_ERROR_ARGUMENT,
                 "'x' is on GPU 1, but the plan is for GPU 0");
  args[slot("x")] = x;
  execution.stream = new_stream();
  expect_failure(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error), NF_ERROR_ARGUMENT,
                 "belongs to the tensors' device");
  cr_expect_eq(current_context(), before);
}

Test(refusals, indirect_arguments) {
  open_gpu();
  open_spec("kernel 'k' { dropout(0.5) }");
  open_tensors();
  nf_tensor_use use = {"x", NF_INDIRECT};
  problem.tensors = &use;
  problem.tensor_count = 1;
  expect_no_plan(NF_ERROR_ARGUMENT, "'x' may have NF_ABSENT or NF_ACCUMULATE");
  use = (nf_tensor_use){"seed", NF_ABSENT};
  expect_no_plan(NF_ERROR_ARGUMENT, "'seed' may have NF_INDIRECT");

  nf_plan plan;
  uint64_t on_host = 0;
  use.flags = NF_INDIRECT;
  SUCCEEDS(nf_plan_init(&plan, kernel, &problem, &error));
  const struct {
    nf_arg seed;
    const char *words;
  } cases[] = {{{.in = NULL}, "'seed' is null"},
               {{.in = &on_host}, "'seed' is host memory"},
               {{.u64 = args[slot("x")].u64 + 4}, "'seed' is not aligned"}};
  for (int i = 0; i < 3; i++) {
    args[slot("seed")] = cases[i].seed;
    expect_failure(nf_run(&plan, args, &execution, &error), NF_ERROR_ARGUMENT, cases[i].words);
  }
}

Test(refusals, running_phase_by_phase) {
  open_gpu();
  open_spec(NORM);
  open_tensors();
  expect_failure(nf_run_phase(&trial->plans[NF_FORWARD], args, &execution, 0, 0, 1, &error),
                 NF_ERROR_ARGUMENT, "run a plan for a GPU with nf_run");
}

Test(refusals, timing_the_standin) {
  prefer_standin();
  open_gpu();
  open_spec(NORM);
  open_tensors();
  expect_failure(nf_trial_time(trial, nf_definition_of(trial->kernel), NF_FORWARD, 0.01,
                               &(nf_timing){0}, &error),
                 NF_ERROR_UNSUPPORTED, "nothing to time");
}
