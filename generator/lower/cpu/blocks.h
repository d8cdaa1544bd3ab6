// The scales of a stretch of blocks, between a pass's loops over that stretch. Their arithmetic is
// vectorised too, with a block in each lane.
#ifndef NF_GENERATOR_LOWER_CPU_BLOCKS_H
#define NF_GENERATOR_LOWER_CPU_BLOCKS_H

#include "generator/lower/loops/nest.h"

// For the `taken` elements from `next` on. It stores the scales, and keeps what later turns need.
void nf_build_cpu_scales(nf_loop_builder *b, const nf_nest *nest);

// One of those values, in every lane, for the block of the current turn.
const nf_expr *nf_scale_of_turn(const nf_loop_builder *b, const nf_pass *pass,
                                const nf_binding *value);

#endif
