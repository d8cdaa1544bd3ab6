// The pack format, as the reader and the writer share it. docs/formats.md describes it.
#ifndef NF_PACK_FORMAT_H
#define NF_PACK_FORMAT_H

#include <normforge/abi.h>
#include <normforge/normforge.h>

#include "runtime/core/module_key.h"

enum { NF_PACK_FORMAT = 1, NF_PACK_APPLICATION = 0x4e46504b, NF_PACK_PAGE = 4096 };

// ---- What a pack holds

typedef struct {
  int32_t abi_version;
  const char *processor; // "x86_64", "aarch64" or "cuda"
  const char *target, *schedule, *symbol;
  nf_module_key key;
  int64_t size; // of the shared object or the CUBIN
  const char *checksum, *ptx_checksum;
  const nf_module *tables; // CUDA only
} nf_packed_module;

typedef struct {
  nf_signature signature;
  const char *identity, *meaning; // see compile/identity.h. Release 0.1.0 left the meaning empty
  const nf_packed_module *modules;
  int32_t module_count;
  int32_t abi_version; // the newest among its modules
} nf_packed_kernel;

// A module's code, which the index only refers to.
typedef struct {
  void *binary;
  size_t size;
  char *ptx; // null for a CPU
} nf_packed_code;

void nf_packed_code_free(nf_packed_code *code);

// ---- The tables of the index. Each has an `id` from 1, and all but the first their owner's id.

typedef enum {
  NF_COLUMN_INT32,
  NF_COLUMN_INT64,
  NF_COLUMN_FLOAT,
  NF_COLUMN_TEXT,
  NF_COLUMN_WORD, // an enum, stored by name
} nf_column_kind;

typedef struct {
  const char *name;
  size_t offset; // within the row's struct
  nf_column_kind kind;
  int64_t low, high;
  const char *const *words;
  const char *fallback; // as SQL, if an earlier release's pack lacks the column; otherwise null
  // For the members of a union: whether a row has this one. If not, it is stored as 0 and not read.
  bool (*applies)(const void *row);
} nf_column;

typedef struct {
  const char *name, *owner;
  size_t row_size;
  const nf_column *columns; // ends with a null name
} nf_table;

typedef enum {
  NF_KERNEL_TABLE, // nf_packed_kernel
  NF_SLOT_TABLE,   // nf_slot
  NF_MODULE_TABLE, // nf_packed_module
  NF_LAUNCH_TABLE, // nf_module
  NF_BUFFER_TABLE, // nf_buffer_shape
  NF_PHASE_TABLE,  // nf_phase
  NF_TABLE_COUNT,
} nf_table_index;

extern const nf_table nf_pack_tables[NF_TABLE_COUNT];
extern const char *const nf_dtype_words[], *const nf_layout_words[], *const nf_direction_words[];
extern const char *const nf_role_words[];

// The table's columns, with commas between.
enum { NF_COLUMN_LIST_SIZE = 512 };
void nf_list_columns(const nf_table *table, char list[NF_COLUMN_LIST_SIZE]);

// ---- The seal: the one row of the first table, which SQLite puts at the end of page 2. So it is
// checked before SQLite sees the file. The index is the pages that come before any code.

typedef struct {
  unsigned char file_size[8], index_size[8]; // big-endian
  unsigned char code_hash[16];               // of all that follows the index
  unsigned char index_hash[16];              // of the index, with zeros here
} nf_seal;

enum { NF_SEAL_END = 2 * NF_PACK_PAGE, NF_SEAL_START = NF_SEAL_END - sizeof(nf_seal) };

// Fills in the seal of a whole file.
void nf_seal_pack(unsigned char *bytes, size_t size, size_t index_size);

// XXH3-128, as bytes and as hexadecimal digits.
void nf_pack_hash(const void *bytes, size_t size, unsigned char hash[16]);
enum { NF_CHECKSUM_SIZE = 33 };
void nf_pack_checksum(const void *bytes, size_t size, char text[NF_CHECKSUM_SIZE]);

// ---- Telling kernels and code apart

// Whether no look-up tells them apart: they share a name, a layout, and the dtype of each tensor
// that both have.
bool nf_kernels_look_alike(const nf_signature *a, const nf_signature *b);

// By their meanings, or by their identities if one has no meaning.
bool nf_compute_alike(const nf_packed_kernel *a, const nf_packed_kernel *b);

// Whether arguments for one suit the other. The scalars' defaults may differ.
bool nf_same_slots(const nf_signature *a, const nf_signature *b);

// Null if two that look alike are the same kernel. Otherwise what differs, as in "their widths".
const char *nf_kernel_difference(const nf_packed_kernel *a, const nf_packed_kernel *b);

// The family that a shared object is for, or null if it is none that normforge knows.
const char *nf_processor_of(const void *object, size_t size);
extern const char nf_host_processor[];

#endif
