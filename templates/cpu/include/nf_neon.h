// NEON, as every little-endian AArch64 processor has it: eight lanes in two registers, so that
// 16-bit data fills a whole one. nf_scalar.h says what each primitive means.
//
// GCC and Clang share no builtins here, so this uses arm_neon.h. It needs GCC 11 or Clang 14.
#ifndef NF_NEON_H
#define NF_NEON_H

#include <arm_neon.h>

#include "nf_base.h"

enum { LANES = 8, Q_LANES = 4, D_LANES = 2 };

typedef struct {
  float32x4_t lo, hi;
} vec;
typedef struct {
  uint32x4_t lo, hi;
} mask, ivec;
typedef uint16x8_t hvec;
typedef float64x2_t wide;

// The low and the high words of four lanes. Apart, a register holds four that matter, not two.
typedef struct {
  uint32x4_t low, high;
} qvec;

// Memory of any type, at any address.
typedef uint16_t any16 __attribute__((aligned(1), may_alias));
typedef uint32_t any32 __attribute__((aligned(1), may_alias));
typedef uint64_t any64 __attribute__((aligned(1), may_alias));
typedef uint64_t any128 __attribute__((vector_size(16), aligned(1), may_alias));

// ---- Arithmetic

NF_INLINE vec v_splat(float x) { return (vec){vdupq_n_f32(x), vdupq_n_f32(x)}; }
NF_INLINE float v_lane0(vec a) { return a.lo[0]; }
NF_INLINE vec v_add(vec a, vec b) { return (vec){a.lo + b.lo, a.hi + b.hi}; }
NF_INLINE vec v_sub(vec a, vec b) { return (vec){a.lo - b.lo, a.hi - b.hi}; }
NF_INLINE vec v_mul(vec a, vec b) { return (vec){a.lo * b.lo, a.hi * b.hi}; }
NF_INLINE vec v_div(vec a, vec b) { return (vec){a.lo / b.lo, a.hi / b.hi}; }
NF_INLINE vec v_neg(vec a) { return (vec){-a.lo, -a.hi}; }
NF_INLINE vec v_sqrt(vec a) { return (vec){vsqrtq_f32(a.lo), vsqrtq_f32(a.hi)}; }
NF_INLINE vec v_floor(vec a) { return (vec){vrndmq_f32(a.lo), vrndmq_f32(a.hi)}; }
NF_INLINE double nf_sqrt(double x) { return __builtin_sqrt(x); }

NF_INLINE vec v_fma(vec a, vec b, vec c) {
  return (vec){vfmaq_f32(c.lo, a.lo, b.lo), vfmaq_f32(c.hi, a.hi, b.hi)};
}
NF_INLINE vec v_fms(vec a, vec b, vec c) { return v_fma(a, b, v_neg(c)); }
NF_INLINE vec v_fnma(vec a, vec b, vec c) {
  return (vec){vfmsq_f32(c.lo, a.lo, b.lo), vfmsq_f32(c.hi, a.hi, b.hi)};
}

// ---- Masks

NF_INLINE mask v_lt(vec a, vec b) { return (mask){vcltq_f32(a.lo, b.lo), vcltq_f32(a.hi, b.hi)}; }
NF_INLINE mask v_le(vec a, vec b) { return (mask){vcleq_f32(a.lo, b.lo), vcleq_f32(a.hi, b.hi)}; }
NF_INLINE mask v_eq(vec a, vec b) { return (mask){vceqq_f32(a.lo, b.lo), vceqq_f32(a.hi, b.hi)}; }
NF_INLINE mask v_and(mask a, mask b) { return (mask){a.lo & b.lo, a.hi & b.hi}; }
NF_INLINE mask v_or(mask a, mask b) { return (mask){a.lo | b.lo, a.hi | b.hi}; }
NF_INLINE mask v_not(mask a) { return (mask){~a.lo, ~a.hi}; }
NF_INLINE mask v_ne(vec a, vec b) { return v_not(v_eq(a, b)); }
NF_INLINE mask v_either_nan(vec a, vec b) { return v_not(v_and(v_eq(a, a), v_eq(b, b))); }
NF_INLINE int v_any(mask a) { return vmaxvq_u32(a.lo | a.hi) != 0; }

NF_INLINE mask v_lanes_below(int n) {
  return (mask){(uint32x4_t)((int32x4_t){0, 1, 2, 3} < n),
                (uint32x4_t)((int32x4_t){4, 5, 6, 7} < n)};
}

NF_INLINE vec v_where(mask m, vec a, vec b) {
  return (vec){vbslq_f32(m.lo, a.lo, b.lo), vbslq_f32(m.hi, a.hi, b.hi)};
}

