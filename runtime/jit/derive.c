// See normforge/derive.h. A spec keeps the kernels that were derived from its own in a list.
#include <normforge/derive.h>
#include <string.h>

#include "find.h"
#include "generator/spec/derive.h"
#include "runtime/compile/attempt.h"
#include "runtime/os/interruption.h"

typedef struct {
  nf_jit_kernel *from, *result;
  const nf_kernel_changes *changes;
} derivation;

static nf_settings changed_settings(nf_arena *arena, const nf_definition *kernel,
                                    const nf_kernel_changes *changes) {
  nf_settings settings = kernel->settings;
  if (changes->dtype_count && !changes->dtypes) nf_fail(arena, "the dtypes may not be null");
  for (size_t i = 0; i < changes->dtype_count; i++)
    nf_set_dtype(arena, kernel->traced, &settings, changes->dtypes[i].tensor,
                 changes->dtypes[i].dtype);
  if (changes->layout) settings.layout = *changes->layout;
  if ((unsigned)settings.layout > NF_CHANNELS_FIRST)
    nf_fail(arena, "the layout must be NF_CHANNELS_LAST or NF_CHANNELS_FIRST");
  settings.backward |= changes->backward;
  return settings;
}

static void find_or_derive(nf_arena *arena, void *data) {
  derivation *d = data;
  nf_settings settings = changed_settings(arena, d->from->source.definition, d->changes);
  d->result = d->from->original;
  do
    if (memcmp(&d->result->source.definition->settings, &settings, sizeof settings) == 0) return;
  while ((d->result = d->result->next_variant));
  const nf_definition *definition = nf_derive(arena, d->from->source.definition->traced, &settings);
  d->result = NF_NEW(arena, nf_jit_kernel, 1);
  *d->result = (nf_jit_kernel){d->from->source, d->from->spec, d->from->original,
                               d->from->original->next_variant, arena};
  d->result->source.definition = definition;
  d->result->source.base.signature = &definition->signature;
}

nf_status nf_kernel_derive(nf_kernel **derived, nf_kernel *kernel, const nf_kernel_changes *changes,
                           nf_error *error) {
  if (!derived || !kernel || !changes)
    return NF_REFUSE(error, "the kernel, the changes and the place for the result may not be null");
  *derived = NULL;
  if (NF_CHECK_RESERVED(changes, nf_kernel_changes, error)) return NF_ERROR_ARGUMENT;
  if (kernel->find != nf_jit_find)
    return NF_REFUSE(error,
                     "'%s' comes from a pack or a library; only a spec's kernel has variants",
                     kernel->signature->name);
  derivation d = {(nf_jit_kernel *)kernel, NULL, changes};
  if (!nf_lock_take_unless(&d.from->spec->building, nf_interrupted)) return NF_INTERRUPTED(error);
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, find_or_derive, &d, NF_ERROR_ARGUMENT, error);
  bool is_new = !status && d.result->arena == arena;
  if (is_new) d.from->original->next_variant = d.result;
  nf_lock_release(&d.from->spec->building);
  if (!is_new) nf_arena_free(arena);
  if (!status) *derived = &d.result->source.base;
  return status;
}
