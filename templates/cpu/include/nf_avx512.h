// AVX-512 F, BW, DQ and VL, and BF16 if the compiler is told of it: sixteen lanes in one register.
// nf_scalar.h says what each primitive means. Sums are taken in nf_avx2.h's order, so the two give
// the same numbers.
//
// immintrin.h takes longer to compile than a kernel does, so this uses vector extensions and the
// builtins behind the intrinsics. It needs GCC 11 or Clang 14.
#ifndef NF_AVX512_H
#define NF_AVX512_H

#include "nf_base.h"

enum { LANES = 16, Q_LANES = 8, D_LANES = 8 };

typedef char i8x16 __attribute__((vector_size(16)));
typedef short i16x16 __attribute__((vector_size(32)));
typedef short i16x32 __attribute__((vector_size(64)));
typedef int i32x16 __attribute__((vector_size(64)));
typedef long long i64x8 __attribute__((vector_size(64)));
typedef float f32x4 __attribute__((vector_size(16)));
typedef float f32x8 __attribute__((vector_size(32)));
typedef double f64x2 __attribute__((vector_size(16)));
typedef double f64x8 __attribute__((vector_size(64)));

typedef float vec __attribute__((vector_size(64)));
typedef uint16_t mask;
typedef uint32_t ivec __attribute__((vector_size(64)));
typedef i16x16 hvec;
typedef uint64_t qvec __attribute__((vector_size(64)));
typedef double wide __attribute__((vector_size(32)));

// Memory of any type, at any address.
typedef f32x4 any128 __attribute__((aligned(1), may_alias));
typedef f32x8 any256 __attribute__((aligned(1), may_alias));
typedef vec any512 __attribute__((aligned(1), may_alias));

// ---- Single instructions. Whoever defines NF_ZMM_SUPPLIED has another spelling of them.

#ifndef NF_ZMM_SUPPLIED
enum { ZMM_ALL = -1, ZMM_USUAL = 4 }; // every lane; the rounding mode in force

#ifdef __clang__
#define ZMM(name, type, ...) __builtin_ia32_##name(__VA_ARGS__)
#define ZMM_ROUNDING(name, ...) __builtin_ia32_##name(__VA_ARGS__, ZMM_USUAL)
#define zmm_min(a, b) __builtin_elementwise_min(a, b)
#define zmm_max(a, b) __builtin_elementwise_max(a, b)
#define zmm_select(m, a, b) __builtin_ia32_selectps_512(m, a, b)
#define zmm_add_where(m, a, b, other) __builtin_ia32_selectd_512(m, (a) + (b), other)
#define zmm_test(m, a, b) __builtin_ia32_cmpd512_mask((a) & (b), (i32x16){0}, 4, m)
#define zmm_pick_halfwords(m, picks, a)                                                            \
  __builtin_ia32_selectw_512(m, __builtin_ia32_permvarhi512(a, picks), (i16x32){0})
#define zmm_from_low(a)                                                                            \
  __builtin_shufflevector(a, a, 0, 1, 2, 3, 4, 5, 6, 7, -1, -1, -1, -1, -1, -1, -1, -1)
#define zmm_widen_bytes(a) __builtin_convertvector((i8x16_signed)(a), i32x16)
#define zmm_widen(a) __builtin_convertvector(a, f64x8)
#define zmm_widen_four(a) __builtin_convertvector(a, wide)
// Without the casts, a value from unaligned memory is streamed eight bytes at a time.
#define zmm_stream256(p, a) __builtin_nontemporal_store((f32x8)(a), (f32x8 *)(p))
#define zmm_stream512(p, a) __builtin_nontemporal_store((vec)(a), (vec *)(p))
typedef signed char i8x16_signed __attribute__((vector_size(16)));
#else
// GCC has only the masked form of most instructions.
#define ZMM(name, type, ...) __builtin_ia32_##name##_mask(__VA_ARGS__, (type){0}, ZMM_ALL)
#define ZMM_ROUNDING(name, ...)                                                                    \
  __builtin_ia32_##name##_mask(__VA_ARGS__, (vec){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_min(a, b) ZMM(pminsd512, i32x16, a, b)
