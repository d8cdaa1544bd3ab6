// Linked in with --wrap=nf_host_features. While avx512.sh has kernels compiled through SIMDe, the
// processor claims the AVX-512 that it lacks.
#include <normforge/abi.h>
#include <stdlib.h>

uint32_t __real_nf_host_features(void);

uint32_t __wrap_nf_host_features(void) {
  uint32_t claimed = getenv("NORMFORGE_TEST_SIMDE") ? NF_CPU_AVX512 | NF_CPU_AVX512_BF16 : 0;
  return __real_nf_host_features() | claimed;
}
