// The CUDA code that this process has loaded. None is ever unloaded, as a graph may hold it, so a
// spec, selector or pack that is opened again takes over the code of the earlier one.
#ifndef NF_CUDA_RESIDENT_H
#define NF_CUDA_RESIDENT_H

#include "gpu.h"

// As nf_gpu_load, but loads nothing that this GPU's context already has.
nf_status nf_gpu_load_resident(nf_gpu_module *loaded, const void *cubin, const char *ptx,
                               nf_error *error);

#endif
