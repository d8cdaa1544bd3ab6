// The tuner: joins the search to real modules, scratch tensors, a clock and the records.
#ifndef NF_TUNE_TUNER_H
#define NF_TUNE_TUNER_H

#include <normforge/tune.h>

#include "runtime/compile/module.h"
#include "runtime/compile/records.h"

// Stands in for time, so that tests are deterministic. `now` may be called on any thread.
typedef struct {
  double (*now)(void *data);
  double (*sample)(void *data, const nf_built *built); // the seconds of one run
  void *data;
} nf_clock;

// What nf_tune and tuning on first call share. The options have no defaults left to take, and
// nobody else may use the builder meanwhile. It takes no lock, and leaves the kernel as it was.
nf_status nf_run_tuner(const nf_source_kernel *kernel, const nf_request *request,
                       nf_builder *builder, const nf_tune_options *options, const nf_clock *clock,
                       nf_tune_result *result, nf_error *error);

// The tuning record for a request, given a draft of its variant, and whether there is a usable one.
// If not, `record` has only its key. It is allocated in `arena`, under nf_protect.
bool nf_record_for(nf_arena *arena, const nf_cache *cache, const nf_built *draft,
                   const nf_request *request, nf_record *record);

#endif
