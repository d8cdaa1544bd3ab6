// Where a run happens: on the plan's GPU and the caller's stream, from any thread and any context.
#include <pthread.h>
#include <stdlib.h>

#include "fixture.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/jit/jit.h"
#include "runtime/tune/timing.h"
#include "runtime/tune/verify.h"

TestSuite(running, .fini = close_all);

static void run_and_check(void) {
  for (int direction = NF_FORWARD; direction <= nf_kernel_signature(kernel)->backward;
       direction++) {
    SUCCEEDS(nf_run(&trial->plans[direction], args, &execution, &error));
    expect_right_values(direction);
  }
}

Test(running, with_no_current_context) {
  open_gpu();
  open_spec(NORM);
  open_tensors();
  run_and_check();
  cr_expect_null(current_context());
}

static int (*real_query)(unsigned, nf_cu_enum *, void **, nf_cu_pointer);
static int queries;

static int counted_query(unsigned count, nf_cu_enum *attributes, void **values,
                         nf_cu_pointer pointer) {
  queries++;
  return real_query(count, attributes, values, pointer);
}

Test(running, pointers_that_are_vouched_for_are_not_queried) {
  open_gpu();
  open_spec(NORM);
  open_tensors();
  real_query = driver->PointerGetAttributes;
  driver_table()->PointerGetAttributes = counted_query;
  execution.flags = NF_POINTERS_ON_DEVICE;
  run_and_check();
  cr_expect_eq(queries, 0);
  execution.flags = 0;
  SUCCEEDS(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error));
  cr_expect_eq(queries, 6, "x, gamma, beta, y, mean and rstd");
}

Test(running, on_a_side_stream) {
  open_gpu();
  make_current(0);
  open_spec(NORM);
  open_tensors();
  execution.stream = new_stream();
  run_and_check();
  cr_expect_eq(current_context(), gpu->context);
  if (gpu->simulated) cr_expect_eq(nf_standin_of(driver)->counters().last_stream, execution.stream);
}

Test(running, on_gpu_1_while_gpu_0_is_current) {
  open_gpu();
  skip_without_second_gpu();
  make_current(0);
  open_spec(NORM);
  for (problem.device_index = 0; problem.device_index < 2; problem.device_index++) {
    open_tensors();
    run_and_check();
    cr_expect_eq(current_context(), gpu->context);
  }
  if (gpu->simulated) cr_expect_eq(nf_standin_of(driver)->counters().last_device, 1);
}

Test(running, one_spec_serves_both_devices_with_one_mask) {
  open_gpu();
  open_spec("kernel 'k' { dropout(0.5) }");
  open_tensors();
  run_and_check();
  nf_trial *on_cpu;
  nf_trial_options shape = trial->options;
  shape.device = NF_CPU;
  SUCCEEDS(nf_trial_open(&on_cpu, kernel, &shape, &error));
  SUCCEEDS(nf_trial_run(on_cpu, NF_FORWARD, &error));
  cr_expect_arr_eq(on_cpu->regions[slot("y")].data, trial->regions[slot("y")].data,
                   sizeof(float[ELEMENTS]));
  nf_trial_close(on_cpu);
}

Test(running, an_empty_batch) {
  open_gpu();
  open_spec(NORM);
  problem.samples = 0;
  open_tensors();
  run_and_check();
  cr_expect_eq(((const float *)trial->regions[slot("grad_gamma")].data)[WIDTH - 1], 0);
}

Test(running, an_older_architecture_through_its_ptx) {
  open_gpu();
  options.target = "sm_75";
  open_spec(NORM);
  open_tensors();
  run_and_check();
}

// ---- What reaches the driver

static nf_driver real;
static char loaded[8]; // 'c' for each CUBIN, 'p' for each PTX
static int loaded_architecture;

static int record_load(nf_cu_module *module, const void *image) {
  bool cubin = memcmp(image, "\177ELF", 4) == 0;
  loaded[strlen(loaded)] = cubin ? 'c' : 'p';
  const char *target = cubin ? NULL : strstr(image, ".target sm_");
  if (target) loaded_architecture = (int)strtol(target + strlen(".target sm_"), NULL, 10);
  return real.ModuleLoadData(module, image);
}