#define zmm_max(a, b) ZMM(pmaxsd512, i32x16, a, b)
#define zmm_select(m, a, b) __builtin_ia32_movaps512_mask(a, b, m)
#define zmm_add_where(m, a, b, other) __builtin_ia32_paddd512_mask(a, b, other, m)
#define zmm_test(m, a, b) __builtin_ia32_ptestmd512(a, b, m)
#define zmm_pick_halfwords(m, picks, a) __builtin_ia32_permvarhi512_mask(a, picks, (i16x32){0}, m)
#define zmm_from_low(a) __builtin_ia32_ps512_256ps(a)
#define zmm_widen_bytes(a) ZMM(pmovsxbd512, i32x16, a)
#define zmm_widen(a) __builtin_ia32_cvtps2pd512_mask(a, (f64x8){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_widen_four(a) __builtin_ia32_cvtps2pd256(a)
#define zmm_stream256(p, a) __builtin_ia32_movntps256((float *)(p), a)
#define zmm_stream512(p, a) __builtin_ia32_movntps512((float *)(p), a)
#endif

#define zmm_sqrt(a) ZMM_ROUNDING(sqrtps512, a)
#define zmm_larger(a, b) ZMM_ROUNDING(maxps512, a, b)
#define zmm_smaller(a, b) ZMM_ROUNDING(minps512, a, b)
#define zmm_fma(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, ZMM_ALL, ZMM_USUAL)
#define zmm_round(a, how) __builtin_ia32_rndscaleps_mask(a, how, (vec){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_compare(a, b, how) __builtin_ia32_cmpps512_mask(a, b, how, ZMM_ALL, ZMM_USUAL)
#define zmm_classify(a, classes) __builtin_ia32_fpclassps512_mask(a, classes, ZMM_ALL)
#define zmm_fix_up(a, b, table)                                                                    \
  __builtin_ia32_fixupimmps512_mask(a, b, table, 0, ZMM_ALL, ZMM_USUAL)
#define zmm_product(a, b) ZMM(pmuludq512, i64x8, a, b)
#define zmm_logic(a, b, c, table) __builtin_ia32_pternlogq512_mask(a, b, c, table, ZMM_ALL)

#define zmm_half(a, which) __builtin_ia32_extractf32x8_mask(a, which, (f32x8){0}, ZMM_ALL)
#define zmm_quarter(half, which) __builtin_ia32_vextractf128_ps256(half, which)
#define zmm_with_high(a, high) ZMM(insertf32x8, vec, a, high, 1)
#define zmm_shuffle(a, b, picks) ZMM(shufps512, vec, a, b, picks)
#define zmm_shuffle_words(a, picks) ZMM(pshufd512, i32x16, a, picks)

#define zmm_to_int(a) __builtin_ia32_cvtps2dq512_mask(a, (i32x16){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_from_f16(h) __builtin_ia32_vcvtph2ps512_mask(h, (vec){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_to_f16(a, how) __builtin_ia32_vcvtps2ph512_mask(a, how, (hvec){0}, ZMM_ALL)
#define zmm_narrow(a) __builtin_ia32_cvtpd2ps512_mask(a, (f32x8){0}, ZMM_ALL, ZMM_USUAL)
#define zmm_narrow_to_bytes(a) __builtin_ia32_pmovsdb512_mask(a, (i8x16){0}, ZMM_ALL)

#define zmm_load_bytes(m, p) __builtin_ia32_loaddquqi128_mask((const void *)(p), (i8x16){0}, m)
#define zmm_load_halfwords(m, p) __builtin_ia32_loaddquhi256_mask((const void *)(p), (hvec){0}, m)
#define zmm_load_floats(m, p) __builtin_ia32_loadups512_mask(p, (vec){0}, m)
#define zmm_store_bytes(m, p, a) __builtin_ia32_storedquqi128_mask((void *)(p), a, m)
#define zmm_store_halfwords(m, p, a) __builtin_ia32_storedquhi256_mask((void *)(p), a, m)
#define zmm_store_floats(m, p, a) __builtin_ia32_storeups512_mask(p, a, m)
#define zmm_fence() __builtin_ia32_sfence()

#ifdef __AVX512BF16__
// The builtin's name and type change from one release to the next.
#define zmm_to_bf16(result, a) __asm__("vcvtneps2bf16 %1, %0" : "=v"(result) : "v"(a))
#endif
#endif

// ---- Arithmetic

NF_INLINE vec v_splat(float x) { return (vec){x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x}; }
NF_INLINE float v_lane0(vec a) { return a[0]; }
NF_INLINE vec v_add(vec a, vec b) { return a + b; }
NF_INLINE vec v_sub(vec a, vec b) { return a - b; }
NF_INLINE vec v_mul(vec a, vec b) { return a * b; }
NF_INLINE vec v_div(vec a, vec b) { return a / b; }
NF_INLINE vec v_neg(vec a) { return -a; }
NF_INLINE vec v_sqrt(vec a) { return zmm_sqrt(a); }
NF_INLINE double nf_sqrt(double x) { return __builtin_sqrt(x); }

