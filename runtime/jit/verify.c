// Holds a trial's outputs against the evaluator.
#include <math.h>
#include <string.h>

#include "generator/dtype.h"
#include "runtime/core/error.h"
#include "runtime/core/plan.h"
#include "trial.h"

typedef struct {
  const nf_trial *trial;
  nf_variant variant;
  const nf_computation *computation;
  nf_verdict *verdicts;
  double squared_errors[NF_MAX_SLOTS], squared_values[NF_MAX_SLOTS];
} comparison;

// Right is whatever some value within the bound rounds to.
static bool agrees(nf_dtype dtype, double got, nf_estimate wanted) {
  if (wanted.bound == INFINITY) return true;
  double low = nf_dtype_round(dtype, wanted.value - wanted.bound);
  return isnan(low) ? isnan(got)
                    : low <= got && got <= nf_dtype_round(dtype, wanted.value + wanted.bound);
}

static void compare(void *context, int store_index, const int64_t index[NF_AXIS_COUNT],
                    nf_estimate wanted) {
  comparison *c = context;
  const nf_store *store = &c->computation->stores[store_index];
  const nf_data *data = &c->trial->data;
  nf_dtype dtype = c->computation->slots[store->slot].dtype;
  double got = nf_dtype_read(dtype, data->args[store->slot].in,
                             nf_offset_at(data->stride[store->slot], index));
  if (store->accumulate) wanted.value += NF_TRIAL_BALANCE;

  nf_verdict *verdict = &c->verdicts[store_index];
  verdict->elements++;
  verdict->unbounded += wanted.bound == INFINITY;
  if (isfinite(got - wanted.value) && wanted.bound < INFINITY) {
    c->squared_errors[store_index] += (got - wanted.value) * (got - wanted.value);
    c->squared_values[store_index] += wanted.value * wanted.value;
  }
  if (agrees(dtype, got, wanted) || verdict->wrong++) return;
  memcpy(verdict->index, index, sizeof verdict->index);
  verdict->got = got;
  verdict->wanted = wanted;
}

static void compare_all(nf_arena *arena, void *data) {
  comparison *c = data;
  c->computation = nf_specialise(arena, nf_definition_of(c->trial->kernel), c->variant);
  for (int i = 0; i < c->computation->store_count; i++)
    c->verdicts[i] = (nf_verdict){.slot = c->computation->stores[i].slot};
  nf_evaluate(c->computation, &c->trial->data, compare, c);
  for (int i = 0; i < c->computation->store_count; i++)
    c->verdicts[i].error =
        sqrt(c->squared_errors[i] / (c->squared_values[i] ? c->squared_values[i] : 1));
}

nf_status nf_trial_verify(const nf_trial *trial, nf_direction direction,
                          nf_verdict verdicts[NF_MAX_SLOTS], int *count, nf_error *error) {
  comparison c = {trial, nf_planned_of(&trial->plans[direction])->module->variant, NULL, verdicts};
  nf_arena *arena = nf_arena_new();
  bool done = arena && nf_protect(arena, compare_all, &c);
  *count = done ? c.computation->store_count : 0;
  nf_arena_free(arena);
  return done ? NF_OK : NF_REPORT(error, NF_ERROR_MEMORY, "no memory for the f64 evaluation");
}
