// See choose.h.
#include "choose.h"

#include <stdio.h>
#include <string.h>

#include "host.h"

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

static bool serves(const nf_variant *offered, const nf_variant *wanted) {
  uint64_t unlike = (offered->absent ^ wanted->absent) | (offered->accumulate ^ wanted->accumulate);
  return offered->device == wanted->device && offered->direction == wanted->direction &&
         (!offered->channels || offered->channels == wanted->channels) &&
         !(unlike & ~offered->flexible);
}

static bool is_tuned_for(const nf_tuning *tuning, const nf_request *request,
                         const nf_machine *machine) {
  return tuning->rows == nf_bucket_of(request->rows) && tuning->threads == request->threads &&
         strcmp(tuning->model, machine->model) == 0;
}

int64_t nf_merit_of(const nf_offer *offer, const nf_request *request, const nf_machine *machine) {
  const nf_variant *variant = &offer->variant;
  if (!serves(variant, &request->variant) || offer->features & ~machine->features ||
      offer->architecture > machine->gpu.architecture)
    return 0;
  bool tuned = offer->tuning.rows != 0;
  if (tuned && !is_tuned_for(&offer->tuning, request, machine)) return 0;
  int64_t target = variant->device == NF_CUDA ? offer->architecture : (int64_t)offer->features;
  int fixed_slots = NF_MAX_SLOTS - __builtin_popcountll(variant->flexible);
  return ((target * 2 + tuned) * 2 + (variant->channels != 0)) * 128 + fixed_slots + 1;
}
