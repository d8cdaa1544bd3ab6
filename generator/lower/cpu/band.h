// A pass that only sums across lines takes a *band* of them at a time: down the band for one
// vector, and then on to the next. The totals, and the values that all lines share, stay in
// registers. Each lane takes the same terms in the same order as it would line by line.
#ifndef NF_GENERATOR_LOWER_CPU_BAND_H
#define NF_GENERATOR_LOWER_CPU_BAND_H

#include "generator/lower/loops/nest.h"

// The loop over the axis `lines`, and all within it.
void nf_build_bands(nf_loop_builder *b, const nf_nest *nest, nf_axes lines);

#endif