NF_INLINE ivec v_bits(vec a) { return (ivec){(uint32x4_t)a.lo, (uint32x4_t)a.hi}; }
NF_INLINE vec v_from_bits(ivec a) { return (vec){(float32x4_t)a.lo, (float32x4_t)a.hi}; }
NF_INLINE vec v_where_else_zero(mask m, vec a) { return v_from_bits(v_and(m, v_bits(a))); }
NF_INLINE vec v_zero_where(mask m, vec b) { return v_where_else_zero(v_not(m), b); }
NF_INLINE vec v_nan_where(mask m, vec b) { return v_from_bits(v_or(m, v_bits(b))); }

// fmax and fmin put -0 below +0, so they serve only where the bound is known to be no zero.
NF_INLINE int neon_never_zero(vec a) {
  int never = (a.lo[0] != 0) & (a.lo[1] != 0) & (a.lo[2] != 0) & (a.lo[3] != 0) & (a.hi[0] != 0) &
              (a.hi[1] != 0) & (a.hi[2] != 0) & (a.hi[3] != 0);
  return __builtin_constant_p(never) && never;
}

NF_INLINE vec v_at_least(vec x, vec bound) {
  if (neon_never_zero(bound)) return (vec){vmaxq_f32(x.lo, bound.lo), vmaxq_f32(x.hi, bound.hi)};
  return v_where(v_lt(x, bound), bound, x);
}

NF_INLINE vec v_at_most(vec x, vec bound) {
  if (neon_never_zero(bound)) return (vec){vminq_f32(x.lo, bound.lo), vminq_f32(x.hi, bound.hi)};
  return v_where(v_lt(bound, x), bound, x);
}

// ---- Integers

NF_INLINE ivec i_splat(uint32_t x) { return (ivec){vdupq_n_u32(x), vdupq_n_u32(x)}; }
NF_INLINE ivec i_add(ivec a, ivec b) { return (ivec){a.lo + b.lo, a.hi + b.hi}; }
NF_INLINE ivec i_sub(ivec a, ivec b) { return (ivec){a.lo - b.lo, a.hi - b.hi}; }
NF_INLINE ivec i_and(ivec a, ivec b) { return v_and(a, b); }
NF_INLINE ivec i_or(ivec a, ivec b) { return v_or(a, b); }
NF_INLINE ivec i_xor(ivec a, ivec b) { return (ivec){a.lo ^ b.lo, a.hi ^ b.hi}; }
NF_INLINE ivec i_shl(ivec a, int count) { return (ivec){a.lo << count, a.hi << count}; }
NF_INLINE ivec i_shr(ivec a, int count) { return (ivec){a.lo >> count, a.hi >> count}; }

NF_INLINE int32x4_t neon_lo(ivec a) { return (int32x4_t)a.lo; }
NF_INLINE int32x4_t neon_hi(ivec a) { return (int32x4_t)a.hi; }
NF_INLINE ivec neon_join(int32x4_t lo, int32x4_t hi) {
  return (ivec){(uint32x4_t)lo, (uint32x4_t)hi};
}

NF_INLINE ivec i_sar(ivec a, int count) {
  return neon_join(neon_lo(a) >> count, neon_hi(a) >> count);
}
NF_INLINE ivec i_min(ivec a, ivec b) {
  return neon_join(vminq_s32(neon_lo(a), neon_lo(b)), vminq_s32(neon_hi(a), neon_hi(b)));
}
NF_INLINE ivec i_max(ivec a, ivec b) {
  return neon_join(vmaxq_s32(neon_lo(a), neon_lo(b)), vmaxq_s32(neon_hi(a), neon_hi(b)));
}
NF_INLINE uint32_t i_max_of(ivec a) {
  return (uint32_t)vmaxvq_s32(vmaxq_s32(neon_lo(a), neon_hi(a)));
}

NF_INLINE vec v_from_int(ivec a) {
  return (vec){vcvtq_f32_s32(neon_lo(a)), vcvtq_f32_s32(neon_hi(a))};
}
NF_INLINE ivec i_nearest(vec a) { return neon_join(vcvtnq_s32_f32(a.lo), vcvtnq_s32_f32(a.hi)); }

// ---- 16-bit formats

NF_INLINE hvec h_splat(uint16_t x) { return vdupq_n_u16(x); }
NF_INLINE uint16_t h_lane0(hvec h) { return h[0]; }

NF_INLINE vec v_from_f16(hvec h) {
  float16x8_t halves = vreinterpretq_f16_u16(h);
  return (vec){vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}
NF_INLINE hvec v_to_f16(vec a) {
  return vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(a.lo), a.hi));
}
NF_INLINE vec v_round_f16(vec a) { return v_from_f16(v_to_f16(a)); }

