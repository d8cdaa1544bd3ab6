// See writer.h. The database is built in memory, in one order, and sealed before it is saved.
#include "writer.h"

#include <errno.h>
#include <libgen.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file.h"
#include "runtime/os/files.h"
#include "runtime/os/forks.h"

// ---- Order

#define COMPARE(a, b)                                                                              \
  if ((a) != (b)) return (a) < (b) ? -1 : 1
#define COMPARE_TEXT(a, b) COMPARE(strcmp(a, b), 0)

static int compare_kernels(const nf_packed_kernel *a, const nf_packed_kernel *b) {
  const nf_signature *one = &a->signature, *other = &b->signature;
  COMPARE_TEXT(one->name, other->name);
  COMPARE(one->layout, other->layout);
  for (int i = 0; i < one->slot_count && i < other->slot_count; i++)
    COMPARE(one->slots[i].dtype, other->slots[i].dtype);
  COMPARE(one->slot_count, other->slot_count);
  return nf_compute_alike(a, b) ? 0 : strcmp(a->identity, b->identity);
}

// 0 if the two are for the very same use, so that a pack needs only one.
static int compare_uses(const nf_pack_item *a, const nf_pack_item *b) {
  const nf_module_key *one = &a->module.key, *other = &b->module.key;
  COMPARE(compare_kernels(a->kernel, b->kernel), 0);
  COMPARE_TEXT(a->module.processor, b->module.processor);
  COMPARE_TEXT(a->module.target, b->module.target);
  COMPARE(one->variant.direction, other->variant.direction);
  COMPARE(other->variant.flexible, one->variant.flexible);
  COMPARE(one->variant.channels, other->variant.channels);
  COMPARE(one->variant.absent, other->variant.absent);
  COMPARE(one->variant.accumulate, other->variant.accumulate);
  COMPARE_TEXT(one->tuning.model, other->tuning.model);
  COMPARE(one->tuning.threads, other->tuning.threads);
  COMPARE(one->tuning.rows, other->tuning.rows);
  COMPARE(other->features, one->features);
  COMPARE(b->module.abi_version, a->module.abi_version);
  return 0;
}

static int compare_items(const void *first, const void *second) {
  const nf_pack_item *a = first, *b = second;
  COMPARE(compare_uses(a, b), 0);
  COMPARE_TEXT(a->module.schedule, b->module.schedule);
  COMPARE_TEXT(a->module.checksum, b->module.checksum);
  COMPARE_TEXT(a->module.ptx_checksum, b->module.ptx_checksum);
  return strcmp(a->origin, b->origin);
}

nf_status nf_arrange_pack(nf_pack_item *items, int count, nf_error *error) {
  qsort(items, (size_t)count, sizeof *items, compare_items);
  for (const nf_pack_item *a = items; a < items + count; a++) {
    const nf_signature *kernel = &a->kernel->signature;
    if (a > items && a[-1].kernel == a->kernel) continue;
    for (const nf_pack_item *b = a + 1;
         b < items + count && strcmp(b->kernel->signature.name, kernel->name) == 0; b++) {
      if (b->kernel == b[-1].kernel || !nf_kernels_look_alike(kernel, &b->kernel->signature))
        continue;
      const char *difference = nf_kernel_difference(a->kernel, b->kernel);
      if (difference)
        return NF_REFUSE(error,
                         "%s and %s each have a kernel '%s' with the same dtypes and layout, but "
                         "the two differ in %s. Rename one, or keep them in separate packs",
                         a->origin, b->origin, kernel->name, difference);
    }
  }
  return NF_OK;
}

// ---- The database. After the first failure each step does nothing.

typedef struct {
  sqlite3 *database;
  sqlite3_stmt *inserts[NF_TABLE_COUNT];
  int result;
} writer;

static void execute(writer *w, const char *text) {
  if (!w->result) w->result = sqlite3_exec(w->database, text, NULL, NULL, NULL);
}

static sqlite3_stmt *prepare(writer *w, const char *text) {
  sqlite3_stmt *statement = NULL;
  if (!w->result) w->result = sqlite3_prepare_v2(w->database, text, -1, &statement, NULL);
  return statement;
}

