// The oracle: its bounds are neither too small nor too large, it catches planted errors, and the
// gradient graphs that it evaluates agree with finite differences.
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

#include "generator/evaluate/estimate.h"
#include "generator/graph/dtype.h"
#include "generator/graph/specialise.h"
#include "runtime/tune/trial.h"
#include "runtime/tune/verify.h"

static nf_spec *spec;
static nf_trial *trial;
static nf_arena *arena;

static void clean_up(void) {
  nf_trial_close(trial);
  nf_spec_close(spec);
  nf_arena_free(arena);
  trial = NULL, spec = NULL, arena = NULL;
}

TestSuite(evaluate, .fini = clean_up);

static nf_kernel *kernel_of(const char *body) {
  char text[512];
  nf_error error;
  clean_up();
  arena = nf_arena_new();
  snprintf(text, sizeof text, "kernel 'k' { %s }", body);
  cr_assert_eq(nf_spec_parse(&spec, text, NULL, NULL, &error), NF_OK, "%s", error.message);
  return nf_spec_kernel_at(spec, 0);
}

// ---- Bounds

static nf_estimate estimate_of(nf_node node, nf_estimate a, nf_estimate b) {
  static nf_node arguments[2]; // a comparison of a node with itself is never in doubt
  node.args[0] = &arguments[0], node.args[1] = &arguments[1];
  nf_estimate result;
  nf_estimate_pointwise(&node, (nf_estimates[]){{&a}, {&b}, {&a}}, &result, 1);
  return result;
}

static void require_tight_bound(nf_op op, nf_estimate a, nf_estimate b) {
  const nf_op_info *info = &nf_ops[op];
  double value = info->evaluate((double[]){a.value, b.value}), farthest = 0;
  if (isnan(value)) return;
  bool wraps = false;
  for (int i = -2; i <= 2; i++)
    for (int j = -2; j <= 2; j++) {
      double at[] = {a.value + a.bound * i / 2, b.value + b.bound * j / 2};
      farthest = fmax(farthest, fabs(info->evaluate(at) - value));
      wraps |= op == NF_MOD && floor(at[0] / at[1]) != floor(a.value / b.value);
    }
  // A remainder that wraps takes every value up to its divisor, between any two samples.
  if (wraps) farthest = fmax(fabs(value), fabs(b.value) + b.bound - fabs(value));
  double own = info->relative_error * (fabs(value) + farthest) + info->absolute_error;
  bool rounds_correctly = op == NF_ADD || op == NF_SUB || op == NF_MUL || op == NF_DIV;
  if (rounds_correctly && !a.bound && !b.bound && (float)value == value) own = 0;
  double slack = 1e-14 * (1 + fabs(value));
  nf_estimate got = estimate_of((nf_node){.op = op}, a, b);
  if (got.value != value || !(got.bound >= farthest + own - slack) ||
      !(got.bound <= farthest + own * (info->flags & NF_OP_EXPONENTIAL ? 4 : 1) + slack))
    cr_assert_fail("%s(%g +- %g, %g +- %g) has a bound of %g, but moves by %g and errs by %g",
                   info->name, a.value, a.bound, b.value, b.bound, got.bound, farthest, own);
}

Test(evaluate, a_bound_is_the_farthest_move_and_the_operations_own_error) {
  const double values[] = {-2.3, -0.6, 0.3, 0.33, 1.02, 4.1}, bounds[] = {0, 1e-6, 0.04};
  for (nf_op op = NF_ADD; op <= NF_LE; op++)
    for (int i = 0; i < 6 * 3; i++)
      for (int j = 0; j < 6 * 3; j++)
        if (i / 3 != j / 3)
          require_tight_bound(op, (nf_estimate){values[i / 3], bounds[i % 3]},
                              (nf_estimate){values[j / 3], bounds[j % 3]});
}

Test(evaluate, only_overflow_and_poles_lose_the_bound) {
  const nf_estimate one = {1, 0}, noise = {1e-9, 1e-8}, large = {1e30, 1};
  cr_expect_eq(estimate_of((nf_node){.op = NF_DIV}, one, noise).bound, INFINITY);
  cr_expect_eq(estimate_of((nf_node){.op = NF_FLOORDIV}, one, noise).bound, INFINITY);
  cr_expect_eq(estimate_of((nf_node){.op = NF_LOG}, noise, noise).bound, INFINITY);
  cr_expect_eq(estimate_of((nf_node){.op = NF_MUL}, large, large).bound, INFINITY);
  cr_expect_lt(estimate_of((nf_node){.op = NF_MUL}, large, (nf_estimate){3e8, 0}).bound, 1e32);
  cr_expect_eq(estimate_of((nf_node){.op = NF_DIV}, one, (nf_estimate){0, 0}).bound, 0);
  cr_expect_eq(estimate_of((nf_node){.op = NF_ADD}, one, (nf_estimate){NAN, 0}).bound, 0);
}

