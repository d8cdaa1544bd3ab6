// AVX2 with FMA and F16C: sixteen lanes in two registers, so that 16-bit data fills a whole one.
// nf_scalar.h says what each primitive means.
//
// immintrin.h takes longer to compile than a kernel does, so this uses vector extensions and the
// builtins behind the intrinsics. It needs GCC 11 or Clang 14.
#ifndef NF_AVX2_H
#define NF_AVX2_H

#include "nf_base.h"

enum { LANES = 16, Q_LANES = 4, D_LANES = 4 };

typedef char i8x32 __attribute__((vector_size(32)));
typedef short i16x8 __attribute__((vector_size(16)));
typedef short i16x16 __attribute__((vector_size(32)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int i32x4 __attribute__((vector_size(16)));
typedef int i32x8 __attribute__((vector_size(32)));
typedef uint32_t u32x8 __attribute__((vector_size(32)));
typedef long long i64x4 __attribute__((vector_size(32)));
typedef uint64_t u64x2 __attribute__((vector_size(16)));
typedef uint64_t u64x4 __attribute__((vector_size(32)));
typedef float f32x4 __attribute__((vector_size(16)));
typedef float f32x8 __attribute__((vector_size(32)));
typedef double f64x2 __attribute__((vector_size(16)));
typedef double f64x4 __attribute__((vector_size(32)));

// Memory of any type, at any address.
typedef uint16_t any16 __attribute__((aligned(1), may_alias));
typedef uint32_t any32 __attribute__((aligned(1), may_alias));
typedef uint64_t any64 __attribute__((aligned(1), may_alias));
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
#define ymm_stream256(p, a) __builtin_nontemporal_store((f32x8)(a), (f32x8 *)(p))
#else
#define ymm_shuffle(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#define ymm_widen __builtin_ia32_cvtps2pd256
#define ymm_stream256(p, a) __builtin_ia32_movntps256((float *)(p), a)
#endif

#define ymm_low(a) __builtin_ia32_vextractf128_ps256((f32x8)(a), 0)
#define ymm_high(a) __builtin_ia32_vextractf128_ps256((f32x8)(a), 1)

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

#include "nf_avx2_memory.h"
#include "nf_derived.h"

#endif
