// The cases that other libraries got wrong, with their literal values. Those about dropout are in
// dropout.c, and those about strides, alignment and forks in memory.c and invariance.c.
#include "norm_cases.h"
#include "runtime/core/planned.h"

// Half a unit in the sixth decimal, to which the values are given, and the bound of rule 2.
#define SIX_DECIMALS 1.5e-6

static subject *open_row(const char *body, const double *x, int width) {
  subject *k = open_kernel(text("backward = true, %s", body));
  resize(k, (shape){1, 1, width});
  make_neutral(k);
  set(k, "x", x);
  return k;
}

static void expect_y(subject *k, const double *wanted, int count, double tolerance) {
  run(k, NF_FORWARD);
  expect_values(k, "y", wanted, count, tolerance);
}

static subject *open_neutral(const norm_case *norm) {
  subject *k = open_norm(norm, "");
  resize(k, (shape){2, 38, NORM_WIDTH});
  make_neutral(k);
  return k;
}

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }

// What a group of plus and minus one becomes.
static double unit_of(const subject *k, const norm_case *norm) {
  double count = (double)nf_product(k->extent, NF_ALL_AXES & ~group_axes(norm->name));
  if (is(norm->name, "l2_norm")) return 1 / sqrt(count);
  return is(norm->name, "simple_norm") ? sqrt((count - 1) / count) : 1;
}

static void expect_signs(subject *k, double size) {
  nf_dtype dtype = tensor_named(k, "y")->dtype;
  double *wanted = get(k, "x");
  for (int64_t i = 0; i < count_of(k, "x"); i++)
    wanted[i] = round_to(dtype, copysign(size, wanted[i]));
  expect_y(k, wanted, (int)count_of(k, "x"), 1e-6 * size);
}

KERNEL_TEST(cases, large_mean) {
  expect_y(open_row("layer_norm()", LIST(50000, 50001, 50002, 50003)),
           LIST(-1.341635, -0.447212, 0.447212, 1.341635), SIX_DECIMALS);
}

KERNEL_TEST(cases, constant_row) {
  subject *k = generalise(open_kernel("backward = true, layer_norm()"));
  resize(k, (shape){1, 1, 1000});
  fill(k, "x", 0.1);
  fill(k, "beta", 0.5);
  expect_y(k, LIST(0.5), 0);

  static const double constants[] = {0.1, -1.0 / 3, 60001, 1e30, 3e38, 1e-30};
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    if (!is_centred(norm)) continue;
    k = open_neutral(norm);
    fill(k, "beta", 0.5);
    for (int i = 0; i < (is(norm->dtype, "f16") ? 3 : COUNT(constants)); i++) {
      k->note = text("all %g", constants[i]);
      fill(k, "x", constants[i]);
      expect_y(k, LIST(0.5), 0);
    }
  }
}

KERNEL_TEST(cases, tiny_eps) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    subject *k = open_neutral(norm);
    set_scalar(k, "eps", 1e-12);
    fill(k, "x", 0);
    expect_y(k, LIST(0), 0);
  }
}

KERNEL_TEST(cases, squares_that_overflow) {
  static const double sizes[] = {300, 60000, 1e30, 3e38};
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    subject *k = open_neutral(norm);
    for (int i = 0; i < (is(norm->dtype, "f16") ? 2 : COUNT(sizes)); i++) {
      k->note = text("+-%g", sizes[i]);
      fill_alternating(k, 0, sizes[i]);
      expect_signs(k, unit_of(k, norm));
    }
  }
}

KERNEL_TEST(cases, eps_is_inside_the_root) {
  subject *k = open_row("rms_norm()", LIST(1e-3, 1e-3, 1e-3, 1e-3));
  expect_y(k, LIST(0.301511), SIX_DECIMALS);
  set_scalar(k, "eps", 1e-6);
  expect_y(k, LIST(0.707107), SIX_DECIMALS);

  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    k = open_neutral(norm);
    fill_alternating(k, 0, 0x1p-10);
    set_scalar(k, "eps", 0x3p-20);
    expect_signs(k, 1 / sqrt(pow(unit_of(k, norm), -2) + 3));
  }
}

