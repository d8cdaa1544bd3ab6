// C that c_function accepts. Tests import it, and compile it as the oracle.
//
// Each function of ACCEPTED_FUNCTIONS takes and returns a float, and is defined for every input.

// NOLINTBEGIN(bugprone-*,misc-redundant-expression,performance-*): C's odd corners are the subject
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "helpers.h"

// clang-format off
#define ACCEPTED_FUNCTIONS(X) \
  X(soft_clip) X(nested_returns) X(set_on_every_path) X(choices) X(short_circuits) \
  X(constant_branch) X(macros) X(constants) X(shadowing) X(calls) X(assignments) \
  X(integer_constants) X(real_constants) X(truth_values) X(double_thresholds) X(truncation) \
  X(floor_by_cast) X(integer_division) X(integer_zero) X(double_gelu) X(classes) \
  X(special_values) X(exponent_of) X(with_exp) X(with_exp2) X(with_expm1) X(with_log) \
  X(with_log2) X(with_log10) X(with_log1p) X(with_sqrt) X(with_cbrt) X(with_sin) X(with_cos) \
  X(with_tan) X(with_asin) X(with_acos) X(with_atan) X(with_sinh) X(with_cosh) X(with_tanh) \
  X(with_atanh) X(with_erf) X(with_erfc) X(with_fabs) X(with_floor) X(with_ceil) X(with_trunc) \
  X(with_round) X(with_rint) X(with_nearbyint) X(with_pow) X(with_hypot) X(with_fmin) \
  X(with_fmax) X(with_fdim) X(with_fma) X(with_copysign)
// clang-format on

// These take two floats.
#define ACCEPTED_PAIRS(X) X(pair_pow) X(pair_hypot) X(pair_fmin) X(pair_fmax) X(pair_fdim)

// ---- Control flow

static float soft_clip(float x) {
  if (x > 1) return 2.0f / 3;
  if (x < -1) return -2.0f / 3;
  return x - x * x * x / 3;
}

static float nested_returns(float x) {
  float y = 1;
  if (x > 0) {
    if (x > 4) return 7;
    y = 2;
    if (x < 1) {
      y = 3;
    } else if (x < 2) {
      return y * x;
    }
  } else {
    if (x < -3) return y;
    y = -5;
  }
  return y * 10;
}

static float set_on_every_path(float x) {
  float y;
  if (x < -1)
    return 0.25f;
  else if (x < 1)
    y = 2 * x;
  else
    y = 3;
  return y;
}

static float choices(float x) { return x < 0 ? (x < -2 ? -1 : x / 2) : x ? 5 : 6; }

static float short_circuits(float x) {
  int calls = 0;
  if (x > 1 && (calls += 1) && x > 2) calls += 10;
  if (x < -1 || (calls += 100, x > 3)) calls += 1000;
  float y = x > 0 ? (calls++, 0.5f) : 0.25f;
  if (1 || calls++) y += 1;
  if (0 && calls++) y += 1;
  return y + calls;
}

static float constant_branch(float x) {
  if (sizeof(float) == 4) return x / 2;
  while (x > 1) x /= 2;
  return x;
}

#define ORDER(a, b)                                                                                \
  do {                                                                                             \
    if ((a) > (b)) {                                                                               \
      float larger = (a);                                                                          \
      (a) = (b);                                                                                   \
      (b) = larger;                                                                                \
    }                                                                                              \
  } while (0)

static float macros(float x) {
  float low = x, high = 1;
  ORDER(low, high);
  return SQUARE(low) / high;
}

// ---- Variables and calls

typedef float real;
enum mode { GENTLE = -2, STEEP = 3 };
static const float slope = 1.0f / 8;
static const double shift = M_PI / STEEP;

