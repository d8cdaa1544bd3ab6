// PTX's number formats, to and from the 64-bit integers and doubles that instructions compute with.
//
// A double holds every narrower float exactly. It also has enough bits that a sum, product,
// quotient or root of two f32 values rounds as if it had been rounded once.
#ifndef NF_STANDIN_NUMBERS_H
#define NF_STANDIN_NUMBERS_H

#include <string.h>

#include "ptx.h"

static inline uint64_t low_bits(uint64_t count) {
  return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static inline uint64_t sign_bit(type t) {
  return t.encoding == SIGNED ? (low_bits(t.bits) >> 1) + 1 : 0;
}

// Extends the type's bits to 64, by its sign if it has one.
static inline uint64_t extend(uint64_t value, type t) {
  return ((value & low_bits(t.bits)) ^ sign_bit(t)) - sign_bit(t);
}

#define REINTERPRET(name, from, to)                                                                \
  static inline to name(from value) {                                                              \
    to result;                                                                                     \
    memcpy(&result, &value, sizeof result);                                                        \
    return result;                                                                                 \
  }
REINTERPRET(float_of, uint32_t, float)
REINTERPRET(double_of, uint64_t, double)
REINTERPRET(bits_of_float, float, uint32_t)
REINTERPRET(bits_of_double, double, uint64_t)
#undef REINTERPRET

double decode_real(uint64_t bits, type t);
// Rounds in the current mode. As on hardware, a NaN narrower than f64 has all bits but the sign.
uint64_t encode_real(double value, type t);

// The same for a warp's worth, applying the instruction's FLUSH and SATURATE flags.
void decode_reals(double *restrict values, const uint64_t *restrict bits, type t, int flags);
void encode_reals(uint64_t *restrict bits, double *restrict values, type t, int flags);

// An f32 at the edge of an approximate instruction's error bound. `input` decides which edge.
// Zeros, infinities and NaNs stay exact.
double off_by_ulps(double exact, uint32_t ulps, double input);
double off_by(double exact, double bound, double input);

#endif
