// See gpu.h.
#include "gpu.h"

#include <dlfcn.h>
#include <stdio.h>

#include "runtime/os/error.h"

nf_status nf_gpu_describe(nf_gpu *gpu, int index, nf_error *error) {
  *gpu = (nf_gpu){.index = index};
  nf_status status = nf_driver_open(&gpu->driver, error);
  if (status) return status;
  const nf_driver *driver = gpu->driver;
  if (index < 0 || index >= driver->device_count)
    return NF_REFUSE(error,
                     "there is no GPU %d: the driver shows %d, numbered from 0. Check device_index "
                     "and CUDA_VISIBLE_DEVICES",
                     index, driver->device_count);
  int major = 0, minor = 0;
  const struct {
    int *value;
    nf_cu_enum attribute;
  } wanted[] = {
      {&major, NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&minor, NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&gpu->multiprocessors, NF_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {&gpu->l2_bytes, NF_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {&gpu->shared_limit, NF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
  };
  int result = driver->DeviceGet(&gpu->handle, index);
  if (!result) result = driver->DeviceGetName(gpu->name, sizeof gpu->name - 1, gpu->handle);
  for (size_t i = 0; !result && i < sizeof wanted / sizeof *wanted; i++)
    result = driver->DeviceGetAttribute(wanted[i].value, wanted[i].attribute, gpu->handle);
  gpu->simulated = dlsym(driver->library, "nf_standin_exports") != NULL;
  gpu->architecture = 10 * major + minor;
  return nf_gpu_status(gpu, result, "reading the GPU's properties", error);
}

nf_status nf_gpu_retain(nf_gpu *gpu, nf_error *error) {
  return nf_gpu_status(gpu, gpu->driver->DevicePrimaryCtxRetain(&gpu->context, gpu->handle),
                       "opening the GPU", error);
}

nf_status nf_gpu_enter(const nf_gpu *gpu, bool *pushed, nf_error *error) {
  nf_cu_context current = NULL;
  int result = gpu->driver->CtxGetCurrent(&current);
  bool differs = !result && current != gpu->context;
  if (differs) result = gpu->driver->CtxPushCurrent(gpu->context);
  *pushed = differs && !result;
  return nf_gpu_status(gpu, result, "entering the GPU's context", error);
}

void nf_gpu_leave(const nf_gpu *gpu, bool pushed) {
  nf_cu_context ours;
  if (pushed) gpu->driver->CtxPopCurrent(&ours);
}

// ---- Loading code

// A kernel must opt in to more shared memory than this, static and dynamic together.
enum { USUAL_SHARED_LIMIT = 48 * 1024 };

static nf_status find_function(nf_gpu_module *loaded, nf_cu_module code, int index, bool aligned,
                               nf_error *error) {
  const nf_gpu *gpu = &loaded->gpu;
  const nf_phase *phase = &loaded->module.phases[index];
  nf_cu_function *function = &loaded->functions[aligned][index];
  char name[512];
  snprintf(name, sizeof name, "%s%s", phase->kernel,
           aligned && loaded->module.vector && !phase->finishing ? NF_ALIGNED_SUFFIX : "");
  int fixed = 0, result = gpu->driver->ModuleGetFunction(function, code, name);
  if (!result)
    result =
        gpu->driver->FuncGetAttribute(&fixed, NF_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function);
  int needed = fixed + phase->shared_bytes;
  if (!result && needed > gpu->shared_limit)
    return NF_UNSUPPORTED(
        error,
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
  for (int index = 0; !status && index < 2 * loaded->module.phase_count; index++)
    status = find_function(loaded, code, index / 2, index % 2, error);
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

// ---- Pointers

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
    return NF_REFUSE(error,
                     "%s%s%s is on GPU %d, but the plan is for GPU %d: move it, or plan with that "
                     "device_index",
                     quote, what, quote, owner, gpu->index);
  return NF_REFUSE(error,
                   "%s%s%s is host memory or has been freed, but the plan is for GPU %d: pass "
                   "device memory, or plan with NF_CPU",
                   quote, what, quote, gpu->index);
}
