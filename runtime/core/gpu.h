// A GPU: what it is, and working in its primary context from any thread.
#ifndef NF_CORE_GPU_H
#define NF_CORE_GPU_H

#include "driver.h"

typedef struct {
  const nf_driver *driver;
  int index, handle; // CUDA's ordinal, and its CUdevice
  int architecture;  // 90 for sm_90
  int multiprocessors, l2_bytes;
  int shared_limit; // the most shared memory that a block may opt in to
  bool simulated;   // the driver is the tests' stand-in, whose times mean nothing
  char name[96];
  nf_cu_context context; // null until nf_gpu_retain
} nf_gpu;

// Opens the driver and reads the GPU's properties. Makes no context.
nf_status nf_gpu_describe(nf_gpu *gpu, int index, nf_error *error);

// Takes the primary context for good: its last release would destroy code that a graph may hold.
nf_status nf_gpu_retain(nf_gpu *gpu, nf_error *error);

// Makes the context current until nf_gpu_leave, which is given the same `pushed`.
nf_status nf_gpu_enter(const nf_gpu *gpu, bool *pushed, nf_error *error);
void nf_gpu_leave(const nf_gpu *gpu, bool pushed);

// NF_OK for NF_CU_SUCCESS; otherwise as nf_driver_failure.
static inline nf_status nf_gpu_status(const nf_gpu *gpu, int result, const char *doing,
                                      nf_error *error) {
  return result == NF_CU_SUCCESS ? NF_OK : nf_driver_failure(gpu->driver, result, doing, error);
}

#endif
