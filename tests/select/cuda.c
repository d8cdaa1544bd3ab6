// Selection in CUDA: rows for a warp, for a block, and for several blocks.
#include <string.h>

#include "fixture.h"

enum { SPLIT = 16384 + 77 };

TestSuite(cuda, .init = open_on_gpu, .fini = close_selector);

static void every_path(nf_dtype dtype) {
  const int64_t lengths[] = {1, 33, 256, 257};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
    for (pattern kind = 0; kind <= ALL_NAN; kind++)
      expect_exact(
          (nf_select_problem){dtype, lengths[i] > 256 ? 2 : 9, lengths[i], 1, .rank_count = 4},
          kind);
  expect_exact((nf_select_problem){dtype, 1, SPLIT, 1, .rank_count = 4}, ANY_BITS);
  expect_exact((nf_select_problem){dtype, 1, SPLIT, 2, .rank_count = 3}, DESCENDING);
  expect_exact((nf_select_problem){dtype, 1, SPLIT, 1, .rank_count = 1}, ALL_EQUAL);
}

Test(cuda, f16) { every_path(NF_F16); }
Test(cuda, bf16) { every_path(NF_BF16); }

Test(cuda, f32_with_strides_and_many_ranks) {
  every_path(NF_F32);
  expect_exact((nf_select_problem){NF_F32, 2, 40, 3, .rank_count = MOST_RANKS}, SPREAD);
  expect_exact((nf_select_problem){NF_F32, 2, 700, 2, &(nf_select_strides){1, -4, 2}, MOST_RANKS},
               SPREAD);
  expect_exact((nf_select_problem){NF_F32, 1, SPLIT, 1, .rank_count = MOST_RANKS}, SPREAD);
}

// Capture refuses whatever allocates or waits.
Test(cuda, a_graph_replays_it_and_host_memory_is_refused) {
  static float x[SPLIT], junk[1 << 12], value;
  for (int i = 0; i < SPLIT; i++) x[i] = (float)(SPLIT - i);
  nf_select_plan plan;
  nf_select_problem problem = {NF_F32, 1, SPLIT, 1, .rank_count = 1, .device = NF_CUDA};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  void *input = to_gpu(x, sizeof x), *output = to_gpu(&value, sizeof value);
  const nf_driver *driver = gpu->driver;
  nf_cu_stream stream;
  cr_assert_eq(driver->StreamCreate(&stream, NF_CU_STREAM_NON_BLOCKING), 0);
  nf_execution execution = {to_gpu(junk, sizeof junk), sizeof junk, .stream = stream};
  int64_t rank = 41;
  cr_expect_eq(nf_select(&plan, x, &rank, output, NULL, &execution, &error), NF_ERROR_ARGUMENT);
  cr_expect(strstr(error.message, "'x' is host memory"), "%s", error.message);

  nf_cu_graph graph;
  nf_cu_graph_exec replay;
  cr_assert_eq(driver->StreamBeginCapture(stream, NF_CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
  SUCCEEDS(nf_select(&plan, input, &rank, output, NULL, &execution, &error));
  cr_assert_eq(driver->StreamEndCapture(stream, &graph), 0);
  rank = 0;
  cr_assert_eq(driver->GraphInstantiateWithFlags(&replay, graph, 0), 0);
  cr_assert_eq(driver->GraphLaunch(replay, stream), 0);
  cr_assert_eq(driver->StreamSynchronize(stream), 0);
  from_gpu(&value, output, sizeof value);
  cr_expect_eq(value, 42);
}

static int failing_query(unsigned count, nf_cu_enum *attributes, void **values,
                         nf_cu_pointer pointer) {
  (void)count, (void)attributes, (void)values, (void)pointer;
  return NF_CU_ERROR_OUT_OF_MEMORY;
}

Test(cuda, pointers_that_are_vouched_for_are_not_queried) {
  float x[] = {30, 10, 20}, value = 0;
  nf_select_plan plan;
  nf_select_problem problem = {NF_F32, 1, 3, 1, .rank_count = 1, .device = NF_CUDA};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  void *input = to_gpu(x, sizeof x), *output = to_gpu(&value, sizeof value);
  ((nf_driver *)gpu->driver)->PointerGetAttributes = failing_query;
  int64_t rank = 1;
  cr_expect_eq(nf_select(&plan, input, &rank, output, NULL, NULL, &error), NF_ERROR_MEMORY);
  nf_execution execution = {.flags = NF_POINTERS_ON_DEVICE};
  SUCCEEDS(nf_select(&plan, input, &rank, output, NULL, &execution, &error));
  from_gpu(&value, output, sizeof value);
  cr_expect_eq(value, 20);
}
