// Opens pack files as one nf_pack, and finds its kernels.
#include <stdlib.h>
#include <string.h>

#include "runtime/os/files.h"
#include "set.h"

// ---- Messages

// Those of x, and of the spec's other tensors where they differ from it.
void nf_extend_with_dtypes(nf_error *text, const nf_signature *kernel) {
  const nf_slot *x = kernel->slots;
  if (!x) return;
  nf_extend(text, "%s, %s %s", nf_layout_words[kernel->layout], x->name, nf_dtype_words[x->dtype]);
  for (const nf_slot *slot = x; slot < x + kernel->slot_count; slot++)
    if ((slot->role == NF_INPUT || slot->role == NF_OUTPUT) && slot->dtype != x->dtype)
      nf_extend(text, ", %s %s", slot->name, nf_dtype_words[slot->dtype]);
}

static void extend_with_kernels(nf_error *text, const nf_pack *pack) {
  const char *previous = NULL;
  for (int i = 0; i < pack->visible_count; i++) {
    const char *name = pack->entries[pack->visible[i]].base.signature->name;
    if (!previous || strcmp(name, previous) != 0) nf_extend(text, "%s%s", i ? ", " : "", name);
    previous = name;
  }
}

// ---- Opening

static const nf_pack_entry *next_twin(const nf_pack_search *search, const nf_pack_entry *entry) {
  (void)search;
  return entry->twin;
}

static nf_status find_module(nf_kernel *kernel, const nf_request *request, const nf_module **module,
                             nf_error *error) {
  nf_pack_search search = {(const nf_pack_entry *)kernel, next_twin, NULL, kernel->signature->name};
  return nf_pack_best(&search, request, module, error);
}

// The same kernel in several files has the modules of them all. Of different kernels that look
// alike, the first hides the rest.
static void show(nf_pack *pack, nf_pack_entry *entry) {
  for (int i = 0; i < pack->visible_count; i++) {
    nf_pack_entry *earlier = &pack->entries[pack->visible[i]];
    if (earlier->file == entry->file) break;
    if (!nf_kernels_look_alike(earlier->base.signature, entry->base.signature)) continue;
    if (nf_kernel_difference(earlier->stored, entry->stored)) return;
    while (earlier->twin) earlier = earlier->twin;
    earlier->twin = entry;
    return;
  }
  pack->visible[pack->visible_count++] = (int)(entry - pack->entries);
}

static nf_status list_kernels(nf_pack *pack, nf_error *error) {
  nf_error name = {""};
  for (int i = 0; i < pack->file_count; i++)
    nf_extend(&name, i ? ":%s" : "%s", pack->files[i].path);
  pack->name = strdup(name.message);
  pack->entries = calloc((size_t)pack->entry_count, sizeof *pack->entries);
  pack->visible = calloc((size_t)pack->entry_count, sizeof *pack->visible);
  if (!pack->name || !pack->entries || !pack->visible) return NF_NO_MEMORY(error);
  nf_pack_entry *entry = pack->entries;
  for (nf_pack_file *file = pack->files; file < pack->files + pack->file_count; file++)
    for (int i = 0; i < file->kernel_count; i++) {
      const nf_packed_kernel *stored = &file->kernels[i];
      *entry = (nf_pack_entry){
          {&stored->signature, find_module}, pack, file, stored, pack->module_count};
      entry->listed = file->whole;
      pack->module_count += stored->module_count;
      show(pack, entry++);
    }
  return NF_OK;
}

static nf_status add_file(nf_pack **result, const char *path, bool whole, nf_error *error) {
  if (!*result) *result = calloc(1, sizeof **result);
  nf_pack *pack = *result;
  nf_pack_file *files =
      pack ? realloc(pack->files, ((size_t)pack->file_count + 1) * sizeof *files) : NULL;
  if (!files) return NF_NO_MEMORY(error);
  pack->files = files;
  nf_status status = nf_pack_file_open(&files[pack->file_count], path, whole, error);
  if (!status) pack->entry_count += files[pack->file_count++].kernel_count;
  return status;
}

static nf_status finish(nf_pack **pack, nf_status status, nf_error *error) {
  if (!status && *pack) status = list_kernels(*pack, error);
  if (!status) return NF_OK;
  nf_pack_close(*pack);
  *pack = NULL;
  return status;
}

nf_status nf_pack_open_lists(nf_pack **pack, const char *const *lists, int count, nf_error *error) {
  *pack = NULL;
  nf_status status = NF_OK;
  for (int i = 0; i < count; i++)
    for (const char *rest = lists[i]; !status && rest && *(rest += strspn(rest, ":"));) {
      size_t length = strcspn(rest, ":");
      char *path = strndup(rest, length);
      status = path ? add_file(pack, path, false, error) : NF_NO_MEMORY(error);
      free(path);
      rest += length;
    }
  return finish(pack, status, error);
}

