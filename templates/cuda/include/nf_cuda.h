// CUDA's primitives. A thread computes on one lane at a time, so they are the portable target's,
// but for those that the hardware does better. Nothing here needs a header of the toolkit.
#ifndef NF_CUDA_H
#define NF_CUDA_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef unsigned long long uintptr_t;
#else
#include <stdint.h>
#endif

// In place of nf_base.h. A call would need a stack, so everything is inlined.
#define NF_BASE_H
#define NF_INLINE static __device__ __forceinline__ __attribute__((unused))
#define NF_OUTLINE NF_INLINE
#define NF_COLD NF_INLINE
#define NF_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define NF_UNROLL _Pragma("unroll")
#define NF_ROLLED _Pragma("unroll 1")
#define NF_SIGN_BIT 0x80000000u
#define NF_EXPONENT_BITS 0x7f800000u
#define NF_INFINITY __uint_as_float(NF_EXPONENT_BITS)
#define NF_NAN __uint_as_float(0x7fc00000u)

NF_INLINE uint32_t nf_bits(float value) { return __float_as_uint(value); }
NF_INLINE float nf_from_bits(uint32_t bits) { return __uint_as_float(bits); }

// sin(x + quarter_turns * pi / 2), for |x| of 2^13 or more. NVIDIA's own takes local memory for
// such arguments; this multiplies by just the 64 bits of 1 / (2 pi) that reach the fraction of a
// turn.
NF_INLINE float nf_far_sine(float x, uint32_t quarter_turns) {
  const uint64_t high = 0x28be60db9391054a, middle = 0x7f09d5f47d4d3770, low = 0x36d8a5664f10e410;
  const int shift = 278 - (int)(nf_bits(x) >> 23 & 0xff);
  const uint64_t lower = shift < 64 ? low : shift < 128 ? middle : high;
  const uint64_t upper = shift < 64 ? middle : shift < 128 ? high : 0;
  const uint64_t window = lower >> (shift & 63) | upper << 1 << (63 - (shift & 63));
  uint64_t turn = window * (nf_bits(x) & 0x7fffff | 0x800000);
  turn = (x < 0 ? -turn : turn) + ((uint64_t)quarter_turns << 62);
  const uint32_t quadrant = (uint32_t)((turn + (1ull << 61)) >> 62);
  const float half_turns = (float)(int64_t)(turn << 2) * 0x1p-65f;
  const float size = quadrant & 1 ? cospif(half_turns) : sinpif(half_turns);
  return (quadrant & 2 ? -size : size) + (x - x);
}
#define nf_libm_sin(x) nf_far_sine(x, 0)
#define nf_libm_cos(x) nf_far_sine(x, 1)
#define nf_fmod fmodf

#define NF_HARDWARE_FORMS
NF_INLINE float v_fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
NF_INLINE float v_fms(float a, float b, float c) { return __fmaf_rn(a, b, -c); }
NF_INLINE float v_fnma(float a, float b, float c) { return __fmaf_rn(-a, b, c); }

NF_INLINE float v_from_f16(uint16_t h) {
  float a;
  asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(h));
  return a;
}

NF_INLINE uint16_t v_to_f16(float a) {
  uint16_t h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(a));
  return h;
}

// Two values as one word of bf16, the first in the low half.
NF_INLINE uint32_t nf_pair_bf16(float first, float second) {
  uint32_t pair = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  NF_UNROLL
  for (int half = 0; half < 2; half++) {
    const float a = half ? second : first;
    pair |= (a != a ? 0x7fff : (nf_bits(a) + 0x7fff + (nf_bits(a) >> 16 & 1)) >> 16) << 16 * half;
  }
#endif
  return pair;
}

NF_INLINE uint32_t nf_pair_f16(float first, float second) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  pair = v_to_f16(first) | (uint32_t)v_to_f16(second) << 16;
#endif
  return pair;
}

NF_INLINE uint16_t v_to_bf16(float a) { return (uint16_t)nf_pair_bf16(a, 0); }
NF_INLINE float v_round_bf16(float a) { return nf_from_bits(nf_pair_bf16(0, a)); }

#include "nf_scalar.h"

// ---- In place of nf_maths.h's polynomials. Here exp and sigmoid have a relative error of 5e-7.

// These are off by up to 2 ulp and 1 ulp, and give 0 for a subnormal result.
NF_INLINE float nf_power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

NF_INLINE float nf_rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A NaN stays NaN.
NF_INLINE float nf_between(float x, float low, float high) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
  return x;
#else
  return v_at_most(v_at_least(x, low), high);
#endif
}

// e^x is power * (1 + rest). The rest is what rounding the exponent to f32 has lost.
struct nf_power {
  float power, rest;
};

NF_INLINE nf_power nf_power_of_e(float x) {
  const float exponent = x * 1.442695f;
  return {nf_power_of_two(exponent),
          v_fma(exponent, 1.9046542e-9f, v_fma(exponent, -0.6931472f, x))};
}

#define NF_OWN_EXP
NF_INLINE vec v_exp(vec x) {
  const nf_power e = nf_power_of_e(nf_between(x, -88.0f, 89.0f));
  return e.power * (1 + e.rest);
}

// The sum stays finite, and from 2^126 its reciprocal is 0. Newton's step makes that of 1 exact.
#define NF_OWN_SIGMOID
NF_INLINE vec v_sigmoid(vec x) {
  const nf_power e = nf_power_of_e(nf_between(-x, -88.0f, 88.5f));
  const float sum = v_fma(e.power, e.rest, e.power) + 1;
  const float y = nf_rough_reciprocal(sum);
  return v_fma(y, v_fnma(sum, y, 1), y);
}

// The bounds of these two grow with the exponent, which therefore needs no correction.
NF_INLINE vec v_short_sigmoid(vec x) {
  const float sum = nf_power_of_two(x * -1.442695f) + 1, y = nf_rough_reciprocal(sum);
  return sum == 1 ? 1 : y;
}

#define NF_OWN_NORMAL_PDF
NF_INLINE vec v_normal_pdf(vec x) {
  return nf_power_of_two(v_fma(x * x, -0.72134751f, -1.3257481f));
}

#endif
