// A CUDA kernel: for each of a block's chunks, each sample and each tile, the passes that belong
// there.
#ifndef NF_GENERATOR_LOWER_CUDA_LAUNCH_H
#define NF_GENERATOR_LOWER_CUDA_LAUNCH_H

#include "generator/lower/loops/builder.h"

// Builds the builder's launch or, if `finishing`, its fold. Gives the kernel's launch bounds, or
// null.
const nf_expr *nf_build_cuda_kernel(nf_loop_builder *b, bool finishing);

#endif
