// The commands with a CUDA target.
#include <stdlib.h>

#include "program.h"
#include "tests/support/gpu.h"

// Call it after anything that may skip, which runs no tear-down.
static void enter_with_spec(void) {
  enter_folder();
  write_text("a.lua", "kernel 'k' { backward = true, shapes = { { 3, 64 } }, rms_norm() }");
}

TestSuite(cli_cuda, .fini = leave_folder);

Test(cli_cuda, explain_gives_the_grid_of_a_shape) {
  enter_folder();
  write_text("wide.lua", "kernel 'wide' { dtype = 'bf16', backward = true, rms_norm }");
  cr_expect_str_eq(
      expect_exit(0, "$NF explain wide.lua --target sm_90 --shape 4100x8192 | grep grid").out,
      "launch 1, grid of 4100 blocks\nlaunch 1, grid of 256 blocks\nfold 1, grid of 1024 blocks\n");
  cr_expect_null(strstr(expect_exit(0, "$NF explain wide.lua --target sm_90").out, "grid"));
}

Test(cli_cuda, gen_and_explain_need_no_cuda_for_a_named_architecture) {
  enter_with_spec();
  setenv("NORMFORGE_LIBCUDA", "./absent.so", 1);
  setenv("NORMFORGE_NVRTC", "./absent.so", 1);
  expect_part(expect_exit(0, "$NF gen a.lua --target sm_80 --shape 3x64 -o out").out,
              "out/k_backward_sm_80.cu");
  expect_exit(0, "grep -q nf_cuda.h out/k_forward_sm_80.cu && test -s out/nf_cuda.h");
  expect_part(expect_exit(0, "$NF explain a.lua --target sm_80").out, "sm_80");
  expect_part(expect_exit(1, "$NF gen a.lua --target cuda -o out").err, "sm_90 needs no GPU");
  expect_part(expect_exit(1, "$NF check a.lua --target sm_80").err, "NORMFORGE_LIBCUDA names");

  outcome result = expect_exit(0, "$NF doctor");
  expect_part(result.out, "missing  driver     NORMFORGE_LIBCUDA names");
  expect_part(result.out, "missing  nvrtc      NORMFORGE_NVRTC names");
}

Test(cli_cuda, nvcc_compiles_what_gen_writes_without_a_warning) {
  enter_with_spec();
  skip_unless(shell("command -v nvcc").status == 0, "there is no nvcc");
  expect_exit(0, "$NF gen a.lua --target sm_80 -o out && nvcc -ptx -arch=sm_80 --fmad=false "
                 "-std=c++17 -Werror all-warnings out/k_backward_sm_80.cu");
}

Test(cli_cuda, on_the_standin) {
  prefer_standin();
  need_nvrtc();
  enter_with_spec();
  setenv("NF_STANDIN_ARCH", "86", 1);
  expect_part(expect_exit(0, "$NF gen a.lua --target cuda -o out").out, "out/k_forward_sm_86.cu");
  cr_expect_eq(count_of(expect_exit(0, "$NF check a.lua --target cuda").out, "ok   k"), 2);
  expect_part(expect_exit(1, "$NF bench a.lua --target cuda").err, "nothing to time");
  outcome result = expect_exit(0, "$NF doctor");
  expect_part(result.out, "ok       gpu        1: normforge stand-in");
  expect_part(result.out, "ok       cuda");
}
