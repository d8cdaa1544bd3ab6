// Activations, maths functions and imported C: values and gradients over the whole range of f32.
#include <float.h>

#include "generator/spec/import_c.h"
#include "reference.h"
#include "textbook.h"

#include "tests/generator/c_functions/accepted.c" // NOLINT(bugprone-suspicious-include): the oracle

// To save compiles, a kernel holds several functions. The n-th takes in_n to out_n.
enum { BATCH = 10, WIDTH = 40 };

static subject *open_batch(const char *const *expressions, int count, const char *dtype) {
  const char *steps = "";
  for (int n = 0; n < count; n++)
    steps = text("%s function() local x = input('in_%d', 'sample', 'position', 'channel') "
                 "return %s end, output 'out_%d',",
                 steps, n, expressions[n], n);
  subject *k = open_kernel(text("dtype = '%s', backward = true, %s", dtype, steps));
  k->description = "functions";
  set_flags(k, "y", NF_ABSENT);
  set_flags(k, "grad_y", NF_ABSENT);
  set_flags(k, "grad_x", NF_ABSENT);
  return k;
}

static void run_batch(subject *k, int count, const double *points, int point_count) {
  resize(k, (shape){(point_count + WIDTH - 1) / WIDTH, 1, WIDTH});
  for (int n = 0; n < count; n++) {
    fill_cyclic(k, text("in_%d", n), points, point_count);
    fill(k, text("grad_out_%d", n), 1);
  }
  run(k, NF_FORWARD);
  run(k, NF_BACKWARD);
}

// A dense sweep that lands on every kink, an irregular one, every binade, and NaN.
static int sweep(double **result) {
  int steps = (int)scaled(8192), count = 0;
  double *points = *result = doubles(4 * steps + 8192);
  for (int i = -steps; i <= steps; i++) {
    points[count++] = 16.0 * i / steps;
    points[count++] = 110.0 * i / (steps + 1);
  }
  for (int eighths = -149 * 8; eighths < 128 * 8; eighths++) {
    points[count++] = exp2(eighths / 8.0);
    points[count++] = -exp2(eighths / 8.0);
  }
  const double ends[] = {FLT_MAX, -FLT_MAX, 20, NAN};
  memcpy(points + count, ends, sizeof ends);
  return count + COUNT(ends);
}

static bool is_close(nf_dtype dtype, double got, double wanted, double tolerance) {
  if (isnan(wanted)) return isnan(got);
  double bound = tolerance * fmax(1, fabs(wanted));
  if (dtype != NF_F32) bound = fmax(bound, last_place(dtype, wanted));
  if (isinf(got))
    return got == round_to(dtype, wanted + copysign(isinf(wanted) ? 0 : bound, wanted));
  return isfinite(wanted) && fabs(got - wanted) <= bound;
}

static void expect_function(subject *k, int n, const function *f) {
  const double *x = get(k, text("in_%d", n)), *y = get(k, text("out_%d", n));
  const double *grad = get(k, text("grad_in_%d", n));
  nf_dtype dtype = tensor_named(k, "x")->dtype;
  int wrong_values = 0, wrong_slopes = 0;
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++) {
    if (isinf(x[i])) continue; // a finite f32 that the dtype cannot hold
    double value = f->value(x[i]), tolerance = 1e-6;
    // A power is exp(b ln a), and so a chain of two bounds.
    if (strchr(f->expression, '.') && strchr(f->expression, '^') && fabs(value) > M_E)
      tolerance *= 1 + log(fabs(value));
    if (!is_close(dtype, y[i], value, tolerance) && !wrong_values++)
      FAIL(k, "%s at %.9g is %.9g, not %.9g", f->expression, x[i], y[i], value);
    if (isnan(x[i]) || !isfinite(round_to(dtype, value))) continue;
    if (!is_close(dtype, grad[i], f->slope(x[i]), 1e-5) && !wrong_slopes++)
      FAIL(k, "the slope of %s at %.9g is %.9g, not %.9g", f->expression, x[i], grad[i],
           f->slope(x[i]));
  }
}

static void expect_functions(const function *list, const char *dtype) {
  double *points;
  int point_count = sweep(&points);
  while (list->name) {
    const char *expressions[BATCH];
    int count = 0;
    for (; count < BATCH && list[count].name; count++) expressions[count] = list[count].expression;
    subject *k = open_batch(expressions, count, dtype);
    run_batch(k, count, points, point_count);
    for (int n = 0; n < count; n++) expect_function(k, n, list++);
  }
}

KERNEL_TEST(functions, activations) { expect_functions(activations, "f32"); }
KERNEL_TEST(functions, activations_in_bf16) { expect_functions(activations, "bf16"); }
KERNEL_TEST(functions, maths) { expect_functions(maths_functions, "f32"); }

