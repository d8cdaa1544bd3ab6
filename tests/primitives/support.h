// What the primitives' tests share. Include it after the instruction set's header.
#ifndef TESTS_PRIMITIVES_SUPPORT_H
#define TESTS_PRIMITIVES_SUPPORT_H

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// Criterion sends its runner a message for each assertion, which is too slow for a sweep.
#define CHECK(condition, ...)                                                                      \
  do {                                                                                             \
    if (!(condition)) cr_assert_fail(__VA_ARGS__);                                                 \
  } while (0)

// Every suite's `.init`.
static inline void require_instruction_set(void) {
#ifdef __AVX2__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    cr_skip_test("the processor lacks AVX2 or FMA");
#endif
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl"))
    cr_skip_test("the processor lacks AVX-512; ./dev test avx512 emulates it");
#endif
#ifdef __AVX512BF16__
  if (!__builtin_cpu_supports("avx512bf16"))
    cr_skip_test("the processor lacks AVX-512 BF16; ./dev test avx512 emulates it");
#endif
}

// Equal bits, or both NaN.
static inline bool same(float a, float b) {
  return nf_bits(a) == nf_bits(b) || (isnan(a) && isnan(b));
}

static inline float lane(vec a, int index) {
  float lanes[LANES];
  v_store_f32(lanes, a);
  return lanes[index];
}

// x in one lane and `others` in the rest.
static inline vec in_lane(int index, float x, float others) {
  float lanes[LANES];
  for (int i = 0; i < LANES; i++) lanes[i] = i == index ? x : others;
  return v_load_f32(lanes);
}

// The values where IEEE arithmetic changes its rules, a few ordinary ones, and their negatives.
enum { SPECIAL_COUNT = 2 * 20 };

static inline float special(int index) {
  static const uint32_t bits[SPECIAL_COUNT / 2] = {
      0x00000000, 0x00000001, 0x007fffff, 0x00800000, // zero, subnormals, the least normal
      0x3f000000, 0x3f7fffff, 0x3f800000, 0x3f800001, // 0.5, 1 and its neighbours
      0x40000000, 0x40200000, 0x40400000, 0x42c80000, // 2, 2.5, 3, 100
      0x4b7fffff, 0x4b800000, 0x7f7fffff, 0x7f800000, // the last odd number, 2^24, the most, inf
      0x7f800001, 0x7fc00000, 0x7fc001ff, 0x7fffffff, // NaNs, signalling first
  };
  return nf_from_bits(bits[index / 2 % COUNT(bits)] | (index % 2 ? NF_SIGN_BIT : 0));
}

#endif
