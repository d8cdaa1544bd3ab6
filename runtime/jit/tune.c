// nf_tune: checks the call, and hands the tuner the request that a plan for the problem would make.
#include "find.h"
#include "jit.h"
#include "runtime/os/error.h"

enum { USUAL_SECONDS = 10 };

static nf_status request_of(const nf_jit_kernel *kernel, const nf_problem *problem,
                            nf_request *request, nf_error *error) {
  nf_status status = nf_request_for(&kernel->source.base, problem, request, error);
  if (status) return status;
  if (!request->rows || !problem->channels)
    return NF_REFUSE(error, "an empty problem has nothing to tune");
  const nf_spec *spec = kernel->spec;
  if (problem->device == NF_CUDA && spec->is_capturing &&
      spec->is_capturing(spec->capture_data, problem->device_index))
    return NF_REFUSE(error, "a kernel cannot be tuned during stream capture: tune it before");
  return NF_OK;
}

nf_status nf_tune_by(const nf_clock *clock, nf_kernel *kernel, const nf_problem *problem,
                     const nf_tune_options *options, nf_tune_result *result, nf_error *error) {
  nf_tune_result unwanted;
  if (!result) result = &unwanted;
  *result = (nf_tune_result){0};
  if (!kernel || !problem) return NF_REFUSE(error, "the kernel and the problem may not be null");
  if (kernel->find != nf_jit_find)
    return NF_REFUSE(error, "kernel '%s' is already compiled; only one from a spec can be tuned",
                     kernel->signature->name);
  nf_jit_kernel *own = (nf_jit_kernel *)kernel;
  nf_spec *spec = own->spec;
  if (NF_CHECK_RESERVED(options, nf_tune_options, error)) return NF_ERROR_ARGUMENT;
  nf_tune_options given = options ? *options : (nf_tune_options){0};
  if (given.seconds == 0) given.seconds = USUAL_SECONDS;
  if (!(given.seconds > 0 && given.seconds <= NF_MAX_TUNE_SECONDS))
    return NF_REFUSE(error, "the budget must be above 0 and at most %d seconds",
                     NF_MAX_TUNE_SECONDS);
  if (!given.parallel_for) {
    given.parallel_for = spec->tuning.parallel_for;
    given.pool = spec->tuning.pool;
  }
  nf_request request;
  nf_status status = request_of(own, problem, &request, error);
  if (status) return status;

  // With a builder of its own, it holds up no plan on another thread.
  nf_lock_take(&spec->building);
  nf_builder builder = spec->builder;
  nf_lock_release(&spec->building);
  builder.warn = NULL;
  status = nf_run_tuner(&own->source, &request, &builder, &given, clock, result, error);
  if (result->recorded) nf_jit_reconsider(own, &request);
  return status;
}

nf_status nf_tune(nf_kernel *kernel, const nf_problem *problem, const nf_tune_options *options,
                  nf_tune_result *result, nf_error *error) {
  return nf_tune_by(NULL, kernel, problem, options, result, error);
}