static int attribute_of_a_future_gpu(int *value, nf_cu_enum attribute, int device) {
  int result = real.DeviceGetAttribute(value, attribute, device);
  if (attribute == NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 90;
  return result;
}

Test(running, the_cubin_comes_first) {
  open_gpu();
  real = *driver;
  driver_table()->ModuleLoadData = record_load;
  open_spec("kernel 'k' { silu() }");
  open_tensors();
  cr_expect_str_eq(loaded, gpu->simulated ? "cp" : "c");
}

static int cubin_refusal;

static int refuse_cubins(nf_cu_module *module, const void *image) {
  return memcmp(image, "\177ELF", 4) == 0 ? cubin_refusal : real.ModuleLoadData(module, image);
}

// Code that has been loaded stays, so each refusal needs a kernel of its own.
Test(running, the_ptx_follows_each_refusal_of_the_cubin) {
  static const struct {
    int refusal;
    const char *spec;
  } cases[] = {
      {200, "kernel 'k' { relu() }"}, {209, "kernel 'k' { silu() }"}, {300, "kernel 'k' { tanh }"}};
  open_gpu();
  real = *driver;
  driver_table()->ModuleLoadData = refuse_cubins;
  for (int i = 0; i < 3; i++) {
    cubin_refusal = cases[i].refusal;
    open_spec(cases[i].spec);
    open_tensors();
    run_and_check();
  }
}

Test(running, a_gpu_newer_than_nvrtc_gets_its_newest_ptx) {
  prefer_standin();
  setenv("NF_STANDIN_ARCH", "121", 1);
  open_gpu();
  const nf_nvrtc *nvrtc;
  SUCCEEDS(nf_nvrtc_open(&nvrtc, 0, &error));
  int newest = nvrtc->architectures[nvrtc->architecture_count - 1];
  if (newest > gpu->architecture) cr_skip_test("the stand-in does not run sm_%d", newest);
  real = *driver;
  driver_table()->ModuleLoadData = record_load;
  driver_table()->DeviceGetAttribute = attribute_of_a_future_gpu;
  open_spec("kernel 'k' { silu() }");
  open_tensors();
  run_and_check();
  cr_expect_eq(loaded_architecture, newest);
}

// With every other function taken away, a call to one would crash.
Test(running, neither_allocates_nor_waits) {
  open_gpu();
  open_spec(NORM);
  open_tensors();
  real = *driver;
  *driver_table() = (nf_driver){.CtxGetCurrent = real.CtxGetCurrent,
                                .CtxPushCurrent = real.CtxPushCurrent,
                                .CtxPopCurrent = real.CtxPopCurrent,
                                .PointerGetAttributes = real.PointerGetAttributes,
                                .LaunchKernel = real.LaunchKernel};
  for (int direction = NF_FORWARD; direction <= NF_BACKWARD; direction++)
    SUCCEEDS(nf_run(&trial->plans[direction], args, &execution, &error));
  *driver_table() = real;
  expect_right_values(NF_FORWARD);
  expect_right_values(NF_BACKWARD);
}

// The stand-in's events are always 1 ms apart, so this is arithmetic and no measurement.
Test(running, a_race_divides_a_graph_s_time_among_its_calls) {
  prefer_standin();
  open_gpu();
  open_spec(NORM);
  open_tensors();
  nf_timing timing = {.bytes = 1000};
  SUCCEEDS(nf_gpu_race(trial, NF_FORWARD, 0.1, &timing, &error));
  cr_expect_float_eq(timing.seconds, 0.25e-3, 1e-9);
  cr_expect_float_eq(timing.copy_seconds, 0.25e-3, 1e-9);
  expect_right_values(NF_FORWARD);
  cr_expect_null(current_context());
}

// ---- Threads

enum { THREADS = 8 };

typedef struct {
  int index;
  nf_status status;
  pthread_barrier_t *start;
  nf_error error;
  int64_t wrong;
  nf_cu_context left_current;
} worker;

static void *plan_and_run(void *data) {
  worker *w = data;
  nf_trial_options shape = {1 + w->index,
                            1,
                            WIDTH,
                            .seed = (uint64_t)w->index,
                            .device = NF_CUDA,
                            .device_index = w->index % 2 % driver->device_count};
  nf_trial *own;
  pthread_barrier_wait(w->start);
  w->status = nf_trial_open(&own, kernel, &shape, &w->error);
  for (int run = 0; !w->status && run < 6; run++) {
    nf_verdict verdicts[NF_MAX_SLOTS];
    int count = 0;
    w->status = nf_trial_run(own, run % 2, &w->error);
    if (!w->status) w->status = nf_trial_verify(own, run % 2, verdicts, &count, &w->error);
    while (count--) w->wrong += verdicts[count].wrong;
  }
  nf_trial_close(own);
  driver->CtxGetCurrent(&w->left_current);
  return NULL;
}

Test(running, many_threads_build_each_module_once) {
  open_gpu();
  open_spec(NORM);
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, THREADS);
  pthread_t threads[THREADS];
  worker workers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (worker){i, .start = &start};
    cr_assert_eq(pthread_create(&threads[i], NULL, plan_and_run, &workers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    cr_expect_eq(workers[i].status, NF_OK, "%s", workers[i].error.message);
    cr_expect(!workers[i].wrong && !workers[i].left_current);
  }
  const nf_builder *builder = nf_spec_builder(spec);
  cr_expect_eq(builder->hits + builder->compiles, driver->device_count > 1 ? 4 : 2);
}
