#include "dtype.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

typedef struct {
  const char *name;
  int exponent_bits, fraction_bits;
  double largest;
  bool saturates; // and has no infinity
} format;

static const format formats[] = {
    [NF_F32] = {"f32", 8, 23, FLT_MAX, false},     [NF_F16] = {"f16", 5, 10, 65504, false},
    [NF_BF16] = {"bf16", 8, 7, 0x1.fep127, false}, [NF_F8E4M3] = {"f8e4m3", 4, 3, 448, true},
    [NF_F8E5M2] = {"f8e5m2", 5, 2, 57344, false},  [NF_I8] = {"i8", 0, 0, 127, true},
    [NF_U64] = {"u64", 0, 0, 0x1p64, true},
};

const char *nf_dtype_name(nf_dtype dtype) { return formats[dtype].name; }

static int bias_of(const format *f) { return (1 << (f->exponent_bits - 1)) - 1; }

// For exponents that a normal f64 has; much quicker than ldexp.
static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The exponent that the format would give a finite value.
static int exponent_in(const format *f, double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
  return exponent < 1 - bias_of(f) ? 1 - bias_of(f) : exponent;
}

double nf_dtype_round(nf_dtype dtype, double value) {
  if (dtype == NF_I8) return isnan(value) ? 0 : rint(fmin(fmax(value, -128), 127));
  const format *f = &formats[dtype];
  if (isfinite(value)) {
    int last_place = exponent_in(f, value) - f->fraction_bits;
    value = rint(value * power_of_two(-last_place)) * power_of_two(last_place);
  }
  if (fabs(value) > f->largest) return copysign(f->saturates ? f->largest : INFINITY, value);
  return value;
}

double nf_dtype_read(nf_dtype dtype, const void *tensor, int64_t index) {
  if (dtype == NF_F32) return ((const float *)tensor)[index];
  if (dtype == NF_I8) return ((const int8_t *)tensor)[index];
  const format *f = &formats[dtype];
  int bits = nf_dtype_bytes(dtype) == 2 ? ((const uint16_t *)tensor)[index]
                                        : ((const uint8_t *)tensor)[index];
  int one = 1 << f->fraction_bits, top = (1 << f->exponent_bits) - 1;
  int fraction = bits % one, exponent = bits / one & top;
  double sign = bits / one > top ? -1 : 1;
  double magnitude = (exponent ? one + fraction : fraction) *
                     power_of_two((exponent ? exponent : 1) - bias_of(f) - f->fraction_bits);
  if (magnitude > f->largest) return fraction ? NAN : sign * INFINITY;
  return sign * magnitude;
}

static int encode(const format *f, double rounded) {
  int one = 1 << f->fraction_bits, top = (1 << f->exponent_bits) - 1;
  int sign = signbit(rounded) ? (top + 1) * one : 0;
  if (isnan(rounded)) return top * one + one - 1;
  if (isinf(rounded)) return sign + top * one;
  int exponent = exponent_in(f, rounded);
  int units = (int)(fabs(rounded) * power_of_two(f->fraction_bits - exponent));
  return sign + (exponent + bias_of(f) - 1) * one +
         units; // a leading one carries into the exponent
}

void nf_dtype_write(nf_dtype dtype, void *tensor, int64_t index, double value) {
  value = nf_dtype_round(dtype, value);
  if (dtype == NF_F32)
    ((float *)tensor)[index] = (float)value;
  else if (dtype == NF_I8)
    ((int8_t *)tensor)[index] = (int8_t)value;
  else if (nf_dtype_bytes(dtype) == 2)
    ((uint16_t *)tensor)[index] = (uint16_t)encode(&formats[dtype], value);
  else
    ((uint8_t *)tensor)[index] = (uint8_t)encode(&formats[dtype], value);
}
