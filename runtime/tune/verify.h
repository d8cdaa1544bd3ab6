// Verifying a kernel's results: against the f64 evaluator, and against those of another schedule.
#ifndef NF_TUNE_VERIFY_H
#define NF_TUNE_VERIFY_H

#include <normforge/tune.h>

#include "trial.h"

typedef struct {
  int slot;
  int64_t elements, wrong;
  int64_t unbounded; // elements for which any value would have passed
  double error;      // relative, in the L2 norm
  // The first wrong element
  int64_t index[NF_AXIS_COUNT];
  double got;
  nf_estimate wanted;
} nf_verdict;

// Holds what one run wrote against the evaluator, with a verdict for each tensor.
nf_status nf_trial_verify(const nf_trial *trial, nf_direction direction,
                          nf_verdict verdicts[NF_MAX_SLOTS], int *count, nf_error *error);

// Checks a tuner's candidates before they are timed. The default is held against the evaluator on a
// small problem. A candidate must give its bits there and on the full one or, if the kernel lets
// sums be reordered, stay within the evaluator's bounds on the small one.
//
// It may not be moved once open.
typedef struct {
  nf_source_kernel kernel; // first: gives the trials the modules below
  const nf_module *modules[2];
  nf_direction direction;
  nf_trial *small, *full;
  nf_cache_key small_bits, full_bits; // of the default's results
} nf_verifier;

// `modules` are the default's, by direction; backward needs forward's too. The evaluator gets about
// `elements` to do. Close it even if this fails.
nf_status nf_verifier_open(nf_verifier *verifier, const nf_source_kernel *kernel,
                           const nf_request *request, const nf_module *const modules[2],
                           const nf_tune_options *options, int64_t elements, nf_error *error);

// Leaves the module's plan in `full`, ready to be timed.
nf_status nf_verifier_check(nf_verifier *verifier, const nf_module *module, bool *right,
                            nf_error *error);

void nf_verifier_close(nf_verifier *verifier);

#endif
