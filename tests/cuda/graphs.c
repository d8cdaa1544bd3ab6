// Stream capture: planning inside it, replaying what it recorded, and the life of captured code.
#include <dlfcn.h>
#include <normforge/select.h>

#include "fixture.h"
#include "runtime/jit/jit.h"

enum { REPLAYS = 3 };

TestSuite(graphs, .fini = close_all);

static void begin_capture(void) {
  execution.stream = new_stream();
  DRIVER(StreamBeginCapture(execution.stream, NF_CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static nf_cu_graph_exec end_capture(void) {
  nf_cu_graph graph;
  nf_cu_graph_exec executable;
  DRIVER(StreamEndCapture(execution.stream, &graph));
  DRIVER(GraphInstantiateWithFlags(&executable, graph, 0));
  DRIVER(GraphDestroy(graph));
  return executable;
}

static void replay(nf_cu_graph_exec executable) {
  DRIVER(StreamSynchronize(NULL));
  DRIVER(GraphLaunch(executable, execution.stream));
  DRIVER(StreamSynchronize(execution.stream));
}

static void read_mask(const char *name, bool mask[ELEMENTS]) {
  const float *values = trial->regions[slot(name)].data;
  for (int i = 0; i < ELEMENTS; i++) mask[i] = values[i] != 0;
}

Test(graphs, replays_draw_new_masks_that_backward_matches) {
  open_gpu();
  make_current(0);
  open_spec("kernel 'k' { backward = true, dropout(0.5) }");
  open_tensors();
  nf_cu_pointer offset;
  DRIVER(MemAlloc(&offset, sizeof(uint64_t)));
  args[slot("offset")].u64 = offset;
  problem.tensors = &(nf_tensor_use){"offset", NF_INDIRECT};
  problem.tensor_count = 1;

  begin_capture();
  for (int direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
    nf_plan plan;
    problem.direction = direction;
    SUCCEEDS(nf_plan_init(&plan, kernel, &problem, &error));
    SUCCEEDS(nf_run(&plan, args, &execution, &error));
  }
  nf_cu_graph_exec step = end_capture();
  cr_expect_eq(nf_spec_builder(spec)->hits + nf_spec_builder(spec)->compiles, 2,
               "NF_INDIRECT built a module of its own");

  bool masks[REPLAYS][ELEMENTS], backward[ELEMENTS];
  for (int i = 0; i < REPLAYS; i++) {
    uint64_t *value = &trial->data.args[slot("offset")].u64; // the evaluator reads it here
    *value = 4 * (uint64_t)i;
    DRIVER(MemcpyHtoD(offset, value, sizeof *value));
    replay(step);
    expect_right_values(NF_FORWARD);
    expect_right_values(NF_BACKWARD);
    read_mask("y", masks[i]);
    read_mask("grad_x", backward);
    cr_expect_arr_eq(masks[i], backward, sizeof backward);
    for (int earlier = 0; earlier < i; earlier++)
      cr_expect_arr_neq(masks[i], masks[earlier], sizeof backward);
  }
}

Test(graphs, the_first_plan_may_come_during_capture) {
  open_gpu();
  make_current(0);
  open_spec(NORM);
  open_tensors();
  nf_spec *fresh;
  nf_plan plan;
  SUCCEEDS(nf_spec_parse(&fresh, NORM, NULL, NULL, &error));
  begin_capture();
  SUCCEEDS(nf_plan_init(&plan, nf_spec_kernel_at(fresh, 0), &problem, &error));
  SUCCEEDS(nf_run(&plan, args, &execution, &error));
  nf_cu_graph_exec step = end_capture();
  nf_cu_enum mode = NF_CU_STREAM_CAPTURE_MODE_GLOBAL;
  DRIVER(ThreadExchangeStreamCaptureMode(&mode));
  cr_expect_eq(mode, NF_CU_STREAM_CAPTURE_MODE_GLOBAL, "the thread's capture mode was changed");

  nf_spec_close(fresh); // the graph still holds its code
  replay(step);
  expect_right_values(NF_FORWARD);
}

static nf_arg allocate_in_capture(size_t size) {
  int (*allocate)(nf_cu_pointer * pointer, size_t size, nf_cu_stream stream);
  void *symbol = dlsym(driver->library, "cuMemAllocAsync");
  cr_assert(symbol);
  memcpy(&allocate, &symbol, sizeof allocate);
  nf_cu_pointer pointer;
  expect_driver_success(allocate(&pointer, size, execution.stream), "cuMemAllocAsync");
  return (nf_arg){.u64 = pointer};
}

Test(graphs, a_kernel_takes_memory_that_the_capture_allocated) {
  open_gpu();
  make_current(0);
  open_spec(NORM);
  open_tensors();
  begin_capture();
  nf_cu_pointer y = args[slot("y")].u64;
  args[slot("y")] = allocate_in_capture(sizeof(float[ELEMENTS]));
  SUCCEEDS(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error));
  DRIVER(MemcpyDtoDAsync(y, args[slot("y")].u64, sizeof(float[ELEMENTS]), execution.stream));
  replay(end_capture());
  expect_right_values(NF_FORWARD);
}

Test(graphs, a_selection_takes_memory_that_the_capture_allocated) {
  open_gpu();
  make_current(0);
  nf_selector *selector;
  nf_select_plan plan;
  nf_cu_pointer x;
  float row[] = {9, 4, 7}, median = 0;
  SUCCEEDS(nf_selector_open(&selector, NULL, &error));
  SUCCEEDS(nf_select_plan_init(
      &plan, selector, &(nf_select_problem){NF_F32, 1, 3, 1, .rank_count = 1, .device = NF_CUDA},
      &error));
  DRIVER(MemAlloc(&x, sizeof row));
  DRIVER(MemcpyHtoD(x, row, sizeof row));
  begin_capture();
  nf_arg value = allocate_in_capture(sizeof median);
  SUCCEEDS(
      nf_select(&plan, (nf_arg){.u64 = x}.in, &(int64_t){1}, value.out, NULL, &execution, &error));
  replay(end_capture());
  DRIVER(MemcpyDtoH(&median, value.u64, sizeof median));
  cr_expect_eq(median, 7);
  nf_selector_close(selector);
}

Test(graphs, memory_of_another_gpu_is_refused_during_capture_too) {
  open_gpu();
  skip_without_second_gpu();
  open_spec(NORM);
  open_tensors();
  nf_cu_pointer foreign;
  make_current(1);
  DRIVER(MemAlloc(&foreign, sizeof(float[ELEMENTS])));
  make_current(0);
  begin_capture();
  args[slot("x")].u64 = foreign;
  expect_failure(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error), NF_ERROR_ARGUMENT,
                 "'x' is on GPU 1");
  end_capture();
}