static void step(writer *w, sqlite3_stmt *statement) {
  if (w->result) return;
  sqlite3_step(statement);
  w->result = sqlite3_reset(statement);
}

// Columns have no type, since SQLite would store the REAL -0.0 as 0.
static void create_table(writer *w, nf_table_index which) {
  const nf_table *table = &nf_pack_tables[which];
  char columns[NF_COLUMN_LIST_SIZE], text[2 * NF_COLUMN_LIST_SIZE];
  nf_list_columns(table, columns);
  snprintf(text, sizeof text, "CREATE TABLE %s (id INTEGER PRIMARY KEY, %s)", table->name, columns);
  execute(w, text);
  snprintf(text, sizeof text, "CREATE INDEX %s_by_module ON %s (module)", table->name, table->name);
  if (which > NF_MODULE_TABLE) execute(w, text);
  char *end = text + snprintf(text, sizeof text, "INSERT INTO %s VALUES (NULL, ?", table->name);
  for (const char *comma = columns; (comma = strchr(comma, ',')); comma++) end = stpcpy(end, ", ?");
  stpcpy(end, ")");
  w->inserts[which] = prepare(w, text);
}

static void create_tables(writer *w) {
  char text[400];
  snprintf(text, sizeof text,
           "PRAGMA page_size = %d; PRAGMA auto_vacuum = NONE; PRAGMA secure_delete = ON; "
           "PRAGMA encoding = 'UTF-8'; BEGIN; PRAGMA application_id = %d; "
           "PRAGMA user_version = %d; CREATE TABLE seal (bytes); "
           "INSERT INTO seal VALUES (zeroblob(%zu))",
           NF_PACK_PAGE, NF_PACK_APPLICATION, NF_PACK_FORMAT, sizeof(nf_seal));
  execute(w, text);
  for (int which = 0; which < NF_TABLE_COUNT; which++) create_table(w, (nf_table_index)which);
  execute(w, "CREATE TABLE code (module INTEGER PRIMARY KEY, binary, ptx)");
}

static int bind(sqlite3_stmt *statement, int at, const nf_column *column, const char *row) {
  if (column->applies && !column->applies(row)) return sqlite3_bind_int(statement, at, 0);
  const void *field = row + column->offset;
  switch (column->kind) {
  case NF_COLUMN_INT32: return sqlite3_bind_int(statement, at, *(const int32_t *)field);
  case NF_COLUMN_INT64: return sqlite3_bind_int64(statement, at, *(const int64_t *)field);
  case NF_COLUMN_FLOAT: return sqlite3_bind_double(statement, at, *(const float *)field);
  case NF_COLUMN_TEXT:
    return sqlite3_bind_text(statement, at, *(const char *const *)field, -1, SQLITE_STATIC);
  default:
    return sqlite3_bind_text(statement, at, column->words[*(const uint32_t *)field], -1,
                             SQLITE_STATIC);
  }
}

// Gives the id of the last row.
static int64_t insert(writer *w, nf_table_index which, int64_t owner, const void *rows, int count) {
  const nf_table *table = &nf_pack_tables[which];
  for (int i = 0; !w->result && i < count; i++) {
    const char *row = (const char *)rows + (size_t)i * table->row_size;
    int at = 1;
    if (table->owner) w->result = sqlite3_bind_int64(w->inserts[which], at++, owner);
    for (const nf_column *column = table->columns; !w->result && column->name; column++)
      w->result = bind(w->inserts[which], at++, column, row);
    step(w, w->inserts[which]);
  }
  return w->result ? 0 : sqlite3_last_insert_rowid(w->database);
}

static bool is_repeat(const nf_pack_item *items, int index) {
  return index && compare_uses(&items[index - 1], &items[index]) == 0;
}

