// Holds runtime/cuda/driver.h against cuda.h, where the build has found one.
#include <criterion/criterion.h>
#include <string.h>

#include "tests/standin/constants.h"

#ifdef NF_HAVE_CUDA_H
#include <cuda.h>

#define SPELLING(name) #name
#define EXPANDED(name) SPELLING(name)

Test(declarations, constants) {
#define RESULT(name, value) cr_expect_eq(CUDA_##name, NF_CU_##name, "CUDA_" #name);
#define CONSTANT(name, value) cr_expect_eq(CU_##name, NF_CU_##name, "CU_" #name);
  NF_CU_RESULTS(RESULT)
  NF_CU_CONSTANTS(CONSTANT)
  NF_STANDIN_RESULTS(RESULT)
  NF_STANDIN_CONSTANTS(CONSTANT)
}

// An enumeration with no negative value is compatible with unsigned, and is passed as an int is.
Test(declarations, signatures) {
  cr_expect_eq(sizeof(CUresult), sizeof(int));
#define SIGNATURE(name, version, ...)                                                              \
  cr_expect(__builtin_types_compatible_p(__typeof__(cu##name), CUresult(__VA_ARGS__)), "c"         \
                                                                                       "u" #name);
  NF_CU_FUNCTIONS(SIGNATURE)
}

static void expect_symbol(const char *ours, const char *theirs) {
  // Drivers before 12.8 lack the second version, which has the same signature.
  if (strcmp(theirs, "cuEventElapsedTime_v2") == 0) theirs = "cuEventElapsedTime";
  cr_expect_str_eq(ours, theirs);
}

Test(declarations, symbol_versions) {
#define SYMBOL(name, version, ...) expect_symbol("cu" #name #version, EXPANDED(cu##name));
  NF_CU_FUNCTIONS(SYMBOL)
}
#else
Test(declarations, against_cuda_h) { cr_skip_test("no cuda.h: set NF_CUDA_INCLUDE to its folder"); }
#endif
