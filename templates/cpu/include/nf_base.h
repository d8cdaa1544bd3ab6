// What every instruction set's header starts from: compiler hints and the bits of a float.
#ifndef NF_BASE_H
#define NF_BASE_H

#include <stdint.h>

#ifdef __GNUC__
#define NF_INLINE static inline __attribute__((always_inline, unused))
#define NF_OUTLINE static __attribute__((noinline, unused))
#define NF_COLD static __attribute__((noinline, cold, unused))
#define NF_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define NF_UNROLL _Pragma("GCC unroll 16")
#define NF_ROLLED _Pragma("GCC unroll 1")
#else
#define NF_INLINE static inline
#define NF_OUTLINE static inline
#define NF_COLD static inline
#define NF_UNLIKELY(x) (x)
#define NF_UNROLL
#define NF_ROLLED
#endif

// Fields of an f32. The exponent alone is also +infinity.
#define NF_SIGN_BIT 0x80000000u
#define NF_EXPONENT_BITS 0x7f800000u

typedef union {
  float value;
  uint32_t bits;
} nf_float_bits;

NF_INLINE uint32_t nf_bits(float value) { return (nf_float_bits){.value = value}.bits; }
NF_INLINE float nf_from_bits(uint32_t bits) { return (nf_float_bits){.bits = bits}.value; }

// libm, without the time it takes to compile math.h.
#ifdef __GNUC__
#define nf_libm_sin __builtin_sin
#define nf_libm_cos __builtin_cos
#else
#include <math.h>
#define nf_libm_sin sin
#define nf_libm_cos cos
#endif

// C's fmodf, by long division in which every step is exact. glibc's own would tie a module that is
// built with 2.38 or later to that release.
NF_COLD float nf_fmod(float a, float b) {
  double rest = nf_from_bits(nf_bits(a) & ~NF_SIGN_BIT);
  double step = nf_from_bits(nf_bits(b) & ~NF_SIGN_BIT);
  if (!(rest < 0x1p128 && step > 0)) return nf_from_bits(0x7fc00000);
  if (rest < step) return a;
  int doublings = 0;
  for (; 2 * step <= rest; step *= 2) doublings++;
  for (; doublings >= 0; doublings--, step /= 2) rest -= rest >= step ? step : 0;
  return nf_from_bits(nf_bits((float)rest) | (nf_bits(a) & NF_SIGN_BIT));
}

// These ask for a line to be brought to the first-level cache, or only to the second. Any address
// will do: they never fault.
#ifdef __GNUC__
// NOLINTBEGIN(performance-no-int-to-ptr)
NF_INLINE void nf_prefetch_near(uintptr_t address) { __builtin_prefetch((void *)address, 0, 3); }
NF_INLINE void nf_prefetch(uintptr_t address) { __builtin_prefetch((void *)address, 0, 2); }
// NOLINTEND(performance-no-int-to-ptr)
#else
NF_INLINE void nf_prefetch_near(uintptr_t address) { (void)address; }
NF_INLINE void nf_prefetch(uintptr_t address) { (void)address; }
#endif

#endif
