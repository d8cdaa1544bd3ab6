// Each function with its derivative, written by hand. At a kink the slope is PyTorch's.
#include "textbook.h"

#define DEFINE(name, value, slope)                                                                 \
  static double name##_value(double x) { return value; }                                           \
  static double name##_slope(double x) { return (void)x, (slope); }
#define ROW(name, expression)                                                                      \
  { #name, expression, name##_value, name##_slope }
#define NAMED(name) ROW(name, #name "(x)")

static double square(double x) { return x * x; }
static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double bell(double x) { return logistic(x) * logistic(-x); }
static double gelu_angle(double x) { return sqrt(2 / M_PI) * (x + 0.044715 * x * x * x); }

#define SELU_SCALE 1.0507009873554804934
#define SELU_ALPHA 1.6732632423543772848

DEFINE(normal_cdf, erfc(-x / M_SQRT2) / 2, exp(-square(x) / 2) / sqrt(2 * M_PI))

DEFINE(relu, x <= 0 ? 0 : x, x > 0)
DEFINE(relu6, x >= 6 ? 6 : relu_value(x), x > 0 && x < 6)
DEFINE(leaky_relu, x > 0 ? x : 0.01 * x, x > 0 ? 1 : 0.01)
DEFINE(squared_relu, square(relu_value(x)), 2 * relu_value(x))
DEFINE(star_relu, 0.8944 * square(relu_value(x)) - 0.4472, 2 * 0.8944 * relu_value(x))
DEFINE(smelu, x <= -2 ? 0 : x >= 2 ? x : square(x + 2) / 8, x <= -2 ? 0 : x >= 2 ? 1 : (x + 2) / 4)
DEFINE(gelu, normal_cdf_value(x) * x, normal_cdf_value(x) + x * normal_cdf_slope(x))
DEFINE(gelu_tanh, x / 2 * (1 + tanh(gelu_angle(x))),
       (1 + tanh(gelu_angle(x))) / 2 +
           x / 2 / square(cosh(gelu_angle(x))) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x))
DEFINE(quick_gelu, logistic(1.702 * x) * x, logistic(1.702 * x) + 1.702 * x * bell(1.702 * x))
DEFINE(silu, logistic(x) * x, logistic(x) + x * bell(x))
DEFINE(softplus, relu_value(x) + log1p(exp(-fabs(x))), logistic(x))
DEFINE(mish, tanh(softplus_value(x)) * x,
       tanh(softplus_value(x)) + x * logistic(x) / square(cosh(softplus_value(x))))
DEFINE(elu, x > 0 ? x : expm1(x), x > 0 ? 1 : exp(x))
DEFINE(selu, (x > 0 ? x : SELU_ALPHA * expm1(x)) * SELU_SCALE,
       (x > 0 ? 1 : SELU_ALPHA * exp(x)) * SELU_SCALE)
DEFINE(sigmoid, logistic(x), bell(x))
DEFINE(tanh, tanh(x), 1 / square(cosh(x)))
DEFINE(hard_sigmoid, relu6_value(x + 3) / 6, fabs(x) < 3 ? 1.0 / 6 : 0)
DEFINE(hard_swish, relu6_value(x + 3) * x / 6, x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5)
DEFINE(steep_relu, x > 0 ? x : 0.25 * x, x > 0 ? 1 : 0.25)
DEFINE(half_elu, x > 0 ? x : expm1(x) / 2, x > 0 ? 1 : exp(x) / 2)

const function activations[] = {
    NAMED(relu),
    NAMED(relu6),
    NAMED(leaky_relu),
    NAMED(squared_relu),
    NAMED(star_relu),
    NAMED(smelu),
    NAMED(gelu),
    NAMED(gelu_tanh),
    NAMED(quick_gelu),
    NAMED(silu),
    NAMED(softplus),
    NAMED(mish),
    NAMED(elu),
    NAMED(selu),
    NAMED(sigmoid),
    NAMED(tanh),
    NAMED(hard_sigmoid),
    NAMED(hard_swish),
    ROW(steep_relu, "leaky_relu(0.25)(x)"),
    ROW(half_elu, "elu(0.5)(x)"),
    {0},
};

