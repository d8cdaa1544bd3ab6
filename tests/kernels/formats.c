// Rounding to, and the codes of, the dtypes.
#include "formats.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

static const struct {
  int fraction_bits, bias;
  double largest;
  bool has_infinity;
} formats[] = {
    [NF_F32] = {23, 127, 0x1.fffffep127, true}, [NF_F16] = {10, 15, 65504, true},
    [NF_BF16] = {7, 127, 0x1.fep127, true},     [NF_F8E4M3] = {3, 7, 448, false},
    [NF_F8E5M2] = {2, 15, 57344, true},         [NF_I8] = {0, 0, 127, false},
    [NF_F4E2M1X2] = {1, 1, 6, false},
};

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double power;
  memcpy(&power, &bits, sizeof power);
  return power;
}

static int exponent_of(nf_dtype dtype, double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  int exponent = (int)(bits >> 52 & 0x7ff) - 1023, least = 1 - formats[dtype].bias;
  return exponent < least ? least : exponent;
}

double last_place(nf_dtype dtype, double value) {
  if (dtype == NF_I8) return 1;
  return power_of_two(exponent_of(dtype, value) - formats[dtype].fraction_bits);
}

double round_to(nf_dtype dtype, double value) {
  if (isnan(value)) return value;
  double unit = last_place(dtype, value), rounded = rint(value / unit) * unit;
  if (fabs(rounded) <= formats[dtype].largest) return rounded;
  return copysign(formats[dtype].has_infinity ? INFINITY : formats[dtype].largest, value);
}

double decode(nf_dtype dtype, const void *element) {
  if (dtype == NF_F32) return *(const float *)element;
  if (dtype == NF_I8) return *(const int8_t *)element;
  if (dtype == NF_I32) return *(const int32_t *)element;
  if (dtype == NF_I64) return (double)*(const int64_t *)element;
  int byte = *(const uint8_t *)element;
  if (dtype == NF_F4E2M1X2) return byte;
  if (dtype == NF_F8E8M0) return byte == 255 ? NAN : power_of_two(byte - 127);
  bool wide = nf_dtype_bytes(dtype) == 2;
  int code = wide ? *(const uint16_t *)element : *(const uint8_t *)element;
  int sign = wide ? 0x8000 : 0x80, bits = formats[dtype].fraction_bits;
  int exponent = code % sign >> bits, fraction = code % (1 << bits);
  double size = (exponent ? fraction + (1 << bits) : 2 * fraction) *
                power_of_two(exponent - formats[dtype].bias - bits);
  if (size > formats[dtype].largest) size = fraction ? NAN : INFINITY;
  return code & sign ? -size : size;
}

static int code_of_size(nf_dtype dtype, double size) {
  if (isinf(size)) return code_of_size(dtype, formats[dtype].largest) + 1;
  int binades = exponent_of(dtype, size) + formats[dtype].bias - 1;
  return (binades << formats[dtype].fraction_bits) + (int)(size / last_place(dtype, size));
}

void encode(nf_dtype dtype, void *element, double value) {
  if (dtype == NF_F32) {
    *(float *)element = (float)value;
  } else if (dtype == NF_I8) {
    *(int8_t *)element = (int8_t)(isnan(value) ? -1 : round_to(dtype, value));
  } else if (dtype == NF_I32) {
    *(int32_t *)element = (int32_t)value;
  } else if (dtype == NF_I64) {
    *(int64_t *)element = (int64_t)value;
  } else if (dtype == NF_F4E2M1X2 || dtype == NF_F8E8M0) {
    double code = dtype == NF_F8E8M0 ? log2(value) + 127 : value;
    *(uint8_t *)element = (uint8_t)(isnan(value) ? 255 : code);
  } else {
    int sign = nf_dtype_bytes(dtype) == 2 ? 0x8000 : 0x80;
    int code = isnan(value) ? sign - 1 : code_of_size(dtype, fabs(round_to(dtype, value)));
    if (signbit(value)) code |= sign;
    if (sign == 0x80) *(uint8_t *)element = (uint8_t)code;
    if (sign != 0x80) *(uint16_t *)element = (uint16_t)code;
  }
}
