// Reductions that are `by_line`. Every thread of a line finishes them for itself, in registers, so
// a line of one warp needs no barrier and a longer one needs one for each pass.
#ifndef NF_GENERATOR_LOWER_CUDA_EXCHANGE_H
#define NF_GENERATOR_LOWER_CUDA_EXCHANGE_H

#include "threads.h"

// The registers of their results, for a whole launch.
void nf_declare_line_results(nf_loop_builder *b);

// Builds the passes of a tile that come after one.
typedef void nf_rest_builder(nf_loop_builder *b, const nf_nest *after);

// After a pass's loops, which leave each warp's totals in all of its threads.
void nf_finish_line_reductions(nf_loop_builder *b, const nf_nest *nest, nf_rest_builder *rest);

#endif
