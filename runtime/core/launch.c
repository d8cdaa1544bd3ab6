// See launch.h. A launch allocates nothing and waits for nothing, so a stream may be capturing.
#include "launch.h"

#include <normforge/fields.h>
#include <string.h>

#include "error.h"

// A kernel must opt in to more shared memory than this, static and dynamic together.
enum { USUAL_SHARED_LIMIT = 48 * 1024 };

// ---- Loading

static nf_status find_function(nf_gpu_module *loaded, nf_cu_module code, int index,
                               nf_error *error) {
  const nf_gpu *gpu = &loaded->gpu;
  const nf_phase *phase = &loaded->module.phases[index];
  nf_cu_function *function = &loaded->functions[index];
  int fixed = 0, result = gpu->driver->ModuleGetFunction(function, code, phase->kernel);
  if (!result)
    result =
        gpu->driver->FuncGetAttribute(&fixed, NF_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function);
  int needed = fixed + phase->shared_bytes;
  if (!result && needed > gpu->shared_limit)
    return NF_REPORT(error, NF_ERROR_UNSUPPORTED,
                     "%s needs %d bytes of shared memory, and GPU %d (%s) has %d: use the target "
                     "\"cuda\" and the default schedule",
                     phase->kernel, needed, gpu->index, gpu->name, gpu->shared_limit);
  if (!result && needed > USUAL_SHARED_LIMIT)
    result = gpu->driver->FuncSetAttribute(
        *function, NF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, phase->shared_bytes);
  return nf_gpu_status(gpu, result, "preparing a kernel", error);
}

// Drivers differ in how they refuse a CUBIN that is for another GPU, or from a later toolkit.
static bool refuses_cubin(int result) {
  return result == NF_CU_ERROR_NO_BINARY_FOR_GPU || result == NF_CU_ERROR_INVALID_IMAGE ||
         result == NF_CU_ERROR_INVALID_SOURCE;
}

static nf_status load_code(nf_gpu_module *loaded, const void *cubin, const char *ptx,
                           nf_error *error) {
  const nf_driver *driver = loaded->gpu.driver;
  nf_cu_module code;
  int result = driver->ModuleLoadData(&code, cubin);
  if (refuses_cubin(result)) result = driver->ModuleLoadData(&code, ptx);
  if (result) return nf_driver_failure(driver, result, "loading a kernel", error);
  nf_status status = NF_OK;
  for (int index = 0; !status && index < loaded->module.phase_count; index++)
    status = find_function(loaded, code, index, error);
  if (status) driver->ModuleUnload(code); // it was never launched
  return status;
}

// Loading allocates, which would end any capture in progress unless this thread's mode is relaxed.
nf_status nf_gpu_load(nf_gpu_module *loaded, const void *cubin, const char *ptx, nf_error *error) {
  nf_gpu *gpu = &loaded->gpu;
  nf_cu_enum mode = NF_CU_STREAM_CAPTURE_MODE_RELAXED;
  int result = gpu->driver->ThreadExchangeStreamCaptureMode(&mode);
  if (result) return nf_driver_failure(gpu->driver, result, "relaxing stream capture", error);
  bool pushed = false;
  nf_status status = nf_gpu_retain(gpu, error);
  if (!status) status = nf_gpu_enter(gpu, &pushed, error);
  if (!status) status = load_code(loaded, cubin, ptx, error);
  nf_gpu_leave(gpu, pushed);
  gpu->driver->ThreadExchangeStreamCaptureMode(&mode);
  return status;
}

// ---- Launching

static bool stream_is_capturing(const nf_gpu *gpu, nf_cu_stream stream) {
  nf_cu_enum status = NF_CU_STREAM_CAPTURE_STATUS_NONE;
  return gpu->driver->StreamIsCapturing(stream, &status) == NF_CU_SUCCESS &&
         status != NF_CU_STREAM_CAPTURE_STATUS_NONE;
}