// Lanes of these lower and upper halfwords. More pipes can zip than can shift.
NF_INLINE ivec neon_zip(hvec lower, hvec upper) {
  return (ivec){(uint32x4_t)vzip1q_u16(lower, upper), (uint32x4_t)vzip2q_u16(lower, upper)};
}
NF_INLINE hvec neon_lower(ivec a) { return vuzp1q_u16((hvec)a.lo, (hvec)a.hi); }
NF_INLINE hvec neon_upper(ivec a) { return vuzp2q_u16((hvec)a.lo, (hvec)a.hi); }

NF_INLINE vec v_from_bf16(hvec h) { return v_from_bits(neon_zip(h_splat(0), h)); }
NF_INLINE vec v_from_u16(hvec h) { return v_from_int(neon_zip(h, h_splat(0))); }
NF_INLINE hvec v_to_rounded_bf16(vec a) { return neon_upper(v_bits(a)); }

// The top bit of the lower halfword rounds up. Taking one off where the upper is even sends ties
// to even.
NF_INLINE hvec neon_carry(vec a) {
  return vqsubq_u16(neon_lower(v_bits(a)), ~neon_upper(v_bits(a)) & 1) >> 15;
}

// A quiet NaN stays one unless the carry wraps it, from 0x7fff or from 0xffff.
NF_INLINE hvec v_to_quiet_bf16(vec a) {
  hvec upper = neon_upper(v_bits(a));
  return vmaxq_u16(upper, (hvec)vqaddq_s16((int16x8_t)upper, (int16x8_t)neon_carry(a)));
}

NF_INLINE hvec v_to_bf16(vec a) {
  return (neon_upper(v_bits(a)) + neon_carry(a)) | ~neon_lower(v_eq(a, a));
}

// ---- Memory

// An even number of bytes under 16. There are no masked moves, so each bit of the count moves its
// piece.
NF_INLINE uint64x2_t neon_load_first(const void *from, int bytes) {
  const char *p = from;
  uint64_t rest = bytes & 2 ? *(const any16 *)(p + (bytes & 12)) : 0;
  if (bytes & 4) rest = rest << 32 | *(const any32 *)(p + (bytes & 8));
  return bytes & 8 ? (uint64x2_t){*(const any64 *)p, rest} : (uint64x2_t){rest, 0};
}

NF_INLINE void neon_store_first(void *to, uint64x2_t a, int bytes) {
  char *p = to;
  uint64_t rest = a[0];
  if (bytes & 8) *(any64 *)p = rest, rest = a[1];
  if (bytes & 4) *(any32 *)(p + (bytes & 8)) = (uint32_t)rest, rest >>= 32;
  if (bytes & 2) *(any16 *)(p + (bytes & 12)) = (uint16_t)rest;
}

NF_INLINE vec v_load_f32(const float *p) { return (vec){vld1q_f32(p), vld1q_f32(p + 4)}; }
NF_INLINE void v_store_f32(float *p, vec a) { vst1q_f32(p, a.lo), vst1q_f32(p + 4, a.hi); }

NF_INLINE vec v_load_f32_part(const float *p, int n) {
  float32x4_t rest = (float32x4_t)neon_load_first(p + (n & 4), 4 * (n & 3));
  return n & 4 ? (vec){vld1q_f32(p), rest} : (vec){rest, vdupq_n_f32(0)};
}

NF_INLINE void v_store_f32_part(float *p, vec a, int n) {
  if (n & 4) vst1q_f32(p, a.lo);
  neon_store_first(p + (n & 4), (uint64x2_t)(n & 4 ? a.hi : a.lo), 4 * (n & 3));
}

NF_INLINE void h_store(uint16_t *p, hvec h) { vst1q_u16(p, h); }
NF_INLINE hvec h_load_part(const uint16_t *p, int n) { return (hvec)neon_load_first(p, 2 * n); }
NF_INLINE void h_store_part(uint16_t *p, hvec h, int n) {
  neon_store_first(p, (uint64x2_t)h, 2 * n);
}

NF_INLINE vec v_load_f16(const uint16_t *p) { return v_from_f16(vld1q_u16(p)); }
NF_INLINE void v_store_f16(uint16_t *p, vec a) { h_store(p, v_to_f16(a)); }
NF_INLINE vec v_load_bf16(const uint16_t *p) { return v_from_bf16(vld1q_u16(p)); }
NF_INLINE vec v_load_u16(const uint16_t *p) { return v_from_u16(vld1q_u16(p)); }

