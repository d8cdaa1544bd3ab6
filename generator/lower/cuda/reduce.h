// What surrounds the loops of a pass with reductions: clearing the cells before, and afterwards
// combining their copies into results or, when split, into this chunk's partial results. The
// barriers between passes are placed here.
#ifndef NF_GENERATOR_LOWER_CUDA_REDUCE_H
#define NF_GENERATOR_LOWER_CUDA_REDUCE_H

#include "threads.h"

void nf_build_cuda_pass(nf_loop_builder *b, const nf_nest *nest);

// Points at the current chunk's partial results, and clears those that need it.
void nf_open_cuda_partials(nf_loop_builder *b);

// Takes a split reduction's results from the first copy, where a fold has left them.
void nf_build_cuda_gather(nf_loop_builder *b, const nf_reduction *reduction);

#endif
