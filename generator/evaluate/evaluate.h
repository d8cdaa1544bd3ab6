// The oracle: a computation in f64, with a bound on how far a right f32 kernel may be from each
// value. It shares the graph with generated code, and nothing after that.
#ifndef NF_GENERATOR_EVALUATE_EVALUATE_H
#define NF_GENERATOR_EVALUATE_EVALUATE_H

#include "estimate.h"
#include "generator/graph/computation.h"

typedef struct {
  int64_t extent[NF_AXIS_COUNT];
  int64_t stride[NF_MAX_SLOTS][NF_AXIS_COUNT]; // 0 along an axis that a tensor lacks
  nf_arg args[NF_MAX_SLOTS];
} nf_data;

// Gets one element of the computation's store number `store`.
typedef void nf_visitor(void *context, int store, const int64_t index[NF_AXIS_COUNT],
                        nf_estimate estimate);

void nf_evaluate(const nf_computation *computation, const nf_data *data, nf_visitor *visit,
                 void *context);

static inline int64_t nf_offset_at(const int64_t *stride, const int64_t *index) {
  return stride[0] * index[0] + stride[1] * index[1] + stride[2] * index[2] + stride[3] * index[3];
}

// Where a tensor holds the value for an index of the problem, counted in values. For a tensor of
// pairs, that is within its row, or -1 if the member has no pair.
int64_t nf_place_of(const nf_computation *computation, const nf_data *data, int slot,
                    const int64_t index[NF_AXIS_COUNT]);

#endif
