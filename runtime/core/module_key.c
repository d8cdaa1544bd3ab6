// See module_key.h.
#include "module_key.h"

#include <stdio.h>
#include <string.h>

#include "runtime/os/host.h"

nf_status nf_machine_for(nf_machine *machine, const nf_request *request, nf_error *error) {
  *machine = (nf_machine){request->variant.device, nf_host_features()};
  if (machine->device == NF_CPU) {
    nf_host_name(machine->model, sizeof machine->model);
    return NF_OK;
  }
  nf_status status = nf_gpu_describe(&machine->gpu, request->variant.device_index, error);
  snprintf(machine->model, sizeof machine->model, "%s", machine->gpu.name);
  return status;
}

static bool serves(const nf_variant *stored, const nf_variant *wanted) {
  uint64_t unlike = (stored->absent ^ wanted->absent) | (stored->accumulate ^ wanted->accumulate);
  return stored->device == wanted->device && stored->direction == wanted->direction &&
         (!stored->channels || stored->channels == wanted->channels) &&
         !(unlike & ~stored->flexible);
}

static bool is_tuned_for(const nf_tuning *tuning, const nf_request *request,
                         const nf_machine *machine) {
  return tuning->rows == nf_bucket_of(request->rows) && tuning->threads == request->threads &&
         strcmp(tuning->model, machine->model) == 0;
}

int64_t nf_score_of(const nf_module_key *key, const nf_request *request,
                    const nf_machine *machine) {
  const nf_variant *variant = &key->variant;
  if (!serves(variant, &request->variant) || key->features & ~machine->features ||
      key->architecture > machine->gpu.architecture)
    return 0;
  bool tuned = key->tuning.rows != 0;
  if (tuned && !is_tuned_for(&key->tuning, request, machine)) return 0;
  int64_t target = variant->device == NF_CUDA ? key->architecture : (int64_t)key->features;
  int fixed_slots = NF_MAX_SLOTS - __builtin_popcountll(variant->flexible);
  return ((target * 2 + tuned) * 2 + (variant->channels != 0)) * 128 + fixed_slots + 1;
}
