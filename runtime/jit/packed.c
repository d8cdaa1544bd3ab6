// See packed.h.
#include "packed.h"

#include <string.h>

#include "attempt.h"
#include "generator/spec/derive.h"
#include "identity.h"
#include "pack_miss.h"

typedef struct {
  nf_pack_search base;
  const nf_packed_source *source;
  nf_packed_grade grade;
  nf_packed_kernel wanted;
  nf_device device;
  const char *text; // of a spec for the kernel
} search;

// Gradients are a kernel's last slots, and a CPU's forward module never looks at them. A GPU's is
// given as many arguments as its own kernel has slots.
static bool matches(const search *s, const nf_pack_entry *entry) {
  nf_signature stored = entry->stored->signature;
  const nf_signature *wanted = &s->wanted.signature;
  if (s->device == NF_CPU && !wanted->backward)
    while (stored.slot_count && stored.slots[stored.slot_count - 1].primal >= 0)
      stored.slot_count--;
  return nf_compute_alike(entry->stored, &s->wanted) && nf_same_slots(&stored, wanted);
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
  if (s->grade >= NF_PACKED_GENERAL) return true;
  return variant->channels && !variant->flexible &&
         (same_target || strcmp(module->target, "scalar") != 0) &&
         (s->grade != NF_PACKED_TUNED || module->offer.tuning.rows);
}

static void identify(nf_arena *arena, void *data) {
  search *s = data;
  const nf_definition *kernel = s->source->kernel;
  s->wanted.identity =
      (s->grade == NF_PACKED_OUTDATED ? nf_first_identity_of : nf_identity_of)(arena, kernel);
  s->wanted.meaning = nf_meaning_of(arena, kernel);
  s->text = nf_spec_text(arena, kernel);
}

nf_status nf_packed_module_for(const nf_packed_source *source, const nf_request *request,
                               nf_packed_grade grade, const nf_module **module, nf_error *error) {
  const nf_signature *kernel = &source->kernel->signature;
  bool any = takes_any_target(source, request->variant.device) && grade >= NF_PACKED_GENERAL;
  search s = {{NULL, next_match, any ? NULL : allows, kernel->name}, source, grade, {*kernel}};
  s.device = request->variant.device;
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, identify, &s, NF_ERROR_SPEC, error);
  if (!status && (s.base.first = next_match(&s.base, NULL))) {
    status = nf_pack_best(&s.base, request, module, error);
  } else if (!status) {
    nf_describe_miss(error, source->pack, &s.wanted, s.text);
    status = NF_ERROR_NOT_FOUND;
  }
  nf_arena_free(arena);
  return status;
}
