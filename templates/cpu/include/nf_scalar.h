// The portable target: one lane, in strict C11.
//
// It is also the definition of the primitives. Another instruction set supplies the same names
// with the same meaning in each lane, then includes nf_derived.h for the rest. CUDA, which also
// has one lane, takes this file but for the parts that it has NF_HARDWARE_FORMS of.
#ifndef NF_SCALAR_H
#define NF_SCALAR_H

#ifndef NF_HARDWARE_FORMS
#include <math.h>
#endif

#include "nf_base.h"

enum { LANES = 1, Q_LANES = 1, D_LANES = 1 };

typedef float vec;     // LANES floats
typedef int mask;      // LANES truth values
typedef uint32_t ivec; // LANES 32-bit integers
typedef uint16_t hvec; // LANES 16-bit elements, as they lie in memory
typedef uint64_t qvec; // Q_LANES 64-bit integers
typedef double wide;   // an f64 accumulator of any width

// ---- Arithmetic. The three multiply-adds round once or twice, as suits the target.

NF_INLINE vec v_splat(float x) { return x; }
NF_INLINE float v_lane0(vec a) { return a; }
NF_INLINE vec v_add(vec a, vec b) { return a + b; }
NF_INLINE vec v_sub(vec a, vec b) { return a - b; }
NF_INLINE vec v_mul(vec a, vec b) { return a * b; }
NF_INLINE vec v_div(vec a, vec b) { return a / b; }
NF_INLINE vec v_neg(vec a) { return -a; }
NF_INLINE vec v_sqrt(vec a) { return sqrtf(a); }
NF_INLINE vec v_floor(vec a) { return floorf(a); }
NF_INLINE double nf_sqrt(double x) { return sqrt(x); }

#ifndef NF_HARDWARE_FORMS
NF_INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
NF_INLINE vec v_fms(vec a, vec b, vec c) { return a * b - c; }
NF_INLINE vec v_fnma(vec a, vec b, vec c) { return c - a * b; }
#endif

// The bound must not be NaN. A NaN x stays NaN.
NF_INLINE vec v_at_least(vec x, vec bound) { return bound > x ? bound : x; }
NF_INLINE vec v_at_most(vec x, vec bound) { return bound < x ? bound : x; }

// ---- Masks

NF_INLINE mask v_lt(vec a, vec b) { return a < b; }
NF_INLINE mask v_le(vec a, vec b) { return a <= b; }
NF_INLINE mask v_eq(vec a, vec b) { return a == b; }
NF_INLINE mask v_ne(vec a, vec b) { return a != b; }
NF_INLINE mask v_either_nan(vec a, vec b) { return (a != a) | (b != b); }
NF_INLINE mask v_and(mask a, mask b) { return a & b; }
NF_INLINE mask v_or(mask a, mask b) { return a | b; }
NF_INLINE mask v_not(mask a) { return !a; }
NF_INLINE int v_any(mask a) { return a; }
NF_INLINE mask v_lanes_below(int n) { return n > 0; }

NF_INLINE vec v_where(mask m, vec a, vec b) { return m ? a : b; }
NF_INLINE vec v_where_else_zero(mask m, vec a) { return m ? a : 0.0f; }
NF_INLINE vec v_zero_where(mask m, vec b) { return m ? 0.0f : b; }
NF_INLINE vec v_nan_where(mask m, vec b) { return m ? nf_from_bits(0xffffffff) : b; }

// ---- Integers. Sums wrap; i_sar, i_min, i_max and the conversions read lanes as signed.

NF_INLINE ivec v_bits(vec a) { return nf_bits(a); }
NF_INLINE vec v_from_bits(ivec a) { return nf_from_bits(a); }
NF_INLINE ivec i_splat(uint32_t x) { return x; }
NF_INLINE ivec i_add(ivec a, ivec b) { return a + b; }
NF_INLINE ivec i_sub(ivec a, ivec b) { return a - b; }
NF_INLINE ivec i_and(ivec a, ivec b) { return a & b; }
NF_INLINE ivec i_or(ivec a, ivec b) { return a | b; }
NF_INLINE ivec i_xor(ivec a, ivec b) { return a ^ b; }
NF_INLINE ivec i_shl(ivec a, int count) { return a << count; }
NF_INLINE ivec i_shr(ivec a, int count) { return a >> count; }
NF_INLINE ivec i_sar(ivec a, int count) { return (ivec)((int32_t)a >> count); }
NF_INLINE ivec i_min(ivec a, ivec b) { return (int32_t)a < (int32_t)b ? a : b; }
NF_INLINE ivec i_max(ivec a, ivec b) { return (int32_t)a > (int32_t)b ? a : b; }
NF_INLINE uint32_t i_max_of(ivec a) { return a; }
NF_INLINE vec v_from_int(ivec a) { return (float)(int32_t)a; }

// Rounds a number below 2^31 to nearest even, saturating at -2^31.
NF_INLINE ivec i_nearest(vec a) { return (ivec)(int32_t)rintf(v_at_least(a, -0x1p31f)); }

// ---- 16-bit formats. Narrowing rounds to nearest even and keeps a NaN a NaN.

NF_INLINE hvec h_splat(uint16_t x) { return x; }
NF_INLINE uint16_t h_lane0(hvec h) { return h; }
NF_INLINE vec v_from_u16(hvec h) { return (float)h; }
NF_INLINE vec v_from_bf16(hvec h) { return nf_from_bits((uint32_t)h << 16); }

