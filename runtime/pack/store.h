// The bytes of a pack file, and what is held of one while it is open.
#ifndef NF_PACK_STORE_H
#define NF_PACK_STORE_H

#include "format.h"
#include "runtime/os/error.h"

// Opening holds a small file in memory. Of a larger one it holds the index, and reads only the
// kernels' signatures. It checks every byte of a file up to the second size, and beyond that only
// the index.
enum { NF_SMALL_PACK = 4 << 20, NF_CHECKED_PACK = 24 << 20 };

typedef struct {
  char *path;
  size_t size, index_size;
  bool whole; // if not, a kernel's modules are zeros until nf_pack_read_modules
  const nf_packed_kernel *kernels;
  nf_packed_module *modules; // of all its kernels
  int kernel_count, module_count;

  struct nf_pack_store *store;
  struct sqlite3 *database;
  struct nf_pack_rows *rows; // a list of all that were read
  char *texts;               // which take no more room here than in the index
  size_t text_size;
} nf_pack_file;

// Whether there is a file that holds something other than a pack, whole or damaged.
// Negative, with errno set, if there is one that cannot be read.
int nf_is_foreign_file(const char *path);

// Checks the header and the seal, and connects `database` to the file.
nf_status nf_pack_store_open(nf_pack_file *file, bool whole, nf_error *error);
void nf_pack_store_close(nf_pack_file *file);

// The report of an SQLite call that failed.
nf_status nf_pack_failure(const nf_pack_file *file, int result, nf_error *error);

#define NF_DAMAGED(file, format, ...)                                                              \
  NF_REFUSE(error, "%s is damaged: " format ". Copy or export it again", (file)->path, __VA_ARGS__)

#endif
