// See format.h. The names of tables, columns and words here are format 1, and are kept for
// good. normforge/fields.h has the columns of a CUDA module's own tables.
#include "format.h"

#include <elf.h>
#include <math.h>
#include <normforge/fields.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void nf_packed_code_free(nf_packed_code *code) {
  free(code->binary);
  free(code->ptx);
  *code = (nf_packed_code){0};
}

// ---- Tables

const char *const nf_dtype_words[] = {"f32", "f16", "bf16", "f8e4m3", "f8e5m2", "i8",
                                      "u64", "i32", "i64",  "f8e8m0", "f4e2m1", NULL};
const char *const nf_layout_words[] = {"channels_last", "channels_first", NULL};
const char *const nf_direction_words[] = {"forward", "backward", NULL};
static const char *const device_words[] = {"cpu", "cuda", NULL};
const char *const nf_role_words[] = {"input",          "output", "statistic", "output_gradient",
                                     "input_gradient", "scalar", "state",     NULL};

_Static_assert(sizeof(nf_dtype) == sizeof(int32_t), "enums are read and written as int32_t");

// ROW is the struct of the table being defined.
#define KIND_OF(field)                                                                             \
  _Generic(((ROW *)0)->field, const char *: NF_COLUMN_TEXT, float: NF_COLUMN_FLOAT, int64_t: NF_COLUMN_INT64, uint64_t: NF_COLUMN_INT64, default: NF_COLUMN_INT32)
#define INTEGER(name, field, low, high)                                                            \
  { name, offsetof(ROW, field), KIND_OF(field), low, high }
#define FLAG(name, field) INTEGER(name, field, 0, 1)
#define AXES(name, field) INTEGER(name, field, 0, NF_ALL_AXES)
#define MASK(name, field) INTEGER(name, field, INT64_MIN, INT64_MAX)
#define VALUE(name, field) INTEGER(name, field, 0, 0) // a text or a float, which has no range
#define WORD(name, field, list)                                                                    \
  { name, offsetof(ROW, field), NF_COLUMN_WORD, .words = (list) }

enum { MAX_COUNT = 1 << 24 };

#define ROW nf_packed_kernel
static const nf_column kernel_columns[] = {
    VALUE("name", signature.name),
    VALUE("identity", identity),
    WORD("layout", signature.layout, nf_layout_words),
    FLAG("backward", signature.backward),
    INTEGER("channels", signature.channels, 0, INT64_MAX),
    INTEGER("group_count", signature.groups, 1, INT64_MAX),
    INTEGER("module_count", module_count, 1, MAX_COUNT),
    INTEGER("abi_version", abi_version, 1, INT32_MAX),
    {"meaning", offsetof(ROW, meaning), NF_COLUMN_TEXT, .fallback = "''"},
    {0},
};
#undef ROW

static bool is_scalar(const void *slot) { return ((const nf_slot *)slot)->role == NF_SCALAR; }
static bool is_tensor(const void *slot) { return !is_scalar(slot); }

#define ROW nf_slot
static const nf_column slot_columns[] = {
    VALUE("name", name),
    WORD("role", role, nf_role_words),
    WORD("dtype", dtype, nf_dtype_words),
    AXES("axes", axes),
    FLAG("optional", optional),
    INTEGER("primal", primal, -1, NF_MAX_SLOTS - 1),
    VALUE("value", value),
    {"low", offsetof(ROW, low), NF_COLUMN_FLOAT, .applies = is_scalar},
    {"high", offsetof(ROW, high), NF_COLUMN_FLOAT, .applies = is_scalar},
    {"packing", offsetof(ROW, packing), NF_COLUMN_INT32, 0, 2 * NF_INDEXED - 1, NULL, "0",
     is_tensor},
    {"span", offsetof(ROW, span), NF_COLUMN_INT32, 0, MAX_COUNT, NULL, "0", is_tensor},
    {0},
};
#undef ROW

#define ROW nf_packed_module
static const nf_column module_columns[] = {
    INTEGER("abi_version", abi_version, 1, INT32_MAX),
    WORD("device", key.variant.device, device_words),
    VALUE("processor", processor),
    VALUE("target", target),
    INTEGER("features", key.features, 0, INT32_MAX),
    INTEGER("architecture", key.architecture, 0, MAX_COUNT),
    WORD("direction", key.variant.direction, nf_direction_words),
    INTEGER("channels", key.variant.channels, 0, INT64_MAX),
    MASK("absent", key.variant.absent),
    MASK("accumulate", key.variant.accumulate),
    MASK("flexible", key.variant.flexible),
    INTEGER("tuned_rows", key.tuning.rows, 0, INT64_MAX),
    INTEGER("tuned_threads", key.tuning.threads, 0, INT32_MAX),
    VALUE("tuned_model", key.tuning.model),
    VALUE("schedule", schedule),
    VALUE("symbol", symbol),
    INTEGER("size", size, 1, INT32_MAX),
    VALUE("checksum", checksum),
    VALUE("ptx_checksum", ptx_checksum),
    {0},
};
#undef ROW

