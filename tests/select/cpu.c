// Selection on the CPU: each path, at and around the sizes where one gives way to the next.
#include <stdlib.h>

#include "fixture.h"
#include "generator/target.h"
#include "runtime/os/host.h"

enum { LONG = 32769 };

static void open_native(void) { open_on("native"); }

TestSuite(cpu, .init = open_native, .fini = close_selector);

static void every_path(nf_dtype dtype) {
  const int64_t lengths[] = {1, 2, 7, 16, 33, 64, 65, 128, 129, 1000, LONG - 1, LONG, 70 << 10};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
    for (pattern kind = 0; kind < PATTERN_COUNT; kind++)
      expect_exact((nf_select_problem){dtype, lengths[i] > 1000 ? 1 : 5, lengths[i], 1,
                                       .rank_count = 5, .threads = 1 + (int)kind % 3},
                   kind);
  for (pattern kind = SAMPLES_LOW; kind <= SAMPLES_APART; kind++) {
    expect_exact((nf_select_problem){dtype, 1, 50001, 1, .rank_count = 5, .threads = 3}, kind);
    expect_exact((nf_select_problem){dtype, 1, LONG, 3, .rank_count = 2}, kind);
  }
}

Test(cpu, f32) { every_path(NF_F32); }
Test(cpu, f16) { every_path(NF_F16); }
Test(cpu, bf16) { every_path(NF_BF16); }

Test(cpu, every_other_target_that_runs_here) {
  int runnable = 0;
  for (const nf_target *target = nf_targets; target->name; target++) {
    if (target->features & ~nf_host_features() || !runnable++) continue;
    open_on(target->name);
    every_path(NF_F32);
    every_path(NF_BF16);
  }
  if (runnable == 1) cr_skip_test("only one target runs here");
}

Test(cpu, more_ranks_than_a_batch) {
  expect_exact((nf_select_problem){NF_F32, 3, 500, 1, .rank_count = MOST_RANKS}, SPREAD);
  expect_exact((nf_select_problem){NF_F32, 2, LONG, 2, .rank_count = MOST_RANKS}, SPREAD);
}

Test(cpu, any_number_of_threads) {
  for (int threads = 0; threads < 70; threads = 2 * threads + 1) {
    expect_exact((nf_select_problem){NF_F32, 1, 300007, 1, NULL, 3, threads}, SPREAD);
    expect_exact((nf_select_problem){NF_BF16, 7, LONG, 1, NULL, 1, threads}, SPREAD);
    expect_exact((nf_select_problem){NF_F32, 37, 90, 19, NULL, 2, threads}, FEW_VALUES);
  }
}

Test(cpu, strides) {
  for (int64_t n = 9; n < 40000; n *= 62) {
    const nf_select_strides layouts[] = {{3 * n, 3, 1}, {1, 6, 2}, {-3 * n, -1, -n},
                                         {0, 1, 0},     {5, 0, 1}, {7 * n, 2, 2 * n + 1}};
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
      expect_exact((nf_select_problem){NF_F32, 2, n, 3, &layouts[i], 2, 2}, SPREAD);
    expect_exact((nf_select_problem){NF_BF16, 1, n, 35, NULL, 1, 2}, ANY_BITS);
    expect_exact((nf_select_problem){NF_F32, 17, n, 1, &(nf_select_strides){1, 17, 0}, 1}, SPREAD);
  }
}

// The histograms would hide a broken bracket, by being right. Each trip over a row that tasks share
// is one parallel call, and settling the candidates is another.
Test(cpu, only_a_misleading_sample_costs_more_than_one_trip) {
  for (pattern kind = 0; kind <= SAMPLES_APART; kind++) {
    parallel_calls = 0;
    expect_exact((nf_select_problem){NF_F32, 1, 100003, 1, .rank_count = 8, .threads = 3}, kind);
    const int filter_settle_locate = 3;
    cr_expect_eq(parallel_calls > filter_settle_locate, kind >= SAMPLES_LOW, "pattern %d", kind);
  }
}

Test(cpu, workspace_is_a_small_part_of_a_large_input) {
  nf_select_plan plan;
  nf_select_problem problem = {NF_F32, 1, 1 << 24, 1, .rank_count = 1, .threads = 16};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  cr_expect_lt(nf_select_plan_workspace_bytes(&plan), (4 << 24) / 25);
  problem.rank_count = 1000;
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  cr_expect_lt(nf_select_plan_workspace_bytes(&plan), (4 << 24) / 8);
}

// Pages that are only read all map to the one page of zeros.
Test(cpu, a_row_of_more_than_2_to_the_32) {
  if (!getenv("NORMFORGE_TEST_FULL"))
    cr_skip_test("set NORMFORGE_TEST_FULL to read a row of 8 GiB");
  const int64_t length = (1ll << 32) + 5, ranks[] = {length - 1};
  uint16_t *x = calloc((size_t)length, sizeof *x), value;
  if (!x) cr_skip_test("this needs 8 GiB of address space");
  x[length - 2] = 0x3f80;
  nf_select_plan plan;
  nf_select_problem problem = {NF_BF16, 1, length, 1, .rank_count = 1};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  size_t bytes = nf_select_plan_workspace_bytes(&plan);
  nf_execution execution = {malloc(bytes), bytes};
  int64_t index;
  SUCCEEDS(nf_select(&plan, x, ranks, &value, &index, &execution, &error));
  cr_expect(value == 0x3f80 && index == length - 2);
  free(execution.workspace), free(x);
}