Test(evaluate, an_exact_zero_stays_exact) {
  const nf_estimate zero = {0, 0}, rough = {3, 1e-3};
  cr_expect_eq(estimate_of((nf_node){.op = NF_MUL}, rough, zero).bound, 0);
  cr_expect_eq(estimate_of((nf_node){.op = NF_DIV}, zero, rough).bound, 0);
}

// ---- Planted errors

static void *tensor(const char *name) {
  return trial->data.args[nf_kernel_slot(trial->kernel, name)].out;
}

static void open_trial(const char *body) {
  nf_error error;
  nf_kernel *kernel = kernel_of(body);
  nf_trial_options options = {.samples = 3, .positions = 5, .channels = 200, .seed = 1};
  cr_assert_eq(nf_trial_open(&trial, kernel, &options, &error), NF_OK, "%s", error.message);
}

static void run(nf_direction direction) {
  cr_assert_eq(nf_trial_run(trial, direction, NULL), NF_OK);
}

static nf_verdict verdict_on(const char *name, nf_direction direction) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count, i = 0;
  cr_assert_eq(nf_trial_verify(trial, direction, verdicts, &count, NULL), NF_OK);
  while (i < count && verdicts[i].slot != nf_kernel_slot(trial->kernel, name)) i++;
  cr_assert_lt(i, count, "no verdict on %s", name);
  cr_assert_eq(verdicts[i].unbounded, 0);
  return verdicts[i];
}

static void run_a_right_norm(void) {
  open_trial("backward = true, layer_norm()");
  run(NF_FORWARD);
  run(NF_BACKWARD);
  cr_assert_eq(verdict_on("y", NF_FORWARD).wrong, 0);
  cr_assert_eq(verdict_on("grad_x", NF_BACKWARD).wrong, 0);
  cr_assert_eq(verdict_on("grad_gamma", NF_BACKWARD).wrong, 0);
}

Test(evaluate, catches_and_locates_one_element_a_few_bounds_off) {
  run_a_right_norm();
  float *y = (float *)tensor("y") + 1399;
  *y = NAN;
  nf_verdict verdict = verdict_on("y", NF_FORWARD);
  cr_assert_eq(verdict.wrong, 1);
  cr_expect_eq(verdict.elements, 3000);
  cr_expect_arr_eq(verdict.index, ((int64_t[]){1, 1, 0, 199}), sizeof verdict.index);
  cr_expect_lt(verdict.wanted.bound, 3e-6);
  const double shares[] = {-2, -0.5, 0.5, 2, INFINITY, -INFINITY};
  for (int i = 0; i < 6; i++) {
    *y = (float)(verdict.wanted.value + shares[i] * verdict.wanted.bound);
    cr_expect_eq(verdict_on("y", NF_FORWARD).wrong, fabs(shares[i]) > 1, "%g", shares[i]);
  }
}

Test(evaluate, catches_a_wrong_eps) {
  run_a_right_norm();
  trial->data.args[nf_kernel_slot(trial->kernel, "eps")].f32 = 1e-6F;
  cr_expect_eq(verdict_on("rstd", NF_FORWARD).wrong, 15);
  cr_expect_gt(verdict_on("y", NF_FORWARD).wrong, 1500);
}

Test(evaluate, catches_every_unwritten_element) {
  open_trial("dtype = 'bf16', residual(), output 'sum', rms_norm()");
  cr_expect_eq(verdict_on("y", NF_FORWARD).wrong, 3000);
  cr_expect_eq(verdict_on("sum", NF_FORWARD).wrong, 3000);
  cr_expect_eq(verdict_on("rstd", NF_FORWARD).wrong, 15);
}

Test(evaluate, catches_a_number_where_nan_is_right) {
  run_a_right_norm();
  ((float *)tensor("x"))[200] = NAN;
  cr_expect_eq(verdict_on("y", NF_FORWARD).wrong, 200);
  run(NF_FORWARD);
  cr_expect_eq(verdict_on("y", NF_FORWARD).wrong, 0);
}

