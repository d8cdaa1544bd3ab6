// See file.h. The index is read into structs, with each value held to its range and each row
// to its owner.
#include "file.h"

#include <inttypes.h>
#include <math.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/os/forks.h"

typedef struct nf_pack_rows {
  struct nf_pack_rows *next;
  char *items;
  int64_t *owners;
  int count, room, taken;
} rows;

typedef struct {
  nf_pack_file *file;
  rows *tables[NF_TABLE_COUNT];
  int first_module, last_module; // the ids to read; 0 for all
} reader;

// ---- Values

static bool read_text(reader *r, sqlite3_stmt *query, int at, const nf_column *column,
                      void *field) {
  if (sqlite3_column_type(query, at) != SQLITE_TEXT) return false;
  const char *text = (const char *)sqlite3_column_text(query, at);
  if (!text) return false;
  if (column->kind == NF_COLUMN_WORD) {
    int32_t index = 0;
    while (column->words[index] && strcmp(column->words[index], text) != 0) index++;
    memcpy(field, &index, sizeof index);
    return column->words[index] != NULL;
  }
  size_t size = strlen(text) + 1;
  if (size > r->file->index_size - r->file->text_size) return false;
  *(const char **)field = memcpy(r->file->texts + r->file->text_size, text, size);
  r->file->text_size += size;
  return true;
}

static bool read_value(reader *r, sqlite3_stmt *query, int at, const nf_column *column,
                       void *field) {
  if (column->kind == NF_COLUMN_TEXT || column->kind == NF_COLUMN_WORD)
    return read_text(r, query, at, column, field);
  int type = sqlite3_column_type(query, at);
  if (column->kind == NF_COLUMN_FLOAT) {
    *(float *)field = type == SQLITE_NULL ? NAN : (float)sqlite3_column_double(query, at);
    return type == SQLITE_FLOAT || type == SQLITE_NULL;
  }
  int64_t number = sqlite3_column_int64(query, at);
  if (column->kind == NF_COLUMN_INT64)
    *(int64_t *)field = number;
  else
    *(int32_t *)field = (int32_t)number;
  return type == SQLITE_INTEGER && number >= column->low && number <= column->high;
}

// ---- Rows

static bool make_room(rows *list, size_t row_size) {
  if (list->count < list->room) return true;
  size_t room = list->room ? 2 * (size_t)list->room : 16;
  char *items = realloc(list->items, room * row_size);
  if (items) list->items = items;
  int64_t *owners = realloc(list->owners, room * sizeof *owners);
  if (owners) list->owners = owners;
  if (items && owners) list->room = (int)room;
  return items && owners;
}

static nf_status read_row(reader *r, nf_table_index which, sqlite3_stmt *query, nf_error *error) {
  const nf_table *table = &nf_pack_tables[which];
  rows *list = r->tables[which];
  if (!make_room(list, table->row_size)) return NF_NO_MEMORY(error);
  char *row = memset(list->items + (size_t)list->count * table->row_size, 0, table->row_size);
  int at = 0,
      id = list->count + (which == NF_MODULE_TABLE && r->first_module ? r->first_module : 1);
  int64_t found = sqlite3_column_int64(query, at++);
  if (found != id && (which == NF_KERNEL_TABLE || which == NF_MODULE_TABLE))
    return NF_DAMAGED(r->file, "%s %d is missing", table->name, id);
  list->owners[list->count++] = table->owner ? sqlite3_column_int64(query, at++) : 0;
  for (const nf_column *column = table->columns; column->name; column++, at++)
    if ((!column->applies || column->applies(row)) &&
        !read_value(r, query, at, column, row + column->offset))
      return NF_DAMAGED(r->file, "%s %" PRId64 " has a bad %s", table->name, found, column->name);
  return NF_OK;
}