// Of the kernel whose items start there.
static int64_t insert_kernel(writer *w, const nf_pack_item *items, int count) {
  nf_packed_kernel row = {items->kernel->signature, items->kernel->identity, ""};
  for (int i = 0; i < count && compare_kernels(items->kernel, items[i].kernel) == 0; i++) {
    row.module_count += !is_repeat(items, i);
    if (*items[i].kernel->meaning) row.meaning = items[i].kernel->meaning;
    if (items[i].module.abi_version > row.abi_version)
      row.abi_version = items[i].module.abi_version;
  }
  int64_t id = insert(w, NF_KERNEL_TABLE, 0, &row, 1);
  insert(w, NF_SLOT_TABLE, id, row.signature.slots, row.signature.slot_count);
  return id;
}

static void insert_index(writer *w, const nf_pack_item *items, int count) {
  int64_t kernel = 0;
  for (int i = 0; i < count; i++) {
    if (is_repeat(items, i)) continue;
    if (!i || compare_kernels(items[i - 1].kernel, items[i].kernel))
      kernel = insert_kernel(w, items + i, count - i);
    int64_t module = insert(w, NF_MODULE_TABLE, kernel, &items[i].module, 1);
    const nf_module *tables = items[i].module.tables;
    if (!tables) continue;
    insert(w, NF_LAUNCH_TABLE, module, tables, 1);
    insert(w, NF_BUFFER_TABLE, module, tables->buffers, tables->buffer_count);
    insert(w, NF_PHASE_TABLE, module, tables->phases, tables->phase_count);
  }
}

static void insert_code(writer *w, const nf_pack_item *items, int count) {
  sqlite3_stmt *statement = prepare(w, "INSERT INTO code VALUES (NULL, ?, ?)");
  for (int i = 0; !w->result && i < count; i++) {
    const nf_packed_code *code = &items[i].code;
    if (is_repeat(items, i)) continue;
    w->result = sqlite3_bind_blob64(statement, 1, code->binary, code->size, SQLITE_STATIC);
    if (!w->result) w->result = sqlite3_bind_text(statement, 2, code->ptx, -1, SQLITE_STATIC);
    step(w, statement);
  }
  sqlite3_finalize(statement);
}

static size_t size_so_far(writer *w) {
  sqlite3_stmt *query = prepare(w, "PRAGMA page_count");
  int64_t pages = query && sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int64(query, 0) : 0;
  int result = sqlite3_finalize(query);
  if (!w->result) w->result = result;
  return (size_t)pages * NF_PACK_PAGE;
}

// The caller gives *bytes to sqlite3_free.
static int serialise(const nf_pack_item *items, int count, unsigned char **bytes, size_t *size) {
  writer w = {0};
  w.result = sqlite3_open_v2(":memory:", &w.database, SQLITE_OPEN_READWRITE, NULL);
  create_tables(&w);
  insert_index(&w, items, count);
  size_t index_size = size_so_far(&w);
  insert_code(&w, items, count);
  execute(&w, "COMMIT");
  sqlite3_int64 total = 0;
  *bytes = w.result ? NULL : sqlite3_serialize(w.database, "main", &total, 0);
  *size = (size_t)total;
  if (*bytes) nf_seal_pack(*bytes, *size, index_size);
  for (int which = 0; which < NF_TABLE_COUNT; which++) sqlite3_finalize(w.inserts[which]);
  sqlite3_close(w.database);
  return w.result || *bytes ? w.result : SQLITE_NOMEM;
}

// ---- The file

static nf_status cannot_write(const char *path, const char *reason, nf_error *error) {
  return NF_REPORT(error, NF_ERROR_SYSTEM, "cannot write %s: %s", path, reason);
}

// A link is followed, so that it stays a link.
static nf_status resolve(const char *path, char real[PATH_MAX], nf_error *error) {
  struct stat facts;
  char folder[PATH_MAX];
  if (!realpath(path, real) && (errno != ENOENT || !nf_format_path(real, "%s", path)))
    return cannot_write(path, strerror(errno), error);
  if (stat(real, &facts) == 0 && !S_ISREG(facts.st_mode))
    return cannot_write(path, S_ISDIR(facts.st_mode) ? "it is a folder" : "it is no regular file",
                        error);
  int foreign = nf_is_foreign_file(real);
  if (foreign < 0) return cannot_write(path, strerror(errno), error);
  if (foreign)
    return cannot_write(path, "it is no pack, and would be lost. Remove it, or give another name",
                        error);
  if (!nf_format_path(folder, "%s", real) || access(dirname(folder), W_OK | X_OK) != 0)
    return cannot_write(path, strerror(errno), error);
  return NF_OK;
}

