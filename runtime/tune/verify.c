// See verify.h.
#include "verify.h"

#include <math.h>
#include <string.h>

#include "generator/graph/dtype.h"
#include "generator/graph/specialise.h"
#include "runtime/core/planned.h"
#include "runtime/os/error.h"

// One tensor that the run wrote.
typedef struct {
  int slot;
  nf_dtype dtype;
  const void *data;
  double balance; // what it held before, if it accumulates
  double squared_errors, squared_values;
} output;

typedef struct {
  const nf_trial *trial;
  nf_variant variant;
  const nf_computation *computation;
  nf_verdict *verdicts;
  output outputs[NF_MAX_SLOTS];
} comparison;

// Right is whatever some value within the bound rounds to. Rounding keeps order, so only the end
// of the bound that faces `got` matters.
static bool agrees(nf_dtype dtype, double got, nf_estimate wanted) {
  double error = got - wanted.value;
  if (wanted.bound == INFINITY || fabs(error) <= wanted.bound) return true;
  double nearest = nf_dtype_round(dtype, wanted.value + copysign(wanted.bound, error));
  return isnan(nearest) ? isnan(got) : got == nearest || (got - nearest) * error < 0;
}

static void compare(void *context, int store, const int64_t index[NF_AXIS_COUNT],
                    nf_estimate wanted) {
  comparison *c = context;
  output *out = &c->outputs[store];
  double got = nf_dtype_read(out->dtype, out->data,
                             nf_place_of(c->computation, &c->trial->data, out->slot, index));
  wanted.value += out->balance;

  nf_verdict *verdict = &c->verdicts[store];
  verdict->elements++;
  if (wanted.bound == INFINITY) {
    verdict->unbounded++;
  } else if (isfinite(got - wanted.value)) {
    out->squared_errors += (got - wanted.value) * (got - wanted.value);
    out->squared_values += wanted.value * wanted.value;
  }
  if (agrees(out->dtype, got, wanted) || verdict->wrong++) return;
  memcpy(verdict->index, index, sizeof verdict->index);
  verdict->got = got;
  verdict->wanted = wanted;
}

static void compare_all(nf_arena *arena, void *data) {
  comparison *c = data;
  c->computation = nf_specialise(arena, nf_definition_of(c->trial->kernel), c->variant);
  nf_data *tensors = NF_NEW(arena, nf_data, 1);
  *tensors = c->trial->data;
  for (int i = 0; i < c->computation->store_count; i++) {
    nf_store store = c->computation->stores[i];
    const nf_slot *slot = &c->computation->slots[store.slot];
    int owner = c->computation->owners[store.slot];
    c->verdicts[i] = (nf_verdict){.slot = owner};
    c->outputs[i] = (output){store.slot, slot->dtype, tensors->args[owner].in,
                             store.accumulate ? NF_TRIAL_BALANCE : 0};
    if (slot->role != NF_STATE) continue;
    // The run has overwritten what it read.
    tensors->args[owner].out = NF_NEW(arena, float, 1);
    nf_dtype_write(slot->dtype, tensors->args[owner].out, 0, NF_TRIAL_BALANCE);
    memset(tensors->stride[owner], 0, sizeof *tensors->stride);
  }
  nf_evaluate(c->computation, tensors, compare, c);
  for (int i = 0; i < c->computation->store_count; i++) {
    const output *out = &c->outputs[i];
    c->verdicts[i].error =
        sqrt(out->squared_errors / (out->squared_values ? out->squared_values : 1));
  }
}

