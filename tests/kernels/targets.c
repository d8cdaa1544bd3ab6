// The x86 vector targets give the same numbers as each other, so a fleet of mixed processors does.
#include "norm_cases.h"

#ifdef __x86_64__

// The payload of a NaN is the one thing that may differ, and these inputs make none.
static void expect_avx2s_results(const char *body, shape size) {
  subject *narrow = open_on_target("avx2", body), *wide = open_kernel(body);
  resize(narrow, size);
  resize(wide, size);
  results wanted = run_both(narrow);
  expect_same_results(wide, &wanted);
}

static void same_bits_as_avx2(void) {
  expect_avx2s_results("dtype = 'bf16', backward = true, dropout(0.25), residual, layer_norm, gelu",
                       (shape){3, 7, 1003});
  expect_avx2s_results("dtype = 'f16', layout = 'nchw', backward = true, group_norm(2), silu",
                       (shape){2, 301, 6});
}

Test(targets, same_bits_as_avx2_avx512) { run_on_target("avx512", same_bits_as_avx2); }
Test(targets, same_bits_as_avx2_avx512_bf16) { run_on_target("avx512_bf16", same_bits_as_avx2); }

static void compound_bits_as_avx2(void) {
  for (int i = 0; i < COMPOUND_CASES; i++)
    expect_avx2s_results(compound_cases[i], (shape){3, 301, COMPOUND_WIDTH});
}

Test(targets, compound_bits_as_avx2_avx512) { run_on_target("avx512", compound_bits_as_avx2); }
Test(targets, compound_bits_as_avx2_avx512_bf16) {
  run_on_target("avx512_bf16", compound_bits_as_avx2);
}

#endif
