// Planning: each diagnostic, what does and does not compile, and the size of the workspace.
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/kernel.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"

static nf_spec *spec;
static nf_kernel *kernel;
static nf_problem problem;

static void close_spec(void) { nf_spec_close(spec); }

static void use_kernel(const char *body) {
  char text[256];
  nf_error error;
  close_spec();
  snprintf(text, sizeof text, "kernel 'k' { %s }", body);
  cr_assert_eq(nf_spec_parse(&spec, text, NULL, NULL, &error), NF_OK, "%s", error.message);
  kernel = nf_spec_kernel_at(spec, 0);
  problem = (nf_problem){NF_FORWARD, .samples = 2, .positions = 3, .channels = 40};
}

static void use_layer_norm(void) { use_kernel("backward = true, layer_norm()"); }

TestSuite(plan, .init = use_layer_norm, .fini = close_spec);

static void use_tensor(const char *name, unsigned flags, const nf_strides *strides) {
  static nf_tensor_use use;
  static nf_strides copy;
  if (strides) copy = *strides;
  use = (nf_tensor_use){name, flags, strides ? &copy : NULL};
  problem.tensors = &use;
  problem.tensor_count = 1;
}

static nf_plan planned(void) {
  nf_plan plan;
  nf_error error;
  cr_assert_eq(nf_plan_init(&plan, kernel, &problem, &error), NF_OK, "%s", error.message);
  return plan;
}

static void expect_failure(nf_status status, const char *message) {
  nf_plan plan, before;
  nf_error error = {""};
  memset(&before, 0x5a, sizeof before);
  plan = before;
  cr_expect_eq(nf_plan_init(&plan, kernel, &problem, &error), status, "%s", message);
  cr_expect(strstr(error.message, message), "'%s' lacks '%s'", error.message, message);
  cr_expect_eq(nf_plan_init(&plan, kernel, &problem, NULL), status);
  cr_expect_arr_eq(&plan, &before, sizeof plan);
}

static void expect_refusal(const char *message) { expect_failure(NF_ERROR_ARGUMENT, message); }

// ---- Diagnostics

Test(plan, refuses_null_arguments) {
  nf_plan plan;
  cr_expect_eq(nf_plan_init(NULL, kernel, &problem, NULL), NF_ERROR_ARGUMENT);
  cr_expect_eq(nf_plan_init(&plan, kernel, NULL, NULL), NF_ERROR_ARGUMENT);
  kernel = NULL;
  expect_refusal("may not be null");
}

Test(plan, refuses_negative_extents) {
  int64_t *extents[] = {&problem.samples, &problem.positions, &problem.channels};
  for (int i = 0; i < 3; i++) {
    *extents[i] = INT64_MIN;
    expect_refusal("samples, positions and channels may not be negative");
    *extents[i] = 1;
  }
}

Test(plan, refuses_more_elements_than_memory_holds) {
  problem.samples = problem.positions = INT64_C(1) << 32;
  expect_refusal("more elements than memory can hold");
  problem.channels = 0;
  expect_refusal("more elements than memory can hold");
}

Test(plan, counts_groups_even_when_they_are_empty) {
  use_kernel("layer_norm { groups = 1 << 40 }");
  problem = (nf_problem){NF_FORWARD, .samples = 1 << 30, .positions = 1, .channels = 0};
  expect_refusal("more elements than memory can hold");
}

Test(plan, refuses_negative_threads) {
  problem.threads = -1;
  expect_refusal("threads may not be negative");
}

Test(plan, refuses_a_negative_grain) {
  problem.grain = -1;
  expect_refusal("grain may not be negative");
}

Test(plan, refuses_another_width) {
  use_kernel("channels = 64, rms_norm()");
  expect_refusal("kernel 'k' has 64 channels, but the problem has 40");
}

