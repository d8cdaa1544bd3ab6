// Chooses a pack's best module for a request, and loads it once for each device.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/resident.h"
#include "runtime/os/forks.h"
#include "runtime/os/image.h"
#include "set.h"

typedef struct {
  _Atomic(const nf_module *) module; // allocated: an nf_gpu_module, or the tables of `image`
  atomic_bool failed;                // it did not load, and is tried again only as a last resort
  nf_image image;
} module_state;

typedef struct nf_pack_device {
  struct nf_pack_device *next;
  int index;
  nf_machine machine;
  module_state modules[];
} device;

typedef struct {
  const nf_pack_entry *entry;
  const nf_packed_module *stored;
  module_state *state;
  int64_t score;
} candidate;

// ---- Devices. Describing one takes tens of microseconds, so it is done once.

static device *known_device(const nf_pack *pack, const nf_variant *wanted) {
  device *each = pack->devices;
  while (each && (each->machine.device != wanted->device || each->index != wanted->device_index))
    each = each->next;
  return each;
}

static nf_status add_device(nf_pack *pack, const nf_request *request, nf_error *error) {
  device *added = calloc(1, sizeof *added + (size_t)pack->module_count * sizeof(module_state));
  if (!added) return NF_NO_MEMORY(error);
  nf_status status = nf_machine_for(&added->machine, request, error);
  if (status) {
    free(added);
    return status;
  }
  added->index = request->variant.device_index;
  added->next = pack->devices;
  pack->devices = added;
  return NF_OK;
}

static nf_status device_for(nf_pack *pack, const nf_request *request, device **found,
                            nf_error *error) {
  if ((*found = known_device(pack, &request->variant))) return NF_OK;
  nf_lock_take(&pack->loading);
  nf_status status =
      known_device(pack, &request->variant) ? NF_OK : add_device(pack, request, error);
  nf_lock_release(&pack->loading);
  *found = known_device(pack, &request->variant);
  return status;
}

void nf_pack_unload(nf_pack *pack) {
  for (device *each = pack->devices, *next; each; each = next) {
    next = each->next;
    for (int i = 0; i < pack->module_count; i++) {
      free((void *)each->modules[i].module);
      nf_image_close(&each->modules[i].image);
    }
    free(each);
  }
}

const nf_packed_module *nf_pack_origin(const nf_pack *pack, const nf_module *module) {
  for (const device *each = pack->devices; each; each = each->next)
    for (const nf_pack_entry *entry = pack->entries; entry < pack->entries + pack->entry_count;
         entry++)
      for (int i = 0; i < entry->stored->module_count; i++)
        if (each->modules[entry->first_module + i].module == module)
          return &entry->stored->modules[i];
  return NULL;
}

// ---- Loading

static bool is_as_indexed(const nf_module *module, const candidate *c) {
  const nf_variant *has = &module->variant, *listed = &c->stored->key.variant;
  const nf_signature *kernel = &c->entry->stored->signature;
  return module->abi_version == c->stored->abi_version &&
         module->features == c->stored->key.features && has->direction == listed->direction &&
         has->channels == listed->channels && has->absent == listed->absent &&
         has->accumulate == listed->accumulate && has->flexible == listed->flexible &&
         module->signature.layout == kernel->layout && module->signature.groups == kernel->groups &&
         nf_same_slots(&module->signature, kernel);
}

static nf_status load_on_cpu(const candidate *c, const nf_packed_code *code, nf_error *error) {
  nf_status status = nf_image_load(&c->state->image, code->binary, code->size, error);
  if (status) return status;
  const nf_module *module = nf_image_symbol(&c->state->image, c->stored->symbol);
  if (!module || !is_as_indexed(module, c))
    status = NF_REPORT(error, NF_ERROR_SYSTEM, "the code is not what the index describes");
  const nf_module *upgraded = status ? NULL : nf_upgrade_module(module);
  if (!status && !upgraded) status = NF_NO_MEMORY(error);
  if (!status) c->state->module = upgraded;
  if (status) nf_image_close(&c->state->image);
  return status;
}