nf_status nf_check_pack_path(const char *path, nf_error *error) {
  return resolve(path, (char[PATH_MAX]){0}, error);
}

// What was written is read back before it replaces anything.
static nf_status save(const char *path, const void *bytes, size_t size, nf_error *error) {
  char real[PATH_MAX], aside[PATH_MAX];
  nf_status status = resolve(path, real, error);
  if (status) return status;
  nf_tidy_beside(real);
  int file = nf_create_beside(aside, real, 0666);
  if (file < 0) return cannot_write(path, strerror(errno), error);
  struct stat old;
  if (stat(real, &old) == 0) fchmod(file, old.st_mode & 0777);
  nf_pack_file written;
  if (!nf_close_written(file, nf_write_all(file, 0, bytes, size) && fsync(file) == 0))
    status = cannot_write(path, strerror(errno), error);
  else if (!(status = nf_pack_file_open(&written, aside, true, error)))
    nf_pack_file_close(&written);
  if (!status && rename(aside, real) != 0) status = cannot_write(path, strerror(errno), error);
  if (status) unlink(aside);
  return status;
}

nf_status nf_write_pack(const char *path, nf_pack_item *items, int count, nf_error *error) {
  nf_status status = nf_arrange_pack(items, count, error);
  if (status) return status;
  unsigned char *bytes;
  size_t size;
  nf_delay_forks();
  int result = serialise(items, count, &bytes, &size);
  nf_allow_forks();
  if (result == SQLITE_NOMEM) return NF_NO_MEMORY(error);
  status =
      result ? cannot_write(path, sqlite3_errstr(result), error) : save(path, bytes, size, error);
  nf_delay_forks();
  sqlite3_free(bytes);
  nf_allow_forks();
  return status;
}

// ---- Merging

static nf_status add_items(const nf_pack_file *file, nf_pack_item *items, int *count,
                           nf_error *error) {
  nf_status status = NF_OK;
  for (const nf_packed_kernel *kernel = file->kernels; kernel < file->kernels + file->kernel_count;
       kernel++)
    for (int i = 0; !status && i < kernel->module_count; i++) {
      nf_pack_item *item = &items[(*count)++];
      *item = (nf_pack_item){file->path, kernel, kernel->modules[i]};
      status = nf_pack_file_code(file, &kernel->modules[i], &item->code, error);
    }
  return status;
}

static nf_status merge_files(const char *path, const nf_pack_file *files, int file_count,
                             nf_error *error) {
  size_t room = 1;
  for (int i = 0; i < file_count; i++) room += (size_t)files[i].module_count;
  nf_pack_item *items = calloc(room, sizeof *items);
  if (!items) return NF_NO_MEMORY(error);
  int count = 0;
  nf_status status = NF_OK;
  for (int i = 0; !status && i < file_count; i++)
    status = add_items(&files[i], items, &count, error);
  if (!status) status = nf_write_pack(path, items, count, error);
  for (int i = 0; i < count; i++) nf_packed_code_free(&items[i].code);
  free(items);
  return status;
}

nf_status nf_merge_packs(const char *path, const char *const *inputs, int count, nf_error *error) {
  nf_pack_file *files = calloc((size_t)count, sizeof *files);
  if (!files) return NF_NO_MEMORY(error);
  nf_status status = NF_OK;
  for (int i = 0; !status && i < count; i++)
    status = nf_pack_file_open(&files[i], inputs[i], true, error);
  if (!status) status = merge_files(path, files, count, error);
  for (int i = 0; i < count; i++) nf_pack_file_close(&files[i]);
  free(files);
  return status;
}
