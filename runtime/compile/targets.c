// See targets.h.
#include "targets.h"

#include <string.h>
#include <strings.h>

#include "builder.h"
#include "runtime/os/error.h"
#include "runtime/os/host.h"

const nf_target *nf_target_asked(nf_arena *arena, const char *name, bool *any_device) {
  static const nf_target any_gpu = {"cuda", .device = NF_CUDA};
  if (!name) name = "native";
  *any_device = strcasecmp(name, "native") == 0;
  if (strcasecmp(name, any_gpu.name) == 0) return &any_gpu;
  return nf_target_named(arena, name, nf_host_features());
}

nf_status nf_check_device(const nf_target *target, bool any_device, nf_device device,
                          const char *opened, nf_error *error) {
  if (any_device || device == target->device) return NF_OK;
  return NF_REFUSE(error,
                   "the problem's device is %s, but %s was opened for the target \"%s\": change "
                   "the device, or use the target \"native\", which serves both",
                   device == NF_CUDA ? "NF_CUDA" : "NF_CPU", opened, target->name);
}

const nf_target *nf_target_on_gpu(nf_arena *arena, int architecture, const nf_gpu *gpu) {
  nf_target *target = NF_NEW(arena, nf_target, 1);
  *target = *nf_target_named(arena, nf_format(arena, "sm_%d", architecture), 0);
  if (target->shared_bytes > gpu->shared_limit) target->shared_bytes = gpu->shared_limit;
  return target;
}

int nf_first_gpu_architecture(nf_arena *arena, nf_gpu *gpu) {
  nf_error error;
  int architecture;
  if (nf_choose_architecture(gpu, 0, 0, &architecture, &error))
    nf_fail(arena, "%s. A target such as sm_90 needs no GPU", error.message);
  return architecture;
}

static void add_target(nf_arena *arena, nf_target_list *list, const nf_target *target) {
  for (int i = 0; i < list->count; i++)
    if (strcmp(list->items[i]->name, target->name) == 0) return;
  NF_APPEND(arena, *list, target);
}

void nf_add_targets(nf_arena *arena, nf_target_list *list, const char *name, uint32_t family) {
  if (strcasecmp(name, "cpu") == 0) {
    for (const nf_target *target = nf_targets; target->name; target++)
      if (!target->features || target->features & family) add_target(arena, list, target);
    return;
  }
  if (strcasecmp(name, "cuda") == 0)
    name = nf_format(arena, "sm_%d", nf_first_gpu_architecture(arena, &(nf_gpu){0}));
  add_target(arena, list, nf_target_named(arena, name, nf_host_features()));
}