static nf_status read_table(reader *r, nf_table_index which, nf_error *error) {
  const nf_table *table = &nf_pack_tables[which];
  rows *list = r->tables[which] = calloc(1, sizeof *list);
  if (!list) return NF_NO_MEMORY(error);
  list->next = r->file->rows;
  r->file->rows = list;
  char columns[NF_COLUMN_LIST_SIZE], range[80] = "ORDER BY", text[4 * NF_COLUMN_LIST_SIZE];
  nf_list_columns(table, columns);
  if (r->first_module)
    snprintf(range, sizeof range,
             which == NF_MODULE_TABLE ? "WHERE id BETWEEN %d AND %d ORDER BY"
                                      : "WHERE module BETWEEN %d AND %d ORDER BY module,",
             r->first_module, r->last_module);
  nf_error join = {""}; // supplies a column only if the table lacks it
  for (const nf_column *column = table->columns; column->name; column++)
    if (column->fallback)
      nf_extend(&join, "%s%s AS %s", *join.message ? ", " : "NATURAL LEFT JOIN (SELECT ",
                column->fallback, column->name);
  snprintf(text, sizeof text, "SELECT id, %s FROM %s %s%s %s id", columns, table->name,
           join.message, *join.message ? ")" : "", range);
  sqlite3_stmt *query;
  int result = sqlite3_prepare_v2(r->file->database, text, -1, &query, NULL);
  if (result) return nf_pack_failure(r->file, result, error);
  nf_status status = NF_OK;
  while (!status && (result = sqlite3_step(query)) == SQLITE_ROW)
    status = read_row(r, which, query, error);
  if (!status && result != SQLITE_DONE) status = nf_pack_failure(r->file, result, error);
  sqlite3_finalize(query);
  return status;
}

// ---- Owners. Rows come in the order of their owners.

static void *take(reader *r, nf_table_index which, int64_t owner, int32_t *count) {
  rows *list = r->tables[which];
  int first = list->taken;
  while (list->taken < list->count && list->owners[list->taken] == owner) list->taken++;
  *count = list->taken - first;
  return *count ? list->items + (size_t)first * nf_pack_tables[which].row_size : NULL;
}

static bool are_slots(const nf_signature *kernel, uint64_t mask) {
  return kernel->slot_count == NF_MAX_SLOTS || !(mask >> kernel->slot_count);
}

static bool link_launch(reader *r, nf_packed_module *module, const nf_signature *kernel, int id) {
  int32_t count;
  nf_module *tables = take(r, NF_LAUNCH_TABLE, id, &count);
  if (count != 1) return false;
  module->tables = tables;
  tables->abi_version = module->abi_version;
  tables->device = NF_CUDA;
  tables->signature = *kernel;
  tables->variant = module->key.variant;
  tables->buffers = take(r, NF_BUFFER_TABLE, id, &tables->buffer_count);
  tables->phases = take(r, NF_PHASE_TABLE, id, &tables->phase_count);
  // The planner sizes a relay by the first phase.
  for (int i = 0; !tables->phase_count && i < tables->buffer_count; i++)
    if (!tables->buffers[i].shared && tables->buffers[i].axes == NF_ALL_AXES) return false;
  return tables->buffer_count <= NF_MAX_BUFFERS && tables->phase_count <= NF_MAX_PHASES &&
         are_slots(kernel, tables->reads | tables->writes);
}

static bool link_module(reader *r, nf_packed_module *module, const nf_packed_kernel *owner,
                        int id) {
  const nf_signature *kernel = &owner->signature;
  const nf_variant *variant = &module->key.variant;
  bool cuda = variant->device == NF_CUDA;
  return module->abi_version <= owner->abi_version &&
         cuda == (strcmp(module->processor, "cuda") == 0) &&
         cuda == (module->key.architecture > 0) && (int)variant->direction <= kernel->backward &&
         are_slots(kernel, variant->absent | variant->accumulate | variant->flexible) &&
         (!cuda || link_launch(r, module, kernel, id));
}

static nf_status check_all_taken(const reader *r, nf_error *error) {
  for (int which = 0; which < NF_TABLE_COUNT; which++)
    if (r->tables[which] && r->tables[which]->taken != r->tables[which]->count)
      return NF_DAMAGED(r->file, "a %s belongs to nothing", nf_pack_tables[which].name);
  return NF_OK;
}

// ---- Modules

