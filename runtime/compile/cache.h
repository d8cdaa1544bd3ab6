// The disk cache: one checksummed file for each key, in a folder private to the user. It takes no
// locks, so any number of processes may share it and any of them may die at any moment.
#ifndef NF_COMPILE_CACHE_H
#define NF_COMPILE_CACHE_H

#include <limits.h>
#include <normforge/normforge.h>

#include "entry.h"

typedef struct {
  char folder[PATH_MAX]; // absolute; empty if nothing names one
  bool in_shared_folder; // others can write to its parent, which is the folder that was named
  int64_t limit;         // bytes of entries
  int64_t record_limit;  // tuning records
} nf_cache;

// Chooses `folder`; if that is null, $NORMFORGE_CACHE, then normforge under $XDG_CACHE_HOME or
// ~/.cache. If others can write to that folder, as they can to a mounted volume, the cache is the
// folder user-UID inside it. Changes no file.
void nf_cache_init(nf_cache *cache, const char *folder);

// The folder's descriptor, for the caller to close, if the folder can be trusted.
nf_status nf_cache_open(const nf_cache *cache, bool create, int *folder, nf_error *error);

// Whether entries can be stored and, if not, why. Creates the folder.
nf_status nf_cache_check(const nf_cache *cache, nf_error *error);

// NF_ERROR_NOT_FOUND is a plain miss; any other failure deserves a warning. The caller frees
// *bytes.
nf_status nf_cache_read(const nf_cache *cache, nf_cache_key key, void **bytes, size_t *size,
                        nf_error *error);

// Publishes an entry, then removes the least recently used ones that exceed the limit.
nf_status nf_cache_write(const nf_cache *cache, nf_cache_key key, const void *bytes, size_t size,
                         nf_error *error);

// ---- Upkeep. These see only files named as the cache names them. A missing folder is empty.

typedef struct {
  int64_t files, bytes;
} nf_cache_tally;

nf_status nf_cache_count(const nf_cache *cache, nf_cache_tally *entries, nf_error *error);

// Removes damaged entries, abandoned temporaries and the oldest entries that exceed the limit.
nf_status nf_cache_prune(const nf_cache *cache, nf_cache_tally *removed, nf_error *error);

nf_status nf_cache_clear(const nf_cache *cache, nf_cache_tally *removed, nf_error *error);

#endif
