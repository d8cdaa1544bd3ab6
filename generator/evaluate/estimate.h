// How each kind of node turns estimates into an estimate: docs/numerics.md as arithmetic.
#ifndef NF_GENERATOR_EVALUATE_ESTIMATE_H
#define NF_GENERATOR_EVALUATE_ESTIMATE_H

#include "generator/graph/graph.h"

// Before the rounding to the stored dtype. An infinite bound allows anything: an f32 kernel may
// have overflowed on the way, or divided by what it cannot tell from zero.
typedef struct {
  double value, bound;
} nf_estimate;

// Estimates along a stretch of elements: the i-th is at[i * step], and step is 0 or 1.
typedef struct {
  const nf_estimate *at;
  ptrdiff_t step;
} nf_estimates;

// `args` has three entries, whatever the arity.
void nf_estimate_pointwise(const nf_node *node, const nf_estimates *args, nf_estimate *out,
                           int length);

static inline bool nf_is_extreme(const nf_node *node) {
  return node->op == NF_MAXIMUM || node->op == NF_ABSMAX || node->op == NF_BLOCK_ABSMAX;
}

// The terms of one reduction so far. Starts zeroed. For an extreme, `squares` and `bounds` are the
// least and the most that it may be, and `bound_squares` is the most that the runner-up may be.
typedef struct {
  double count, total, squares; // for a norm about the mean: the mean and the squares about it
  double bounds, bound_squares;
  // Of a norm, worked out when its first result is asked for
  bool summarised;
  double rstd;
  double drift;   // the share of itself by which the errors of the terms can move rstd
  double typical; // the mean square of the normalized values
} nf_tally;

// Tallies along a stretch, as in nf_estimates.
typedef struct {
  nf_tally *at;
  ptrdiff_t step;
} nf_tallies;

void nf_tally_add(const nf_node *reduction, nf_tallies tallies, nf_estimates terms, int length);

// `args` are the node's: the element itself, for a normalization, and eps.
void nf_estimate_reduction(const nf_node *node, nf_tallies tallies, const nf_estimates *args,
                           nf_estimate *out, int length);

// `below` says whether each term is below its maximum. One that is clearly ahead of all the others
// is that maximum, whatever its error, so this takes away the doubt there.
void nf_settle_ties(nf_tallies maxima, nf_estimates terms, nf_estimate *below, int length);

#endif
