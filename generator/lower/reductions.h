// Gives a reduction its method, and its buffers in a launch.
#ifndef NF_GENERATOR_LOWER_REDUCTIONS_H
#define NF_GENERATOR_LOWER_REDUCTIONS_H

#include "pass.h"

static inline bool nf_is_split(const nf_program *program, const nf_node *reduction) {
  return (reduction->over & ~program->partition.whole) != 0;
}

// It gives `node`, and for moments also the other statistics of that norm which `wanted` marks.
nf_reduction *nf_new_reduction(nf_program *program, const nf_node *node, const bool *wanted);

// For the launch that takes its terms. Gives the term.
nf_term nf_give_accumulators(nf_program *program, nf_launch *launch, nf_reduction *reduction);

// For a launch that uses its results.
void nf_give_results(nf_program *program, nf_launch *launch, const nf_reduction *reduction);

// Gives a pass a retry for each of its moments. Each adds so many nodes to the graph.
void nf_add_retries(nf_pass_builder *builder, nf_pass *pass);
enum { NF_RETRY_NODES = 3 };

#endif
