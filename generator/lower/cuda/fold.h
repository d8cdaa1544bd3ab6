// Reductions that span chunks. Each chunk leaves copies of the result in the workspace. A kernel of
// its own folds them in a fixed order, into a gradient or into the first copy for the next launch.
#ifndef NF_GENERATOR_LOWER_CUDA_FOLD_H
#define NF_GENERATOR_LOWER_CUDA_FOLD_H

#include "threads.h"

void nf_build_fold(nf_loop_builder *b);

#endif
