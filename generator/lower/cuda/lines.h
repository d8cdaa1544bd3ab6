// A full pass: the lines of a tile go to the threads' y and a line's vectors to their x. A thread
// loads a batch of vectors before it uses any, and then works through each a lane at a time. The
// batch is of one line or, when the thread has just one vector of each line, of several.
#ifndef NF_GENERATOR_LOWER_CUDA_LINES_H
#define NF_GENERATOR_LOWER_CUDA_LINES_H

#include "totals.h"

void nf_build_cuda_nest(nf_loop_builder *b, const nf_nest *nest);

// For a launch that `preloads`.
void nf_build_preload(nf_loop_builder *b);

// Where a thread has one line of a tile: declares its indices, and whether it is `active`.
void nf_find_own_line(nf_loop_builder *b);

#endif