NF_INLINE ivec i_load_bytes(const void *p) {
  int16x8_t halves = vmovl_s8(vld1_s8((const int8_t *)p));
  return neon_join(vmovl_s16(vget_low_s16(halves)), vmovl_high_s16(halves));
}

NF_INLINE void i_store_bytes(void *p, ivec a) {
  vst1_s8((int8_t *)p, vqmovn_s16(vqmovn_high_s32(vqmovn_s32(neon_lo(a)), neon_hi(a))));
}

// stnp is a hint on an ordinary store, so whatever hands the result to another thread orders it.
NF_INLINE void v_stream_f32(float *p, vec a) {
  __asm__("stnp %q1, %q2, %0" : "=Q"(*(char(*)[32])p) : "w"(a.lo), "w"(a.hi));
}

NF_INLINE void h_stream(uint16_t *p, hvec h) {
  __asm__("stnp %d1, %d2, %0"
          : "=Q"(*(char(*)[16])p)
          : "w"(vget_low_u16(h)), "w"(vget_high_u16(h)));
}

NF_INLINE void nf_stream_line(char *to, const char *from) {
  const any128 *in = (const any128 *)from;
  __asm__("stnp %q1, %q2, %0" : "=Q"(*(char(*)[32])to) : "w"(in[0]), "w"(in[1]));
  __asm__("stnp %q1, %q2, %0" : "=Q"(*(char(*)[32])(to + 32)) : "w"(in[2]), "w"(in[3]));
}

NF_INLINE void nf_stream_fence(void) {}

// ---- Sums in f64

NF_INLINE wide neon_widen_low(float32x4_t a) { return vcvt_f64_f32(vget_low_f32(a)); }
NF_INLINE wide w_zero(void) { return vdupq_n_f64(0); }
NF_INLINE double w_total(wide sum) { return vaddvq_f64(sum); }

NF_INLINE wide w_add(wide sum, vec a) {
  float32x4_t pairs = a.lo + a.hi;
  return sum + (neon_widen_low(pairs) + vcvt_high_f64_f32(pairs));
}

NF_INLINE void neon_add_into(double *p, wide a) { vst1q_f64(p, vld1q_f64(p) + a); }

NF_INLINE float32x4_t neon_narrow(const double *p) {
  return vcvt_high_f32_f64(vcvt_f32_f64(vld1q_f64(p)), vld1q_f64(p + 2));
}

NF_INLINE vec v_load_f64(const double *p) { return (vec){neon_narrow(p), neon_narrow(p + 4)}; }

NF_INLINE void v_add_into(double *cells, vec a) {
  neon_add_into(cells, neon_widen_low(a.lo));
  neon_add_into(cells + 2, vcvt_high_f64_f32(a.lo));
  neon_add_into(cells + 4, neon_widen_low(a.hi));
  neon_add_into(cells + 6, vcvt_high_f64_f32(a.hi));
}

NF_INLINE void d_add_into(double *to, const double *from) { neon_add_into(to, vld1q_f64(from)); }

// ---- Philox's words

NF_INLINE qvec q_splat(uint32_t word) { return (qvec){.low = vdupq_n_u32(word)}; }
NF_INLINE qvec q_add(qvec a, qvec b) { return (qvec){.low = a.low + b.low}; }
NF_INLINE qvec q_xor(qvec a, qvec b, qvec c) { return (qvec){.low = a.low ^ (b.low ^ c.low)}; }
NF_INLINE qvec q_high(qvec a) { return (qvec){.low = a.high}; }
NF_INLINE qvec q_places(void) { return (qvec){.low = {0, 1, 2, 3}}; }

NF_INLINE qvec q_product(qvec a, qvec b) {
  uint32x4_t first = (uint32x4_t)vmull_u32(vget_low_u32(a.low), vget_low_u32(b.low));
  uint32x4_t second = (uint32x4_t)vmull_high_u32(a.low, b.low);
  return (qvec){vuzp1q_u32(first, second), vuzp2q_u32(first, second)};
}

NF_INLINE void q_store_words(uint16_t *p, qvec a, qvec b, qvec c, qvec d) {
  uint32x4x2_t ac = vzipq_u32(a.low, c.low), bd = vzipq_u32(b.low, d.low);
  h_store(p, (hvec)vzip1q_u32(ac.val[0], bd.val[0]));
  h_store(p + 8, (hvec)vzip2q_u32(ac.val[0], bd.val[0]));
  h_store(p + 16, (hvec)vzip1q_u32(ac.val[1], bd.val[1]));
  h_store(p + 24, (hvec)vzip2q_u32(ac.val[1], bd.val[1]));
}

#include "nf_derived.h"

#endif
