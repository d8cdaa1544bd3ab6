// The tuner: joins the search to real modules, scratch tensors, a clock and the records.
#ifndef NF_JIT_TUNER_H
#define NF_JIT_TUNER_H

#include "module.h"

// Stands in for time, so that tests are deterministic. `now` may be called on any thread.
typedef struct {
  double (*now)(void *data);
  double (*sample)(void *data, const nf_built *built); // the seconds of one run
  void *data;
} nf_clock;

// nf_tune, with a clock. Null is the real one.
nf_status nf_tune_by(const nf_clock *clock, nf_kernel *kernel, const nf_problem *problem,
                     const nf_tune_options *options, nf_tune_result *result, nf_error *error);

// What that and tuning on first call share. The options have no defaults left to take, and nobody
// else may use the builder meanwhile. It takes no lock, and leaves the kernel as it was.
nf_status nf_run_tuner(const nf_jit_kernel *kernel, const nf_request *request, nf_builder *builder,
                       const nf_tune_options *options, const nf_clock *clock,
                       nf_tune_result *result, nf_error *error);

#endif