#define COLUMN(member, name, kind, low, high, since, fallback)                                     \
  {name, offsetof(ROW, member), KIND_OF(member), low, high, NULL, (since) > 1 ? #fallback : NULL},

#define ROW nf_module
static const nf_column launch_columns[] = {NF_MODULE_FIELDS(COLUMN){0}};
#undef ROW

#define ROW nf_buffer_shape
static const nf_column buffer_columns[] = {NF_BUFFER_FIELDS(COLUMN){0}};
#undef ROW

#define ROW nf_phase
static const nf_column phase_columns[] = {NF_PHASE_FIELDS(COLUMN){0}};
#undef ROW

const nf_table nf_pack_tables[NF_TABLE_COUNT] = {
    {"kernel", NULL, sizeof(nf_packed_kernel), kernel_columns},
    {"slot", "kernel", sizeof(nf_slot), slot_columns},
    {"module", "kernel", sizeof(nf_packed_module), module_columns},
    {"launch", "module", sizeof(nf_module), launch_columns},
    {"buffer", "module", sizeof(nf_buffer_shape), buffer_columns},
    {"phase", "module", sizeof(nf_phase), phase_columns},
};

void nf_list_columns(const nf_table *table, char list[NF_COLUMN_LIST_SIZE]) {
  char *end = stpcpy(list, table->owner ? table->owner : "");
  for (const nf_column *column = table->columns; column->name; column++)
    end = stpcpy(end == list ? end : stpcpy(end, ", "), column->name);
}

// ---- Checksums

void nf_pack_hash(const void *bytes, size_t size, unsigned char hash[16]) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes, size));
  memcpy(hash, canonical.digest, sizeof canonical.digest);
}

void nf_pack_checksum(const void *bytes, size_t size, char text[NF_CHECKSUM_SIZE]) {
  unsigned char hash[16];
  nf_pack_hash(bytes, size, hash);
  for (size_t i = 0; i < sizeof hash; i++) snprintf(text + 2 * i, 3, "%02x", hash[i]);
}

void nf_seal_pack(unsigned char *bytes, size_t size, size_t index_size) {
  nf_seal *seal = (nf_seal *)(bytes + NF_SEAL_START);
  *seal = (nf_seal){0};
  for (int i = 0; i < 8; i++) {
    seal->file_size[i] = (unsigned char)((uint64_t)size >> (56 - 8 * i));
    seal->index_size[i] = (unsigned char)((uint64_t)index_size >> (56 - 8 * i));
  }
  nf_pack_hash(bytes + index_size, size - index_size, seal->code_hash);
  nf_pack_hash(bytes, index_size, seal->index_hash);
}

// ---- Telling kernels and code apart

bool nf_kernels_look_alike(const nf_signature *a, const nf_signature *b) {
  if (strcmp(a->name, b->name) != 0 || a->layout != b->layout) return false;
  for (const nf_slot *one = a->slots; one < a->slots + a->slot_count; one++)
    for (const nf_slot *other = b->slots; other < b->slots + b->slot_count; other++)
      if (one->dtype != other->dtype && strcmp(one->name, other->name) == 0) return false;
  return true;
}

bool nf_compute_alike(const nf_packed_kernel *a, const nf_packed_kernel *b) {
  return (*a->meaning && *b->meaning ? strcmp(a->meaning, b->meaning)
                                     : strcmp(a->identity, b->identity)) == 0;
}

bool nf_same_slots(const nf_signature *a, const nf_signature *b) {
  if (a->slot_count != b->slot_count) return false;
  for (int i = 0; i < a->slot_count; i++) {
    const nf_slot *one = &a->slots[i], *other = &b->slots[i];
    if (strcmp(one->name, other->name) != 0 || one->role != other->role ||
        one->dtype != other->dtype || one->axes != other->axes ||
        !one->optional != !other->optional || one->primal != other->primal ||
        nf_packing_of(one) != nf_packing_of(other) ||
        (nf_packing_of(one) && one->span != other->span))
      return false;
  }
  return true;
}

const char *nf_kernel_difference(const nf_packed_kernel *a, const nf_packed_kernel *b) {
  const nf_signature *one = &a->signature, *other = &b->signature;
  if (!nf_compute_alike(a, b)) return "what they compute";
  if (one->channels != other->channels) return "their channels";
  if (one->backward != other->backward) return "having a backward pass";
  if (!nf_same_slots(one, other)) return "their gradients";
  for (int i = 0; i < one->slot_count; i++) {
    float value = one->slots[i].value, other_value = other->slots[i].value;
    if (value != other_value && !(isnan(value) && isnan(other_value)))
      return "the default of a scalar, such as eps";
  }
  return NULL;
}

const char *nf_processor_of(const void *object, size_t size) {
  Elf64_Ehdr header;
  if (size < sizeof header) return NULL;
  memcpy(&header, object, sizeof header);
  if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_type != ET_DYN)
    return NULL;
  return header.e_machine == EM_X86_64    ? "x86_64"
         : header.e_machine == EM_AARCH64 ? "aarch64"
                                          : NULL;
}

#if defined __x86_64__
const char nf_host_processor[] = "x86_64";
#elif defined __aarch64__
const char nf_host_processor[] = "aarch64";
#else
const char nf_host_processor[] = "another processor";
#endif
