// The shape of a CUDA block.
//
// A block walks a chunk as a CPU task does. Its threads lie along the vector axis in x, each with
// `items` vectors of a line, and across the lines of a tile in y.
#ifndef NF_GENERATOR_LOWER_CUDA_BLOCK_H
#define NF_GENERATOR_LOWER_CUDA_BLOCK_H

#include "generator/lower/program.h"

enum { NF_MAX_BATCH = 4, NF_FEW_WARPS = 8 };

static inline int64_t nf_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Of some vectors or lines, or 0 for any number. The last batch is as full as it can be.
static inline int nf_even_batch(int64_t count) {
  return count ? (int)nf_divide_up(count, nf_divide_up(count, NF_MAX_BATCH)) : NF_MAX_BATCH;
}

// Completes the partition and sets program->block.
void nf_shape_block(nf_program *program);

// The lines of a tile that one thread takes; 0 if the plan decides that.
int64_t nf_steps_of(const nf_program *program);

// The cells through which the warps of a line exchange a total.
int nf_cells_of_line(const nf_program *program);

// Decides whether a reduction is `by_line`, and its fan: the copies of its cells that let each
// thread, or each warp, add into one of its own.
void nf_choose_scope(const nf_program *program, nf_reduction *reduction);

// The type of a total along a line. It is f32 where a thread has few terms.
nf_item nf_line_total_of(const nf_program *program, const nf_reduction *reduction);

#endif
