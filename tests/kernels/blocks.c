// Quantising in blocks, and with a static scale: every scale and element, to the bit.
#include "fixture.h"

enum { BLOCKS = 5 }; // in a row, so that swizzling pads them

typedef enum { EXACT, EXACT_RCEIL, MX_FLOOR, MX_RCEIL, NVFP4 } rule;

typedef struct {
  const char *dtype, *options, *layout;
  int64_t block;
  double largest;
  rule rule;
} scheme;

static const double GLOBAL_SCALE = 0.375;

static double power_above(double value) { return exp2(ceil(log2(value))); }

static double scale_for(const scheme *s, double peak) {
  if (isnan(peak)) return NAN;
  double ratio = round_to(NF_F32, peak / s->largest);
  switch (s->rule) {
  case EXACT: return peak == 0 ? 1 : ratio;
  case EXACT_RCEIL: return peak == 0 ? 1 : power_above(ratio);
  case MX_FLOOR: return fmax(exp2(logb(peak) - logb(s->largest)), 0x1p-127);
  case MX_RCEIL: return fmax(power_above(ratio), 0x1p-127);
  default: return round_to(NF_F8E4M3, fmax(round_to(NF_F32, ratio / GLOBAL_SCALE), 0x1p-6));
  }
}

// The formats with no NaN have 0 for it.
static double element_for(nf_dtype dtype, double largest, double x, double scale) {
  double ratio = round_to(NF_F32, x / scale);
  if (isnan(ratio)) return dtype == NF_I8 || dtype == NF_F4E2M1X2 ? 0 : NAN;
  return round_to(dtype, fmin(fmax(ratio, -largest), largest));
}

static int64_t place_of(const scheme *s, int64_t row, int64_t column, int64_t rows) {
  if (strcmp(s->layout, "rows") == 0) return row * BLOCKS + column;
  if (strcmp(s->layout, "columns") == 0) return column * ((rows + 3) / 4 * 4) + row;
  return row / 128 * ((BLOCKS + 3) / 4) * 512 + column / 4 * 512 + row % 32 * 16 +
         row % 128 / 32 * 4 + column % 4;
}

static void expect_elements(subject *k, const double *wanted) {
  if (tensor_named(k, "y")->dtype != NF_F4E2M1X2) {
    expect_values(k, "y", wanted, count_of(k, "y"), 0);
    return;
  }
  static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const double *bytes = get(k, "y");
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++) {
    double got = e2m1[(int)bytes[i / 2] >> i % 2 * 4 & 15];
    if (got == wanted[i]) continue;
    FAIL(k, "y[%d] is %g, not %g", (int)i, got, wanted[i]);
    return;
  }
}

// Neighbouring blocks differ in size. Some have a NaN, each in another place.
static const double *draw_x(subject *k, int64_t span) {
  static const double sizes[] = {1, 300, 0, 0.01, 1e30, 7, 1e-30};
  double *x = get(k, "x");
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++) {
    int64_t number = i / span;
    x[i] *= number % 11 == 4 && i % span == number * 7 % span ? NAN : sizes[number % COUNT(sizes)];
  }
  set(k, "x", x);
  return get(k, "x");
}

static void expect_blocks(subject *k, const scheme *s, int64_t samples, int64_t positions) {
  resize(k, (shape){samples, positions, BLOCKS * s->block});
  const double *x = draw_x(k, s->block);
  int64_t rows = samples * positions, places = count_of(k, "y_scale");
  double *y = doubles(count_of(k, "x")), *scales = doubles(places);
  // The padding of columns is left as it was.
  for (int64_t i = 0; strcmp(s->layout, "columns") == 0 && i < places; i++) scales[i] = NAN;
  nf_dtype elements = tensor_named(k, "y")->dtype;
  if (tensor_named(k, "y_scale")->dtype == NF_F8E8M0 && strcmp(s->layout, "swizzled") == 0)
    for (int64_t i = 0; i < places; i++) scales[i] = 0x1p-127; // whose code is 0
  for (int64_t number = 0; number < rows * BLOCKS; number++) {
    int64_t first = number * s->block, end = first + s->block;
    double peak = 0;
    for (int64_t i = first; i < end; i++)
      peak = isnan(x[i]) || fabs(x[i]) > peak ? fabs(x[i]) : peak;
    double scale = scales[place_of(s, number / BLOCKS, number % BLOCKS, rows)] = scale_for(s, peak);
    for (int64_t i = first; i < end; i++)
      y[i] =
          element_for(elements, s->largest, x[i], s->rule == NVFP4 ? scale * GLOBAL_SCALE : scale);
  }
  run(k, NF_FORWARD);
  expect_values(k, "y_scale", scales, places, 0);
  expect_elements(k, y);
  expect_untouched_gaps(k);
}

static void expect_scheme(scheme s) {
  subject *k = open_kernel(
      text("dtype = '%s', quantize { %s, scale_layout = '%s' }", s.dtype, s.options, s.layout));
  if (s.rule == NVFP4) set_scalar(k, "global_scale", GLOBAL_SCALE);
  k->threads = 3;
  expect_blocks(k, &s, 1, 1);
  expect_blocks(k, &s, 2, 67);
  expect_blocks(k, &s, 128, 1);
}

KERNEL_TEST(blocks, scales_in_f32) {
  expect_scheme((scheme){"bf16", "'f8e4m3', block = 128", "columns", 128, 448, EXACT});
  expect_scheme((scheme){"f32", "'int8', block = 16", "swizzled", 16, 127, EXACT});
  expect_scheme(
      (scheme){"f32", "'f8e5m2', block = 256, rule = 'rceil'", "rows", 256, 57344, EXACT_RCEIL});
}

KERNEL_TEST(blocks, microscaling) {
  expect_scheme((scheme){"f32", "'mxfp8'", "swizzled", 32, 448, MX_FLOOR});
  expect_scheme((scheme){"bf16", "'mxfp8', rule = 'rceil'", "columns", 32, 448, MX_RCEIL});
  expect_scheme((scheme){"bf16", "'mxfp4'", "rows", 32, 6, MX_FLOOR});
}

KERNEL_TEST(blocks, nvfp4) {
  expect_scheme((scheme){"bf16", "'nvfp4'", "swizzled", 16, 6, NVFP4});
  expect_scheme((scheme){"f32", "'nvfp4'", "rows", 16, 6, NVFP4});
}
ALSO_ON_SM_75(blocks, nvfp4)

KERNEL_TEST(blocks, a_static_scale_saturates) {
  subject *k = open_kernel("quantize { 'f8e5m2', static = true }");
  resize(k, (shape){3, 1, 21});
  fill(k, "y_scale", 0.5);
  fill_cyclic(k, "x", LIST(1, 4.5, 5.5, -1e9, INFINITY, NAN, 0x1p-17, 0x1p-18));
  run(k, NF_FORWARD);
  expect_values(k, "y", LIST(2, 8, 12, -57344, 57344, NAN, 0x1p-16, 0), 0);
}