static nf_status read_modules(reader *r, const nf_packed_kernel *kernel, int kernel_count,
                              nf_error *error) {
  nf_pack_file *file = r->file;
  nf_status status = NF_OK;
  for (int which = NF_MODULE_TABLE; !status && which < NF_TABLE_COUNT; which++)
    status = read_table(r, (nf_table_index)which, error);
  if (status) return status;
  for (; kernel_count--; kernel++) {
    int32_t count, first = (int32_t)(kernel->modules - file->modules);
    nf_packed_module *modules = take(r, NF_MODULE_TABLE, kernel - file->kernels + 1, &count);
    if (count != kernel->module_count)
      return NF_DAMAGED(file, "kernel '%s' has %d of its %d modules", kernel->signature.name, count,
                        kernel->module_count);
    for (int i = 0; i < count; i++) {
      file->modules[first + i] = modules[i];
      if (!link_module(r, &file->modules[first + i], kernel, first + i + 1))
        return NF_DAMAGED(file, "module %d does not fit kernel '%s'", first + i + 1,
                          kernel->signature.name);
    }
  }
  return check_all_taken(r, error);
}

nf_status nf_pack_read_modules(nf_pack_file *file, const nf_packed_kernel *kernel,
                               nf_error *error) {
  int first = (int)(kernel->modules - file->modules) + 1;
  reader r = {file, .first_module = first, .last_module = first + kernel->module_count - 1};
  size_t text_size = file->text_size;
  nf_status status = read_modules(&r, kernel, 1, error);
  if (status) file->text_size = text_size;
  return status;
}

// ---- Kernels

static nf_status link_kernel(reader *r, nf_packed_kernel *kernel, int id, nf_error *error) {
  nf_pack_file *file = r->file;
  if (kernel->abi_version > NF_ABI_VERSION)
    return NF_UNSUPPORTED(
        error,
        "%s is a newer pack: its modules have ABI version %d, and normforge " NF_VERSION
        " loads up to %d. Upgrade normforge, or export it again with this release",
        file->path, kernel->abi_version, NF_ABI_VERSION);
  nf_signature *signature = &kernel->signature;
  signature->slots = take(r, NF_SLOT_TABLE, id, &signature->slot_count);
  bool sound = signature->slots && signature->slot_count <= NF_MAX_SLOTS;
  for (int i = 0; sound && i < signature->slot_count; i++) {
    const nf_slot *slot = &signature->slots[i];
    bool gradient = slot->role == NF_INPUT_GRADIENT || slot->role == NF_OUTPUT_GRADIENT;
    sound = slot->primal < signature->slot_count && gradient == (slot->primal >= 0);
  }
  if (!sound) return NF_DAMAGED(file, "kernel '%s' has bad slots", signature->name);
  if (__builtin_add_overflow(file->module_count, kernel->module_count, &file->module_count) ||
      (size_t)file->module_count > file->index_size / NF_CHECKSUM_SIZE)
    return NF_DAMAGED(file, "%s", "it counts more modules than its index has room for");
  return NF_OK;
}

static nf_status link_kernels(reader *r, nf_error *error) {
  nf_pack_file *file = r->file;
  nf_packed_kernel *kernels = take(r, NF_KERNEL_TABLE, 0, &file->kernel_count);
  file->kernels = kernels;
  nf_status status = NF_OK;
  for (int i = 0; !status && i < file->kernel_count; i++)
    status = link_kernel(r, &kernels[i], i + 1, error);
  if (status) return status;
  if (!file->module_count) return NF_DAMAGED(file, "%s", "it has no kernels");
  if (!(file->modules = calloc((size_t)file->module_count, sizeof *file->modules)))
    return NF_NO_MEMORY(error);
  for (int i = 0, first = 0; i < file->kernel_count; first += kernels[i++].module_count)
    kernels[i].modules = file->modules + first;
  return check_all_taken(r, error);
}

static nf_status read_index(nf_pack_file *file, nf_error *error) {
  reader r = {file};
  nf_status status = (file->texts = malloc(file->index_size)) ? NF_OK : NF_NO_MEMORY(error);
  if (!status) status = read_table(&r, NF_KERNEL_TABLE, error);
  if (!status) status = read_table(&r, NF_SLOT_TABLE, error);
  if (!status) status = link_kernels(&r, error);
  if (!status && file->whole) status = read_modules(&r, file->kernels, file->kernel_count, error);
  return status;
}

