// From CUDA source to kernels loaded on a GPU: out of the cache, or else through NVRTC.
#ifndef NF_COMPILE_CUDA_BUILDER_H
#define NF_COMPILE_CUDA_BUILDER_H

#include "builder.h"
#include "runtime/cuda/cuda_compiler.h"
#include "runtime/cuda/gpu.h"

// Describes GPU `index`, and chooses what to compile for it: `forced` if that is not 0, otherwise
// the newest architecture that both the GPU and NVRTC know.
nf_status nf_choose_architecture(nf_gpu *gpu, int index, int forced, int *architecture,
                                 nf_error *error);

typedef struct {
  int architecture;
  int driver_version; // which NVRTC should suit; 0 for any
  nf_status (*take)(void *data, const nf_cuda_code *code, nf_error *error); // copies what it keeps
  void *data;
} nf_cuda_order;

// Gives the job's code to `take`, and again after a compile if that refuses the cache's.
nf_status nf_fetch_cuda(nf_builder *builder, const nf_build_job *job, const nf_cuda_order *order,
                        nf_error *error);

// As nf_build. `loaded` has its `module` and `gpu`; the job's flags and features are unused.
nf_status nf_build_cuda(nf_builder *builder, const nf_build_job *job, int architecture,
                        nf_gpu_module *loaded, nf_error *error);

#endif
