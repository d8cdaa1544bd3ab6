// A thread's running totals. Along a line it adds each vector's lanes, then the vectors, then its
// warp's threads; across lines each lane has a total of its own. Either way the result goes into a
// cell that no other thread touches, so there are no atomics and the order is fixed.
#ifndef NF_GENERATOR_LOWER_CUDA_TOTALS_H
#define NF_GENERATOR_LOWER_CUDA_TOTALS_H

#include "vectors.h"

// Whether a reduction's cells, or its partial result, must be cleared before it starts.
bool nf_needs_clearing(const nf_loop_builder *b, const nf_reduction *reduction,
                       const nf_buffer *cells);

// In the order that a thread meets them. `lines` is how many it is about to take; all of the block
// comes there together.
void nf_declare_lane_totals(nf_loop_builder *b, const nf_nest *nest);
void nf_make_room_in_lanes(nf_loop_builder *b, const nf_nest *nest, const nf_expr *lines);
void nf_start_line_totals(nf_loop_builder *b, const nf_nest *nest);
void nf_start_vector_totals(nf_loop_builder *b, const nf_nest *nest);
void nf_add_lane_terms(nf_loop_builder *b, const nf_nest *nest);
void nf_end_vector_totals(nf_loop_builder *b, const nf_nest *nest);
void nf_end_line_totals(nf_loop_builder *b, const nf_nest *nest);

// Lanes are emptied when the cells that they belong to change: after each tile, sample or chunk.
void nf_empty_lane_totals(nf_loop_builder *b, const nf_nest *nest, nf_level level);

#endif
