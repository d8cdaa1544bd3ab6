// AVX2 with FMA and F16C: sixteen lanes in two registers, so that 16-bit data fills a whole one.
// nf_scalar.h says what each primitive means.
//
// immintrin.h takes longer to compile than a kernel does, so this uses vector extensions and the
// builtins behind the intrinsics. It needs GCC 11 or Clang 14.
#ifndef NF_AVX2_H
#define NF_AVX2_H

#include "nf_base.h"

enum { LANES = 16, Q_LANES = 4 };

typedef char i8x32 __attribute__((vector_size(32)));
typedef short i16x8 __attribute__((vector_size(16)));
typedef short i16x16 __attribute__((vector_size(32)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int i32x8 __attribute__((vector_size(32)));
typedef uint32_t u32x8 __attribute__((vector_size(32)));
typedef long long i64x4 __attribute__((vector_size(32)));
typedef uint64_t u64x4 __attribute__((vector_size(32)));
typedef float f32x4 __attribute__((vector_size(16)));
typedef float f32x8 __attribute__((vector_size(32)));
typedef double f64x4 __attribute__((vector_size(32)));

// Memory of any type, at any address.
typedef f32x4 any128 __attribute__((aligned(1), may_alias));
typedef f32x8 any256 __attribute__((aligned(1), may_alias));

typedef struct {
  f32x8 lo, hi;
} vec;
typedef struct {
  i32x8 lo, hi;
} mask;
typedef struct {
  u32x8 lo, hi;
} ivec;
typedef u16x16 hvec;
typedef u64x4 qvec;
typedef f64x4 wide;

// ---- Single instructions, where compilers spell them differently

#if __has_builtin(__builtin_ia32_vfmaddps256)
#define ymm_fma __builtin_ia32_vfmaddps256
#else
#define ymm_fma __builtin_elementwise_fma
#endif

#if __has_builtin(__builtin_ia32_sqrtps256)
#define ymm_sqrt __builtin_ia32_sqrtps256
#else
#define ymm_sqrt __builtin_elementwise_sqrt
#endif

#if __has_builtin(__builtin_ia32_pmaxsd256)
#define ymm_min(a, b) (u32x8) __builtin_ia32_pminsd256((i32x8)(a), (i32x8)(b))
#define ymm_max(a, b) (u32x8) __builtin_ia32_pmaxsd256((i32x8)(a), (i32x8)(b))
#define ymm_max16(a, b) (u16x16) __builtin_ia32_pmaxuw256((i16x16)(a), (i16x16)(b))
#else
#define ymm_min(a, b) (u32x8) __builtin_elementwise_min((i32x8)(a), (i32x8)(b))
#define ymm_max(a, b) (u32x8) __builtin_elementwise_max((i32x8)(a), (i32x8)(b))
#define ymm_max16 __builtin_elementwise_max
#endif

#if __has_builtin(__builtin_ia32_psubusw256)
#define ymm_sub_or_zero(a, b) (u16x16) __builtin_ia32_psubusw256((i16x16)(a), (i16x16)(b))
#define ymm_add_saturating(a, b) (u16x16) __builtin_ia32_paddsw256((i16x16)(a), (i16x16)(b))
#else
#define ymm_sub_or_zero __builtin_elementwise_sub_sat
#define ymm_add_saturating(a, b) (u16x16) __builtin_elementwise_add_sat((i16x16)(a), (i16x16)(b))
#endif

#if __has_builtin(__builtin_ia32_vcvtph2ps256)
#define ymm_from_f16(a) __builtin_ia32_vcvtph2ps256((i16x8)(a))
#else
typedef _Float16 f16x8 __attribute__((vector_size(16)));
#define ymm_from_f16(a) __builtin_convertvector((f16x8)(a), f32x8)
#endif

#ifdef __clang__
#define ymm_shuffle(type, a, b, ...) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#define ymm_widen(a) __builtin_convertvector(a, f64x4)
// Without the casts, a value from unaligned memory is streamed eight bytes at a time.
#define ymm_stream128(p, a) __builtin_nontemporal_store((f32x4)(a), (f32x4 *)(p))
#define ymm_stream256(p, a) __builtin_nontemporal_store((f32x8)(a), (f32x8 *)(p))
#else
#define ymm_shuffle(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#define ymm_widen __builtin_ia32_cvtps2pd256
#define ymm_stream128(p, a) __builtin_ia32_movntps((float *)(p), a)
#define ymm_stream256(p, a) __builtin_ia32_movntps256((float *)(p), a)
#endif

#define ymm_low(a) __builtin_ia32_vextractf128_ps256((f32x8)(a), 0)
#define ymm_high(a) __builtin_ia32_vextractf128_ps256((f32x8)(a), 1)

// Packs work within 128-bit halves; this puts their result in lane order.
#define ymm_swap_middle(a) __builtin_ia32_permdi256((i64x4)(a), 0xd8)

NF_INLINE f32x8 ymm_join(f32x4 low, f32x4 high) {
  f32x8 joined;
  __asm__("vinsertf128 $1, %2, %t1, %0" : "=x"(joined) : "x"(low), "x"(high));
  return joined;
}

// Sixteen bytes in both halves, by the load unit alone. Left to themselves, compilers shuffle.
NF_INLINE i8x32 ymm_load_twice(const void *p) {
  i8x32 twice;
  __asm__("vbroadcasti128 %1, %0" : "=x"(twice) : "m"(*(const any128 *)p));
  return twice;
}

// ---- Arithmetic

NF_INLINE vec v_splat(float x) {
  f32x8 all = {x, x, x, x, x, x, x, x};
  return (vec){all, all};
}

NF_INLINE float v_lane0(vec a) { return a.lo[0]; }
NF_INLINE vec v_add(vec a, vec b) { return (vec){a.lo + b.lo, a.hi + b.hi}; }
NF_INLINE vec v_sub(vec a, vec b) { return (vec){a.lo - b.lo, a.hi - b.hi}; }
NF_INLINE vec v_mul(vec a, vec b) { return (vec){a.lo * b.lo, a.hi * b.hi}; }
NF_INLINE vec v_div(vec a, vec b) { return (vec){a.lo / b.lo, a.hi / b.hi}; }
NF_INLINE vec v_neg(vec a) { return (vec){-a.lo, -a.hi}; }
NF_INLINE vec v_sqrt(vec a) { return (vec){ymm_sqrt(a.lo), ymm_sqrt(a.hi)}; }
NF_INLINE double nf_sqrt(double x) { return __builtin_sqrt(x); }

NF_INLINE vec v_floor(vec a) {
  enum { DOWN = 9 };
  return (vec){__builtin_ia32_roundps256(a.lo, DOWN), __builtin_ia32_roundps256(a.hi, DOWN)};
}

NF_INLINE vec v_fma(vec a, vec b, vec c) {
  return (vec){ymm_fma(a.lo, b.lo, c.lo), ymm_fma(a.hi, b.hi, c.hi)};
}
NF_INLINE vec v_fms(vec a, vec b, vec c) {
  return (vec){ymm_fma(a.lo, b.lo, -c.lo), ymm_fma(a.hi, b.hi, -c.hi)};
}
NF_INLINE vec v_fnma(vec a, vec b, vec c) {
  return (vec){ymm_fma(-a.lo, b.lo, c.lo), ymm_fma(-a.hi, b.hi, c.hi)};
}

// Given a NaN, these instructions return their second operand.
NF_INLINE vec v_at_least(vec x, vec bound) {
  return (vec){__builtin_ia32_maxps256(bound.lo, x.lo), __builtin_ia32_maxps256(bound.hi, x.hi)};
}
NF_INLINE vec v_at_most(vec x, vec bound) {
  return (vec){__builtin_ia32_minps256(bound.lo, x.lo), __builtin_ia32_minps256(bound.hi, x.hi)};
}

// ---- Masks

NF_INLINE mask v_lt(vec a, vec b) { return (mask){a.lo < b.lo, a.hi < b.hi}; }
NF_INLINE mask v_le(vec a, vec b) { return (mask){a.lo <= b.lo, a.hi <= b.hi}; }
NF_INLINE mask v_eq(vec a, vec b) { return (mask){a.lo == b.lo, a.hi == b.hi}; }
NF_INLINE mask v_ne(vec a, vec b) { return (mask){a.lo != b.lo, a.hi != b.hi}; }
NF_INLINE mask v_and(mask a, mask b) { return (mask){a.lo & b.lo, a.hi & b.hi}; }
NF_INLINE mask v_or(mask a, mask b) { return (mask){a.lo | b.lo, a.hi | b.hi}; }
NF_INLINE mask v_not(mask a) { return (mask){~a.lo, ~a.hi}; }
NF_INLINE int v_any(mask a) { return __builtin_ia32_movmskps256((f32x8)(a.lo | a.hi)) != 0; }

NF_INLINE mask v_either_nan(vec a, vec b) {
  enum { UNORDERED = 3 };
  return (mask){(i32x8)__builtin_ia32_cmpps256(a.lo, b.lo, UNORDERED),
                (i32x8)__builtin_ia32_cmpps256(a.hi, b.hi, UNORDERED)};
}

NF_INLINE mask v_lanes_below(int n) {
  return (mask){(i32x8){0, 1, 2, 3, 4, 5, 6, 7} < n, (i32x8){8, 9, 10, 11, 12, 13, 14, 15} < n};
}

NF_INLINE vec v_where(mask m, vec a, vec b) {
  return (vec){__builtin_ia32_blendvps256(b.lo, a.lo, (f32x8)m.lo),
               __builtin_ia32_blendvps256(b.hi, a.hi, (f32x8)m.hi)};
}
NF_INLINE vec v_where_else_zero(mask m, vec a) {
  return (vec){(f32x8)(m.lo & (i32x8)a.lo), (f32x8)(m.hi & (i32x8)a.hi)};
}
NF_INLINE vec v_zero_where(mask m, vec b) { return v_where_else_zero(v_not(m), b); }
NF_INLINE vec v_nan_where(mask m, vec b) {
  return (vec){(f32x8)(m.lo | (i32x8)b.lo), (f32x8)(m.hi | (i32x8)b.hi)};
}

// ---- Integers

NF_INLINE ivec i_splat(uint32_t x) {
  u32x8 all = {x, x, x, x, x, x, x, x};
  return (ivec){all, all};
}

NF_INLINE ivec v_bits(vec a) { return (ivec){(u32x8)a.lo, (u32x8)a.hi}; }
NF_INLINE vec v_from_bits(ivec a) { return (vec){(f32x8)a.lo, (f32x8)a.hi}; }
NF_INLINE ivec i_add(ivec a, ivec b) { return (ivec){a.lo + b.lo, a.hi + b.hi}; }
NF_INLINE ivec i_sub(ivec a, ivec b) { return (ivec){a.lo - b.lo, a.hi - b.hi}; }
NF_INLINE ivec i_and(ivec a, ivec b) { return (ivec){a.lo & b.lo, a.hi & b.hi}; }
NF_INLINE ivec i_or(ivec a, ivec b) { return (ivec){a.lo | b.lo, a.hi | b.hi}; }
NF_INLINE ivec i_xor(ivec a, ivec b) { return (ivec){a.lo ^ b.lo, a.hi ^ b.hi}; }
NF_INLINE ivec i_min(ivec a, ivec b) { return (ivec){ymm_min(a.lo, b.lo), ymm_min(a.hi, b.hi)}; }
NF_INLINE ivec i_max(ivec a, ivec b) { return (ivec){ymm_max(a.lo, b.lo), ymm_max(a.hi, b.hi)}; }
NF_INLINE ivec i_shl(ivec a, int count) { return (ivec){a.lo << count, a.hi << count}; }
NF_INLINE ivec i_shr(ivec a, int count) { return (ivec){a.lo >> count, a.hi >> count}; }
NF_INLINE ivec i_sar(ivec a, int count) {
  return (ivec){(u32x8)((i32x8)a.lo >> count), (u32x8)((i32x8)a.hi >> count)};
}

NF_INLINE uint32_t i_max_of(ivec a) {
  u32x8 most = ymm_max(a.lo, a.hi);
  most = ymm_max(most, ymm_shuffle(u32x8, most, most, 4, 5, 6, 7, 0, 1, 2, 3));
  most = ymm_max(most, ymm_shuffle(u32x8, most, most, 2, 3, 0, 1, 6, 7, 4, 5));
  most = ymm_max(most, ymm_shuffle(u32x8, most, most, 1, 0, 3, 2, 5, 4, 7, 6));
  return most[0];
}

NF_INLINE vec v_from_int(ivec a) {
  return (vec){__builtin_convertvector((i32x8)a.lo, f32x8),
               __builtin_convertvector((i32x8)a.hi, f32x8)};
}
NF_INLINE ivec i_nearest(vec a) {
  return (ivec){(u32x8)__builtin_ia32_cvtps2dq256(a.lo), (u32x8)__builtin_ia32_cvtps2dq256(a.hi)};
}

// ---- 16-bit formats

NF_INLINE hvec h_splat(uint16_t x) { return (hvec){0} + x; }
NF_INLINE uint16_t h_lane0(hvec h) { return h[0]; }
NF_INLINE vec v_from_f16(hvec h) {
  return (vec){ymm_from_f16(ymm_low(h)), ymm_from_f16(ymm_high(h))};
}

NF_INLINE vec v_from_bf16(hvec h) {
  hvec zero = {0}, mixed = (hvec)ymm_swap_middle(h);
  hvec lo =
      ymm_shuffle(hvec, zero, mixed, 0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27);
  hvec hi =
      ymm_shuffle(hvec, zero, mixed, 4, 20, 5, 21, 6, 22, 7, 23, 12, 28, 13, 29, 14, 30, 15, 31);
  return (vec){(f32x8)lo, (f32x8)hi};
}

NF_INLINE vec v_from_u16(hvec h) { return v_from_int(i_shr(v_bits(v_from_bf16(h)), 16)); }

NF_INLINE f32x4 ymm_to_f16(f32x8 a) {
  enum { NEAREST = 0 };
  return (f32x4)__builtin_ia32_vcvtps2ph256(a, NEAREST);
}

NF_INLINE hvec v_to_f16(vec a) { return (hvec)ymm_join(ymm_to_f16(a.lo), ymm_to_f16(a.hi)); }
NF_INLINE vec v_round_f16(vec a) {
  return (vec){ymm_from_f16(ymm_to_f16(a.lo)), ymm_from_f16(ymm_to_f16(a.hi))};
}

NF_INLINE hvec v_to_rounded_bf16(vec a) {
  ivec upper = i_shr(v_bits(a), 16);
  return (hvec)ymm_swap_middle(__builtin_ia32_packusdw256((i32x8)upper.lo, (i32x8)upper.hi));
}

// Parts the floats into upper and lower halfwords, so that all sixteen round in one register.
NF_INLINE hvec ymm_upper_halves(vec a, hvec *carry) {
  const i8x32 lower_first = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
                             0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  i8x32 lo = __builtin_ia32_pshufb256((i8x32)a.lo, lower_first);
  i8x32 hi = __builtin_ia32_pshufb256((i8x32)a.hi, lower_first);
  hvec lower = (hvec)ymm_shuffle(i64x4, lo, hi, 0, 4, 2, 6);
  hvec upper = (hvec)ymm_shuffle(i64x4, lo, hi, 1, 5, 3, 7);
  // The top bit of `lower` rounds up. Taking one off where `upper` is even sends ties to even.
  *carry = ymm_sub_or_zero(lower, ~upper & 1) >> 15;
  return upper;
}

// A quiet NaN stays one unless the carry wraps it, from 0x7fff or from 0xffff.
NF_INLINE hvec v_to_quiet_bf16(vec a) {
  hvec carry, upper = ymm_upper_halves(a, &carry);
  return (hvec)ymm_swap_middle(ymm_max16(upper, ymm_add_saturating(upper, carry)));
}

NF_INLINE hvec v_to_bf16(vec a) {
  hvec carry, upper = ymm_upper_halves(a, &carry);
  mask nan = v_ne(a, a);
  return (hvec)ymm_swap_middle((upper + carry) | (hvec)__builtin_ia32_packssdw256(nan.lo, nan.hi));
}

// ---- Memory

NF_INLINE vec v_load_f32(const float *p) {
  return (vec){*(const any256 *)p, *(const any256 *)(p + 8)};
}
NF_INLINE void v_store_f32(float *p, vec a) { *(any256 *)p = a.lo, *(any256 *)(p + 8) = a.hi; }

NF_INLINE vec v_load_f32_part(const float *p, int n) {
  mask part = v_lanes_below(n);
  return (vec){__builtin_ia32_maskloadps256((const void *)p, part.lo),
               __builtin_ia32_maskloadps256((const void *)(p + 8), part.hi)};
}

NF_INLINE void v_store_f32_part(float *p, vec a, int n) {
  mask part = v_lanes_below(n);
  __builtin_ia32_maskstoreps256((void *)p, part.lo, a.lo);
  __builtin_ia32_maskstoreps256((void *)(p + 8), part.hi, a.hi);
}

NF_INLINE vec v_load_f16(const uint16_t *p) {
  return (vec){ymm_from_f16(*(const any128 *)p), ymm_from_f16(*(const any128 *)(p + 8))};
}

NF_INLINE void v_store_f16(uint16_t *p, vec a) {
  *(any128 *)p = ymm_to_f16(a.lo), *(any128 *)(p + 8) = ymm_to_f16(a.hi);
}

// Spreads elements over the lanes. `first` picks the bytes of lane 0, where 0x80 makes a zero,
// and each later lane's are `step` further on.
NF_INLINE u32x8 ymm_load_spread(const void *p, uint32_t first, uint32_t step) {
  u32x8 picks = first + step * (u32x8){0, 1, 2, 3, 4, 5, 6, 7};
  return (u32x8)__builtin_ia32_pshufb256(ymm_load_twice(p), (i8x32)picks);
}

NF_INLINE vec v_load_bf16(const uint16_t *p) {
  return (vec){(f32x8)ymm_load_spread(p, 0x01008080, 0x02020000),
               (f32x8)ymm_load_spread(p + 8, 0x01008080, 0x02020000)};
}

NF_INLINE vec v_load_u16(const uint16_t *p) {
  return v_from_int(
      (ivec){ymm_load_spread(p, 0x80800100, 0x0202), ymm_load_spread(p + 8, 0x80800100, 0x0202)});
}

NF_INLINE void h_store(uint16_t *p, hvec h) { *(any256 *)p = (f32x8)h; }

// Masked moves take whole pairs, so the last element goes by itself.
NF_INLINE hvec h_load_part(const uint16_t *p, int n) {
  i32x8 pairs = v_lanes_below(n >> 1).lo;
  return (hvec)__builtin_ia32_maskloadps256((const void *)p, pairs) |
         (h_splat(p[n - 1]) & (hvec)~pairs);
}

NF_INLINE void h_store_part(uint16_t *p, hvec h, int n) {
  __builtin_ia32_maskstoreps256((void *)p, v_lanes_below(n >> 1).lo, (f32x8)h);
  if (n & 1) p[n - 1] = (uint16_t)__builtin_ia32_permvarsi256((i32x8)h, (i32x8){n >> 1})[0];
}

NF_INLINE ivec i_load_bytes(const void *p) {
  ivec on_top = {ymm_load_spread(p, 0x00808080, 1 << 24), ymm_load_spread(p, 0x08808080, 1 << 24)};
  return i_sar(on_top, 24);
}

NF_INLINE f32x4 ymm_pack_bytes(ivec a) {
  i16x16 halves = __builtin_ia32_packssdw256((i32x8)a.lo, (i32x8)a.hi);
  i32x8 bytes = (i32x8)__builtin_ia32_packsswb256(halves, halves);
  return ymm_low(__builtin_ia32_permvarsi256(bytes, (i32x8){0, 4, 1, 5}));
}

NF_INLINE void i_store_bytes(void *p, ivec a) { *(any128 *)p = ymm_pack_bytes(a); }

// malloc aligns large blocks to 16 bytes and no more, and they should stream too.
NF_INLINE void nf_stream(void *to, const void *from, int64_t bytes) {
  int64_t at = 0;
  if ((uintptr_t)to & 16) ymm_stream128(to, *(const any128 *)from), at = 16;
  _Pragma("GCC unroll 4") for (; at + 32 <= bytes; at += 32)
      ymm_stream256((char *)to + at, *(const any256 *)((const char *)from + at));
  if (at < bytes) ymm_stream128((char *)to + at, *(const any128 *)((const char *)from + at));
}

NF_INLINE void nf_stream_fence(void) { __builtin_ia32_sfence(); }

// ---- Sums in f64

NF_INLINE wide w_zero(void) { return (wide){0}; }
NF_INLINE double w_total(wide sum) { return (sum[0] + sum[2]) + (sum[1] + sum[3]); }

NF_INLINE wide w_add(wide sum, vec a) {
  f32x8 pairs = a.lo + a.hi;
  return sum + (ymm_widen(ymm_low(pairs)) + ymm_widen(ymm_high(pairs)));
}

// The doubles from p[at] to p[at + 3] that lie below p[n]. For a whole vec the test folds away.
NF_INLINE f64x4 ymm_load_doubles(const double *p, int at, int n) {
  if (n == LANES) return (f64x4)(*(const any256 *)(p + at));
  return __builtin_ia32_maskloadpd256((const void *)(p + at), (i64x4){0, 1, 2, 3} + at < n);
}

NF_INLINE void ymm_add_into(double *p, int at, int n, f32x4 a) {
  f64x4 sum = ymm_load_doubles(p, at, n) + ymm_widen(a);
  if (n == LANES)
    *(any256 *)(p + at) = (f32x8)sum;
  else
    __builtin_ia32_maskstorepd256((void *)(p + at), (i64x4){0, 1, 2, 3} + at < n, sum);
}

NF_INLINE f32x8 ymm_narrow(f64x4 low, f64x4 high) {
  return ymm_join(__builtin_ia32_cvtpd2ps256(low), __builtin_ia32_cvtpd2ps256(high));
}

NF_INLINE vec v_load_f64_part(const double *p, int n) {
  return (vec){ymm_narrow(ymm_load_doubles(p, 0, n), ymm_load_doubles(p, 4, n)),
               ymm_narrow(ymm_load_doubles(p, 8, n), ymm_load_doubles(p, 12, n))};
}

NF_INLINE void v_add_into_part(double *cells, vec a, int n) {
  ymm_add_into(cells, 0, n, ymm_low(a.lo));
  ymm_add_into(cells, 4, n, ymm_high(a.lo));
  ymm_add_into(cells, 8, n, ymm_low(a.hi));
  ymm_add_into(cells, 12, n, ymm_high(a.hi));
}

NF_INLINE vec v_load_f64(const double *p) { return v_load_f64_part(p, LANES); }
NF_INLINE void v_add_into(double *cells, vec a) { v_add_into_part(cells, a, LANES); }

NF_INLINE void nf_add_doubles(double *to, const double *from, int64_t count) {
  int64_t whole = count & -4;
  for (int64_t i = 0; i < whole; i += 4)
    *(any256 *)(to + i) =
        (f32x8)(ymm_load_doubles(to + i, 0, LANES) + ymm_load_doubles(from + i, 0, LANES));
  for (int64_t i = whole; i < count; i++) to[i] += from[i];
}

// ---- Philox's words

NF_INLINE qvec q_splat(uint32_t word) { return (qvec)i_splat(word).lo; }
NF_INLINE qvec q_add(qvec a, qvec b) { return a + b; }
NF_INLINE qvec q_product(qvec a, qvec b) {
  return (qvec)__builtin_ia32_pmuludq256((i32x8)a, (i32x8)b);
}

// `a` arrives last. The casts stop GCC from reordering, which would put both steps after it.
NF_INLINE qvec q_xor(qvec a, qvec b, qvec c) { return a ^ (qvec)((u32x8)b ^ (u32x8)c); }

// A shuffle, because a shift would compete with the products for their ports.
NF_INLINE qvec q_high(qvec a) { return (qvec)__builtin_ia32_pshufd256((i32x8)a, 0xf5); }

// In this order, no word has to cross between 128-bit halves on its way out.
NF_INLINE qvec q_places(void) { return (qvec){0, 2, 1, 3}; }

NF_INLINE void q_store_words(uint16_t *p, qvec a, qvec b, qvec c, qvec d) {
  enum { EVEN = 0x88, ODD = 0xdd };
  f32x8 ab = __builtin_ia32_shufps256((f32x8)a, (f32x8)b, EVEN);
  f32x8 cd = __builtin_ia32_shufps256((f32x8)c, (f32x8)d, EVEN);
  *(any256 *)p = __builtin_ia32_shufps256(ab, cd, EVEN);
  *(any256 *)(p + 16) = __builtin_ia32_shufps256(ab, cd, ODD);
}

#include "nf_derived.h"

#endif
