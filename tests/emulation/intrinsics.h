// nf_avx512.h's single instructions, spelled with Intel's intrinsics. Include it before that.
//
// It joins two checks. Under SIMDe (simde.h) it runs on any x86-64 processor. Under immintrin.h,
// same_code.sh finds that it compiles to the very instructions that nf_avx512.h's builtins do.
#ifndef TESTS_EMULATION_INTRINSICS_H
#define TESTS_EMULATION_INTRINSICS_H

#define NF_ZMM_SUPPLIED

#define zmm_sqrt _mm512_sqrt_ps
#define zmm_larger _mm512_max_ps
#define zmm_smaller _mm512_min_ps
#define zmm_fma _mm512_fmadd_ps
#define zmm_round _mm512_roundscale_ps
#define zmm_compare _mm512_cmp_ps_mask
#define zmm_classify _mm512_fpclass_ps_mask
#define zmm_select(m, a, b) _mm512_mask_mov_ps(b, m, a)

#define zmm_min(a, b) _mm512_min_epi32((__m512i)(a), (__m512i)(b))
#define zmm_max(a, b) _mm512_max_epi32((__m512i)(a), (__m512i)(b))
#define zmm_product(a, b) _mm512_mul_epu32((__m512i)(a), (__m512i)(b))
#define zmm_test(m, a, b) _mm512_mask_test_epi32_mask(m, (__m512i)(a), (__m512i)(b))
#define zmm_add_where(m, a, b, other)                                                              \
  _mm512_mask_add_epi32((__m512i)(other), m, (__m512i)(a), (__m512i)(b))
#define zmm_fix_up(a, b, table) _mm512_fixupimm_ps(a, b, (__m512i)(table), 0)
#define zmm_logic(a, b, c, table)                                                                  \
  _mm512_ternarylogic_epi64((__m512i)(a), (__m512i)(b), (__m512i)(c), table)

#define zmm_half _mm512_extractf32x8_ps
#define zmm_quarter _mm256_extractf128_ps
#define zmm_from_low _mm512_castps256_ps512
#define zmm_with_high(a, high) _mm512_insertf32x8(a, high, 1)
#define zmm_shuffle _mm512_shuffle_ps
#define zmm_shuffle_words(a, picks) _mm512_shuffle_epi32((__m512i)(a), (int)(picks))
#define zmm_pick_halfwords(m, picks, a)                                                            \
  _mm512_maskz_permutexvar_epi16(m, (__m512i)(picks), (__m512i)(a))

#define zmm_to_int _mm512_cvtps_epi32
#define zmm_from_f16(h) _mm512_cvtph_ps((__m256i)(h))
#define zmm_to_f16(a, how) (hvec) _mm512_cvtps_ph(a, how)
#define zmm_widen _mm512_cvtps_pd
#define zmm_widen_four _mm256_cvtps_pd
#define zmm_narrow _mm512_cvtpd_ps
#define zmm_widen_bytes(a) _mm512_cvtepi8_epi32((__m128i)(a))
#define zmm_narrow_to_bytes(a) _mm512_cvtsepi32_epi8((__m512i)(a))
#if defined(__AVX512BF16__) || defined(NF_EMULATE_BF16)
#define zmm_to_bf16(result, a) ((result) = (hvec)_mm512_cvtneps_pbh(a))
#endif

#define zmm_load_bytes _mm_maskz_loadu_epi8
#define zmm_load_halfwords(m, p) (hvec) _mm256_maskz_loadu_epi16(m, p)
#define zmm_load_floats _mm512_maskz_loadu_ps
#define zmm_store_bytes(m, p, a) _mm_mask_storeu_epi8(p, m, a)
#define zmm_store_halfwords(m, p, a) _mm256_mask_storeu_epi16(p, m, (__m256i)(a))
#define zmm_store_floats(m, p, a) _mm512_mask_storeu_ps(p, m, a)
#define zmm_stream256(p, a) _mm256_stream_ps((float *)(p), a)
#define zmm_stream512(p, a) _mm512_stream_ps((float *)(p), a)
#define zmm_fence _mm_sfence

#endif
