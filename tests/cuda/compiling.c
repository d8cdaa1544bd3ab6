// NVRTC and the loader, on source written here.
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"
#include "runtime/core/planned.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/nvrtc.h"

// `hungry` has room for 32 registers a thread, and keeps 64 loaded values alive.
static const char source[] =
    "extern \"C\" __global__ void lean(float *x) { *x = x[1] * x[2] + x[3]; }\n"
    "extern \"C\" __global__ __launch_bounds__(1024, 2) void hungry(volatile float *x) {\n"
    "  float kept[64];\n"
    "  _Pragma(\"unroll\") for (int i = 0; i < 64; i++) kept[i] = x[i];\n"
    "  _Pragma(\"unroll\") for (int i = 0; i < 64; i++) x[i] = kept[63 - i];\n"
    "}\n";

Test(compiling, reports_each_kernel_with_no_driver) {
  setenv("NORMFORGE_LIBCUDA", "/absent/libcuda.so.1", 1);
  need_nvrtc();
  nf_cuda_code code;
  SUCCEEDS(nf_cuda_compile(source, 80, &code, &error));
  cr_expect(strstr(code.ptx, ".target sm_80") && !strstr(code.ptx, "fma."));
  cr_expect_arr_eq(code.cubin, "\177ELF", 4);
  cr_assert_eq(code.kernel_count, 2);
  int first_is_lean = strcmp(code.kernels[0].name, "lean") == 0;
  const nf_kernel_usage *lean = &code.kernels[!first_is_lean],
                        *hungry = &code.kernels[first_is_lean];
  cr_expect(lean->registers > 0 && lean->registers < 32);
  cr_expect(!lean->spill_stores && !lean->spill_loads && !lean->local_bytes);
  cr_expect_str_eq(hungry->name, "hungry");
  cr_expect_eq(hungry->registers, 32);
  cr_expect(hungry->spill_stores >= 128 && hungry->spill_loads >= 128 &&
            hungry->local_bytes >= 128);
  free(code.bytes);
}

Test(compiling, failures) {
  need_nvrtc();
  nf_cuda_code code;
  expect_failure(nf_cuda_compile("int x = undeclared;", 80, &code, &error), NF_ERROR_COMPILE,
                 "\"undeclared\" is undefined");
  expect_failure(nf_cuda_compile(source, 81, &code, &error), NF_ERROR_UNSUPPORTED,
                 "does not know sm_81");
}

// Stores to the last word of 60 KB of shared memory, and passes it on to the workspace.
static const char roomy[] = "struct argument { char geometry[%zu]; int *shared; };\n"
                            "extern \"C\" __global__ void roomy(argument a) {\n"
                            "  extern __shared__ volatile int room[];\n"
                            "  room[15359] = 42;\n"
                            "  *a.shared = room[15359];\n"
                            "}\n";

Test(compiling, shared_memory_above_48_kilobytes) {
  open_gpu();
  make_current(0);
  char text[sizeof roomy + 16];
  snprintf(text, sizeof text, roomy, offsetof(nf_geometry, offset));
  nf_cuda_code code;
  SUCCEEDS(nf_cuda_compile(text, 75, &code, &error));
  nf_phase phase = {.kernel = "roomy", .block = {1, 1}, .shared_bytes = 1 << 20};
  nf_gpu_module loaded = {{.device = NF_CUDA, .phase_count = 1, .phases = &phase}, *gpu};
  expect_failure(nf_gpu_load(&loaded, code.cubin, code.ptx, &error), NF_ERROR_UNSUPPORTED,
                 "roomy needs 1048576 bytes of shared memory");
  phase.shared_bytes = 60 * 1024;
  SUCCEEDS(nf_gpu_load(&loaded, code.cubin, code.ptx, &error));
  free(code.bytes);

  nf_cu_pointer word;
  int value = 0;
  DRIVER(MemAlloc(&word, sizeof value));
  nf_planned plan = {&loaded.module, .stage_count = 1, .stages = {{.phase_count = 1, .tasks = 1}}};
  SUCCEEDS(nf_gpu_launch(&plan, args, (nf_arg){.u64 = word}.out, NULL, &error));
  DRIVER(MemcpyDtoH(&value, word, sizeof value));
  cr_expect_eq(value, 42);
}

#ifdef NF_HAVE_NVRTC_H
#include <nvrtc.h>

Test(compiling, our_declarations_match_nvrtc_h) {
  cr_expect_eq(sizeof(nvrtcResult), sizeof(int));
  cr_expect_eq((int)NVRTC_SUCCESS, NF_NVRTC_SUCCESS);
  cr_expect_eq((int)NVRTC_ERROR_OUT_OF_MEMORY, NF_NVRTC_OUT_OF_MEMORY);
  cr_expect(__builtin_types_compatible_p(__typeof__(&nvrtcGetErrorString),
                                         __typeof__((nf_nvrtc){0}.GetErrorString)));
#define SIGNATURE(name, ...)                                                                       \
  cr_expect(__builtin_types_compatible_p(__typeof__(nvrtc##name), nvrtcResult(__VA_ARGS__)), #name);
  NF_NVRTC_FUNCTIONS(SIGNATURE)
}
#else
Test(compiling, our_declarations_match_nvrtc_h) {
  cr_skip_test("no nvrtc.h: set NF_NVRTC_INCLUDE to its folder");
}
#endif
