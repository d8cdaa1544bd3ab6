// Checking candidates before they are timed. The default is held against the f64 evaluator on a
// small problem. A candidate must give its bits there and on the full one or, if the kernel lets
// sums be reordered, stay within the evaluator's bounds on the small one.
#ifndef NF_JIT_PROOF_H
#define NF_JIT_PROOF_H

#include "kernels.h"
#include "trial.h"

// It may not be moved once open.
typedef struct {
  nf_jit_kernel kernel; // first: gives the trials the modules below
  const nf_module *modules[2];
  nf_direction direction;
  nf_trial *small, *full;
  nf_cache_key small_bits, full_bits; // of the default's results
} nf_proof;

// `modules` are the default's, by direction; backward needs forward's too. The evaluator gets about
// `elements` to do. Close it even if this fails.
nf_status nf_proof_open(nf_proof *proof, const nf_jit_kernel *kernel, const nf_request *request,
                        const nf_module *const modules[2], const nf_tune_options *options,
                        int64_t elements, nf_error *error);

// Leaves the module's plan in `full`, ready to be timed.
nf_status nf_proof_check(nf_proof *proof, const nf_module *module, bool *right, nf_error *error);

void nf_proof_close(nf_proof *proof);

#endif
