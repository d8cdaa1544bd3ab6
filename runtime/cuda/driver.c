// Opens the CUDA driver. It is never closed: contexts, modules and graphs outlive any one caller.
#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/os/forks.h"
#include "runtime/os/lock.h"

static const struct {
  const char *name;
  size_t offset;
} functions[] = {
#define ROW(name, version, ...) {"cu" #name #version, offsetof(nf_driver, name)},
    NF_CU_FUNCTIONS(ROW)
#undef ROW
};

// Binds all that it can, and returns the name of a function that is absent, if any.
static const char *bind_functions(nf_driver *driver) {
  const char *absent = NULL;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *function = dlsym(driver->library, functions[i].name);
    memcpy((char *)driver + functions[i].offset, &function, sizeof function);
    if (!function && !absent) absent = functions[i].name;
  }
  return absent;
}

// Both lookups fail on a result that the driver does not know.
static const char *look_up(int (*function)(nf_cu_enum, const char **), int result) {
  const char *text = NULL;
  return function((nf_cu_enum)result, &text) == NF_CU_SUCCESS && text ? text : "unknown";
}

static nf_status check_library(nf_driver *driver, const char *file, nf_error *error) {
  const char *absent = bind_functions(driver);
  if (driver->DriverGetVersion && driver->DriverGetVersion(&driver->version) == NF_CU_SUCCESS &&
      driver->version < NF_OLDEST_DRIVER)
    return NF_UNSUPPORTED(error,
                          "the NVIDIA driver supports CUDA %d.%d, and normforge needs %d.0: "
                          "update the driver",
                          driver->version / 1000, driver->version % 1000 / 10,
                          NF_OLDEST_DRIVER / 1000);
  if (absent)
    return NF_UNSUPPORTED(
        error,
        "%s has no %s, so it is not a driver for CUDA %d or later: install NVIDIA's "
        "driver, or set NORMFORGE_LIBCUDA to its libcuda.so.1",
        file, absent, NF_OLDEST_DRIVER / 1000);
  return NF_OK;
}

static nf_status initialise(nf_driver *driver, const char *file, nf_error *error) {
  int result = driver->Init(0);
  if (result == NF_CU_SUCCESS) result = driver->DeviceGetCount(&driver->device_count);
  if (result == NF_CU_SUCCESS && driver->device_count > 0) return NF_OK;
  if (result == NF_CU_SUCCESS || result == NF_CU_ERROR_NO_DEVICE)
    return NF_UNSUPPORTED(error, "the NVIDIA driver finds no GPU: check nvidia-smi and "
                                 "CUDA_VISIBLE_DEVICES, and start a container with --gpus");
  if (result == NF_CU_ERROR_STUB_LIBRARY)
    return NF_UNSUPPORTED(
        error,
        "%s is the CUDA toolkit's stub, which is only for linking: install NVIDIA's "
        "driver, and take the stubs folder out of LD_LIBRARY_PATH",
        file);
  return NF_UNSUPPORTED(
      error,
      "the NVIDIA driver did not start: %s (%s, %d). Check that nvidia-smi works, "
      "and that this process was not forked from one that had used CUDA",
      look_up(driver->GetErrorString, result), look_up(driver->GetErrorName, result), result);
}

static nf_status load(nf_driver *driver, nf_error *error) {
  const char *named = nf_setting("NORMFORGE_LIBCUDA");
  const char *file = named ? named : "libcuda.so.1";
  *driver = (nf_driver){.library = dlopen(file, RTLD_LAZY | RTLD_LOCAL)};
  if (!driver->library && file == named)
    return NF_UNSUPPORTED(error,
                          "NORMFORGE_LIBCUDA names a file that does not load (%s): correct it, or "
                          "unset it to use the installed driver",
                          dlerror());
  if (!driver->library)
    return NF_UNSUPPORTED(error,
                          "no NVIDIA driver (%s): install one for CUDA %d or later, or set "
                          "NORMFORGE_LIBCUDA to its libcuda.so.1",
                          dlerror(), NF_OLDEST_DRIVER / 1000);
  nf_status status = check_library(driver, file, error);
  return status == NF_OK ? initialise(driver, file, error) : status;
}

nf_status nf_driver_open(const nf_driver **driver, nf_error *error) {
  static nf_lock lock;
  static nf_driver only;
  static atomic_bool ready;
  nf_status status = NF_OK;
  if (!atomic_load(&ready)) {
    nf_lock_take(&lock);
    nf_delay_forks();
    if (!atomic_load(&ready)) status = load(&only, error);
    nf_allow_forks();
    atomic_store(&ready, status == NF_OK);
    nf_lock_release(&lock);
  }
  *driver = status == NF_OK ? &only : NULL;
  return status;
}

static const struct {
  int result;
  nf_status status;
  const char *advice;
} meanings[] = {
    {NF_CU_ERROR_OUT_OF_MEMORY, NF_ERROR_MEMORY, "; free some device memory"},
    {NF_CU_ERROR_INVALID_DEVICE, NF_ERROR_ARGUMENT, "; check the device's number"},
    {NF_CU_ERROR_INVALID_HANDLE, NF_ERROR_ARGUMENT,
     "; check that the stream is alive and belongs to the tensors' device"},
    {NF_CU_ERROR_NO_BINARY_FOR_GPU, NF_ERROR_UNSUPPORTED, "; use an NVRTC that knows this GPU"},
    {NF_CU_ERROR_UNSUPPORTED_PTX_VERSION, NF_ERROR_UNSUPPORTED,
     "; update the driver, or use an NVRTC that is no newer than it"},
    {NF_CU_ERROR_STREAM_CAPTURE_UNSUPPORTED, NF_ERROR_ARGUMENT,
     "; make this call once before capturing the graph"},
};

nf_status nf_driver_failure(const nf_driver *driver, int result, const char *doing,
                            nf_error *error) {
  nf_status status = NF_ERROR_SYSTEM;
  const char *advice = "";
  for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++) {
    if (meanings[i].result != result) continue;
    status = meanings[i].status;
    advice = meanings[i].advice;
  }
  return NF_REPORT(error, status, "CUDA failed while %s: %s (%s, %d)%s", doing,
                   look_up(driver->GetErrorString, result), look_up(driver->GetErrorName, result),
                   result, advice);
}
