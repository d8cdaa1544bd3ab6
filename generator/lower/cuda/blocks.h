// The scale of a block, which the few threads that hold its vectors find by shuffles.
#ifndef NF_GENERATOR_LOWER_CUDA_BLOCKS_H
#define NF_GENERATOR_LOWER_CUDA_BLOCKS_H

#include "threads.h"

// After the loop over a vector's lanes. It stores the scale, and stages the scaled values.
void nf_build_cuda_scales(nf_loop_builder *b, const nf_nest *nest);

#endif