Test(evaluate, catches_wrong_gradients) {
  run_a_right_norm();
  ((float *)tensor("grad_gamma"))[7] += 1e-3F;
  ((float *)tensor("grad_beta"))[199] -= ((float *)tensor("grad_y"))[2999];
  ((float *)tensor("grad_x"))[1234] += 1e-4F;
  cr_expect_eq(verdict_on("grad_gamma", NF_BACKWARD).wrong, 1);
  cr_expect_eq(verdict_on("grad_beta", NF_BACKWARD).wrong, 1);
  cr_expect_eq(verdict_on("grad_x", NF_BACKWARD).wrong, 1);
}

static bool accepts_first(double y, nf_dtype dtype) {
  nf_dtype_write(dtype, tensor("y"), 0, y);
  return verdict_on("y", NF_FORWARD).wrong == 0;
}

// From 256 up, bf16 has the even numbers.
static void expect_neighbours_only_at_a_tie(const char *body, nf_dtype dtype) {
  open_trial(body);
  *(float *)tensor("x") = 256;
  *(float *)tensor("bias") = 1; // the sum is exact, so there is no doubt which way it goes
  run(NF_FORWARD);
  cr_expect(accepts_first(256, dtype) && !accepts_first(258, dtype));
  *(float *)tensor("bias") = 1 - 0x1p-20F;
  run(NF_FORWARD);
  cr_expect(accepts_first(256, dtype) && accepts_first(258, dtype));
  cr_expect(!accepts_first(253, dtype) && !accepts_first(260, dtype));
  *(float *)tensor("bias") = 0.999F;
  run(NF_FORWARD);
  cr_expect(accepts_first(256, dtype) && !accepts_first(258, dtype));
}

Test(evaluate, accepts_either_neighbour_only_at_a_tie) {
  expect_neighbours_only_at_a_tie("out_dtype = 'bf16', bias()", NF_BF16);
  expect_neighbours_only_at_a_tie("bias(), round 'bf16'", NF_F32);
}

// ---- Gradients, with no generated code

typedef struct {
  const nf_computation *computation;
  nf_data data;
  double loss; // the outputs, weighted by their gradients
} problem;

static void record(void *context, int store, const int64_t index[NF_AXIS_COUNT],
                   nf_estimate estimate) {
  problem *p = context;
  int slot = p->computation->stores[store].slot;
  int64_t at = nf_place_of(p->computation, &p->data, slot, index);
  slot = p->computation->owners[slot];
  ((float *)p->data.args[slot].out)[at] = (float)estimate.value;
  for (int other = 0; other < p->computation->kernel->signature.slot_count; other++)
    if (p->computation->slots[other].primal == slot)
      p->loss += estimate.value * ((const float *)p->data.args[other].in)[at];
}

static double evaluate(problem *p, const nf_definition *kernel, nf_direction direction) {
  nf_arena *scratch = nf_arena_new();
  p->computation = nf_specialise(scratch, kernel, (nf_variant){direction});
  p->loss = 0;
  nf_evaluate(p->computation, &p->data, record, p);
  nf_arena_free(scratch);
  return p->loss;
}

// Values lie between -2 and 2, on a grid for each slot that misses the others and the integers.
static void fill_problem(problem *p, const nf_kernel *kernel) {
  const nf_signature *signature = nf_kernel_signature(kernel);
  *p = (problem){.data.extent = {2, 3, signature->groups, 6 / signature->groups}};
  nf_kernel_defaults(kernel, p->data.args);
  uint32_t state = 1;
  for (int slot = 0; slot < signature->slot_count; slot++) {
    if (signature->slots[slot].role == NF_SCALAR) continue;
    int64_t size = 1;
    for (int axis = NF_AXIS_COUNT - 1; axis >= 0; axis--)
      if (signature->slots[slot].axes >> axis & 1) {
        p->data.stride[slot][axis] = size;
        size *= nf_extent_of(&signature->slots[slot], p->data.extent, axis);
      }
    float *values = p->data.args[slot].out = NF_NEW(arena, float, size);
    for (int64_t i = 0; i < size; i++) {
      state = state * 1664525 + 1013904223;
      values[i] = (float)(state >> 26) / 16 - 2 + (float)(slot % 15 + 1) / 256;
    }
  }
}

