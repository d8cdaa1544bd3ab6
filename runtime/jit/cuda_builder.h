// From CUDA source to kernels loaded on a GPU: out of the cache, or else through NVRTC.
#ifndef NF_JIT_CUDA_BUILDER_H
#define NF_JIT_CUDA_BUILDER_H

#include "builder.h"
#include "runtime/core/launch.h"

// Describes GPU `index`, and chooses what to compile for it: `forced` if that is not 0, otherwise
// the newest architecture that both the GPU and NVRTC know.
nf_status nf_choose_architecture(nf_gpu *gpu, int index, int forced, int *architecture,
                                 nf_error *error);

// As nf_build. `loaded` has its `module` and `gpu`; the job's flags and features are unused.
nf_status nf_build_cuda(nf_builder *builder, const nf_build_job *job, int architecture,
                        nf_gpu_module *loaded, nf_error *error);

#endif
