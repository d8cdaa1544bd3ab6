// A CPU's running totals.
//
// Along a run, terms are added in f32 for one block of vectors, and blocks in f64, so an outlier
// can swallow the digits of a few neighbours at most. Across lines, each lane has an f32 total,
// which is emptied into its f64 cell after a few lines, and before a line that belongs to other
// cells.
#ifndef NF_GENERATOR_LOWER_CPU_TOTALS_H
#define NF_GENERATOR_LOWER_CPU_TOTALS_H

#include "generator/lower/loops/nest.h"

// A line is all the channels of a position in channels_last, and otherwise a tile's positions of a
// channel. This is its axis, and the length of a buffer for one.
static inline nf_axes nf_line_axis(const nf_loop_builder *b) {
  return b->channels_last ? b->channel : NF_POSITIONS;
}
const nf_expr *nf_line_room(const nf_loop_builder *b);

// An access to a buffer of f32, in which whole vectors lie in the order of their lanes.
const nf_expr *nf_buffer_access(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at,
                                bool part);

// Whether each run has a cell to itself, which then needs no clearing.
bool nf_fills_cells(const nf_loop_builder *b, const nf_nest *nest, const nf_total *total);

// These come in this order, from the start of a launch inwards and out again.
void nf_prepare_lanes(nf_loop_builder *b, const nf_nest *nest);
void nf_open_segments(nf_loop_builder *b, const nf_nest *nest); // opens a loop if it is segmented
void nf_start_run(nf_loop_builder *b, const nf_nest *nest);
void nf_start_block(nf_loop_builder *b, const nf_nest *nest);
void nf_add_terms(nf_loop_builder *b, const nf_nest *nest, bool part);
void nf_end_block(nf_loop_builder *b, const nf_nest *nest);
void nf_end_run(nf_loop_builder *b, const nf_nest *nest);
void nf_end_lines(nf_loop_builder *b, const nf_nest *nest, const nf_expr *lines);

// A band ends where lanes are emptied, and holds one vector of them in registers meanwhile.
const nf_expr *nf_lines_until_flush(const nf_loop_builder *b, const nf_nest *nest,
                                    const nf_expr *most);
void nf_take_lanes(nf_loop_builder *b, const nf_nest *nest, bool part);
void nf_return_lanes(nf_loop_builder *b, const nf_nest *nest, bool part);

bool nf_sums_in_blocks(const nf_nest *nest);

// The lanes of a wide row would leave the first-level cache between one row and the next, so a pass
// takes a tile's rows a segment at a time. That changes the order of no sum.
bool nf_is_segmented(const nf_loop_builder *b, const nf_nest *nest);

#endif
