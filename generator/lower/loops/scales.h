// Where the scales of blocks go, in each of their layouts.
#ifndef NF_GENERATOR_LOWER_LOOPS_SCALES_H
#define NF_GENERATOR_LOWER_LOOPS_SCALES_H

#include "builder.h"

// The element for the block that starts at index `first` of the current run. This also writes the
// padding that falls to that block.
const nf_expr *nf_place_scale(nf_loop_builder *b, int slot, const nf_expr *first);

#endif
