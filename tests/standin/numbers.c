// Converts between PTX's floating-point formats, and spoils approximate results.
#include "numbers.h"

#include <float.h>
#include <math.h>

#include "machine.h"

static double decode_half(uint32_t bits) {
  uint32_t magnitude = bits & 0x7fff;
  float value = magnitude >= 0x7c00 ? float_of(magnitude << 13 | 0x7f800000)
                                    : float_of(magnitude << 13) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

double decode_real(uint64_t bits, type t) {
  if (t.bits == 64) return double_of(bits);
  if (t.bits == 32) return float_of((uint32_t)bits);
  return t.encoding == BRAIN ? float_of((uint32_t)bits << 16) : decode_half((uint32_t)bits);
}

// Adding a large number of the same sign pushes the unwanted bits out, in any rounding mode.
static double round_to(double value, int fraction_bits, int least_exponent) {
  int exponent = (int)(bits_of_double(value) >> 52 & 0x7ff) - 1023;
  if (exponent > FLT_MAX_EXP) return value;
  if (exponent < least_exponent) exponent = least_exponent;
  double large = copysign(double_of((uint64_t)(exponent + 1023 + 52 - fraction_bits) << 52), value);
  return copysign(value + large - large, value);
}

// Scaled by 2^112, f16 overflows where f32 does, so the host picks infinity or the largest number.
static uint32_t encode_half(double value) {
  double rounded = round_to(value, 10, -14);
  uint32_t sign = signbit(value) ? 0x8000 : 0;
  if (fabs(rounded) > 65504) return sign | (isinf((float)(rounded * 0x1p112)) ? 0x7c00 : 0x7bff);
  return sign | bits_of_float((float)(fabs(rounded) * 0x1p-112)) >> 13;
}

static uint32_t encode_single(double value) {
  float rounded = (float)value;
  return bits_of_float(isnan(rounded) ? float_of(0x7fffffff) : rounded);
}

uint64_t encode_real(double value, type t) {
  if (t.bits == 64) return bits_of_double(value);
  if (t.bits == 32) return encode_single(value);
  if (isnan(value)) return 0x7fff;
  return t.encoding == BRAIN ? bits_of_float((float)round_to(value, 7, -126)) >> 16
                             : encode_half(value);
}

static uint32_t flush(uint32_t bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

void decode_reals(double *restrict values, const uint64_t *restrict bits, type t, int flags) {
  if (t.bits != 32)
    EVERY_LANE(lane) values[lane] = decode_real(bits[lane], t);
  else if (flags & FLUSH)
    EVERY_LANE(lane) values[lane] = float_of(flush((uint32_t)bits[lane]));
  else
    EVERY_LANE(lane) values[lane] = float_of((uint32_t)bits[lane]);
}

void encode_reals(uint64_t *restrict bits, double *restrict values, type t, int flags) {
  if (flags & SATURATE)
    EVERY_LANE(lane) values[lane] = values[lane] > 0 ? fmin(values[lane], 1) : 0;
  if (t.bits != 32)
    EVERY_LANE(lane) bits[lane] = encode_real(values[lane], t);
  else if (flags & FLUSH)
    EVERY_LANE(lane) bits[lane] = flush(encode_single(values[lane]));
  else
    EVERY_LANE(lane) bits[lane] = encode_single(values[lane]);
}

static bool errs_upward(double input) {
  uint64_t mixed = bits_of_double(input);
  mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 63;
}

double off_by_ulps(double exact, uint32_t ulps, double input) {
  uint32_t magnitude = bits_of_float(fabsf((float)exact));
  if (magnitude <= ulps || magnitude >= 0x7f800000 - ulps) return exact;
  return copysign(float_of(errs_upward(input) ? magnitude + ulps : magnitude - ulps), exact);
}

double off_by(double exact, double bound, double input) {
  if (exact == 0 || !isfinite(exact)) return exact;
  bool upward = errs_upward(input);
  float edge = (float)(upward ? exact + bound : exact - bound);
  return fabs(edge - exact) <= bound ? edge : nextafterf(edge, upward ? -INFINITY : INFINITY);
}
