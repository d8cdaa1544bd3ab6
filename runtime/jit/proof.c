// See proof.h. Results are compared by their hashes, which saves a copy of every output.
#include "proof.h"

#include <string.h>

#include "runtime/core/error.h"

static nf_status give_module(nf_kernel *kernel, const nf_request *request, const nf_module **module,
                             nf_error *error) {
  (void)error;
  *module = ((const nf_proof *)kernel)->modules[request->variant.direction];
  return NF_OK;
}

// Outputs start as NaN each time, so what a candidate leaves unwritten shows.
static nf_status run_afresh(const nf_proof *proof, nf_trial *trial, nf_cache_key *bits,
                            nf_error *error) {
  nf_status status = nf_trial_replan(trial, error);
  if (status) return status;
  nf_trial_reset(trial, proof->direction);
  status = nf_trial_run(trial, proof->direction, error);
  *bits = (nf_cache_key){0};
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (nf_plan_writes(&trial->plans[proof->direction], slot))
      nf_cache_key_add(bits, trial->regions[slot].data, trial->regions[slot].bytes);
  return status;
}

static nf_status evaluate(const nf_proof *proof, bool *right, nf_error *error) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count;
  nf_status status = nf_trial_verify(proof->small, proof->direction, verdicts, &count, error);
  *right = !status;
  for (int i = 0; i < count; i++) *right &= !verdicts[i].wrong;
  return status;
}

static nf_status open_trial(nf_proof *proof, nf_trial **trial, const nf_trial_options *options,
                            nf_cache_key *bits, nf_error *error) {
  nf_status status = nf_trial_open(trial, &proof->kernel.base, options, error);
  if (!status && proof->direction == NF_BACKWARD) status = nf_trial_run(*trial, NF_FORWARD, error);
  return status ? status : run_afresh(proof, *trial, bits, error);
}

// An odd count ends in part of a tile and part of a vector, as other sizes in the bucket will.
static int64_t odd_within(int64_t extent, int64_t room) {
  int64_t count = room < 3 ? 3 : room;
  return extent == 1 ? 1 : (extent < count ? extent : count) | 1;
}

static nf_trial_options shrunk(nf_trial_options options, int64_t elements) {
  int64_t rows = elements / options.channels;
  options.positions = odd_within(options.positions, options.samples > 1 ? rows / 3 : rows);
  options.samples = odd_within(options.samples, rows / options.positions);
  options.repeats = false;
  options.drift = 3;
  return options;
}

nf_status nf_proof_open(nf_proof *proof, const nf_jit_kernel *kernel, const nf_request *request,
                        const nf_module *const modules[2], const nf_tune_options *options,
                        int64_t elements, nf_error *error) {
  const nf_variant *variant = &request->variant;
  *proof = (nf_proof){{{kernel->base.signature, give_module}, kernel->spec, kernel->definition},
                      {modules[0], modules[1]},
                      variant->direction};
  int64_t samples = request->samples ? request->samples : 1;
  const nf_trial_options full = {.samples = samples,
                                 .positions = request->rows / samples,
                                 .channels = variant->channels,
                                 .threads = request->threads,
                                 .parallel_for = options->parallel_for,
                                 .pool = options->pool,
                                 .absent = variant->absent,
                                 .accumulate = variant->accumulate,
                                 .seed = 1,
                                 .device = variant->device,
                                 .device_index = variant->device_index,
                                 .forward_only = variant->direction == NF_FORWARD,
                                 .repeats = true};
  const nf_trial_options small = shrunk(full, elements);
  bool right = false;
  nf_status status = open_trial(proof, &proof->small, &small, &proof->small_bits, error);
  if (!status) status = evaluate(proof, &right, error);
  if (status) return status;
  if (right) return open_trial(proof, &proof->full, &full, &proof->full_bits, error);
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "kernel '%s' gives wrong results with its default schedule, which is a bug in "
                   "normforge or the compiler; 'normforge check' shows where",
                   kernel->base.signature->name);
}

static bool is_same(nf_cache_key a, nf_cache_key b) { return memcmp(&a, &b, sizeof a) == 0; }

nf_status nf_proof_check(nf_proof *proof, const nf_module *module, bool *right, nf_error *error) {
  bool invariant = proof->kernel.definition->invariant;
  proof->modules[proof->direction] = module;
  nf_cache_key bits = {0};
  nf_status status = run_afresh(proof, proof->small, &bits, error);
  *right = !status && is_same(bits, proof->small_bits);
  if (!status && !*right && !invariant) status = evaluate(proof, right, error);
  if (!*right) return status;
  status = run_afresh(proof, proof->full, &bits, error);
  *right = !status && (!invariant || is_same(bits, proof->full_bits));
  return status;
}

void nf_proof_close(nf_proof *proof) {
  nf_trial_close(proof->small);
  nf_trial_close(proof->full);
}
