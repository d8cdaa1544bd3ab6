// Rules 2 and 3 for the norms: the error bound, forward and backward, on data that is hard for it.
#include "norm_cases.h"

// Ragged in both layouts.
static const shape usual = {2, 37, NORM_WIDTH};

static void for_each_norm(void (*body)(subject *k, const norm_case *norm)) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    subject *k = open_norm(norm, "");
    resize(k, usual);
    body(k, norm);
  }
}

static bool is_f16(subject *k) { return tensor_named(k, "x")->dtype == NF_F16; }

// Replaces one element of every group: the first at 0, the last at 1.
static void plant_outliers(subject *k, const char *norm, double where, double value) {
  void *mark = scratch_mark();
  const int64_t *member = indices(k, NF_ALL_AXES & ~group_axes(norm));
  int64_t members = nf_product(k->extent, NF_ALL_AXES & ~group_axes(norm));
  int64_t chosen = (int64_t)(where * (double)(members - 1));
  double *x = get(k, "x");
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++)
    if (member[i] == chosen) x[i] = value;
  set(k, "x", x);
  scratch_release(mark);
}

static void ordinary(subject *k, const norm_case *norm) {
  static const shape shapes[] = {
      {1, 2, NORM_WIDTH}, {3, 16, NORM_WIDTH}, {2, 37, NORM_WIDTH}, {1, 300, NORM_WIDTH}};
  for (int i = 0; i < COUNT(shapes); i++) {
    resize(k, shapes[i]);
    expect_both(k, meaning_of(norm));
  }
}
KERNEL_TEST(accuracy, ordinary_data) { for_each_norm(ordinary); }

static void large_means(subject *k, const norm_case *norm) {
  static const double means[] = {0.7, 3, -100, 5e4, 1e6};
  for (int i = 0; i < COUNT(means) - is_f16(k); i++) {
    k->note = text("mean %g", means[i]);
    fill_random(k, "x", means[i], fmax(2, 8 * last_place(tensor_named(k, "x")->dtype, means[i])));
    expect_both(k, meaning_of(norm));
  }
}
KERNEL_TEST(accuracy, large_means) { for_each_norm(large_means); }

static void outliers(subject *k, const norm_case *norm) {
  static const double sizes[] = {300, -6e4, 1e25};
  for (int i = 0; i < COUNT(sizes) - is_f16(k); i++)
    for (int half = 0; half <= 2; half++) {
      k->note = text("outlier %g at %d/2", sizes[i], half);
      fill_random(k, "x", 0, 2);
      plant_outliers(k, norm->name, half / 2.0, sizes[i]);
      expect_both(k, meaning_of(norm));
    }
}
KERNEL_TEST(accuracy, outliers) { for_each_norm(outliers); }

static void huge(subject *k, const norm_case *norm) {
  static const double ranges[][2] = {{0, 3e18}, {0, 1e20},      {0, 1e30},    {1e30, 1e29},
                                     {0, 3e38}, {2e38, 1.3e38}, {-3e38, 3e37}};
  for (int i = 0; i < (is_f16(k) ? 1 : COUNT(ranges)); i++) {
    double middle = ranges[i][0], radius = is_f16(k) ? 65504 : ranges[i][1];
    k->note = text("values %g +- %g", middle, radius);
    fill_random(k, "x", middle, radius);
    fill_random(k, "grad_y", 0, 1000); // which keeps grad_x a normal number
    expect_both(k, meaning_of(norm));
  }
}
KERNEL_TEST(accuracy, huge_values) { for_each_norm(huge); }

static void tiny(subject *k, const norm_case *norm) {
  static const double ranges[][2] = {
      {0, 1e-15}, {0, 1e-22}, {0, 1e-30}, {1e-30, 1e-31}, {0, 1e-36}};
  set_scalar(k, "eps", 0);
  for (int i = 0; i < (is_f16(k) ? 1 : COUNT(ranges)); i++) {
    double middle = ranges[i][0], radius = is_f16(k) ? 1e-3 : ranges[i][1];
    k->note = text("values %g +- %g", middle, radius);
    fill_random(k, "x", middle, radius);
    expect_both(k, meaning_of(norm));
  }
}
KERNEL_TEST(accuracy, tiny_values_with_eps_0) { for_each_norm(tiny); }

// Forward only: rstd is past the range of f32, in which it is handed to backward.
static void subnormal(subject *k, const norm_case *norm) {
  set_scalar(k, "eps", 0);
  for (int units = 20; units <= 2000; units *= 10) {
    k->note = text("%d units", units);
    fill_random(k, "x", 0, units * last_place(tensor_named(k, "x")->dtype, 0));
    expect_forward(k, meaning_of(norm));
  }
}
KERNEL_TEST(accuracy, subnormal_values_with_eps_0) { for_each_norm(subnormal); }