// Marks the operations that the kernel has in `covered`, unless that is null.
static void require_right_gradients(const char *steps, bool *covered) {
  const float step = 0x1p-14F;
  char body[400];
  snprintf(body, sizeof body, "backward = true, %s", steps);
  const nf_kernel *kernel = kernel_of(body);
  const nf_definition *definition = nf_definition_of(kernel);
  for (int id = 0; covered && id < definition->graph->count; id++)
    covered[definition->graph->nodes[id]->op] = true;
  problem p;
  fill_problem(&p, kernel);
  evaluate(&p, definition, NF_FORWARD);
  evaluate(&p, definition, NF_BACKWARD);
  for (int slot = 0; slot < definition->signature.slot_count; slot++) {
    const nf_slot *gradient = &definition->signature.slots[slot];
    if (gradient->role != NF_INPUT_GRADIENT) continue;
    float *input = p.data.args[gradient->primal].out;
    for (int64_t i = 0; i < nf_elements_of(gradient, p.data.extent); i++) {
      input[i] += step;
      double above = evaluate(&p, definition, NF_FORWARD);
      input[i] -= 2 * step;
      double slope = (above - evaluate(&p, definition, NF_FORWARD)) / (2 * step);
      input[i] += step;
      double derived = ((const float *)p.data.args[slot].in)[i];
      if (!(fabs(derived - slope) <= 1e-5 * (1 + fabs(slope))))
        cr_assert_fail("%s: %s[%d] is %.9g, but the slope is %.9g", steps, gradient->name, (int)i,
                       derived, slope);
    }
  }
}

Test(evaluate, each_operations_gradient_matches_finite_differences) {
  // clang-format off
  static const char *const expressions[] = {
      "x + w", "x - w", "x * w", "x / (w + 3)", "-x", "abs(x)", "min(x, w)", "max(x, w)",
      "floor(x) * w", "copysign(x, w)", "sqrt(x + 3)", "rsqrt(x + 3)", "(x + 3) ^ w", "x ^ 3",
      "exp(x)", "expm1(x)", "log(x + 3)", "log1p(x + 2)", "tanh(x)", "sigmoid(x)", "erf(x)",
      "normal_cdf(x)", "sin(x)", "cos(x)", "atan(x)", "x * lt(x, w)", "dropout(x)",
      "where(le(x, 0), x * w, exp(x))", "where(gt(x, 0), log(x + 0.5), w)",
      "where(eq(floor(x), 0) | ne(floor(w), 1), x * x, w)",
      "where(gt(x, -1) & ~gt(w, 0), where(gt(x, 1), x, x * w), sin(x)) + x",
      "(x + 0.011) % (w + 3)", "(x + 0.011) // (w + 3) * x", "layer_norm(x * w)",
      "x * index('channel') / size('position')", "softmax(x * w)", "log_softmax(x + w)",
      "x * reduce_sum(x * w, 'position')", "x * reduce_mean(x * reduce_max(x * w), 'sample')",
      "x + reduce_min(x + w, 'sample', 'position')", "x * log_sum_exp(x * w)",
      "x * swap(x * w)", "x * swap(x * w, 'pairs', { dim = 4 })", "rope(x * w)",
      "rope(x * w, { dim = 4, interleaved = true })", "glu(x, silu) * w",
  };
  // clang-format on
  bool covered[NF_OP_COUNT] = {0};
  for (size_t i = 0; i < sizeof expressions / sizeof *expressions; i++) {
    char steps[200];
    snprintf(steps, sizeof steps, "function(x) local w = input('w', 'channel') return %s end",
             expressions[i]);
    require_right_gradients(steps, covered);
  }
  for (nf_op op = NF_CONSTANT; op <= NF_NORMALIZE; op++)
    if (op != NF_BINADE) // which only quantize uses
      cr_expect(covered[op], "no expression has %s", nf_ops[op].name);
}

Test(evaluate, each_norms_gradient_matches_finite_differences) {
  // clang-format off
  static const char *const norms[] = {
      "layer_norm()", "rms_norm()", "simple_norm()", "l2_norm()", "instance_norm()",
      "group_norm(2)", "layer_norm { groups = 2, axes = 'member' }", "simple_norm { groups = 2 }",
      "rms_norm { groups = 2, zero_centered = true }", "l2_norm { groups = 2, axes = 'group' }",
      "l2_norm { clamp = true }", "batch_norm()",
      "global_response_norm()", "rms_norm { name = 'first' }, instance_norm()",
  };
  // clang-format on
  for (size_t i = 0; i < 2 * sizeof norms / sizeof *norms; i++) {
    char steps[200];
    snprintf(steps, sizeof steps,
             "layout = 'channels_%s', bias(), residual(), output 'sum', %s { eps = 0.1 }, "
             "modulate(), gate()",
             i % 2 ? "first" : "last", norms[i / 2]);
    require_right_gradients(steps, NULL);
  }
}
