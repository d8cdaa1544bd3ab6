#include "dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct {
  const char *name, *c_type;
  int exponent_bits, fraction_bits;
  double largest;
  bool saturates; // and has no infinity
} format;

static const format formats[] = {
    [NF_F32] = {"f32", "float", 8, 23, FLT_MAX, false},
    [NF_F16] = {"f16", "uint16_t", 5, 10, 65504, false},
    [NF_BF16] = {"bf16", "uint16_t", 8, 7, 0x1.fep127, false},
    [NF_F8E4M3] = {"f8e4m3", "uint8_t", 4, 3, 448, true},
    [NF_F8E5M2] = {"f8e5m2", "uint8_t", 5, 2, 57344, false},
    [NF_I8] = {"i8", "int8_t", 0, 0, 127, true},
    [NF_U64] = {"u64", "uint64_t", 0, 0, 0x1p64, true},
    [NF_I32] = {"i32", "int32_t"},
    [NF_I64] = {"i64", "int64_t"},
    [NF_F8E8M0] = {"f8e8m0", "uint8_t"},
    [NF_F4E2M1X2] = {"f4e2m1", "uint8_t", 2, 1, 6, true},
};

const char *nf_dtype_name(nf_dtype dtype) { return formats[dtype].name; }
const char *nf_dtype_c_type(nf_dtype dtype) { return formats[dtype].c_type; }

bool nf_dtype_named(const char *name, nf_dtype *dtype) {
  for (*dtype = 0; *dtype < sizeof formats / sizeof *formats; ++*dtype)
    if (strcmp(formats[*dtype].name, name) == 0) return true;
  return false;
}

static int bias_of(const format *f) { return (1 << (f->exponent_bits - 1)) - 1; }

static uint64_t bits_of(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static double from_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// For exponents that a normal f64 has; much quicker than ldexp.
static double power_of_two(int exponent) { return from_bits((uint64_t)(exponent + 1023) << 52); }

// The exponent that the format would give a finite value.
static int exponent_in(const format *f, double value) {
  int exponent = (int)(bits_of(value) >> 52 & 0x7ff) - 1023;
  return exponent < 1 - bias_of(f) ? 1 - bias_of(f) : exponent;
}

// ---- Any format. These are inlined so that a constant format folds.

static inline double round_to(const format *f, double value) {
  double magnitude = fabs(value);
  if (magnitude < 0x1p128) {
    // The last place of this sum is the format's last place.
    double shifter = power_of_two(exponent_in(f, value) - f->fraction_bits + 52);
    magnitude = magnitude + shifter - shifter;
  }
  if (magnitude > f->largest) magnitude = f->saturates ? f->largest : INFINITY;
  return copysign(magnitude, value);
}

static inline double decode(const format *f, int bits) {
  int one = 1 << f->fraction_bits, width = f->exponent_bits + f->fraction_bits;
  int fraction = bits & (one - 1), exponent = (bits & ((1 << width) - 1)) >> f->fraction_bits;
  double magnitude = exponent
                         ? (one + fraction) * power_of_two(exponent - bias_of(f) - f->fraction_bits)
                         : fraction * power_of_two(1 - bias_of(f) - f->fraction_bits);
  if (magnitude > f->largest) magnitude = fraction ? NAN : INFINITY;
  return from_bits(bits_of(magnitude) | (uint64_t)(bits >> width) << 63);
}

__attribute__((always_inline)) static inline int encode(const format *f, double value) {
  int one = 1 << f->fraction_bits, top = (1 << f->exponent_bits) - 1;
  int sign = (int)(bits_of(value) >> 63) * (top + 1) * one;
  if (fabs(value) >= power_of_two(1 - bias_of(f)) && fabs(value) <= f->largest) {
    int dropped = 52 - f->fraction_bits;
    uint64_t bits = bits_of(fabs(value));
    bits += (UINT64_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1);
    return sign + (int)(bits >> dropped) - (1023 - bias_of(f)) * one;
  }
  double rounded = round_to(f, value);
  if (isnan(rounded)) return top * one + one - 1;
  if (isinf(rounded)) return sign + top * one;
  int exponent = exponent_in(f, rounded);
  int units = (int)(fabs(rounded) * power_of_two(f->fraction_bits - exponent));
  // A leading one carries into the exponent.
  return sign + (exponent + bias_of(f) - 1) * one + units;
}

// ---- By dtype

double nf_dtype_round(nf_dtype dtype, double value) {
  switch (dtype) {
  case NF_F16: return round_to(&formats[NF_F16], value);
  case NF_BF16: return round_to(&formats[NF_BF16], value);
  case NF_I8: return isnan(value) ? 0 : rint(fmin(fmax(value, -128), 127));
  case NF_F8E8M0: return isnan(value) ? value : exp2(rint(log2(fmax(value, 0x1p-127))));
  case NF_F4E2M1X2: return isnan(value) ? 0 : round_to(&formats[dtype], value);
  default: return round_to(&formats[dtype], value);
  }
}

double nf_dtype_read_narrow(nf_dtype dtype, const void *tensor, int64_t index) {
  const uint8_t *bytes = tensor;
  switch (dtype) {
  case NF_F16: return decode(&formats[NF_F16], ((const uint16_t *)tensor)[index]);
  case NF_I8: return ((const int8_t *)tensor)[index];
  case NF_I32: return ((const int32_t *)tensor)[index];
  case NF_I64: return (double)((const int64_t *)tensor)[index];
  case NF_F8E8M0: return bytes[index] == 255 ? NAN : power_of_two(bytes[index] - 127);
  case NF_F4E2M1X2: return decode(&formats[dtype], bytes[index >> 1] >> (index & 1) * 4 & 15);
  default: return decode(&formats[dtype], bytes[index]);
  }
}

void nf_dtype_write(nf_dtype dtype, void *tensor, int64_t index, double value) {
  switch (dtype) {
  case NF_F32: ((float *)tensor)[index] = (float)value; break;
  case NF_F16: ((uint16_t *)tensor)[index] = (uint16_t)encode(&formats[NF_F16], value); break;
  case NF_BF16: ((uint16_t *)tensor)[index] = (uint16_t)encode(&formats[NF_BF16], value); break;
  case NF_I8: ((int8_t *)tensor)[index] = (int8_t)nf_dtype_round(dtype, value); break;
  case NF_I32: ((int32_t *)tensor)[index] = (int32_t)value; break;
  case NF_I64: ((int64_t *)tensor)[index] = (int64_t)value; break;
  default: ((uint8_t *)tensor)[index] = (uint8_t)encode(&formats[dtype], value);
  }
}