static void free_index(nf_pack_file *file) {
  for (rows *list = file->rows, *next; list; list = next) {
    next = list->next;
    free(list->items);
    free(list->owners);
    free(list);
  }
  free(file->modules);
  free(file->texts);
}

// ---- The file

nf_status nf_pack_file_open(nf_pack_file *file, const char *path, bool whole, nf_error *error) {
  *file = (nf_pack_file){strdup(path)};
  nf_delay_forks();
  nf_status status = file->path ? nf_pack_store_open(file, whole, error) : NF_NO_MEMORY(error);
  if (!status) status = read_index(file, error);
  nf_allow_forks();
  if (status) nf_pack_file_close(file);
  return status;
}

void nf_pack_file_close(nf_pack_file *file) {
  nf_delay_forks();
  nf_pack_store_close(file);
  nf_allow_forks();
  free_index(file);
  free(file->path);
  *file = (nf_pack_file){0};
}

// ---- Code

// With a zero after it.
static void *copy_column(sqlite3_stmt *query, int column, size_t *size) {
  const void *bytes = sqlite3_column_blob(query, column);
  *size = (size_t)sqlite3_column_bytes(query, column);
  char *copy = bytes || !*size ? calloc(*size + 1, 1) : NULL;
  return copy && bytes ? memcpy(copy, bytes, *size) : copy;
}

static bool matches(const void *bytes, size_t size, const char *checksum) {
  char found[NF_CHECKSUM_SIZE];
  nf_pack_checksum(bytes, size, found);
  return strcmp(found, checksum) == 0;
}

static bool is_intact(const nf_packed_module *module, const nf_packed_code *code) {
  if ((int64_t)code->size != module->size || !matches(code->binary, code->size, module->checksum))
    return false;
  if (code->ptx) return matches(code->ptx, strlen(code->ptx), module->ptx_checksum);
  const char *processor = nf_processor_of(code->binary, code->size);
  return processor && strcmp(processor, module->processor) == 0;
}

nf_status nf_pack_file_code(const nf_pack_file *file, const nf_packed_module *module,
                            nf_packed_code *code, nf_error *error) {
  *code = (nf_packed_code){0};
  sqlite3_stmt *query;
  nf_delay_forks();
  int result = sqlite3_prepare_v2(file->database, "SELECT binary, ptx FROM code WHERE module = ?",
                                  -1, &query, NULL);
  if (!result) result = sqlite3_bind_int64(query, 1, module - file->modules + 1);
  if (!result) result = sqlite3_step(query);
  if (result == SQLITE_ROW) {
    code->binary = copy_column(query, 0, &code->size);
    if (module->tables) code->ptx = copy_column(query, 1, &(size_t){0});
    if (!code->binary || (module->tables && !code->ptx)) result = SQLITE_NOMEM;
  }
  sqlite3_finalize(query);
  nf_allow_forks();
  if (result == SQLITE_ROW && is_intact(module, code)) return NF_OK;
  nf_packed_code_free(code);
  if (result == SQLITE_NOMEM || result == SQLITE_IOERR) return nf_pack_failure(file, result, error);
  return NF_DAMAGED(file,
                    "it was altered, or overwritten while open, as the code of %s does not match "
                    "its checksum",
                    module->symbol);
}

nf_status nf_pack_file_check(const nf_pack_file *file, nf_error *error) {
  sqlite3_stmt *query;
  nf_delay_forks();
  int result = sqlite3_prepare_v2(file->database, "PRAGMA integrity_check(1)", -1, &query, NULL);
  if (!result) result = sqlite3_step(query);
  const char *verdict = result == SQLITE_ROW ? (const char *)sqlite3_column_text(query, 0) : NULL;
  nf_status status = !verdict                     ? nf_pack_failure(file, result, error)
                     : strcmp(verdict, "ok") != 0 ? NF_DAMAGED(file, "%s", verdict)
                                                  : NF_OK;
  sqlite3_finalize(query);
  nf_allow_forks();
  for (int i = 0; !status && i < file->module_count; i++) {
    nf_packed_code code;
    status = nf_pack_file_code(file, &file->modules[i], &code, error);
    nf_packed_code_free(&code);
  }
  return status;
}