NF_INLINE vec v_floor(vec a) {
  enum { DOWN = 9 };
  return zmm_round(a, DOWN);
}

NF_INLINE vec v_fma(vec a, vec b, vec c) { return zmm_fma(a, b, c); }
NF_INLINE vec v_fms(vec a, vec b, vec c) { return v_fma(a, b, -c); }
NF_INLINE vec v_fnma(vec a, vec b, vec c) { return v_fma(-a, b, c); }

// Given a NaN, these instructions return their second operand.
NF_INLINE vec v_at_least(vec x, vec bound) { return zmm_larger(bound, x); }
NF_INLINE vec v_at_most(vec x, vec bound) { return zmm_smaller(bound, x); }

// ---- Masks

enum { ZMM_EQ = 0, ZMM_LT = 1, ZMM_LE = 2, ZMM_UNORDERED = 3, ZMM_NE = 4 };

NF_INLINE mask v_lt(vec a, vec b) { return zmm_compare(a, b, ZMM_LT); }
NF_INLINE mask v_le(vec a, vec b) { return zmm_compare(a, b, ZMM_LE); }
NF_INLINE mask v_eq(vec a, vec b) { return zmm_compare(a, b, ZMM_EQ); }
NF_INLINE mask v_ne(vec a, vec b) { return zmm_compare(a, b, ZMM_NE); }
NF_INLINE mask v_either_nan(vec a, vec b) { return zmm_compare(a, b, ZMM_UNORDERED); }
NF_INLINE mask v_and(mask a, mask b) { return a & b; }
NF_INLINE mask v_or(mask a, mask b) { return a | b; }
NF_INLINE mask v_not(mask a) { return (mask)~a; }
NF_INLINE int v_any(mask a) { return a != 0; }
NF_INLINE mask v_lanes_below(int n) { return (mask)((1u << n) - 1); }

NF_INLINE vec v_where(mask m, vec a, vec b) { return zmm_select(m, a, b); }
NF_INLINE vec v_where_else_zero(mask m, vec a) { return v_where(m, a, (vec){0}); }
NF_INLINE vec v_zero_where(mask m, vec b) { return v_where(m, (vec){0}, b); }
NF_INLINE vec v_nan_where(mask m, vec b) { return v_where(m, (vec) ~(ivec){0}, b); }

// ---- Integers

NF_INLINE ivec i_splat(uint32_t x) { return (ivec){0} + x; }
NF_INLINE ivec v_bits(vec a) { return (ivec)a; }
NF_INLINE vec v_from_bits(ivec a) { return (vec)a; }
NF_INLINE ivec i_add(ivec a, ivec b) { return a + b; }
NF_INLINE ivec i_sub(ivec a, ivec b) { return a - b; }
NF_INLINE ivec i_and(ivec a, ivec b) { return a & b; }
NF_INLINE ivec i_or(ivec a, ivec b) { return a | b; }
NF_INLINE ivec i_xor(ivec a, ivec b) { return a ^ b; }
NF_INLINE ivec i_min(ivec a, ivec b) { return (ivec)zmm_min((i32x16)a, (i32x16)b); }
NF_INLINE ivec i_max(ivec a, ivec b) { return (ivec)zmm_max((i32x16)a, (i32x16)b); }
NF_INLINE ivec i_shl(ivec a, int count) { return a << count; }
NF_INLINE ivec i_shr(ivec a, int count) { return a >> count; }
NF_INLINE ivec i_sar(ivec a, int count) { return (ivec)((i32x16)a >> count); }
NF_INLINE vec v_from_int(ivec a) { return __builtin_convertvector((i32x16)a, vec); }
NF_INLINE ivec i_nearest(vec a) { return (ivec)zmm_to_int(a); }

NF_INLINE uint32_t i_max_of(ivec a) {
  enum { SWAP_PAIRS = 0x4e, SWAP_NEIGHBOURS = 0xb1 };
  f32x8 high = zmm_half((vec)a, 1);
  a = i_max(a, (ivec)zmm_from_low(high));
  a = i_max(a, (ivec)zmm_shuffle_words((i32x16)a, SWAP_PAIRS));
  a = i_max(a, (ivec)zmm_shuffle_words((i32x16)a, SWAP_NEIGHBOURS));
  return (int32_t)a[0] > (int32_t)a[4] ? a[0] : a[4];
}

