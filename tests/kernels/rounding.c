// Where roundings fall: each model's order in specs/, and quantize.
#include "reference.h"

// y must be the reference's rounding of it, which a different order misses in many elements.
static void expect_model(const char *file, const char *name, const char *meaning) {
  subject *k = open_from_specs(file, name);
  int64_t channels = k->signature->channels;
  for (int draw = 0; draw < 4; draw++) {
    resize_clear_of_ties(k, channels ? (shape){1, 1, channels} : (shape){2, 5, 40}, meaning);
    expect_both(k, meaning);
  }
}

KERNEL_TEST(rounding, llama) {
  const char *add_norm = "add:residual output:sum rms_norm round times:gamma";
  expect_model("llama.lua", "llama_norm", "rms_norm round times:gamma");
  expect_model("llama.lua", "llama_add_norm", add_norm);
  expect_model("llama.lua", "llama_add_norm_f32_stream", add_norm);
}
ALSO_ON_SM_75(rounding, llama)

KERNEL_TEST(rounding, t5) {
  expect_model("t5.lua", "t5_norm", "rms_norm round times:gamma");
  expect_model("t5.lua", "t5_add_norm",
               "dropout:p round add:residual output:sum rms_norm round times:gamma");
}

KERNEL_TEST(rounding, gemma) {
  expect_model("gemma.lua", "gemma_norm", "rms_norm times1p:gamma");
  expect_model("gemma.lua", "gemma_norm_add", "rms_norm times1p:gamma round add:residual");
}

KERNEL_TEST(rounding, gated_linear_units) {
  expect_model("glu.lua", "swiglu", "rounded_gate:silu");
  expect_model("glu.lua", "geglu", "rounded_gate:gelu_tanh");
}

KERNEL_TEST(rounding, to_16_bits_is_nearest_even) {
  subject *k = open_kernel("output('half', 'f16'), function() return input('again', 'sample', "
                           "'position', 'channel') end, out_dtype = 'bf16'");
  resize(k, (shape){1, 1, 40});
  fill_cyclic(k, "x", LIST(2049, 2051, 2049.001, 65519, 65520, 0x1p-25, 0x3p-25, NAN));
  fill_cyclic(k, "again",
              LIST(257, 259, 257.001, 0x1.fefffep127, 0x1.ffp127, 0x1p-134, -INFINITY, NAN));
  run(k, NF_FORWARD);
  expect_values(k, "half", LIST(2048, 2052, 2050, 65504, INFINITY, 0, 0x1p-23, NAN), 0);
  expect_values(k, "y", LIST(256, 260, 258, 0x1.fep127, INFINITY, 0, -INFINITY, NAN), 0);
}
ALSO_ON_SM_75(rounding, to_16_bits_is_nearest_even)

// ---- quantize

static double largest_of(subject *k) { return tensor_named(k, "y")->dtype == NF_I8 ? 127 : 448; }

// `error` bounds that of the kernel's value before it is quantized, relative to the row's peak.
static void expect_quantized(subject *k, const double *values, double error) {
  run(k, NF_FORWARD);
  const double *y = get(k, "y"), *scales = get(k, "y_scale");
  nf_dtype dtype = tensor_named(k, "y")->dtype;
  int64_t width = nf_product(k->extent, NF_CHANNELS);
  for (int64_t row = 0; row < count_of(k, "y_scale"); row++, values += width, y += width) {
    double peak = 0;
    for (int64_t i = 0; i < width; i++)
      peak = isfinite(values[i]) ? fmax(peak, fabs(values[i])) : INFINITY;
    double scale = peak == 0 ? 1 : isinf(peak) ? NAN : peak / largest_of(k);
    if (isnan(scale) ? !isnan(scales[row]) : !(fabs(scales[row] - scale) <= error * scale))
      FAIL(k, "y_scale[%d] is %.9g, not %.9g", (int)row, scales[row], scale);
    for (int64_t i = 0; i < width && !isnan(scale); i++) {
      double exact = values[i] / scales[row], slack = error * fabs(exact);
      if (y[i] != round_to(dtype, exact - slack) && y[i] != round_to(dtype, exact + slack))
        FAIL(k, "y[%d][%d] is %g for %.9g", (int)row, (int)i, y[i], exact);
    }
  }
}