KERNEL_TEST(cases, bf16_intermediates) {
  expect_y(open_row("dtype = 'bf16', layer_norm { eps = 0 }", LIST(256, 258, 258, 258)),
           LIST(-1.734375, 0.578125, 0.578125, 0.578125), 0);
}

KERNEL_TEST(cases, rms_is_not_centred) {
  expect_y(open_row("rms_norm()", LIST(1, 2, 3, 4)),
           LIST(0.365148, 2 * 0.365148, 3 * 0.365148, 4 * 0.365148), 2 * SIX_DECIMALS);
}

KERNEL_TEST(cases, rounding_point) {
  for (int rounds = 0; rounds <= 1; rounds++) {
    subject *k =
        open_row(text("dtype = 'bf16', residual(), %s rms_norm()", rounds ? "round()," : ""),
                 LIST(1, 1, 1, 1));
    fill_cyclic(k, "residual", LIST(0x1p-8, 0x1p-8, 0x1p-8, 0));
    expect_y(k, LIST(1, 1, 1, rounds ? 1 : 0.99609375), 0);
  }
}

KERNEL_TEST(cases, empty) {
  static const shape shapes[] = {{0, 1, NORM_WIDTH}, {0, 5, NORM_WIDTH}, {2, 0, NORM_WIDTH},
                                 {0, 1, 64},         {2, 1, 0},          {2, 3, 0}};
  for (int index = 0; index < F32_NORM_CASES; index++) {
    subject *k = open_norm(&norm_cases[index], "");
    bool other_widths = index == 0 || is(norm_cases[index].name, "group_norm");
    for (int i = 0; i < (other_widths ? COUNT(shapes) : 3); i++) {
      resize(k, shapes[i]);
      k->threads = 1 + i % 2;
      run_both(k);
      expect_values(k, "grad_gamma", LIST(0), 0);
      if (has(k, "beta")) expect_values(k, "grad_beta", LIST(0), 0);
    }
  }
}

static void expect_single_element_groups(subject *k) {
  fill(k, "x", 2e6);
  fill(k, "gamma", 5);
  fill(k, "beta", 7);
  run_both(k);
  expect_values(k, "y", LIST(7), 0);
  expect_values(k, "grad_x", LIST(0), 0);
  expect_values(k, "grad_gamma", LIST(0), 0);
}

KERNEL_TEST(cases, width_1) {
  expect_single_element_groups(open_row("layer_norm()", LIST(0)));
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++) {
    if (!is_centred(norm)) continue;
    subject *k = open_norm(norm, "");
    bool instance = is(norm->name, "instance_norm");
    resize(instance ? k : generalise(k),
           (shape){19, 1, instance ? NORM_WIDTH : k->signature->groups});
    expect_single_element_groups(k);
  }
}

// A general kernel stands in for 130 specialised ones, which would take minutes to compile.
// invariance.c holds the two kinds to the same bits on the CPU; cuda_paths.c tries CUDA's own.
KERNEL_TEST(cases, tail_lanes) {
  expect_y(open_row("layer_norm()", LIST(101, 102, 103)), LIST(-1.224736, 0, 1.224736),
           SIX_DECIMALS);
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    bool chosen = is(norm->dtype, "f32")
                      ? is_centred(norm) && !is(norm->name, "instance_norm")
                      : is(norm->name, "rms_norm") && is(norm->layout, "channels_last");
    if (!chosen) continue;
    subject *k = generalise(open_norm(norm, ""));
    int step = target_is_slow() && norm != norm_cases ? 7 : 1; // which still meets every tail
    for (int64_t width = 1; width <= 130; width += step) {
      if (is(norm->layout, "channels_last"))
        resize(k, (shape){1, 3, width * k->signature->groups});
      else
        resize(k, (shape){1, width, 3 * k->signature->groups});
      fill_random(k, "x", 1, 2);
      expect_both(k, meaning_of(norm));
    }
  }
}

