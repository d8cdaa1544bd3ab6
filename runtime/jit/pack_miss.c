// See pack_miss.h.
#include "pack_miss.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "runtime/core/error.h"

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

void nf_describe_miss(nf_error *error, const nf_pack *pack, const nf_packed_kernel *wanted,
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