KERNEL_TEST(rounding, quantize) {
  enum { WIDTH = 43 };
  static const double sizes[] = {1, 0, 1e38, 1e-30, 1, 1, 1, 1};
  for (int variant = 0; variant < 4; variant++) {
    subject *k = open_kernel(text("layout = '%s', quantize '%s'",
                                  variant / 2 ? "channels_first" : "channels_last",
                                  variant % 2 ? "f8e4m3" : "int8"));
    resize(k, (shape){2, 19, WIDTH});
    double *x = get(k, "x");
    for (int64_t i = 0; i < count_of(k, "x"); i++) x[i] *= sizes[i / WIDTH % COUNT(sizes)];
    x[INT64_C(4) * WIDTH] = NAN;
    x[6 * WIDTH - 1] = NAN;
    x[6 * WIDTH + 20] = -INFINITY;
    set(k, "x", x);
    expect_quantized(k, get(k, "x"), 0x1p-23);

    resize(k, (shape){1, 1, WIDTH}); // a scale of exactly 1, and ties
    fill_cyclic(k, "x", LIST(-largest_of(k), 0.5, 1.5, 2.5, -2.5, 17, 19));
    run(k, NF_FORWARD);
    if (variant % 2) expect_values(k, "y", LIST(-448, 0.5, 1.5, 2.5, -2.5, 16, 20), 0);
    if (variant % 2 == 0) expect_values(k, "y", LIST(-127, 0, 2, 2, -2, 17, 19), 0);
  }
}
ALSO_ON_SM_75(rounding, quantize)

KERNEL_TEST(rounding, quantize_after_a_norm) {
  enum { WIDTH = 40 };
  subject *k = open_from_specs("llama.lua", "llama_add_norm_int8");
  resize(k, (shape){37, 1, WIDTH});
  double *values = get(k, "x");
  const double *residual = get(k, "residual"), *gamma = get(k, "gamma");
  for (int64_t start = 0; start < count_of(k, "x"); start += WIDTH) {
    double *row = values + start, squares = 0;
    for (int i = 0; i < WIDTH; i++) row[i] += residual[start + i], squares += row[i] * row[i];
    for (int i = 0; i < WIDTH; i++) row[i] *= gamma[i] / sqrt(squares / WIDTH + 1e-5);
  }
  expect_quantized(k, values, 1e-6);
}

static subject *expect_grouped_norm_quantized(const char *layout, const char *dtype, int groups,
                                              shape size) {
  subject *k = open_kernel(
      text("layout = '%s', rms_norm { groups = %d }, quantize '%s'", layout, groups, dtype));
  resize(k, size);
  int64_t members = size.channels / groups;
  double *values = get(k, "x");
  const double *gamma = get(k, "gamma");
  for (int64_t start = 0, count = count_of(k, "x"); start < count; start += members) {
    double *group = values + start, squares = 0;
    for (int64_t i = 0; i < members; i++) squares += group[i] * group[i];
    for (int64_t i = 0; i < members; i++)
      group[i] *= gamma[start % size.channels + i] / sqrt(squares / (double)members + 1e-5);
  }
  expect_quantized(k, values, 1e-6);
  return k;
}

// The peak spans the groups, so one block takes them all. The statistics of thousands are
// too many for its shared memory.
CUDA_TEST(rounding, quantize_after_a_grouped_norm) {
  expect_grouped_norm_quantized("channels_last", "int8", 6, (shape){2, 19, 60});
  expect_grouped_norm_quantized("channels_first", "f8e4m3", 6, (shape){2, 19, 60});
  subject *k = expect_grouped_norm_quantized("channels_last", "f8e4m3", 3000, (shape){3, 1, 12000});
  nf_plan plan = plan_of(k, NF_FORWARD);
  cr_expect_gt(nf_plan_workspace_bytes(&plan), 0);
}
