// One pack file: its checked index in memory, and the way to its code.
#ifndef NF_PACK_FILE_H
#define NF_PACK_FILE_H

#include "store.h"

// With `whole`, every byte is checked whatever the size. On failure there is nothing to close.
nf_status nf_pack_file_open(nf_pack_file *file, const char *path, bool whole, nf_error *error);
void nf_pack_file_close(nf_pack_file *file);

// ---- Calls on one file must not overlap.

// Once for each kernel of a file that is not `whole`.
nf_status nf_pack_read_modules(nf_pack_file *file, const nf_packed_kernel *kernel, nf_error *error);

// Gives only code that matches its checksums.
nf_status nf_pack_file_code(const nf_pack_file *file, const nf_packed_module *module,
                            nf_packed_code *code, nf_error *error);

// SQLite's own check of its structure, and the checksums of all the code.
nf_status nf_pack_file_check(const nf_pack_file *file, nf_error *error);

#endif
