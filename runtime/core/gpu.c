// See gpu.h.
#include "gpu.h"

#include <dlfcn.h>

#include "error.h"

nf_status nf_gpu_describe(nf_gpu *gpu, int index, nf_error *error) {
  *gpu = (nf_gpu){.index = index};
  nf_status status = nf_driver_open(&gpu->driver, error);
  if (status) return status;
  const nf_driver *driver = gpu->driver;
  if (index < 0 || index >= driver->device_count)
    return NF_REPORT(error, NF_ERROR_ARGUMENT,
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
