// Lets nf_avx512.h run on a processor without AVX-512: the compiler is made to include this first,
// and then intrinsics.h. SIMDe supplies the intrinsics, but for those that its release 0.7.4 lacks.
#ifndef TESTS_EMULATION_SIMDE_H
#define TESTS_EMULATION_SIMDE_H

#pragma GCC system_header

#define SIMDE_ENABLE_NATIVE_ALIASES
// Others use this one without including it.
#include <simde/x86/avx512/setzero.h>

#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/or.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/ternarylogic.h>
#include <simde/x86/avx512/test.h>

#define EMULATED static inline __attribute__((unused))

typedef union {
  __m512 ps;
  __m512d pd;
  __m512i si;
  __m256 ps_half[2];
  __m256d pd_half[2];
  __m256i si_half[2];
  __m128 ps_quarter[4];
  __m128i si_quarter[4];
  uint32_t u32[16];
  uint16_t u16[32];
} emulated;

// ---- Two AVX2 instructions each

// One function whose result is the AVX2 `instruction` on each of two parts of its argument.
#define BY_HALVES(name, result, to, to_part, argument, from_part, instruction)                     \
  EMULATED result emulated_##name(argument a) {                                                    \
    emulated in, out;                                                                              \
    __builtin_memcpy(&in, &a, sizeof a);                                                           \
    out.to_part[0] = instruction(in.from_part[0]), out.to_part[1] = instruction(in.from_part[1]);  \
    return out.to;                                                                                 \
  }

#define NEAREST_F16(a) _mm256_cvtps_ph(a, 0)
BY_HALVES(cvtps_epi32, __m512i, si, si_half, __m512, ps_half, _mm256_cvtps_epi32)
BY_HALVES(cvtph_ps, __m512, ps, ps_half, __m256i, si_quarter, _mm256_cvtph_ps)
BY_HALVES(cvtps_ph, __m256i, si_half[0], si_quarter, __m512, ps_half, NEAREST_F16)
BY_HALVES(cvtps_pd, __m512d, pd, pd_half, __m256, ps_quarter, _mm256_cvtps_pd)
BY_HALVES(cvtpd_ps, __m256, ps_half[0], ps_quarter, __m512d, pd_half, _mm256_cvtpd_ps)

EMULATED __m512i emulated_cvtepi8_epi32(__m128i a) {
  return (emulated){
      .si_half = {_mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8))}}
      .si;
}

// SIMDe has this one, but GCC turns it into sixteen scalar comparisons, which compile slowly.
#define COMPARE_HALF(half, how)                                                                    \
  _mm256_movemask_ps(_mm256_cmp_ps(x.ps_half[half], y.ps_half[half], how))
#define emulated_cmp(a, b, how)                                                                    \
  __extension__({                                                                                  \
    emulated x = {.ps = (a)}, y = {.ps = (b)};                                                     \
    (uint16_t)(COMPARE_HALF(0, how) | COMPARE_HALF(1, how) << 8);                                  \
  })

// ---- Lane by lane

EMULATED __m512i emulated_shuffle_epi32(__m512i a, int picks) {
  emulated in = {.si = a}, out;
  for (int i = 0; i < 16; i++) out.u32[i] = in.u32[(i & 12) + (picks >> 2 * (i & 3) & 3)];
  return out.si;
}

// Only the class of subnormals.
EMULATED uint16_t emulated_fpclass(__m512 a, int classes) {
  if (classes != 0x20) __builtin_trap();
  emulated in = {.ps = a};
  uint16_t found = 0;
  for (int i = 0; i < 16; i++) found |= (!(in.u32[i] & 0x7f800000) && in.u32[i] & 0x7fffff) << i;
  return found;
}

// Only the table that gives a NaN of `b`, made quiet, and otherwise `a`.
EMULATED __m512 emulated_fixupimm(__m512 a, __m512 b, __m512i table) {
  emulated out = {.ps = a}, in = {.ps = b}, answers = {.si = table};
  for (int i = 0; i < 16; i++) {
    if (answers.u32[i] != 0x22) __builtin_trap();
    if ((in.u32[i] & 0x7fffffff) > 0x7f800000) out.u32[i] = in.u32[i] | 0x400000;
  }
  return out.ps;
}

// Like the instruction, it flushes subnormals.
EMULATED __m256i emulated_cvtneps_pbh(__m512 a) {
  emulated in = {.ps = a}, out;
  for (int i = 0; i < 16; i++) {
    uint32_t bits = in.u32[i], size = bits & 0x7fffffff;
    out.u16[i] = size < 0x800000     ? bits >> 16 & 0x8000
                 : size > 0x7f800000 ? bits >> 16 | 0x40
                                     : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return out.si_half[0];
}

// ---- Memory

static __attribute__((noinline, unused)) void emulated_move(void *to, const void *from,
                                                            unsigned mask, int size) {
  for (int at = 0; mask; mask >>= 1, at += size)
    if (mask & 1) __builtin_memcpy((char *)to + at, (const char *)from + at, size);
}

#define MASKED_MOVES(name, type, mask_type, size)                                                  \
  EMULATED type emulated_load_##name(mask_type mask, const void *p) {                              \
    type a = {0};                                                                                  \
    emulated_move(&a, p, mask, size);                                                              \
    return a;                                                                                      \
  }                                                                                                \
  EMULATED void emulated_store_##name(void *p, mask_type mask, type a) {                           \
    emulated_move(p, &a, mask, size);                                                              \
  }

MASKED_MOVES(epi8, __m128i, uint16_t, 1)
MASKED_MOVES(epi16, __m256i, uint16_t, 2)
MASKED_MOVES(ps, __m512, uint16_t, 4)
MASKED_MOVES(pd, __m512d, uint8_t, 8)

// Like the instruction, it faults unless the address is aligned.
EMULATED void emulated_stream_ps(float *p, __m512 a) {
  if ((uintptr_t)p % 64) __builtin_trap();
  __builtin_memcpy(p, &a, sizeof a);
}

// A later SIMDe has some of these; the compiler is silent about redefinitions in a system header.
#define _mm512_cmp_ps_mask emulated_cmp
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(a, how) ((how) ? __builtin_trap() : (void)0, emulated_cvtps_ph(a))
#define _mm512_cvtps_pd emulated_cvtps_pd
#define _mm512_cvtpd_ps emulated_cvtpd_ps
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtneps_pbh emulated_cvtneps_pbh
#define _mm512_extractf32x8_ps(a, which) ((emulated){.ps = (a)}.ps_half[which])
#define _mm512_shuffle_epi32 emulated_shuffle_epi32
#define _mm512_fpclass_ps_mask emulated_fpclass
#define _mm512_fixupimm_ps(a, b, table, exceptions) emulated_fixupimm(a, b, table)
#define _mm512_stream_ps emulated_stream_ps
#define _mm_maskz_loadu_epi8 emulated_load_epi8
#define _mm256_maskz_loadu_epi16 emulated_load_epi16
#define _mm512_maskz_loadu_ps emulated_load_ps
#define _mm512_maskz_loadu_pd emulated_load_pd
#define _mm_mask_storeu_epi8 emulated_store_epi8
#define _mm256_mask_storeu_epi16 emulated_store_epi16
#define _mm512_mask_storeu_ps emulated_store_ps
#define _mm512_mask_storeu_pd emulated_store_pd

#endif
