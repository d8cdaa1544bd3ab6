// A GPU: what it is, working in its primary context from any thread, and loading code onto it.
#ifndef NF_CUDA_GPU_H
#define NF_CUDA_GPU_H

#include <normforge/abi.h>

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

// Any nf_module of NF_CUDA that a kernel's `find` gives is the first member of one of these.
typedef struct {
  nf_module module;
  nf_gpu gpu;
  nf_cu_function functions[2][NF_MAX_PHASES]; // in general, and where a run is aligned
} nf_gpu_module;

// Given `module` and `gpu`, loads the CUBIN, or the PTX if the driver has no use for that. It is
// safe during stream capture. The code stays for the life of the process, as a graph may hold it.
nf_status nf_gpu_load(nf_gpu_module *loaded, const void *cubin, const char *ptx, nf_error *error);

// Refuses memory that this GPU cannot use in work on `stream`. A null `name` is the workspace.
nf_status nf_gpu_check_pointer(const nf_gpu *gpu, nf_cu_stream stream, const void *pointer,
                               const char *name, nf_error *error);

#endif