Test(plan, refuses_what_blocks_pairs_or_a_batch_do_not_suit_and_builds_nothing) {
  static const char *const cases[][2] = {
      {"quantize 'mxfp8'", "cannot have 40 channels: its blocks need a multiple of 32"},
      {"rope { groups = 8 }", "cannot have 5 channels in a group: its pairs need a multiple of 2"},
      {"rope { groups = 2, dim = 22 }", "20 channels in a group: its dim needs at least 22"},
      {"batch_norm()", "needs more than one value for each channel in training"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    use_kernel(cases[i][0]);
    problem.samples = problem.positions = 1;
    expect_refusal(cases[i][1]);
    cr_expect_eq(nf_spec_builder(spec)->compiles + nf_spec_builder(spec)->hits, 0);
  }
}

Test(plan, refuses_strides_for_swizzled_scales) {
  use_kernel("quantize { 'nvfp4', scale_layout = 'swizzled' }");
  problem.channels = 32;
  use_tensor("y_scale", 0, &(nf_strides){6, 2, 1});
  expect_refusal("'y_scale' is swizzled, and has no strides");
}

Test(plan, refuses_groups_that_do_not_divide) {
  use_kernel("group_norm(3)");
  expect_refusal("the 3 groups of kernel 'k' do not divide 40 channels");
}

Test(plan, refuses_an_unknown_direction) {
  memset(&problem.direction, 1, sizeof problem.direction);
  expect_refusal("direction must be NF_FORWARD or NF_BACKWARD");
}

Test(plan, refuses_backward_that_the_spec_lacks) {
  use_kernel("rms_norm()");
  problem.direction = NF_BACKWARD;
  expect_refusal("set backward = true");
}

Test(plan, refuses_a_null_list_of_tensors) {
  problem.tensor_count = 1;
  expect_refusal("tensors is null");
}

Test(plan, refuses_unknown_tensors_and_lists_the_known) {
  use_tensor("weight", 0, NULL);
  expect_refusal("no tensor 'weight'; it has x, mean, rstd, gamma, beta, y, grad_x");
  use_tensor("eps", 0, NULL);
  expect_refusal("no tensor 'eps'");
  use_tensor(NULL, 0, NULL);
  expect_refusal("no tensor '(null)'");
}

Test(plan, refuses_a_tensor_listed_twice) {
  static const nf_tensor_use uses[] = {{"beta"}, {"x"}, {"beta", NF_ABSENT}};
  problem.tensors = uses;
  problem.tensor_count = 3;
  expect_refusal("lists 'beta' twice");
}

Test(plan, refuses_reserved_fields_that_are_set) {
  problem.reserved[3] = &problem;
  expect_refusal("nf_problem.reserved must be zero");
  problem.reserved[3] = NULL;
  problem.tensors = &(nf_tensor_use){"x", .reserved = {&problem}};
  problem.tensor_count = 1;
  expect_refusal("nf_tensor_use.reserved must be zero");
}

Test(plan, refuses_unknown_or_combined_flags) {
  use_tensor("grad_beta", NF_ABSENT | NF_ACCUMULATE, NULL);
  expect_refusal("'grad_beta' may have NF_ABSENT or NF_ACCUMULATE");
  use_tensor("grad_beta", 4, NULL);
  expect_refusal("no other flag");
}

Test(plan, refuses_the_absence_of_a_required_tensor) {
  use_tensor("x", NF_ABSENT, NULL);
  expect_refusal("'x' cannot be absent");
  use_tensor("mean", NF_ABSENT, NULL);
  expect_refusal("'mean' cannot be absent; forward skips it if its pointer is null");
}

Test(plan, refuses_to_accumulate_anything_but_an_input_gradient) {
  use_tensor("grad_y", NF_ACCUMULATE, NULL);
  expect_refusal("'grad_y' cannot accumulate");
}

Test(plan, refuses_a_strided_innermost_axis) {
  use_tensor("x", 0, &(nf_strides){240, 80, 2});
  expect_refusal("the channel stride of 'x' is 2, but this layout needs 1");
  use_kernel("layout = 'channels_first', silu()");
  use_tensor("x", 0, &(nf_strides){120, 40, 1});
  expect_refusal("the position stride of 'x' is 40");
}

Test(plan, refuses_strides_beyond_any_address_space) {
  use_tensor("x", 0, &(nf_strides){INT64_MAX, 40, 1});
  expect_refusal("the sample stride of 'x' reaches outside any address space");
  use_tensor("x", 0, &(nf_strides){120, INT64_MIN, 1});
  expect_refusal("the position stride of 'x' reaches outside");
}

Test(plan, refuses_overlap_only_in_what_is_written) {
  const nf_strides overlapping[] = {{120, 39, 1}, {119, 40, 1}, {0, 40, 1}, {40, -40, 1}};
  for (int i = 0; i < 4; i++) {
    use_tensor("x", 0, &overlapping[i]);
    planned();
    use_tensor("y", 0, &overlapping[i]);
    expect_refusal("the strides of 'y' make its elements overlap");
  }
  use_tensor("y", 0, &(nf_strides){-40, 80, 1});
  planned();
}

Test(plan, refuses_separated_groups_where_loops_cross_them) {
  use_kernel("group_norm(4)");
  use_tensor("x", 0, &(nf_strides){192, 64, 1, 16});
  expect_refusal("the groups of 'x' must be adjacent");
}

Test(plan, refuses_a_workspace_beyond_any_memory) {
  use_kernel("instance_norm()");
  problem.samples = INT64_C(1) << 48;
  expect_failure(NF_ERROR_MEMORY, "the workspace would be larger than any memory");
}

static nf_module foreign;

static nf_status find_foreign(nf_kernel *unused, const nf_request *request,
                              const nf_module **module, nf_error *error) {
  (void)unused, (void)request, (void)error;
  *module = &foreign;
  return NF_OK;
}

Test(plan, refuses_a_module_for_another_release_or_processor) {
  kernel->find = find_foreign;
  foreign = (nf_module){NF_ABI_VERSION + 1};
  expect_failure(NF_ERROR_UNSUPPORTED, "built for another processor or release");
  foreign = (nf_module){NF_ABI_VERSION, .features = 1U << 31};
  expect_failure(NF_ERROR_UNSUPPORTED, "built for another processor or release");
  foreign = (nf_module){NF_ABI_VERSION, NF_CUDA};
  expect_failure(NF_ERROR_UNSUPPORTED, "built for another kind of device");
}

Test(plan, passes_on_a_failure_to_build) {
  close_spec();
  nf_jit_options options = {.schedule = "unroll=99"};
  cr_assert_eq(nf_spec_parse(&spec, "kernel 'k' { silu }", NULL, &options, NULL), NF_OK);
  kernel = nf_spec_kernel_at(spec, 0);
  expect_failure(NF_ERROR_SPEC, "unroll must be from");
}

// ---- What a plan holds

static int64_t builds(void) {
  return nf_spec_builder(spec)->compiles + nf_spec_builder(spec)->hits;
}

Test(plan, only_a_new_width_direction_or_flag_builds) {
  for (int rows = 0; rows < 200; rows++) {
    problem.samples = (int64_t)rows * rows;
    problem.positions = rows % 7;
    problem.threads = rows % 5;
    use_tensor(rows % 2 ? "x" : "grad_beta", rows % 2 ? 0 : NF_ABSENT,
               &(nf_strides){4000, 40 + rows, 1});
    planned();
  }
  cr_expect_eq(builds(), 1);
  problem.direction = NF_BACKWARD;
  planned();
  cr_expect_eq(builds(), 2);
  problem.direction = NF_FORWARD;
  problem.channels = 41;
  planned();
  cr_expect_eq(builds(), 3);
  use_tensor("beta", NF_ABSENT, NULL);
  planned();
  planned();
  cr_expect_eq(builds(), 4);
}

Test(plan, tells_what_a_run_touches) {
  problem.direction = NF_BACKWARD;
  use_tensor("gamma", NF_ABSENT, NULL);
  nf_plan plan = planned();
  char reads[100] = "", writes[100] = "";
  for (int slot = -1; slot <= NF_MAX_SLOTS; slot++) {
    char *list = nf_plan_reads(&plan, slot) ? reads : nf_plan_writes(&plan, slot) ? writes : NULL;
    if (list)
      snprintf(list + strlen(list), sizeof reads - strlen(list), " %s",
               kernel->signature->slots[slot].name);
  }
  cr_expect_str_eq(reads, " x mean rstd grad_y");
  cr_expect_str_eq(writes, " grad_x grad_beta");
}

static size_t workspace_for(int64_t samples, int64_t positions) {
  problem.samples = samples;
  problem.positions = positions;
  nf_plan plan = planned();
  return nf_plan_workspace_bytes(&plan);
}

Test(plan, a_row_norms_workspace_does_not_grow_with_its_rows) {
  use_kernel("backward = true, bias(), dropout(0.1), residual(), layer_norm()");
  problem.channels = 768;
  problem.threads = 4;
  size_t forward = workspace_for(1, 1);
  cr_expect_eq(workspace_for(1000000000, 1), forward);
  cr_expect_eq(workspace_for(1000, 1000000), forward);
  problem.direction = NF_BACKWARD;
  size_t backward = workspace_for(1000000000, 1);
  cr_expect_lt(backward, 4 << 20);
  cr_expect_eq(workspace_for(1000000, 1), backward);
  cr_expect_leq(workspace_for(999983, 1009), backward);
}

Test(plan, a_relay_takes_no_room_for_idle_threads) {
  use_kernel("gate(silu), mish(), group_norm(4)");
  problem.channels = 320;
  size_t relayed = sizeof(float) * 4096 * 320;
  for (problem.threads = 1; problem.threads <= 256; problem.threads *= 4) {
    cr_expect_geq(workspace_for(1, 4096), relayed);
    cr_expect_leq(workspace_for(1, 4096), relayed + relayed / 8, "%d threads", problem.threads);
  }
}

Test(plan, threads_share_the_finishing_of_large_partial_sums) {
  problem = (nf_problem){NF_BACKWARD, 8192, 1, 4096, .threads = 4};
  nf_plan plan = planned();
  cr_assert_eq(nf_plan_phases(&plan), 2);
  cr_expect_eq(nf_planned_of(&plan)->stages[1].tasks, 4);
}