static float constants(float x) {
  static const real limit = 6;
  enum mode mode = x > limit ? STEEP : GENTLE;
  float braced = {FLT_EPSILON * (1 << 20)};
  return mode * slope + shift + braced + 'a' + INT8_MAX;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
static float shadowing(float x) {
  float y = 2;
  {
    float y = x, x = 3;
    y *= x;
    if (y > 6) return y;
  }
  return y;
}
#pragma GCC diagnostic pop

static float doubled(real value, int times, bool negate);

static void nothing(float unused) { (void)unused; }

static float calls(float x) {
  nothing(x);
  return blend(doubled(0.5f, 2, x > 1), 9, 0.25f) * doubled(x, 1, false) + x;
}

static float doubled(real value, int times, bool negate) {
  value *= 1 << times;
  if (negate) value = -value;
  return value;
}

static float assignments(float x) {
  float y = x, z;
  int n = 7;
  y *= 4, y /= 2;
  n *= 0.5f;
  n <<= 3, n |= 5, n &= 27, n ^= 2, n >>= 1, n %= 9, n += 4, n -= 2, n /= 2;
  z = n++;
  z += ++n * 10;
  z += n-- * 100;
  z += --n * 1000;
  z++;
  z = y = +y * z;
  return y + z;
}

// ---- Integers and conversions

static float integer_constants(float x) {
  int whole = 1 / 2 + -7 / 2 * 10 + -7 % 3 * 100 + (int)-2.9 * 1000 + (-8 >> 1) + ~5 + !3;
  int wrapped = (uint8_t)300 + (int8_t)200 + (0u - 1 > 5) + (bool)0.25 + (int)(UINT64_MAX % 10);
  int wide = (int)(((int64_t)1 << 60) + 1 - ((int64_t)1 << 60)) + (16777217 - 16777216);
  return x * (whole + 3 * wrapped + 7 * wide);
}

static float real_constants(float x) {
  double tiny = 1 - exp(-1e-10);
  float lost = (16777216.0f + 1) - 16777216.0f;
  return x * (tiny * 1e10 + lost + 1e300 / 1e299 + (0.1f == 0.1) + (int)sqrt(17));
}

static float truth_values(float x) {
  bool set = x;
  return set + 2 * !x + 4 * ((x > 0) - (x < 0)) + 16 * ((x > 1) & (x < 3)) +
         32 * ((x > 1) | (x < -1)) + 64 * ((x >= 2) ^ (x <= 4)) + 128 * (x == 1) + 256 * (x != 2);
}

static float double_thresholds(float x) {
  return (x > 0.1) + 2 * (x <= 0.1) + 4 * (x == 0.1) + 8 * (x != 0.1) + 16 * (x < 0.7) +
         32 * (x >= 0.7) + 64 * (x < DBL_MAX);
}

static float truncation(float x) { return fabsf(x) < 2e9f ? (int)x : 0; }

static float floor_by_cast(float x) {
  if (!(fabsf(x) < 1e6f)) return 0;
  int n = (int)x;
  if (x < n) n--;
  return n < -5 ? -5 : n;
}

static float integer_division(float x) {
  if (!(fabsf(x) < 100)) return 0;
  short n = (short)(x * 8);
  return n / 3 * 100 + n % 3 * 10 + (int)x % 2;
}

static float integer_zero(float x) {
  if (!(fabsf(x) < 100)) return 0;
  return copysignf(1, (int)x) + copysignf(2, -(x > 5)) + copysignf(4, (x > 5) * -3) +
         copysignf(8, (short)x / 7);
}

// ---- math.h

static float double_gelu(float x) { return 0.5 * x * erfc(-x / sqrt(2)); }

static float classes(float x) {
  return !!isnan(x) + 2 * !!isinf(x) + 4 * !!isfinite(x) + 8 * (signbit(x) && !isnan(x));
}

static float special_values(float x) {
  return x > 3 ? INFINITY : x < -3 ? NAN : x > 0 ? -HUGE_VAL : x;
}

static float exponent_of(float x) { return x >= 1 && x <= 1e4f ? floorf(log2f(floorf(x))) : 0; }

static float with_exp(float x) { return expf(x); }
static float with_exp2(float x) { return exp2f(x); }
static float with_expm1(float x) { return expm1f(x); }
static float with_log(float x) { return logf(x); }
static float with_log2(float x) { return log2f(x); }
static float with_log10(float x) { return log10f(x); }
static float with_log1p(float x) { return log1pf(x); }
static float with_sqrt(float x) { return sqrtf(x); }
static float with_cbrt(float x) { return cbrtf(x); }
static float with_sin(float x) { return sinf(x); }
static float with_cos(float x) { return cosf(x); }
static float with_tan(float x) { return tanf(x); }
static float with_asin(float x) { return asinf(x); }
static float with_acos(float x) { return acosf(x); }
static float with_atan(float x) { return atanf(x); }
static float with_sinh(float x) { return sinhf(x); }
static float with_cosh(float x) { return coshf(x); }
static float with_tanh(float x) { return tanhf(x); }
static float with_atanh(float x) { return atanhf(x); }
static float with_erf(float x) { return erff(x); }
static float with_erfc(float x) { return erfcf(x); }
static float with_fabs(float x) { return fabsf(x); }
static float with_floor(float x) { return floorf(x); }
static float with_ceil(float x) { return ceilf(x); }
static float with_trunc(float x) { return truncf(x); }
static float with_round(float x) { return roundf(x); }
static float with_rint(float x) { return rintf(x); }
static float with_nearbyint(float x) { return nearbyintf(x); }
static float with_pow(float x) { return powf(x, 3) * powf(1.5f, x); }
static float with_hypot(float x) { return hypotf(x, 3); }
static float with_fmin(float x) { return fminf(x, 2); }
static float with_fmax(float x) { return fmaxf(-2, x); }
static float with_fdim(float x) { return fdimf(x, 1); }
static float with_fma(float x) { return fmaf(x, x, 3); }
static float with_copysign(float x) { return copysignf(x, x > 2 ? -1 : 1); }

static inline float pair_pow(float a, float b) { return powf(a, b); }
static inline float pair_hypot(float a, float b) { return hypotf(a, b); }
static inline float pair_fmin(float a, float b) { return fminf(a, b); }
static inline float pair_fmax(float a, float b) { return fmaxf(a, b); }
static inline float pair_fdim(float a, float b) { return fdimf(a, b); }
// NOLINTEND(bugprone-*,misc-redundant-expression,performance-*)