// For a value whose low 16 bits are zero already.
NF_INLINE hvec v_to_rounded_bf16(vec a) { return (hvec)(nf_bits(a) >> 16); }

#ifndef NF_HARDWARE_FORMS
NF_INLINE hvec v_to_bf16(vec a) {
  uint32_t bits = nf_bits(a);
  return a != a ? 0xffff : (hvec)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

NF_INLINE vec v_from_f16(hvec h) {
  uint32_t code = h & 0x7fffu, bits = (code << 13) + ((127 - 15) << 23);
  if (code < 0x0400) bits = nf_bits((float)code * 0x1p-24f);
  if (code >= 0x7c00) bits |= NF_EXPONENT_BITS;
  return nf_from_bits(bits | (h & 0x8000u) << 16);
}

NF_INLINE hvec v_to_f16(vec a) {
  uint32_t bits = nf_bits(a) & ~NF_SIGN_BIT;
  uint32_t code = (bits - ((127 - 15) << 23) + 0x0fff + (bits >> 13 & 1)) >> 13;
  // Just above 0.5, floats are as far apart as f16's subnormals, so the sum does the rounding.
  if (bits < nf_bits(0x1p-14f)) code = nf_bits(nf_from_bits(bits) + 0.5f) - nf_bits(0.5f);
  if (bits >= nf_bits(0x1p16f)) code = bits > NF_EXPONENT_BITS ? 0x7e00 : 0x7c00;
  return (hvec)(code | (nf_bits(a) >> 16 & 0x8000));
}
#endif

// For a value that is no signalling NaN.
NF_INLINE hvec v_to_quiet_bf16(vec a) { return v_to_bf16(a); }

NF_INLINE vec v_round_f16(vec a) { return v_from_f16(v_to_f16(a)); }

// ---- Memory. A part is the first n lanes, 0 < n < LANES, so with one lane there is none.

NF_INLINE vec v_load_f32(const float *p) { return *p; }
NF_INLINE vec v_load_f32_part(const float *p, int n) { return n > 0 ? *p : 0.0f; }
NF_INLINE void v_store_f32(float *p, vec a) { *p = a; }
NF_INLINE void v_store_f32_part(float *p, vec a, int n) {
  if (n > 0) *p = a;
}

NF_INLINE vec v_load_f16(const uint16_t *p) { return v_from_f16(*p); }
NF_INLINE void v_store_f16(uint16_t *p, vec a) { *p = v_to_f16(a); }
NF_INLINE vec v_load_bf16(const uint16_t *p) { return v_from_bf16(*p); }
NF_INLINE vec v_load_u16(const uint16_t *p) { return v_from_u16(*p); }
NF_INLINE hvec h_load_part(const uint16_t *p, int n) { return n > 0 ? *p : 0; }
NF_INLINE void h_store(uint16_t *p, hvec h) { *p = h; }
NF_INLINE void h_store_part(uint16_t *p, hvec h, int n) {
  if (n > 0) *p = h;
}

// Signed bytes: loads extend the sign and stores saturate.
NF_INLINE ivec i_load_bytes(const void *p) { return (ivec)(int32_t)(*(const int8_t *)p); }
NF_INLINE void i_store_bytes(void *p, ivec a) {
  *(int8_t *)p = (int8_t)(int32_t)i_max(i_min(a, 127), (ivec)-128);
}

// Stores past the cache: a vector, or a line of 64 bytes, each aligned to its size. Another thread
// may read them only after a fence.
NF_INLINE void v_stream_f32(float *p, vec a) { *p = a; }
NF_INLINE void h_stream(uint16_t *p, hvec h) { *p = h; }
NF_INLINE void nf_stream_line(char *to, const char *from) {
  for (int at = 0; at < 64; at++) to[at] = from[at];
}

NF_INLINE void nf_stream_fence(void) {}

// ---- Sums in f64

NF_INLINE wide w_zero(void) { return 0.0; }
NF_INLINE wide w_add(wide sum, vec a) { return sum + a; }
NF_INLINE double w_total(wide sum) { return sum; }

NF_INLINE vec v_load_f64(const double *p) { return (float)*p; }
NF_INLINE void v_add_into(double *cells, vec a) { *cells += a; }

// Adds D_LANES doubles to as many others.
NF_INLINE void d_add_into(double *to, const double *from) { *to += *from; }

// ---- Philox's words. A word is the low half of a 64-bit lane; the high half may hold anything.

NF_INLINE qvec q_splat(uint32_t word) { return word; }
NF_INLINE qvec q_add(qvec a, qvec b) { return a + b; }
NF_INLINE qvec q_xor(qvec a, qvec b, qvec c) { return a ^ b ^ c; }
NF_INLINE qvec q_product(qvec a, qvec b) { return (a & 0xffffffff) * (b & 0xffffffff); }
NF_INLINE qvec q_high(qvec a) { return a >> 32; }

// Each lane's place, from 0, in what q_store_words writes.
NF_INLINE qvec q_places(void) { return 0; }

// For each lane, writes its four words as eight halfwords, low first.
NF_INLINE void q_store_words(uint16_t *p, qvec a, qvec b, qvec c, qvec d) {
  p[0] = (uint16_t)a, p[1] = (uint16_t)(a >> 16);
  p[2] = (uint16_t)b, p[3] = (uint16_t)(b >> 16);
  p[4] = (uint16_t)c, p[5] = (uint16_t)(c >> 16);
  p[6] = (uint16_t)d, p[7] = (uint16_t)(d >> 16);
}

#include "nf_derived.h"

#endif
