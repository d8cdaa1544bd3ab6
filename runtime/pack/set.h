// What an nf_pack is: some files, and the modules that have been loaded from them.
#ifndef NF_PACK_SET_H
#define NF_PACK_SET_H

#include <normforge/pack.h>
#include <stdatomic.h>

#include "file.h"
#include "runtime/core/module_key.h"
#include "runtime/os/lock.h"

// A kernel of one file.
typedef struct nf_pack_entry {
  nf_kernel base;
  nf_pack *pack;
  nf_pack_file *file;
  const nf_packed_kernel *stored;
  int first_module;           // among those of all the files
  struct nf_pack_entry *twin; // the same kernel in a later file
  atomic_bool listed;         // its modules have been read from the index
} nf_pack_entry;

struct nf_pack {
  char *name; // for messages
  nf_pack_file *files;
  nf_pack_entry *entries;
  int *visible; // the entries that no earlier file has one like
  int file_count, entry_count, visible_count, module_count;

  _Atomic(struct nf_pack_device *) devices; // only ever grows, so reading it takes no lock
  nf_lock loading;                          // guards the files and `damage`
  nf_error damage;                          // once any is found, no more code is loaded
};

// Opens the files of several lists with colons between, any of which may be null. Where they name
// no file, the pack is null.
nf_status nf_pack_open_lists(nf_pack **pack, const char *const *lists, int count, nf_error *error);

// One file, with every byte checked.
nf_status nf_pack_open_whole(nf_pack **pack, const char *path, nf_error *error);

// Which modules may serve a request.
typedef struct nf_pack_search {
  const nf_pack_entry *first;
  const nf_pack_entry *(*next)(const struct nf_pack_search *search, const nf_pack_entry *entry);
  bool (*allows)(const struct nf_pack_search *search, const nf_packed_module *module); // or null
  const char *name; // of the kernel, for messages
} nf_pack_search;

// The best module that loads, the earliest among equals. Takes no lock once that has been loaded.
// NF_ERROR_UNSUPPORTED means that there is none for this request and machine.
nf_status nf_pack_best(const nf_pack_search *search, const nf_request *request,
                       const nf_module **module, nf_error *error);

// Loads one module of a whole file, for GPU 0 if it is CUDA's. NF_ERROR_UNSUPPORTED: this machine
// cannot run it.
nf_status nf_pack_try(const nf_pack_entry *entry, const nf_packed_module *module, nf_error *error);

// What the index says of a module that a plan got; null if it came from elsewhere.
const nf_packed_module *nf_pack_origin(const nf_pack *pack, const nf_module *module);

void nf_pack_unload(nf_pack *pack);

// Adds a kernel's layout and dtypes to a message, as nf_extend does.
void nf_extend_with_dtypes(nf_error *text, const nf_signature *kernel);

// A copy of a stored CPU module's tables, in which the fields that are newer than `stored` have
// their defaults. It points into the same image, and is one allocation, for `free`. Null when
// memory is short.
nf_module *nf_upgrade_module(const nf_module *stored);

#endif