static nf_status load_on_gpu(const candidate *c, const nf_packed_code *code, const device *on,
                             nf_error *error) {
  nf_gpu_module *loaded = malloc(sizeof *loaded);
  if (!loaded) return NF_NO_MEMORY(error);
  *loaded = (nf_gpu_module){*c->stored->tables, on->machine.gpu};
  loaded->module.variant.device_index = on->index;
  nf_status status = nf_gpu_load_resident(loaded, code->binary, code->ptx, error);
  if (status)
    free(loaded);
  else
    c->state->module = &loaded->module;
  return status;
}

static nf_status load_locked(const candidate *c, const device *on, bool *damaged, nf_error *error) {
  nf_pack *pack = c->entry->pack;
  nf_packed_code code = {0};
  nf_error reason = pack->damage;
  nf_status status = *reason.message ? NF_ERROR_ARGUMENT
                                     : nf_pack_file_code(c->entry->file, c->stored, &code, &reason);
  *damaged = status == NF_ERROR_ARGUMENT;
  if (*damaged) pack->damage = reason;
  if (status) return NF_REPORT(error, status, "%s", reason.message);
  status = code.ptx ? load_on_gpu(c, &code, on, &reason) : load_on_cpu(c, &code, &reason);
  nf_packed_code_free(&code);
  c->state->failed = status != NF_OK;
  if (!status) return NF_OK;
  return NF_REPORT(error, status, "%s of %s does not load: %s", c->stored->symbol,
                   c->entry->file->path, reason.message);
}

static nf_status load(const candidate *c, const device *on, bool *damaged, nf_error *error) {
  if (c->state->module) return NF_OK;
  nf_lock *lock = &c->entry->pack->loading;
  nf_lock_take(lock);
  nf_status status = c->state->module ? NF_OK : load_locked(c, on, damaged, error);
  nf_lock_release(lock);
  return status;
}

// ---- Choosing

static nf_status list_modules(nf_pack_entry *entry, nf_error *error) {
  nf_pack *pack = entry->pack;
  nf_lock_take(&pack->loading);
  nf_delay_forks();
  nf_error reason = pack->damage;
  nf_status status = entry->listed     ? NF_OK
                     : *reason.message ? NF_ERROR_ARGUMENT
                                       : nf_pack_read_modules(entry->file, entry->stored, &reason);
  if (status == NF_ERROR_ARGUMENT) pack->damage = reason;
  entry->listed = !status;
  nf_allow_forks();
  nf_lock_release(&pack->loading);
  return status ? NF_REPORT(error, status, "%s", reason.message) : NF_OK;
}

static bool is_for(const nf_packed_module *module, nf_device kind) {
  return module->key.variant.device == kind &&
         (kind == NF_CUDA || strcmp(module->processor, nf_host_processor) == 0);
}

// The best of those that rank below `previous`, whose score is 0 at the start. Those that have
// failed before count only with `failed`. The score is 0 when none is left.
static candidate next_best(const nf_pack_search *search, const nf_request *request, device *on,
                           const candidate *previous, bool failed) {
  candidate best = {0};
  bool passed = false;
  for (const nf_pack_entry *entry = search->first; entry; entry = search->next(search, entry))
    for (int i = 0; i < entry->stored->module_count; i++) {
      module_state *state = on->modules + entry->first_module + i;
      candidate c = {entry, &entry->stored->modules[i], state};
      c.score = nf_score_of(&c.stored->key, request, &on->machine);
      bool below =
          !previous->score || c.score < previous->score || (passed && c.score == previous->score);
      passed |= previous->score && state == previous->state;
      if (c.score > best.score && below && (failed || !c.state->failed) &&
          is_for(c.stored, on->machine.device) &&
          (!search->allows || search->allows(search, c.stored)))
        best = c;
    }
  return best;
}

