// See gpu.h. Criterion gives each test a process, and so a choice of its own.
#include "gpu.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "runtime/cuda/nvrtc.h"
#include "runtime/os/files.h"

static void open_nvrtc(int driver_version) {
  const nf_nvrtc *nvrtc;
  nf_error error;
  if (nf_nvrtc_open(&nvrtc, driver_version, &error)) cr_skip_test("%s", error.message);
}

void need_nvrtc(void) { open_nvrtc(0); }

void prefer_standin(void) { setenv("NORMFORGE_LIBCUDA", NF_STANDIN, 1); }

const nf_gpu *need_gpu(void) {
  static nf_gpu gpu;
  if (gpu.context) return &gpu;
  const nf_driver *driver;
  nf_error error;
  if (!nf_setting("NORMFORGE_LIBCUDA") && nf_driver_open(&driver, NULL)) prefer_standin();
  cr_assert_eq(nf_gpu_describe(&gpu, 0, &error), NF_OK, "%s", error.message);
  open_nvrtc(gpu.driver->version);
  cr_assert_eq(nf_gpu_retain(&gpu, &error), NF_OK, "%s", error.message);
  return &gpu;
}