// In f64, the rest of two f32 values is exact, and so is their quotient while f32 can hold it.
static void expect_division(subject *k, int64_t i, double a, double b, const double *got) {
  double rest = fmod(a, b), quotient = rint((a - rest) / b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b, quotient--;
  if (isnan(rest) || fabs(quotient) > 0x1p24) quotient = floorf((float)a / (float)b);
  const double wanted[] = {(float)rest, quotient, 1, -quotient};
  for (int j = 0; j < (isnan(rest) ? 2 : 4); j++)
    if (got[j] != wanted[j] && !(isnan(got[j]) && isnan(wanted[j])))
      FAIL(k, "result %d of pair %d, %.9g and %.9g, is %.9g, not %.9g", j, (int)i, a, b, got[j],
           wanted[j]);
}

KERNEL_TEST(functions, division_with_a_rest) {
  static const double values[] = {0,        1,       3,        0.1,    7,       1e9,
                                  1e-9,     5e7,     0x1p23,   0x1p24, 1.0 / 3, 0x1p-149,
                                  0x1p-130, FLT_MAX, INFINITY, NAN};
  enum { SIGNED = 2 * COUNT(values), RANDOM = 64 };
  subject *k =
      open_kernel("backward = true, function(x) local b = input('b', 'sample', 'position', "
                  "'channel') output(x // b, 'quotient') return x % b end");
  resize(k, (shape){SIGNED + RANDOM, 1, SIGNED});
  double *a = get(k, "x"), *b = get(k, "b");
  for (int i = 0; i < (SIGNED + RANDOM) * SIGNED; i++) {
    int row = i / SIGNED, column = i % SIGNED;
    a[i] = row < SIGNED ? values[row / 2] * (row % 2 ? -1 : 1) : ldexp(a[i], (row - SIGNED) / 2);
    if (row < SIGNED) b[i] = values[column / 2] * (column % 2 ? -1 : 1);
  }
  set(k, "x", a);
  set(k, "b", b);
  fill(k, "grad_y", 1);
  run_both(k);
  a = get(k, "x"), b = get(k, "b");
  const double *got[] = {get(k, "y"), get(k, "quotient"), get(k, "grad_x"), get(k, "grad_b")};
  for (int i = 0; i < (SIGNED + RANDOM) * SIGNED; i++)
    expect_division(k, i, a[i], b[i], (double[]){got[0][i], got[1][i], got[2][i], got[3][i]});
}

// CUDA reduces these by a window of 1 / (2 pi) that moves with the exponent. The first few lie
// very close to a multiple of pi / 2.
CUDA_TEST(functions, sine_and_cosine_of_huge_arguments) {
  enum { FIRST_BINADE = 13, BINADES = 128 - FIRST_BINADE, EACH = 64 };
  static const char *const expressions[] = {"sin(x)", "cos(x)"};
  const double special[] = {0x1.f37c8ap95, 0x1.47d0fep34, 0x1.4665d2p25, 8192, 0x1.000002p13,
                            FLT_MAX,       INFINITY,      -INFINITY,     NAN};
  double points[BINADES * EACH + COUNT(special)];
  memcpy(points, special, sizeof special);
  for (int i = 0; i < BINADES * EACH; i++)
    points[COUNT(special) + i] =
        ldexp((i % 2 ? -1 : 1) * (1 + fmod(i * M_SQRT2, 1)), FIRST_BINADE + i / EACH);
  subject *k = open_batch(expressions, COUNT(expressions), "f32");
  run_batch(k, COUNT(expressions), points, COUNT(points));
  int64_t count = count_of(k, "x");
  const double *x = get(k, "in_0");
  double *sines = doubles(count), *cosines = doubles(count);
  for (int64_t i = 0; i < count; i++) sines[i] = sin(x[i]), cosines[i] = cos(x[i]);
  expect_values(k, "out_0", sines, count, 1e-6);
  expect_values(k, "out_1", cosines, count, 1e-6);
  expect_values(k, "grad_in_0", cosines, count, 1e-6);
}

KERNEL_TEST(functions, kinks_and_untaken_branches) {
  static const struct {
    const char *expression;
    double values[5], slopes[5]; // at -4, -1, 0, 1 and 4
  } cases[] = {
      {"where(gt(x, 0), sqrt(x), 0)", {0, 0, 0, 1, 2}, {0, 0, 0, 0.5, 0.25}},
      {"where(eq(x, 0), 1, 4 / x)", {-1, -4, 1, 4, 1}, {-0.25, -4, 0, -4, -0.25}},
      {"where(le(x, 0), x, x * sqrt(x))", {-4, -1, 0, 1, 8}, {1, 1, 1, 1.5, 3}},
      {"where(gt(x, 0), where(lt(x, 2), sqrt(2 - x), rsqrt(x)), -x)",
       {4, 1, 0, 1, 0.5},
       {-1, -1, -1, -0.5, -0.0625}},
      {"where(gt(x, 0), sqrt(x), 0) + where(gt(x, 2), sqrt(x), 0)",
       {0, 0, 0, 1, 4},
       {0, 0, 0, 0.5, 0.5}},
      {"where(ne(x, 4) & ge(x, -1), x, x * x)", {16, -1, 0, 1, 16}, {-8, 1, 1, 1, 8}},
      {"max(x, x)", {-4, -1, 0, 1, 4}, {1, 1, 1, 1, 1}},
      {"max(x, -x)", {4, 1, 0, 1, 4}, {-1, -1, 0, 1, 1}},
      {"clamp(-1, 1)(x)", {-1, -1, 0, 1, 1}, {0, 1, 1, 1, 0}},
  };
  const char *expressions[COUNT(cases)];
  for (int n = 0; n < COUNT(cases); n++) expressions[n] = cases[n].expression;
  subject *k = open_batch(expressions, COUNT(cases), "f32");
  run_batch(k, COUNT(cases), LIST(-4, -1, 0, 1, 4));
  for (int n = 0; n < COUNT(cases); n++) {
    k->note = cases[n].expression;
    expect_values(k, text("out_%d", n), cases[n].values, 5, 1e-6);
    expect_values(k, text("grad_in_%d", n), cases[n].slopes, 5, 1e-6);
  }
}

// The untaken branch holds a parameter, whose gradient is a sum over taken and untaken elements.
KERNEL_TEST(functions, an_untaken_branch_adds_nothing_to_a_parameter) {
  subject *k = open_kernel("backward = true, function(x) return where(gt(x, 0), "
                           "sqrt(x) * sqrt(input('weight', 'channel')), x) end");
  resize(k, (shape){1, 2, 3});
  fill_cyclic(k, "x", LIST(4, -1, -1, -1, -1, 9));
  fill_cyclic(k, "weight", LIST(1, -1, 4));
  fill(k, "grad_y", 1);
  run_both(k);
  expect_values(k, "grad_weight", LIST(1, 0, 0.75), 1e-6);
}

// ---- c_function

typedef struct {
  const char *name;
  float (*oracle)(float);
} imported;

// The slope of a straight line through the oracle's values at x - step and x + step.
static double secant(const imported *f, double x, double step) {
  return ((double)f->oracle((float)(x + step)) - f->oracle((float)(x - step))) / (2 * step);
}

// The oracle is f32, so its differences need wide steps and extrapolation. They are trusted where
// two step sizes agree, which leaves out kinks, jumps and poles.
static void expect_import(subject *k, int n, const imported *f) {
  const double *x = get(k, text("in_%d", n)), *y = get(k, text("out_%d", n));
  const double *grad = get(k, text("grad_in_%d", n)), step = 0x1p-7;
  int wrong_values = 0, wrong_slopes = 0, smooth = 0;
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++) {
    double value = f->oracle((float)x[i]);
    if (!is_close(NF_F32, y[i], value, 1e-6) && !wrong_values++)
      FAIL(k, "%s(%.9g) is %.9g, not %.9g", f->name, x[i], y[i], value);
    double near = secant(f, x[i], step), far = secant(f, x[i], 2 * step);
    double bend = secant(f, x[i] + step / 2, step / 2) - secant(f, x[i] - step / 2, step / 2);
    double noise = 4 * FLT_EPSILON * fmax(1, fabs(value)) / step;
    bool dyadic = x[i] * 8 == floor(x[i] * 8); // where the kinks are
    if (dyadic || !isfinite(value + bend) || !(fabs(near - far) <= noise + 1e-3 * fabs(near)) ||
        fabs(bend) > 0.1 * fmax(1, fabs(near)))
      continue;
    smooth++;
    double wanted = near + (near - far) / 3;
    if (!(fabs(grad[i] - wanted) <= noise + fabs(near - far)) && !wrong_slopes++)
      FAIL(k, "the slope of %s at %.9g is %.9g, not %.9g", f->name, x[i], grad[i], wanted);
  }
  if (smooth < 10) FAIL(k, "%s was smooth at only %d points", f->name, smooth);
}

KERNEL_TEST(functions, imported_from_c) {
#define IMPORTED(name) {#name, name},
  static const imported list[] = {ACCEPTED_FUNCTIONS(IMPORTED)};
  char advice[512];
  if (!nf_libclang_describe(advice, sizeof advice)) cr_skip_test("%s", advice);
  double points[2 * 281 + 3] = {NAN, INFINITY, -INFINITY};
  for (int i = 0; i < 281; i++) {
    points[3 + 2 * i] = (i - 140) / 16.0;
    points[4 + 2 * i] = (i - 140) * 0x1.7cp-5 + 0x1p-11;
  }
  for (int first = 0; first < COUNT(list); first += BATCH) {
    const char *expressions[BATCH];
    int count = COUNT(list) - first < BATCH ? COUNT(list) - first : BATCH;
    for (int n = 0; n < count; n++)
      expressions[n] =
          text("c_function('../generator/c_functions/accepted.c', '%s')(x)", list[first + n].name);
    subject *k = open_batch(expressions, count, "f32");
    run_batch(k, count, points, COUNT(points));
    for (int n = 0; n < count; n++) expect_import(k, n, &list[first + n]);
  }
}