// Managed memory moves to whichever GPU uses it. What is allocated during a capture is only an
// address until its graph is launched, so an address that the driver does not know passes then.
nf_status nf_gpu_check_pointer(const nf_gpu *gpu, nf_cu_stream stream, const void *pointer,
                               const char *name, nf_error *error) {
  nf_cu_enum attributes[] = {NF_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             NF_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                             NF_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0, managed = 0;
  int owner = -1;
  void *values[] = {&type, &managed, &owner};
  int result = gpu->driver->PointerGetAttributes(3, attributes, values, (uintptr_t)pointer);
  if (result) return nf_driver_failure(gpu->driver, result, "checking a pointer", error);
  if (managed || (type == NF_CU_MEMORYTYPE_DEVICE && owner == gpu->index)) return NF_OK;
  if (!type && stream_is_capturing(gpu, stream)) return NF_OK;
  const char *quote = name ? "'" : "", *what = name ? name : "the workspace";
  if (type == NF_CU_MEMORYTYPE_DEVICE)
    return NF_REPORT(error, NF_ERROR_ARGUMENT,
                     "%s%s%s is on GPU %d, but the plan is for GPU %d: move it, or plan with that "
                     "device_index",
                     quote, what, quote, owner, gpu->index);
  return NF_REPORT(error, NF_ERROR_ARGUMENT,
                   "%s%s%s is host memory or has been freed, but the plan is for GPU %d: pass "
                   "device memory, or plan with NF_CPU",
                   quote, what, quote, gpu->index);
}

static nf_status check_pointers(const nf_planned *plan, const nf_gpu *gpu, const nf_arg *args,
                                const char *workspace, nf_cu_stream stream, nf_error *error) {
  for (uint64_t rest = plan->tensors; rest; rest &= rest - 1) {
    int index = __builtin_ctzll(rest);
    const nf_slot *slot = &plan->module->signature.slots[index];
    if (!args[index].in || !nf_product(plan->geometry.extent, slot->axes)) continue;
    nf_status status = nf_gpu_check_pointer(gpu, stream, args[index].in, slot->name, error);
    if (status) return status;
  }
  return workspace ? nf_gpu_check_pointer(gpu, stream, workspace, NULL, error) : NF_OK;
}

// The kernels' one argument, at its largest.
typedef struct {
  uint64_t words[sizeof(nf_geometry) / sizeof(uint64_t) + 2 + NF_MAX_SLOTS];
} packed_argument;

_Static_assert(sizeof(packed_argument) <= 4096, "drivers before CUDA 12.1 take no more");

static inline void put(void *packed, size_t *at, const void *value, size_t size, size_t alignment) {
  *at += -*at % alignment;
  memcpy((char *)packed + *at, value, size);
  *at += size;
}

static void pack(packed_argument *packed, const nf_planned *plan, const nf_arg *args,
                 char *workspace) {
  const nf_work *work = &(nf_work){&plan->geometry, args, workspace,
                                   workspace ? workspace + plan->geometry.shared_bytes : NULL};
  const int SLOTS = plan->module->signature.slot_count;
  const int BUFFERS = plan->module->buffer_count ? plan->module->buffer_count : 1;
  size_t at = 0;
#define PUT(type, name, extents, value)                                                            \
  put(packed, &at, value, sizeof(type extents), _Alignof(type));
  NF_CUDA_ARGUMENT(PUT)
#undef PUT
}

static int launch_stages(const nf_planned *plan, const nf_gpu_module *loaded,
                         packed_argument *packed, nf_cu_stream stream) {
  int result = NF_CU_SUCCESS;
  for (int i = 0; !result && i < plan->stage_count; i++) {
    const nf_stage *stage = &plan->stages[i];
    const nf_phase *phase = &loaded->module.phases[stage->first_phase];
    if (!stage->tasks) continue;
    result = loaded->gpu.driver->LaunchKernel(
        loaded->functions[stage->first_phase], (unsigned)stage->tasks, 1, 1,
        (unsigned)phase->block[0], (unsigned)phase->block[1], 1, (unsigned)phase->shared_bytes,
        stream, (void *[]){packed}, NULL);
  }
  return result;
}

nf_status nf_gpu_launch(const nf_planned *plan, const nf_arg *args, char *workspace, void *stream,
                        nf_error *error) {
  const nf_gpu_module *loaded = (const nf_gpu_module *)plan->module;
  const nf_gpu *gpu = &loaded->gpu;
  bool pushed;
  nf_status status = nf_gpu_enter(gpu, &pushed, error);
  if (!status) status = check_pointers(plan, gpu, args, workspace, stream, error);
  if (!status) {
    packed_argument packed;
    pack(&packed, plan, args, workspace);
    status = nf_gpu_status(gpu, launch_stages(plan, loaded, &packed, stream), "launching a kernel",
                           error);
  }
  nf_gpu_leave(gpu, pushed);
  return status;
}
