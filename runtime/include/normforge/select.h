// Exact selection: the elements that sorting each row would put at some ranks.
//
//   nf_selector_open -> nf_select_plan_init -> nf_select, as often as needed
//
// The order is ascending, with -0 before +0, and all NaNs equal and last. Errors and zeroed fields
// are as in normforge.h.
#ifndef NORMFORGE_SELECT_H
#define NORMFORGE_SELECT_H

#include "jit.h"

#ifdef __cplusplus
extern "C" {
#endif

// Holds the compiled kernels, one for each dtype and device. It may be used from any thread.
typedef struct nf_selector nf_selector;

// `options` may be null. Its target, compiler, cache and warnings apply, and the rest is ignored.
nf_status nf_selector_open(nf_selector **selector, const nf_jit_options *options, nf_error *error);

// Ends its plans. Null is allowed.
void nf_selector_close(nf_selector *selector);

// In elements, and of any sign.
typedef struct {
  int64_t outer, length, inner;
} nf_select_strides;

typedef struct {
  nf_dtype dtype;                   // NF_F32, NF_F16 or NF_BF16
  int64_t outer, length, inner;     // x's shape; rows lie along `length`. [rows, n] has inner 1
  const nf_select_strides *strides; // null: dense
  int rank_count;
  int threads;       // the most tasks that a run may use; 0 means 1
  nf_device device;  // where x, the results and the workspace are
  int device_index;  // CUDA's ordinal
  void *reserved[4]; // zero
} nf_select_problem;

// Plain data, as nf_plan is. It is valid for as long as its selector.
typedef struct {
  int64_t opaque[64];
} nf_select_plan;

// Compiles the kernel if this dtype and device are new. On failure `plan` is unchanged.
nf_status nf_select_plan_init(nf_select_plan *plan, nf_selector *selector,
                              const nf_select_problem *problem, nf_error *error);

// Bytes of workspace that a run needs, at any alignment and with any content.
size_t nf_select_plan_workspace_bytes(const nf_select_plan *plan);

// `ranks` is in host memory: rank_count numbers from 0 to length - 1, in any order. `values`, of
// x's dtype, and `indices` are dense [rank_count, outer, inner], and overlap nothing. An index is
// the first place in its row that holds the value; `indices` may be null. x is only read. As nf_run
// does, it allocates nothing, and on a GPU it only queues work.
nf_status nf_select(const nf_select_plan *plan, const void *x, const int64_t *ranks, void *values,
                    int64_t *indices, const nf_execution *execution, nf_error *error);

#ifdef __cplusplus
}
#endif

#endif