nf_status nf_pack_open_whole(nf_pack **pack, const char *path, nf_error *error) {
  *pack = NULL;
  return finish(pack, add_file(pack, path, true, error), error);
}

nf_status nf_pack_open(nf_pack **pack, const char *path, nf_error *error) {
  if (!pack) return NF_REFUSE(error, "a pack needs a place for its handle");
  *pack = NULL;
  if (path) return finish(pack, add_file(pack, path, false, error), error);
  const char *list = nf_setting("NORMFORGE_PACK");
  nf_status status = nf_pack_open_lists(pack, &list, 1, error);
  if (status || *pack) return status;
  return NF_REPORT(error, NF_ERROR_NOT_FOUND,
                   "no pack is named: give a path, or set NORMFORGE_PACK to one or more");
}

void nf_pack_close(nf_pack *pack) {
  if (!pack) return;
  nf_pack_unload(pack);
  for (int i = 0; i < pack->file_count; i++) nf_pack_file_close(&pack->files[i]);
  free(pack->files);
  free(pack->entries);
  free(pack->visible);
  free(pack->name);
  free(pack);
}

// ---- Finding kernels

static nf_kernel *visible_kernel(const nf_pack *pack, int index) {
  return &pack->entries[pack->visible[index]].base;
}

nf_kernel *nf_pack_kernel_at(nf_pack *pack, int index) {
  return pack && index >= 0 && index < pack->visible_count ? visible_kernel(pack, index) : NULL;
}

typedef struct {
  const char *name;
  const nf_layout *layout; // null: any
  const nf_tensor_dtype *dtypes;
  size_t dtype_count;
} query;

static bool is_named(const nf_kernel *kernel, const char *name) {
  return !name || strcmp(kernel->signature->name, name) == 0;
}

static bool fits(const nf_kernel *kernel, const query *wanted) {
  for (size_t i = 0; i < wanted->dtype_count; i++) {
    int slot = nf_kernel_slot(kernel, wanted->dtypes[i].tensor);
    if (slot < 0 || kernel->signature->slots[slot].dtype != wanted->dtypes[i].dtype) return false;
  }
  return !wanted->layout || *wanted->layout == kernel->signature->layout;
}

static nf_status refuse(nf_pack *pack, const char *name, int named, int fitting, nf_error *error) {
  if (!name || !named) {
    if (name)
      nf_describe(error, "%s has no kernel '%s'; it has ", pack->name, name);
    else
      nf_describe(error, "%s needs the name of a kernel; it has ", pack->name);
    extend_with_kernels(error, pack);
    return name ? NF_ERROR_NOT_FOUND : NF_ERROR_ARGUMENT;
  }
  nf_describe(error,
              fitting
                  ? "%s has several kernels '%s': give nf_pack_find the layout and dtypes of one"
                  : "%s has no kernel '%s' of that layout and those dtypes; it has one",
              pack->name, name);
  for (int i = 0, listed = 0; i < pack->visible_count; i++)
    if (is_named(visible_kernel(pack, i), name)) {
      nf_extend(error, listed++ ? "; " : " of: ");
      nf_extend_with_dtypes(error, visible_kernel(pack, i)->signature);
    }
  return fitting ? NF_ERROR_ARGUMENT : NF_ERROR_NOT_FOUND;
}

static nf_status look_up(nf_pack *pack, const query *wanted, nf_kernel **kernel, nf_error *error) {
  if (kernel) *kernel = NULL;
  if (!pack || !kernel || (wanted->dtype_count && !wanted->dtypes))
    return NF_REFUSE(error, "the pack, the place for the kernel and any dtypes may not be null");
  nf_kernel *found = NULL;
  int named = 0, fitting = 0;
  for (int i = 0; i < pack->visible_count; i++) {
    nf_kernel *each = visible_kernel(pack, i);
    if (!is_named(each, wanted->name)) continue;
    named++;
    if (fits(each, wanted) && !fitting++) found = each;
  }
  if (fitting != 1) return refuse(pack, wanted->name, named, fitting, error);
  *kernel = found;
  return NF_OK;
}

nf_status nf_pack_kernel(nf_pack *pack, const char *name, nf_kernel **kernel, nf_error *error) {
  return look_up(pack, &(query){name}, kernel, error);
}

nf_status nf_pack_find(nf_pack *pack, const char *name, nf_layout layout,
                       const nf_tensor_dtype *dtypes, size_t dtype_count, nf_kernel **kernel,
                       nf_error *error) {
  return look_up(pack, &(query){name, &layout, dtypes, dtype_count}, kernel, error);
}
