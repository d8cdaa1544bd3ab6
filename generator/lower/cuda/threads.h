// Spreading loops over the threads of a block.
#ifndef NF_GENERATOR_LOWER_CUDA_THREADS_H
#define NF_GENERATOR_LOWER_CUDA_THREADS_H

#include "generator/lower/loops/nest.h"

// A tile has one index of each of these, from a loop outside all the passes.
nf_axes nf_outer_axes(const nf_loop_builder *b);

// The cheapest type that can count the indices of some axes in a tile.
const char *nf_counter_type(const nf_loop_builder *b, nf_axes axes);

// As nf_count, in that type.
const nf_expr *nf_narrow_count(const nf_loop_builder *b, nf_axes axes, bool flat, nf_range range);

// Declares the index of each axis, from their flattened index.
void nf_split_index(nf_loop_builder *b, const nf_expr *flattened, nf_axes axes, bool flat,
                    nf_range range);

// Opens a loop in which each index of some axes, in the tile or the chunk, goes to one thread.
void nf_share_out(nf_loop_builder *b, nf_axes axes, bool flat, nf_range range);

// Opens a loop of `name` from 0 to the macro `end`, which the compiler unrolls.
void nf_unrolled(nf_loop_builder *b, const char *name, const char *end);

// The second also makes a flag true in all of the block if it is in any thread.
void nf_barrier(nf_loop_builder *b);
void nf_barrier_any(nf_loop_builder *b, const nf_expr *flag);

// Lets each thread see what those with the other members of its groups have written.
void nf_barrier_of_line(nf_loop_builder *b);

// Whether a pass keeps a value for a swap, and so in a buffer that other threads read.
bool nf_writes_pairs(const nf_pass *pass);

// Whether a block takes just one tile.
static inline bool nf_has_one_tile(const nf_loop_builder *b) {
  return b->aligned && !b->partition->fixed;
}

// Whether, besides, no line of that tile waits for another. Its threads may then leave when they
// like.
bool nf_lines_are_apart(const nf_loop_builder *b);

// Whether a small pass has one element for each line, which that line's first thread takes.
bool nf_is_by_line(const nf_loop_builder *b, const nf_pass *pass);

#endif
