// One pack file: its checked index in memory, and the way to its code.
#ifndef NF_CORE_PACK_FILE_H
#define NF_CORE_PACK_FILE_H

#include "error.h"
#include "pack_format.h"

// A file up to this size is read and checked whole when it is opened. Of a larger one only the
// index is, and each module's code when it is read.
enum { NF_SMALL_PACK = 4 << 20 };

typedef struct {
  char *path;
  size_t size, index_size;
  const nf_packed_kernel *kernels;
  const nf_packed_module *modules; // of all its kernels
  int kernel_count, module_count;

  struct nf_pack_store *store;
  struct sqlite3 *database;
  void *rows[NF_TABLE_COUNT];
  char *texts;
} nf_pack_file;

// With `whole`, every byte is checked whatever the size. On failure there is nothing to close.
nf_status nf_pack_file_open(nf_pack_file *file, const char *path, bool whole, nf_error *error);
void nf_pack_file_close(nf_pack_file *file);

// Gives only code that matches its checksums. Calls on one file must not overlap.
nf_status nf_pack_file_code(const nf_pack_file *file, const nf_packed_module *module,
                            nf_packed_code *code, nf_error *error);

// SQLite's own check of its structure.
nf_status nf_pack_file_check(const nf_pack_file *file, nf_error *error);

// ---- The steps of opening

// Checks the header and the seal, and connects `database` to the file.
nf_status nf_pack_store_open(nf_pack_file *file, bool whole, nf_error *error);
void nf_pack_store_close(nf_pack_file *file);

// Reads and validates the tables.
nf_status nf_pack_read_index(nf_pack_file *file, nf_error *error);

// The report of an SQLite call that failed.
nf_status nf_pack_failure(const nf_pack_file *file, int result, nf_error *error);

#define NF_DAMAGED(file, format, ...)                                                              \
  NF_REPORT(error, NF_ERROR_ARGUMENT, "%s is damaged: " format ". Copy or export it again",        \
            (file)->path, __VA_ARGS__)
#define NF_NO_MEMORY() NF_REPORT(error, NF_ERROR_MEMORY, "out of memory")

#endif
