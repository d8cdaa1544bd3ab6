// See pack_file.h.
#include "pack_file.h"

#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

#include "forks.h"

nf_status nf_pack_file_open(nf_pack_file *file, const char *path, bool whole, nf_error *error) {
  *file = (nf_pack_file){strdup(path)};
  nf_delay_forks();
  nf_status status = file->path ? nf_pack_store_open(file, whole, error) : NF_NO_MEMORY(error);
  if (!status) status = nf_pack_read_index(file, error);
  nf_allow_forks();
  if (status) nf_pack_file_close(file);
  return status;
}

void nf_pack_file_close(nf_pack_file *file) {
  nf_delay_forks();
  nf_pack_store_close(file);
  nf_allow_forks();
  nf_pack_free_index(file);
  free(file->path);
  *file = (nf_pack_file){0};
}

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
  return status;
}