static void extend_with_targets(nf_error *text, const nf_pack_search *search) {
  nf_error list = {""};
  for (const nf_pack_entry *entry = search->first; entry; entry = search->next(search, entry))
    for (int i = 0; i < entry->stored->module_count; i++) {
      const nf_packed_module *module = &entry->stored->modules[i];
      char item[128];
      int length = snprintf(item, sizeof item, ", %.32s (%.32s", module->target, module->processor);
      int64_t channels = entry->stored->signature.channels;
      snprintf(item + length, sizeof item - (size_t)length,
               channels ? ", %" PRId64 " channels)" : ")", channels);
      if (!strstr(list.message, item)) nf_extend(&list, "%s", item);
    }
  nf_extend(text, "%s", list.message + strlen(", "));
}

static nf_status refuse(const nf_pack_search *search, const nf_request *request, const device *on,
                        nf_error *error) {
  if (!error) return NF_ERROR_UNSUPPORTED;
  nf_describe(error, "%s has no code that runs kernel '%s' %s at %" PRId64 " channels on ",
              search->first->pack->name, search->name,
              nf_direction_words[request->variant.direction], request->variant.channels);
  if (request->variant.device == NF_CPU)
    nf_extend(error, "this %s processor", nf_host_processor);
  else if (on)
    nf_extend(error, "GPU %d (%s, sm_%d)", on->index, on->machine.model,
              on->machine.gpu.architecture);
  else
    nf_extend(error, "a GPU");
  nf_extend(error, "%s. Export it with a --target that does; it holds ",
            search->allows ? " with the target asked for" : "");
  extend_with_targets(error, search);
  return NF_ERROR_UNSUPPORTED;
}

static bool has_code_for(const nf_pack_search *search, nf_device kind) {
  for (const nf_pack_entry *entry = search->first; entry; entry = search->next(search, entry))
    for (int i = 0; i < entry->stored->module_count; i++)
      if (is_for(&entry->stored->modules[i], kind)) return true;
  return false;
}

nf_status nf_pack_best(const nf_pack_search *search, const nf_request *request,
                       const nf_module **module, nf_error *error) {
  nf_pack *pack = search->first->pack;
  for (const nf_pack_entry *entry = search->first; entry; entry = search->next(search, entry)) {
    nf_status status =
        entry->listed ? NF_OK : list_modules(&pack->entries[entry - pack->entries], error);
    if (status) return status;
  }
  if (!has_code_for(search, request->variant.device)) return refuse(search, request, NULL, error);
  device *on;
  nf_status status = device_for(pack, request, &on, error);
  if (status) return status;
  for (int failed = 0; failed < 2 && !status; failed++)
    for (candidate c = {0}; (c = next_best(search, request, on, &c, failed)).score;) {
      bool damaged = false;
      nf_error reason;
      nf_status loading = load(&c, on, &damaged, &reason);
      *module = c.state->module;
      if (!loading) return NF_OK;
      if (!status || damaged) status = NF_REPORT(error, loading, "%s", reason.message);
      if (damaged) return status;
    }
  return status ? status : refuse(search, request, on, error);
}

nf_status nf_pack_try(const nf_pack_entry *entry, const nf_packed_module *module, nf_error *error) {
  const nf_module_key *key = &module->key;
  device *on;
  if (!is_for(module, key->variant.device))
    return NF_UNSUPPORTED(error, "this processor is %s", nf_host_processor);
  nf_status status = device_for(entry->pack, &(nf_request){key->variant}, &on, error);
  if (status) return status;
  if (key->features & ~on->machine.features)
    return NF_UNSUPPORTED(error, "this processor lacks the instructions");
  if (key->architecture > on->machine.gpu.architecture)
    return NF_UNSUPPORTED(error, "GPU 0 is sm_%d", on->machine.gpu.architecture);
  module_state *state = &on->modules[entry->first_module + (module - entry->stored->modules)];
  return load(&(candidate){entry, module, state}, on, &(bool){false}, error);
}
