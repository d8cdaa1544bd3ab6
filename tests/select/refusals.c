// What selection refuses, and what it says.
#include <string.h>

#include "fixture.h"

static void open_native(void) { open_on("native"); }

TestSuite(refusals, .init = open_native, .fini = close_selector);

static void expect_refusal(nf_status status, const char *words) {
  cr_expect(status == NF_ERROR_ARGUMENT && strstr(error.message, words), "status %d (%s), not %s",
            status, error.message, words);
}

static void expect_no_plan(nf_select_problem problem, const char *words) {
  nf_select_plan plan = {{7}};
  expect_refusal(nf_select_plan_init(&plan, selector, &problem, &error), words);
  cr_expect_eq(plan.opaque[0], 7);
}

Test(refusals, problems) {
  expect_no_plan((nf_select_problem){NF_I8, 1, 4, 1, NULL, 1}, "takes NF_F32");
  expect_no_plan((nf_select_problem){NF_F32, -1, 4, 1, NULL, 1}, "negative");
  expect_no_plan((nf_select_problem){NF_F32, 1, 0, 1, NULL, 1}, "empty row");
  expect_no_plan((nf_select_problem){NF_F32, 1, 4, 1, NULL, 0}, "rank_count");
  expect_no_plan((nf_select_problem){NF_F32, INT64_MAX, 4, 2, NULL, 1}, "2^52");
  expect_no_plan((nf_select_problem){NF_F32, 1, 4, 1, &(nf_select_strides){0, INT64_MIN}, 1},
                 "strides");
  expect_no_plan((nf_select_problem){NF_F32, 1, 4, 1, NULL, 1, .reserved = {&error}}, "reserved");
  expect_refusal(nf_select_plan_init(NULL, selector, NULL, &error), "null");
  open_on("scalar");
  expect_no_plan((nf_select_problem){NF_F32, 1, 4, 1, NULL, 1, .device = NF_CUDA}, "\"scalar\"");
  close_selector();
  expect_refusal(nf_selector_open(&selector, &(nf_jit_options){.target = "z80"}, &error), "z80");
}

Test(refusals, runs) {
  float x[] = {3, 1, 2, 0}, value = -1;
  char room[4096];
  int64_t rank = 2;
  nf_select_plan plan = {0};
  nf_execution execution = {room, sizeof room};
  expect_refusal(nf_select(&plan, x, &rank, &value, NULL, &execution, &error), "needs a plan");
  nf_select_problem problem = {NF_F32, 1, 3, 1, NULL, 1};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  expect_refusal(nf_select(&plan, x, &(int64_t){3}, &value, NULL, &execution, &error), "0 to 2");
  expect_refusal(nf_select(&plan, x, &(int64_t){-1}, &value, NULL, &execution, &error), "not -1");
  expect_refusal(nf_select(&plan, NULL, &rank, &value, NULL, &execution, &error), "'x' is null");
  expect_refusal(nf_select(&plan, (char *)x + 1, &rank, &value, NULL, &execution, &error), "align");
  expect_refusal(nf_select(&plan, x, &rank, &value, NULL, NULL, &error), "workspace");
  cr_expect_eq(value, -1);
  SUCCEEDS(nf_select(&plan, x, &rank, &value, NULL, &execution, &error));
  cr_expect_eq(value, 3);

  problem.outer = 0;
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
  SUCCEEDS(nf_select(&plan, NULL, &rank, NULL, NULL, NULL, &error));
}