// ---- 16-bit formats

NF_INLINE hvec h_splat(uint16_t x) { return (hvec){0} + (short)x; }
NF_INLINE uint16_t h_lane0(hvec h) { return (uint16_t)h[0]; }
NF_INLINE vec v_from_f16(hvec h) { return zmm_from_f16(h); }

NF_INLINE hvec v_to_f16(vec a) {
  enum { NEAREST = 0 };
  return zmm_to_f16(a, NEAREST);
}

NF_INLINE vec v_round_f16(vec a) { return v_from_f16(v_to_f16(a)); }

// Gives each lane its element, in the halfword that `halves` picks, and zero in the other.
NF_INLINE ivec zmm_spread(hvec h, uint32_t halves) {
  const i16x32 twice = {0, 0, 1, 1, 2,  2,  3,  3,  4,  4,  5,  5,  6,  6,  7,  7,
                        8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15};
  return (ivec)zmm_pick_halfwords(halves, twice, (i16x32)zmm_from_low((f32x8)h));
}

NF_INLINE vec v_from_bf16(hvec h) { return (vec)zmm_spread(h, 0xaaaaaaaa); }
NF_INLINE vec v_from_u16(hvec h) { return v_from_int(zmm_spread(h, 0x55555555)); }

NF_INLINE hvec v_to_rounded_bf16(vec a) {
  const i16x32 upper = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return (hvec)zmm_half((vec)zmm_pick_halfwords(0xffffffff, upper, (i16x32)a), 0);
}

// Rounds the upper halfwords. Adding a half is right unless it would take a tie away from even, and
// then the bits tested are all zero. A NaN keeps its upper halfword and becomes quiet.
NF_INLINE vec zmm_raise(vec a) {
  enum { NANS_FROM_SECOND = 0x22 };
  mask raised = zmm_test(0xffff, (i32x16)a, (i32x16)i_splat(0x17fff));
  vec sum = (vec)zmm_add_where(raised, (i32x16)a, (i32x16)i_splat(0x8000), (i32x16)a);
  return zmm_fix_up(sum, a, (i32x16)i_splat(NANS_FROM_SECOND));
}

NF_INLINE vec v_round_bf16(vec a) { return (vec)((ivec)zmm_raise(a) & 0xffff0000); }

#ifdef zmm_to_bf16
// The instruction is exact but for subnormals, which it takes for zeros.
NF_INLINE hvec v_to_bf16(vec a) {
  enum { SUBNORMAL = 0x20 };
  if (NF_UNLIKELY(v_any(zmm_classify(a, SUBNORMAL)))) return v_to_rounded_bf16(zmm_raise(a));
  hvec rounded;
  zmm_to_bf16(rounded, a);
  return rounded;
}
#else
NF_INLINE hvec v_to_bf16(vec a) { return v_to_rounded_bf16(zmm_raise(a)); }
#endif

NF_INLINE hvec v_to_quiet_bf16(vec a) { return v_to_bf16(a); }

// ---- Memory. A masked move neither touches nor faults on the elements that it leaves out.

NF_INLINE vec v_load_f32(const float *p) { return *(const any512 *)p; }
NF_INLINE void v_store_f32(float *p, vec a) { *(any512 *)p = a; }
NF_INLINE vec v_load_f32_part(const float *p, int n) {
  return zmm_load_floats(v_lanes_below(n), p);
}
NF_INLINE void v_store_f32_part(float *p, vec a, int n) {
  zmm_store_floats(v_lanes_below(n), p, a);
}

NF_INLINE hvec h_load(const uint16_t *p) { return (hvec)(*(const any256 *)p); }
NF_INLINE void h_store(uint16_t *p, hvec h) { *(any256 *)p = (f32x8)h; }
NF_INLINE hvec h_load_part(const uint16_t *p, int n) {
  return zmm_load_halfwords(v_lanes_below(n), p);
}
NF_INLINE void h_store_part(uint16_t *p, hvec h, int n) {
  zmm_store_halfwords(v_lanes_below(n), p, h);
}

