// Holds a trial's outputs against the evaluator.
#include <math.h>
#include <string.h>

#include "generator/graph/dtype.h"
#include "generator/graph/specialise.h"
#include "runtime/core/error.h"
#include "runtime/core/plan.h"
#include "trial.h"

// One tensor that the run wrote.
typedef struct {
  nf_dtype dtype;
  const void *data;
  const int64_t *stride;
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
  double got = nf_dtype_read(out->dtype, out->data, nf_offset_at(out->stride, index));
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
  const nf_data *tensors = &c->trial->data;
  for (int i = 0; i < c->computation->store_count; i++) {
    nf_store store = c->computation->stores[i];
    c->verdicts[i] = (nf_verdict){.slot = store.slot};
    c->outputs[i] = (output){c->computation->slots[store.slot].dtype, tensors->args[store.slot].in,
                             tensors->stride[store.slot], store.accumulate ? NF_TRIAL_BALANCE : 0};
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
