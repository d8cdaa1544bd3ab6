// What surrounds the loops of a CPU pass with reductions: clearing the cells before, and afterwards
// turning them into results or, when split, into this chunk's partial results.
//
// The workspace has a copy of a partial result for each chunk along the reduced axes. Whoever needs
// the total combines the copies in order, so the number of threads never shows.
#ifndef NF_GENERATOR_LOWER_CPU_REDUCE_H
#define NF_GENERATOR_LOWER_CPU_REDUCE_H

#include "generator/lower/loops/nest.h"

void nf_build_cpu_pass(nf_loop_builder *b, const nf_nest *nest);
void nf_clear_cpu_partial(nf_loop_builder *b, const nf_reduction *reduction);
void nf_build_cpu_gather(nf_loop_builder *b, const nf_reduction *reduction);
void nf_build_cpu_finish(nf_loop_builder *b, const nf_finish *finish);

#endif