DEFINE(exp, exp(x), exp(x))
DEFINE(expm1, expm1(x), exp(x))
DEFINE(log, log(x), 1 / x)
DEFINE(log1p, log1p(x), 1 / (1 + x))
DEFINE(erf, erf(x), M_2_SQRTPI *exp(-square(x)))
DEFINE(sin, sin(x), cos(x))
DEFINE(cos, cos(x), -sin(x))
DEFINE(atan, atan(x), 1 / (1 + x * x))
DEFINE(sqrt, sqrt(x), 0.5 / sqrt(x))
DEFINE(rsqrt, 1 / sqrt(x), -0.5 / (x * sqrt(x)))
DEFINE(abs, fabs(x), (x > 0) - (x < 0))
DEFINE(floor, floor(x), 0)
DEFINE(min, x > 1 ? 1 : x, x == 1 ? 0.5 : x < 1)
DEFINE(max, x<1 ? 1 : x, x == 1 ? 0.5 : x> 1)
DEFINE(negative, copysign(x, -1), (x < 0) - (x > 0))
DEFINE(cube, square(x) * x, 3 * x * x)
DEFINE(reciprocal, 1 / x, -1 / (x * x))
DEFINE(power, pow(x, 0.75), 0.75 * pow(x, -0.25))
DEFINE(exponential, pow(0.5, x), log(0.5) * pow(0.5, x))

const function maths_functions[] = {
    NAMED(exp),
    NAMED(expm1),
    NAMED(log),
    NAMED(log1p),
    NAMED(erf),
    NAMED(normal_cdf),
    NAMED(sin),
    NAMED(cos),
    NAMED(atan),
    NAMED(sqrt),
    NAMED(rsqrt),
    NAMED(abs),
    NAMED(floor),
    ROW(min, "min(x, 1)"),
    ROW(max, "max(1, x)"),
    ROW(negative, "copysign(x, -1)"),
    ROW(cube, "x ^ 3"),
    ROW(reciprocal, "1 / x"),
    ROW(power, "x ^ 0.75"),
    ROW(exponential, "0.5 ^ x"),
    {0},
};

const function *activation_named(const char *name) {
  for (const function *f = activations; f->name; f++)
    if (strcmp(f->name, name) == 0) return f;
  return NULL;
}

// ---- Dropout

// Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
void philox4x32_10(uint32_t counter[4], uint64_t key) {
  uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
  for (int i = 0; i < 10; i++, low += 0x9e3779b9, high += 0xbb67ae85) {
    uint64_t first = UINT64_C(0xd2511f53) * counter[0], second = UINT64_C(0xcd9e8d57) * counter[2];
    counter[0] = (uint32_t)(second >> 32) ^ counter[1] ^ low;
    counter[1] = (uint32_t)second;
    counter[2] = (uint32_t)(first >> 32) ^ counter[3] ^ high;
    counter[3] = (uint32_t)first;
  }
}

static uint32_t halfword(uint64_t seed, uint64_t offset, uint64_t i) {
  uint32_t words[] = {(uint32_t)(i / 8), (uint32_t)(i / 8 >> 32), (uint32_t)offset,
                      (uint32_t)(offset >> 32)};
  philox4x32_10(words, seed);
  return words[i % 8 / 2] >> (i % 2 * 16) & 0xffff;
}

static int64_t padded(int64_t length) { return (length + 7) / 8 * 8; }

bool *kept_elements(const subject *k, int step, bool per_sample, double p) {
  int64_t positions = k->extent[NF_POSITION], channels = nf_product(k->extent, NF_CHANNELS);
  uint64_t seed = scalar_of(k, "seed").u64, offset = scalar_of(k, "offset").u64 + (uint64_t)step;
  bool last = k->signature->layout == NF_CHANNELS_LAST;
  bool *kept = scratch(nf_product(k->extent, NF_ALL_AXES), sizeof *kept), *next = kept;
  double threshold = fmin(round(65536 * p), p < 1 ? 65535 : 65536);
  for (int64_t sample = 0; sample < k->extent[NF_SAMPLE]; sample++)
    for (int64_t position = 0; position < positions; position++)
      for (int64_t channel = 0; channel < channels; channel++) {
        int64_t i = per_sample ? sample
                    : last     ? (sample * positions + position) * padded(channels) + channel
                               : (sample * channels + channel) * padded(positions) + position;
        *next++ = halfword(seed, offset, (uint64_t)i) >= threshold;
      }
  return kept;
}
