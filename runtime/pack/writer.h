// Writing a pack file: of some modules, or of other packs.
#ifndef NF_PACK_WRITER_H
#define NF_PACK_WRITER_H

#include "format.h"

typedef struct {
  const char *origin;             // the spec or the pack, for messages
  const nf_packed_kernel *kernel; // its own list of modules is ignored
  nf_packed_module module;
  nf_packed_code code;
} nf_pack_item;

// Sorts the items, and refuses different kernels that no look-up could tell apart.
nf_status nf_arrange_pack(nf_pack_item *items, int count, nf_error *error);

// The bytes do not depend on the order of the items, nor on repeats among them. On failure
// whatever was at `path` is untouched.
nf_status nf_write_pack(const char *path, nf_pack_item *items, int count, nf_error *error);

// Whether nf_write_pack is likely to succeed there: worth knowing before a long compile.
nf_status nf_check_pack_path(const char *path, nf_error *error);

// Makes one pack of several. `path` may be one of the inputs.
nf_status nf_merge_packs(const char *path, const char *const *inputs, int count, nf_error *error);

#endif