NF_INLINE vec v_load_f16(const uint16_t *p) { return v_from_f16(h_load(p)); }
NF_INLINE void v_store_f16(uint16_t *p, vec a) { h_store(p, v_to_f16(a)); }
NF_INLINE vec v_load_bf16(const uint16_t *p) { return v_from_bf16(h_load(p)); }
NF_INLINE vec v_load_u16(const uint16_t *p) { return v_from_u16(h_load(p)); }

NF_INLINE ivec i_load_bytes(const void *p) {
  return (ivec)zmm_widen_bytes((i8x16)(*(const any128 *)p));
}
NF_INLINE void i_store_bytes(void *p, ivec a) {
  *(any128 *)p = (f32x4)zmm_narrow_to_bytes((i32x16)a);
}
NF_INLINE ivec i_load_bytes_part(const void *p, int n) {
  return (ivec)zmm_widen_bytes(zmm_load_bytes(v_lanes_below(n), p));
}
NF_INLINE void i_store_bytes_part(void *p, ivec a, int n) {
  zmm_store_bytes(v_lanes_below(n), p, zmm_narrow_to_bytes((i32x16)a));
}

NF_INLINE void h_stream(uint16_t *p, hvec h) { zmm_stream256(p, (f32x8)h); }
NF_INLINE void v_stream_f32(float *p, vec a) { zmm_stream512(p, a); }
NF_INLINE void nf_stream_line(char *to, const char *from) {
  zmm_stream512(to, *(const any512 *)from);
}

NF_INLINE void nf_stream_fence(void) { zmm_fence(); }

// ---- Sums in f64

NF_INLINE wide w_zero(void) { return (wide){0}; }
NF_INLINE double w_total(wide sum) {
  f64x2 pairs = (f64x2){sum[0], sum[1]} + (f64x2){sum[2], sum[3]};
  return pairs[0] + pairs[1];
}

NF_INLINE wide w_add(wide sum, vec a) {
  f32x8 pairs = zmm_half(a, 0) + zmm_half(a, 1);
  return sum + (zmm_widen_four(zmm_quarter(pairs, 0)) + zmm_widen_four(zmm_quarter(pairs, 1)));
}

NF_INLINE f64x8 zmm_load_cells(const double *p) { return (f64x8)(*(const any512 *)p); }
NF_INLINE void zmm_add_into(double *p, f64x8 a) { *(any512 *)p = (vec)(zmm_load_cells(p) + a); }

NF_INLINE vec v_load_f64(const double *p) {
  f32x8 low = zmm_narrow(zmm_load_cells(p)), high = zmm_narrow(zmm_load_cells(p + 8));
  return zmm_with_high(zmm_from_low(low), high);
}

NF_INLINE void v_add_into(double *cells, vec a) {
  zmm_add_into(cells, zmm_widen(zmm_half(a, 0)));
  zmm_add_into(cells + 8, zmm_widen(zmm_half(a, 1)));
}

NF_INLINE void d_add_into(double *to, const double *from) {
  zmm_add_into(to, zmm_load_cells(from));
}

// ---- Philox's words

NF_INLINE qvec q_splat(uint32_t word) { return (qvec)i_splat(word); }
NF_INLINE qvec q_add(qvec a, qvec b) { return a + b; }
NF_INLINE qvec q_product(qvec a, qvec b) { return (qvec)zmm_product((i32x16)a, (i32x16)b); }

NF_INLINE qvec q_xor(qvec a, qvec b, qvec c) {
  enum { ODD_COUNT = 0x96 };
  return (qvec)zmm_logic((i64x8)a, (i64x8)b, (i64x8)c, ODD_COUNT);
}

// A shuffle, because a shift would compete with the products for their port.
NF_INLINE qvec q_high(qvec a) { return (qvec)zmm_shuffle_words((i32x16)a, 0xf5); }

// In this order, no word has to cross between 128-bit quarters on its way out.
NF_INLINE qvec q_places(void) { return (qvec){0, 4, 1, 5, 2, 6, 3, 7}; }

NF_INLINE void q_store_words(uint16_t *p, qvec a, qvec b, qvec c, qvec d) {
  enum { EVEN = 0x88, ODD = 0xdd };
  vec ab = zmm_shuffle((vec)a, (vec)b, EVEN), cd = zmm_shuffle((vec)c, (vec)d, EVEN);
  *(any512 *)p = zmm_shuffle(ab, cd, EVEN);
  *(any512 *)(p + 32) = zmm_shuffle(ab, cd, ODD);
}

#define NF_OWN_ROUND_BF16
#define NF_OWN_BYTE_PARTS
#include "nf_derived.h"

#endif
