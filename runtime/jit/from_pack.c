// See from_pack.h.
#include "from_pack.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "generator/spec/derive.h"
#include "runtime/compile/attempt.h"
#include "runtime/compile/identity.h"
#include "runtime/os/error.h"

// ---- Saying why no kernel of a pack serves

// These leave room in one message for the reason that nothing could be compiled.
enum { MAX_LISTED = 3, MAX_SPEC_TEXT = 500 };

// How far apart two kernels are for each thing that differs.
enum { BY_NAME = 1, BY_SETTING = 2, BY_SLOT = 8 };

typedef struct {
  nf_error *text; // null while they are only being counted
  int count, distance;
} differences;

// The text to add this difference to, or null.
static nf_error *differs(differences *found, int distance) {
  found->distance += distance;
  if (++found->count == MAX_LISTED + 1) nf_extend(found->text, "; and more");
  if (found->count > MAX_LISTED) return NULL;
  nf_extend(found->text, found->count > 1 ? "; " : ": ");
  return found->text;
}

static const nf_slot *slot_named(const nf_signature *kernel, const char *name) {
  for (const nf_slot *slot = kernel->slots; slot < kernel->slots + kernel->slot_count; slot++)
    if (strcmp(slot->name, name) == 0) return slot;
  return NULL;
}

// A dtype that differs just as that of x does is no news.
static void compare_slots(differences *found, const nf_signature *has, const nf_signature *wanted) {
  for (const nf_slot *slot = wanted->slots; slot < wanted->slots + wanted->slot_count; slot++) {
    const nf_slot *its = slot_named(has, slot->name);
    if (slot->primal >= 0) continue;
    if (!its)
      nf_extend(differs(found, BY_SLOT), "it has no '%s'", slot->name);
    else if (its->axes != slot->axes)
      nf_extend(differs(found, BY_SLOT), "its '%s' has other axes", slot->name);
    else if (its->dtype != slot->dtype &&
             (slot == wanted->slots || its->dtype != has->slots->dtype ||
              slot->dtype != wanted->slots->dtype))
      nf_extend(differs(found, BY_SETTING), "its '%s' is %s, not %s", slot->name,
                nf_dtype_words[its->dtype], nf_dtype_words[slot->dtype]);
  }
  for (const nf_slot *its = has->slots; its < has->slots + has->slot_count; its++)
    if (its->primal < 0 && !slot_named(wanted, its->name))
      nf_extend(differs(found, BY_SLOT), "it also has '%s'", its->name);
}

static int compare(nf_error *text, const nf_packed_kernel *stored, const nf_packed_kernel *kernel) {
  const nf_signature *has = &stored->signature, *wanted = &kernel->signature;
  differences found = {text, 0, strcmp(has->name, wanted->name) == 0 ? 0 : BY_NAME};
  compare_slots(&found, has, wanted);
  if (has->layout != wanted->layout)
    nf_extend(differs(&found, BY_SETTING), "it is %s", nf_layout_words[has->layout]);
  if (has->groups != wanted->groups)
    nf_extend(differs(&found, BY_SETTING), "it has %" PRId64 " groups, not %" PRId64, has->groups,
              wanted->groups);
  if (!found.count && !nf_compute_alike(stored, kernel))
    nf_extend(differs(&found, BY_SETTING),
              *stored->meaning ? "it has the same tensors, but computes or rounds otherwise"
                               : "it computes otherwise, or release 0.1.0 exported it from steps "
                                 "that were written another way");
  if (has->backward != wanted->backward && (wanted->backward || !found.count))
    nf_extend(differs(&found, BY_NAME), "it has %s backward pass", has->backward ? "a" : "no");
  return found.distance;
}

// Gives `spec`, the text to export, and how the pack's nearest kernel differs from `wanted`.
static void describe_miss(nf_error *error, const nf_pack *pack, const nf_packed_kernel *wanted,
                          const char *spec) {
  int length = (int)strnlen(spec, MAX_SPEC_TEXT);
  while (length && spec[length] && spec[length] != ' ') length--;
  nf_describe(error, "no pack has this kernel:\n  %.*s%s", length, spec,
              spec[length] ? " ..." : "");
  const nf_pack_entry *nearest = NULL;
  int least = INT_MAX;
  for (int i = 0; i < pack->entry_count; i++) {
    int distance = compare(NULL, pack->entries[i].stored, wanted);
    if (distance < least) least = distance, nearest = &pack->entries[i];
  }
  if (!nearest) return;
  nf_extend(error, "\nThe nearest is '%s' of %s", nearest->stored->signature.name,
            nearest->file->path);
  compare(error, nearest->stored, wanted);
}

// ---- Matching

typedef struct {
  nf_pack_search base;
  const nf_pack *pack;
  const nf_source_kernel *source;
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
  const nf_pack *pack = s->pack;
  for (; entry < pack->entries + pack->entry_count; entry++)
    if (matches(s, entry) && is_namesake(s, entry) == namesake) return entry;
  return NULL;
}

// Namesakes come first, so that among equal modules a profile shows the name that is expected.
static const nf_pack_entry *next_match(const nf_pack_search *base, const nf_pack_entry *entry) {
  const search *s = (const search *)base;
  const nf_pack_entry *start = s->pack->entries;
  bool namesake = !entry || is_namesake(s, entry);
  const nf_pack_entry *next = match_from(s, entry ? entry + 1 : start, namesake);
  return next || !namesake ? next : match_from(s, start, false);
}

static bool takes_any_target(const nf_source_kernel *source, nf_device device) {
  const nf_target *target = source->target;
  return source->any_device ||
         (device == NF_CUDA && target->device == NF_CUDA && !target->architecture);
}

static bool allows(const nf_pack_search *base, const nf_packed_module *module) {
  const search *s = (const search *)base;
  const nf_target *target = s->source->target;
  const nf_variant *variant = &module->key.variant;
  bool same_target = strcmp(module->target, target->name) == 0;
  if (!same_target && !takes_any_target(s->source, variant->device)) return false;
  if (s->grade >= NF_PACKED_GENERAL) return true;
  return variant->channels && !variant->flexible &&
         (same_target || strcmp(module->target, "scalar") != 0) &&
         (s->grade != NF_PACKED_TUNED || module->key.tuning.rows);
}

static void identify(nf_arena *arena, void *data) {
  search *s = data;
  const nf_definition *kernel = s->source->definition;
  s->wanted.identity =
      (s->grade == NF_PACKED_OUTDATED ? nf_first_identity_of : nf_identity_of)(arena, kernel);
  s->wanted.meaning = nf_meaning_of(arena, kernel);
  s->text = nf_spec_text(arena, kernel);
}

nf_status nf_packed_module_for(nf_pack *pack, const nf_source_kernel *source,
                               const nf_request *request, nf_packed_grade grade,
                               const nf_module **module, nf_error *error) {
  const nf_signature *kernel = &source->definition->signature;
  bool any = takes_any_target(source, request->variant.device) && grade >= NF_PACKED_GENERAL;
  search s = {
      {NULL, next_match, any ? NULL : allows, kernel->name}, pack, source, grade, {*kernel}};
  s.device = request->variant.device;
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, identify, &s, NF_ERROR_SPEC, error);
  if (!status && (s.base.first = next_match(&s.base, NULL))) {
    status = nf_pack_best(&s.base, request, module, error);
  } else if (!status) {
    describe_miss(error, pack, &s.wanted, s.text);
    status = NF_ERROR_NOT_FOUND;
  }
  nf_arena_free(arena);
  return status;
}