nf_status nf_trial_verify(const nf_trial *trial, nf_direction direction,
                          nf_verdict verdicts[NF_MAX_SLOTS], int *count, nf_error *error) {
  const nf_geometry *planned = &nf_planned_of(&trial->plans[direction])->geometry;
  nf_variant asked = {direction, trial->options.channels, planned->absent, planned->accumulate};
  comparison c = {trial, asked, NULL, verdicts};
  nf_arena *arena = nf_arena_new();
  bool done = arena && nf_protect(arena, compare_all, &c);
  *count = done ? c.computation->store_count : 0;
  nf_arena_free(arena);
  return done ? NF_OK : NF_REPORT(error, NF_ERROR_MEMORY, "no memory for the f64 evaluation");
}

// ---- Candidates. Results are compared by their hashes, which saves a copy of every output.

static nf_status give_module(nf_kernel *kernel, const nf_request *request, const nf_module **module,
                             nf_error *error) {
  (void)error;
  *module = ((const nf_verifier *)kernel)->modules[request->variant.direction];
  return NF_OK;
}

// Outputs start as NaN each time, so what a candidate leaves unwritten shows.
static nf_status run_afresh(const nf_verifier *verifier, nf_trial *trial, nf_cache_key *bits,
                            nf_error *error) {
  nf_status status = nf_trial_replan(trial, error);
  if (status) return status;
  nf_trial_reset(trial, verifier->direction);
  status = nf_trial_run(trial, verifier->direction, error);
  *bits = (nf_cache_key){0};
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (nf_plan_writes(&trial->plans[verifier->direction], slot))
      nf_cache_key_add(bits, trial->regions[slot].data, trial->regions[slot].bytes);
  return status;
}

static nf_status evaluate(const nf_verifier *verifier, bool *right, nf_error *error) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count;
  nf_status status = nf_trial_verify(verifier->small, verifier->direction, verdicts, &count, error);
  *right = !status;
  for (int i = 0; i < count; i++) *right &= !verdicts[i].wrong;
  return status;
}

static nf_status open_trial(nf_verifier *verifier, nf_trial **trial,
                            const nf_trial_options *options, nf_cache_key *bits, nf_error *error) {
  nf_status status = nf_trial_open(trial, &verifier->kernel.base, options, error);
  if (!status && verifier->direction == NF_BACKWARD)
    status = nf_trial_run(*trial, NF_FORWARD, error);
  return status ? status : run_afresh(verifier, *trial, bits, error);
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

nf_status nf_verifier_open(nf_verifier *verifier, const nf_source_kernel *kernel,
                           const nf_request *request, const nf_module *const modules[2],
                           const nf_tune_options *options, int64_t elements, nf_error *error) {
  const nf_variant *variant = &request->variant;
  *verifier = (nf_verifier){{{kernel->base.signature, give_module}, kernel->definition},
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
  nf_status status = open_trial(verifier, &verifier->small, &small, &verifier->small_bits, error);
  if (!status) status = evaluate(verifier, &right, error);
  if (status) return status;
  if (right) return open_trial(verifier, &verifier->full, &full, &verifier->full_bits, error);
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "kernel '%s' gives wrong results with its default schedule, which is a bug in "
                   "normforge or the compiler; 'normforge check' shows where",
                   kernel->base.signature->name);
}

static bool is_same(nf_cache_key a, nf_cache_key b) { return memcmp(&a, &b, sizeof a) == 0; }

nf_status nf_verifier_check(nf_verifier *verifier, const nf_module *module, bool *right,
                            nf_error *error) {
  bool invariant = verifier->kernel.definition->invariant;
  verifier->modules[verifier->direction] = module;
  nf_cache_key bits = {0};
  nf_status status = run_afresh(verifier, verifier->small, &bits, error);
  *right = !status && is_same(bits, verifier->small_bits);
  if (!status && !*right && !invariant) status = evaluate(verifier, right, error);
  if (!*right) return status;
  status = run_afresh(verifier, verifier->full, &bits, error);
  *right = !status && (!invariant || is_same(bits, verifier->full_bits));
  return status;
}

void nf_verifier_close(nf_verifier *verifier) {
  nf_trial_close(verifier->small);
  nf_trial_close(verifier->full);
}
