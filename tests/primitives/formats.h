// The storage formats: their primitives behind one signature, and what their codes mean.
#ifndef TESTS_PRIMITIVES_FORMATS_H
#define TESTS_PRIMITIVES_FORMATS_H

#include "support.h"

// An access of n lanes is whole, partial, or ONE element.
enum { ONE = -1 };

static inline bool is_part(int n) { return n > 0 && n != LANES; }

#define DEFINE_LOAD(T)                                                                             \
  static inline vec load_##T(const void *p, int n) {                                               \
    return n == ONE ? v_load_##T##_one(p) : is_part(n) ? v_load_##T##_part(p, n) : v_load_##T(p);  \
  }

#define DEFINE_STORE(T)                                                                            \
  static inline void store_##T(void *p, vec a, int n) {                                            \
    if (n == ONE) v_store_##T##_one(p, a);                                                         \
    if (n == LANES) v_store_##T(p, a);                                                             \
    if (is_part(n)) v_store_##T##_part(p, a, n);                                                   \
  }

DEFINE_LOAD(f32)
DEFINE_LOAD(f16)
DEFINE_LOAD(bf16)
DEFINE_LOAD(u16)
DEFINE_LOAD(f8e4m3)
DEFINE_LOAD(f8e5m2)
DEFINE_STORE(f32)
DEFINE_STORE(f16)
DEFINE_STORE(bf16)
DEFINE_STORE(f8e4m3)
DEFINE_STORE(i8)

// No scale has this format, so nothing stores one element of it.
static inline void store_f8e5m2(void *p, vec a, int n) {
  if (n == LANES)
    v_store_f8e5m2(p, a);
  else
    v_store_f8e5m2_part(p, a, n == ONE ? 1 : n);
}

// The textbook value of a code, treating the top exponent like any other.
static inline double finite_value(uint32_t code, int exponent_bits, int fraction_bits) {
  int fraction = (int)(code % (1u << fraction_bits)), bias = (1 << (exponent_bits - 1)) - 1;
  int exponent = (int)((code >> fraction_bits) % (1u << exponent_bits));
  double size = exponent ? ldexp(1 + ldexp(fraction, -fraction_bits), exponent - bias)
                         : ldexp(fraction, 1 - bias - fraction_bits);
  return code >> (exponent_bits + fraction_bits) ? -size : size;
}

static inline float ieee_value(uint32_t code, int exponent_bits, int fraction_bits) {
  double value = finite_value(code, exponent_bits, fraction_bits);
  double overflow = ldexp(1, 1 << (exponent_bits - 1));
  if (fabs(value) > overflow) return NAN;
  return (float)(fabs(value) == overflow ? value * INFINITY : value);
}

static inline float f16_value(uint32_t code) { return ieee_value(code, 5, 10); }
static inline float bf16_value(uint32_t code) { return ieee_value(code, 8, 7); }
static inline float f8e5m2_value(uint32_t code) { return ieee_value(code, 5, 2); }
static inline float u16_value(uint32_t code) { return (float)code; }
static inline float i8_value(uint32_t code) { return (float)code - (code < 128 ? 0.0f : 256.0f); }
static inline float f8e4m3_value(uint32_t code) {
  return code % 128 == 127 ? NAN : (float)finite_value(code, 4, 3);
}

typedef struct {
  const char *name;
  int64_t size;
  float (*value)(uint32_t code);
  vec (*load)(const void *p, int n);    // NULL for a format that is only written
  void (*store)(void *p, vec a, int n); // NULL for a format that is only read
} format;

enum { F32, F16, BF16, U16, F8E4M3, F8E5M2, I8, FORMAT_COUNT };

static const format formats[FORMAT_COUNT] = {
    [F32] = {"f32", 4, nf_from_bits, load_f32, store_f32},
    [F16] = {"f16", 2, f16_value, load_f16, store_f16},
    [BF16] = {"bf16", 2, bf16_value, load_bf16, store_bf16},
    [U16] = {"u16", 2, u16_value, load_u16, NULL},
    [F8E4M3] = {"f8e4m3", 1, f8e4m3_value, load_f8e4m3, store_f8e4m3},
    [F8E5M2] = {"f8e5m2", 1, f8e5m2_value, load_f8e5m2, store_f8e5m2},
    [I8] = {"i8", 1, i8_value, NULL, store_i8},
};

// Room for a vec in any format.
typedef union {
  _Alignas(16) float f32[LANES];
  uint16_t u16[LANES];
  uint8_t u8[LANES];
} elements;

static inline float value_at(const format *f, const void *p, int i) {
  if (f->size == 4) return ((const float *)p)[i];
  return f->value(f->size == 2 ? ((const uint16_t *)p)[i] : ((const uint8_t *)p)[i]);
}

static inline void set_code(const format *f, void *p, int i, uint32_t code) {
  if (f->size == 4) ((float *)p)[i] = nf_from_bits(code);
  if (f->size == 2) ((uint16_t *)p)[i] = (uint16_t)code;
  if (f->size == 1) ((uint8_t *)p)[i] = (uint8_t)code;
}

#endif