// Neighbouring groups share vectors and tiles, but each needs a frame of its own.
static void mixed(subject *k, const norm_case *norm) {
  static const double scales[] = {1, 1e30, 1e-30, 1, 3e37, 1e-20, 1e19}, means[] = {0, 0, 50};
  if (is_f16(k)) return;
  const int64_t *group = indices(k, group_axes(norm->name));
  double *x = get(k, "x");
  for (int64_t i = 0; i < count_of(k, "x"); i++) {
    double mean = means[group[i] % COUNT(means)];
    x[i] = (x[i] + mean) / (1 + mean) * scales[group[i] % COUNT(scales)];
  }
  set(k, "x", x);
  set_scalar(k, "eps", 0);
  fill_random(k, "grad_y", 0, 1000);
  expect_both(k, meaning_of(norm));
}
KERNEL_TEST(accuracy, groups_of_every_scale_together) { for_each_norm(mixed); }

// ---- Large groups

static void expect_large_group(const norm_case *norm, shape size) {
  subject *k = open_norm(norm, "");
  k->threads = 2;
  resize(k, size);
  for (int half = 0; half <= 2; half++) {
    k->note = text("outlier at %d/2", half);
    fill_random(k, "x", half * half * 25, 2);
    plant_outliers(k, norm->name, half / 2.0, 3000);
    (half == 1 ? expect_both : expect_forward)(k, meaning_of(norm));
  }
  release(k);
}

KERNEL_TEST(accuracy, rows_of_millions) {
  expect_large_group(&(norm_case){"layer_norm", false, "channels_last", "f32"},
                     (shape){1, 1, scaled(2000003)});
}

// One group of all the channels, so that its millions are all that the test pays for.
KERNEL_TEST(accuracy, groups_of_millions) {
  static const char *const layouts[] = {"channels_last", "channels_first"};
  for (int i = 0; i < COUNT(layouts); i++) {
    subject *k = open_kernel(text("layout = '%s', backward = true, group_norm(1)", layouts[i]));
    k->threads = 2;
    resize(k, (shape){1, scaled(200003), 10});
    for (int half = 0; half <= 2; half += 2) {
      k->note = text("outlier at %d/2", half);
      fill_random(k, "x", half * 50, 2);
      plant_outliers(k, "group_norm", half / 2.0, 3000);
      (half ? expect_forward : expect_both)(k, "group_norm times:gamma add:beta");
    }
    release(k);
  }
}

KERNEL_TEST(accuracy, long_groups_of_the_other_kinds) {
  const shape wide = {1, 3, scaled(70001)};
  expect_large_group(&(norm_case){"rms_norm", false, "channels_last", "f32"}, wide);
  expect_large_group(&(norm_case){"layer_norm", false, "channels_first", "f32"}, wide);
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++)
    if (!(group_axes(norm->name) & NF_POSITIONS))
      expect_large_group(norm, (shape){1, scaled(9001), NORM_WIDTH});
}

// A mean that moves along the positions leaves each chunk of a split sum with its own.
KERNEL_TEST(accuracy, drifting_mean) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++) {
    if (group_axes(norm->name) & NF_POSITIONS) continue;
    subject *k = open_norm(norm, "");
    resize(k, (shape){1, scaled(9001), NORM_WIDTH});
    const int64_t *position = indices(k, NF_POSITIONS);
    double *x = get(k, "x");
    for (int64_t i = 0, count = count_of(k, "x"); i < count; i++)
      x[i] += 1000 * (2 * (double)position[i] / (double)k->extent[NF_POSITION] - 1);
    set(k, "x", x);
    expect_forward(k, meaning_of(norm));
  }
}

// grad_y has a mean, so that the terms pile up and a plain f32 sum would stall.
KERNEL_TEST(accuracy, parameter_gradients_over_a_million_rows) {
  static const char *const layouts[] = {"channels_last", "channels_first"};
  for (int i = 0; i < COUNT(layouts); i++) {
    subject *k =
        open_kernel(text("layout = '%s', backward = true, rms_norm(), bias()", layouts[i]));
    int64_t rows = scaled(1000003);
    k->threads = 2;
    resize(k, i ? (shape){1, rows, 2} : (shape){rows, 1, 2});
    fill_random(k, "x", 2, 1);
    fill(k, "grad_y", 0.1);
    expect_both(k, "rms_norm times:gamma add:bias");
    release(k);
  }
}
