// How each kind of node turns estimates into an estimate: docs/numerics.md as arithmetic.
#ifndef NF_GENERATOR_ESTIMATE_H
#define NF_GENERATOR_ESTIMATE_H

#include "evaluate.h"

nf_estimate nf_estimate_pointwise(const nf_node *node, const nf_estimate *args);

// The terms of one reduction so far. Starts zeroed.
typedef struct {
  double count, total, squares; // for a norm about the mean: the mean and the squares about it
  double bounds, bound_squares;
} nf_tally;

void nf_tally_add(const nf_node *reduction, nf_tally *tally, nf_estimate term);

// `args` are the node's: the element itself, for a normalization, and eps.
nf_estimate nf_estimate_reduction(const nf_node *node, const nf_tally *tally,
                                  const nf_estimate *args);

#endif
