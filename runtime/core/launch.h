// Loading a module's kernels onto a GPU, and launching them.
#ifndef NF_CORE_LAUNCH_H
#define NF_CORE_LAUNCH_H

#include "gpu.h"
#include "plan.h"

// Any nf_module of NF_CUDA that a kernel's `find` gives is the first member of one of these.
typedef struct {
  nf_module module;
  nf_gpu gpu;
  nf_cu_function functions[NF_MAX_PHASES];
} nf_gpu_module;

// Given `module` and `gpu`, loads the CUBIN, or the PTX if the driver has no use for that. It is
// safe during stream capture. The code stays for the life of the process, as a graph may hold it.
nf_status nf_gpu_load(nf_gpu_module *loaded, const void *cubin, const char *ptx, nf_error *error);

// Refuses memory that this GPU cannot use in work on `stream`. A null `name` is the workspace.
nf_status nf_gpu_check_pointer(const nf_gpu *gpu, nf_cu_stream stream, const void *pointer,
                               const char *name, nf_error *error);

// The part of nf_run that is CUDA's, after the checks that are common to both devices.
nf_status nf_gpu_launch(const nf_planned *plan, const nf_arg *args, char *workspace, void *stream,
                        nf_error *error);

#endif
