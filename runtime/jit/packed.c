// See packed.h.
#include "packed.h"

#include <string.h>

#include "attempt.h"
#include "identity.h"

typedef struct {
  nf_pack_search base;
  const nf_packed_source *source;
  nf_packed_grade grade;
  nf_packed_kernel wanted;
  nf_device device;
} search;

// Gradients are a kernel's last slots, and a CPU's forward module never looks at them. A GPU's is
// given as many arguments as its own kernel has slots.
static bool matches(const search *s, const nf_pack_entry *entry) {
  nf_signature stored = entry->stored->signature;
  const nf_signature *wanted = &s->wanted.signature;
  if (s->device == NF_CPU && !wanted->backward)
    while (stored.slot_count && stored.slots[stored.slot_count - 1].primal >= 0)
      stored.slot_count--;
  return strcmp(entry->stored->identity, s->wanted.identity) == 0 && nf_same_slots(&stored, wanted);
}

static bool is_namesake(const search *s, const nf_pack_entry *entry) {
  return strcmp(entry->stored->signature.name, s->wanted.signature.name) == 0;
}

static const nf_pack_entry *match_from(const search *s, const nf_pack_entry *entry, bool namesake) {
  const nf_pack *pack = s->source->pack;
  for (; entry < pack->entries + pack->entry_count; entry++)
    if (matches(s, entry) && is_namesake(s, entry) == namesake) return entry;
  return NULL;
}

// Namesakes come first, so that among equal modules a profile shows the name that is expected.
static const nf_pack_entry *next_match(const nf_pack_search *base, const nf_pack_entry *entry) {
  const search *s = (const search *)base;
  const nf_pack_entry *start = s->source->pack->entries;
  bool namesake = !entry || is_namesake(s, entry);
  const nf_pack_entry *next = match_from(s, entry ? entry + 1 : start, namesake);
  return next || !namesake ? next : match_from(s, start, false);
}

static bool takes_any_target(const nf_packed_source *source, nf_device device) {
  const nf_target *target = source->target;
  return source->any_target ||
         (device == NF_CUDA && target->device == NF_CUDA && !target->architecture);
}

static bool allows(const nf_pack_search *base, const nf_packed_module *module) {
  const search *s = (const search *)base;
  const nf_target *target = s->source->target;
  const nf_variant *variant = &module->offer.variant;
  bool same_target = strcmp(module->target, target->name) == 0;
  if (!same_target && !takes_any_target(s->source, variant->device)) return false;
  if (s->grade == NF_PACKED_GENERAL) return true;
  return variant->channels && !variant->flexible &&
         (same_target || strcmp(module->target, "scalar") != 0) &&
         (s->grade != NF_PACKED_TUNED || module->offer.tuning.rows);
}

static nf_status refuse(const search *s, nf_error *error) {
  const nf_pack *pack = s->source->pack;
  const char *name = s->wanted.signature.name;
  for (const nf_pack_entry *entry = pack->entries; entry < pack->entries + pack->entry_count;
       entry++)
    if (nf_kernels_look_alike(&entry->stored->signature, &s->wanted.signature))
      return NF_REPORT(error, NF_ERROR_NOT_FOUND,
                       "kernel '%s' of %s and that of the spec differ in %s. Export it again", name,
                       entry->file->path, nf_kernel_difference(entry->stored, &s->wanted));
  nf_describe(error, "%s has no kernel like '%s' (", pack->name, name);
  nf_extend_with_dtypes(error, &s->wanted.signature);
  nf_extend(error, "); it has ");
  nf_extend_with_kernels(error, pack);
  return NF_ERROR_NOT_FOUND;
}

static void identify(nf_arena *arena, void *data) {
  search *s = data;
  s->wanted.identity = nf_identity_of(arena, s->source->kernel);
}

nf_status nf_packed_module_for(const nf_packed_source *source, const nf_request *request,
                               nf_packed_grade grade, const nf_module **module, nf_error *error) {
  const nf_signature *kernel = &source->kernel->signature;
  bool any = takes_any_target(source, request->variant.device) && grade == NF_PACKED_GENERAL;
  search s = {{NULL, next_match, any ? NULL : allows, kernel->name}, source, grade, {*kernel}};
  s.device = request->variant.device;
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, identify, &s, NF_ERROR_SPEC, error);
  if (!status)
    status = (s.base.first = next_match(&s.base, NULL))
                 ? nf_pack_best(&s.base, request, module, error)
                 : refuse(&s, error);
  nf_arena_free(arena);
  return status;
}
