// The input is a pack. It is opened, and each of its kernels is planned for a CPU and for a GPU.
#include <string.h>

#include "fuzz.h"
#include "runtime/cuda/gpu.h"
#include "runtime/pack/set.h"

// ---- The linker puts these in the place of all that could load code, so none of it ever runs.

void *__wrap_dlopen(const char *path, int flags) { return (void)path, (void)flags, NULL; }
const char *__wrap_dlerror(void) { return "a fuzzer loads no code"; }

// A failed load is tried again from each temporary folder.
const char *__wrap_nf_temporary_root(int index) { return (void)index, NULL; }

nf_status __wrap_nf_gpu_describe(nf_gpu *gpu, int index, nf_error *error) {
  *gpu = (nf_gpu){.index = index, .architecture = 90, .name = "no GPU"};
  return (void)error, NF_OK;
}

nf_status __wrap_nf_gpu_load_resident(nf_gpu_module *loaded, const void *cubin, const char *ptx,
                                      nf_error *error) {
  REQUIRE(loaded->module.phase_count <= NF_MAX_PHASES && cubin && ptx);
  return (void)error, NF_OK;
}

// ----

static void plan(nf_kernel *kernel, const nf_problem *problem) {
  nf_plan made;
  nf_error error = {""};
  if (nf_plan_init(&made, kernel, problem, &error))
    REQUIRE(*error.message);
  else
    REQUIRE(nf_plan_workspace_bytes(&made) < SIZE_MAX / 2 &&
            nf_plan_phases(&made) <= NF_MAX_PHASES);
}

static void use(nf_pack *pack, nf_kernel *kernel) {
  const nf_signature *signature = nf_kernel_signature(kernel);
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  nf_error error;
  nf_tensor_dtype dtype = {signature->slots[0].name, NF_F16};
  nf_pack_find(pack, signature->name, signature->layout, &dtype, 1, &(nf_kernel *){NULL}, &error);

  int64_t width = signature->channels ? signature->channels : signature->groups;
  plan(kernel, &(nf_problem){NF_FORWARD, 16, 1, width});
  nf_tensor_use strided = {signature->slots[0].name, 0, &(nf_strides){1 << 20, 1 << 10, 1}};
  const int64_t shapes[][3] = {{16, 1, 64}, {3, 1000, width}, {1 << 30, 1 << 10, width}, {0, 0, 0}};
  for (size_t i = 0; i < COUNT(shapes); i++)
    for (int direction = NF_FORWARD; direction <= signature->backward; direction++)
      plan(kernel, &(nf_problem){(nf_direction)direction, shapes[i][0], shapes[i][1], shapes[i][2],
                                 .tensors = &strided, .tensor_count = i % 2, .device = NF_CUDA});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  write_file("fuzzed.pack", data, size);
  nf_pack *pack;
  nf_error error = {""};
  if (nf_pack_open(&pack, "fuzzed.pack", &error)) {
    REQUIRE(!pack && strstr(error.message, "fuzzed.pack"));
    return 0;
  }
  count_accepted();
  for (int i = 0; nf_pack_kernel_at(pack, i); i++) use(pack, nf_pack_kernel_at(pack, i));
  // These are how a large pack is read, and what `normforge pack verify` adds.
  nf_pack_read_modules(pack->files, pack->files->kernels, &error);
  nf_pack_file_check(pack->files, &error);
  nf_pack_close(pack);
  return 0;
}