KERNEL_TEST(cases, wide_rows) {
  static const int64_t widths[] = {12288, 131074};
  for (int i = 0; i < 4; i++) {
    const norm_case norm = {i % 2 ? "rms_norm" : "layer_norm", false, "channels_last", "f16"};
    subject *k = open_norm(&norm, "");
    resize(i % 2 ? generalise(k) : k, (shape){2, 1, widths[i / 2]});
    make_neutral(k);
    fill_cyclic(k, "x", LIST(1, -1));
    expect_y(k, LIST(1, -1), 0);
    expect_both(k, meaning_of(&norm));
  }
}

static void expect_equal_samples(subject *k, shape size) {
  k->threads = 2;
  resize(k, size);
  make_neutral(k);
  set_scalar(k, "eps", 0);
  fill_cyclic(k, "x", LIST(1, 3, 1, 3, 3, 1, 3, 1));
  run(k, NF_FORWARD);
  expect_values(k, "y", LIST(-1, 1, -1, 1, 1, -1, 1, -1), 0);
  release(k);
}

// The count is the point, but a slow target would take minutes over a norm's block for each sample.
// It gets the count in rows that share blocks, and in the blocks of a lighter kernel.
KERNEL_TEST(cases, grid_limits) {
  enum { SAMPLES = 65537 };
  static const char *const bodies[] = {"layer_norm()", "layout = 'channels_first', layer_norm()",
                                       "group_norm { groups = 4 }",
                                       "layout = 'channels_first', group_norm { groups = 4 }"};
  for (int i = 0; i < COUNT(bodies); i++)
    expect_equal_samples(generalise(open_kernel(text("backward = true, %s", bodies[i]))),
                         (shape){target_is_slow() ? 300 : SAMPLES, i ? 2 : 1, 4});
  if (!on_cuda()) return;
  expect_equal_samples(open_kernel("layer_norm()"), (shape){SAMPLES, 1, 4});

  subject *k = generalise(open_kernel("relu()"));
  resize(k, (shape){SAMPLES, 1, 1});
  fill_cyclic(k, "x", LIST(-1, 2, 3));
  nf_plan plan = plan_of(k, NF_FORWARD);
  cr_expect_geq(nf_planned_of(&plan)->stages[0].tasks, SAMPLES);
  expect_y(k, LIST(0, 2, 3), 0);
}

KERNEL_TEST(cases, group_norm_gradient) {
  for (int first = 0; first <= 1; first++) {
    subject *k =
        open_kernel(text("layout = '%s', backward = true, group_norm { groups = 1, eps = 0 }",
                         first ? "channels_first" : "channels_last"));
    resize(k, (shape){1, 2, 2});
    fill_cyclic(k, "x", LIST(1, 3, 2, 4)); // 1..4 as [N, C, L]
    fill_cyclic(k, "gamma", LIST(1, 2));
    fill_cyclic(k, "grad_y", LIST(1, 0, 0, 1));
    run_both(k);
    expect_values(k, "grad_x", LIST(0.626099, -0.804984, -0.536656, 0.715542), SIX_DECIMALS);
  }
}

KERNEL_TEST(cases, zero_weight) {
  subject *k = open_row("rms_norm { eps = 0 }", LIST(1, 2, 3, 4));
  fill_cyclic(k, "gamma", LIST(1, 0, 1, 1));
  fill(k, "grad_y", 1);
  run_both(k);
  expect_values(k, "grad_x", LIST(0.267775, -0.194746, 0.073030, -0.024343), SIX_DECIMALS);

  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    k = open_neutral(norm);
    fill_cyclic(k, "gamma", LIST(1, 0, -2));
    expect_both(k, meaning_of(norm));
  }
}

KERNEL_TEST(cases, mixed_dtypes) {
  subject *k = open_row("dtype = 'bf16', param_dtype = 'f32', rms_norm()", LIST(1, 1, 1, 1));
  fill(k, "gamma", 1.5);
  expect_y(k, LIST(1.5), 0);
}
