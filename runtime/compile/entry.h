// One file of the cache: its name and its format. `folder` is the descriptor of the open cache.
#ifndef NF_COMPILE_ENTRY_H
#define NF_COMPILE_ENTRY_H

#include <stdbool.h>
#include <stddef.h>

// Start from zero and add each thing that the entry depends on.
typedef struct {
  unsigned char bytes[16];
} nf_cache_key;

void nf_cache_key_add(nf_cache_key *key, const void *bytes, size_t size);

typedef struct {
  char text[64];
} nf_entry_name;

typedef enum { NF_FILE_FOREIGN, NF_FILE_ENTRY, NF_FILE_TEMPORARY } nf_file_kind;

nf_entry_name nf_entry_name_of(nf_cache_key key);
nf_file_kind nf_file_kind_of(const char *name);

// The payload, for the caller to free, or null with the reason in errno: EBADMSG if it is damaged,
// and EPERM if others can write to it.
void *nf_entry_read(int folder, const nf_entry_name *name, size_t *size);

// Readers see the whole entry or none of it. On failure the reason is in errno.
bool nf_entry_write(int folder, const nf_entry_name *name, const void *payload, size_t size);

// The same for a plain file at `path` within the folder. `name` only names its temporary.
bool nf_publish_text(int folder, const nf_entry_name *name, const char *path, const char *text);

#endif
