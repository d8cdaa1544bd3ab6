// The mutator of packs. It changes a row through SQLite or a few bytes directly, and then nearly
// always makes the checksums fit, so that what is behind them is reached.
#include <inttypes.h>
#include <sqlite3.h>
#include <string.h>

#include "fuzz.h"
#include "runtime/pack/format.h"

enum { MAX_ID = 8, WINDOW = 16, ELF_HEADERS_BYTES = 640 };

// ---- Rows

// Most are within the column's range, since the others are refused at once.
static void some_value(const nf_column *column, uint64_t *state, char *text, size_t size) {
  static const char *const odd[] = {
      "NULL", "''", "-1", "1e300", "x'00'", "'cuda'", "hex(zeroblob(999))"};
  size_t words = 0;
  while (column->words && column->words[words]) words++;
  const int64_t numbers[] = {column->low, column->high, (int64_t)pick(state, 17),
                             INT64_C(1) << pick(state, 63)};
  if (!pick(state, 8) || column->kind == NF_COLUMN_TEXT || column->kind == NF_COLUMN_FLOAT)
    snprintf(text, size, "%s", odd[pick(state, COUNT(odd))]);
  else if (words)
    snprintf(text, size, "'%s'", column->words[pick(state, words)]);
  else
    snprintf(text, size, "%" PRId64, numbers[pick(state, COUNT(numbers))]);
}

static char *some_statement(uint64_t *state) {
  const nf_table *table = &nf_pack_tables[pick(state, NF_TABLE_COUNT)];
  char columns[NF_COLUMN_LIST_SIZE], value[32];
  nf_list_columns(table, columns);
  size_t count = 1;
  while (table->columns[count].name) count++;
  const nf_column *column = &table->columns[pick(state, count)];
  some_value(column, state, value, sizeof value);
  int id = (int)pick(state, MAX_ID) + 1, owner = (int)pick(state, MAX_ID) + 1;
  switch (pick(state, 12)) {
  case 0: return sqlite3_mprintf("DELETE FROM %s WHERE id = %d", table->name, id);
  case 1:
    return sqlite3_mprintf("INSERT INTO %s (%s) SELECT %s FROM %s ORDER BY id DESC LIMIT %d",
                           table->name, columns, columns, table->name, id);
  case 2:
    return sqlite3_mprintf("UPDATE %s SET %s = %d WHERE id = %d", table->name,
                           table->owner ? table->owner : "id", owner, id);
  case 3:
    return sqlite3_mprintf("INSERT INTO buffer (module, axes, item_bytes, shared, fan) "
                           "SELECT module, %d, 4, %d, 1 FROM launch LIMIT 1",
                           (int)pick(state, NF_ALL_AXES + 1), id % 2);
  case 4:
    return sqlite3_mprintf("UPDATE code SET binary = mutated(binary) WHERE module = %d;"
                           "UPDATE module SET checksum = (SELECT checksum_of(binary) FROM code "
                           "WHERE module = %d) WHERE id = %d",
                           id, id, id);
  default:
    return sqlite3_mprintf("UPDATE %s SET %s = %s WHERE id = %d OR %d", table->name, column->name,
                           value, id, owner % 2);
  }
}

// ---- Code. Only its headers are ever read.

static void mutated(sqlite3_context *context, int count, sqlite3_value **values) {
  (void)count;
  const void *code = sqlite3_value_blob(*values);
  int size = sqlite3_value_bytes(*values);
  uint8_t *copy = size >= ELF_HEADERS_BYTES ? malloc((size_t)size) : NULL;
  if (!copy) return;
  memcpy(copy, code, (size_t)size);
  LLVMFuzzerMutate(copy + pick(sqlite3_user_data(context), ELF_HEADERS_BYTES - WINDOW), WINDOW,
                   WINDOW);
  sqlite3_result_blob(context, copy, size, free);
}

static void checksum_of(sqlite3_context *context, int count, sqlite3_value **values) {
  (void)count;
  char *text = malloc(NF_CHECKSUM_SIZE);
  REQUIRE(text);
  const void *code = sqlite3_value_blob(*values);
  nf_pack_checksum(code, (size_t)sqlite3_value_bytes(*values), text);
  sqlite3_result_text(context, text, -1, free);
}

// ----

// SQLite works in `data` itself. A statement that fails, on a file that is damaged, changes
// nothing.
static size_t edit_row(uint8_t *data, size_t size, size_t room, uint64_t *state) {
  sqlite3 *database;
  REQUIRE(sqlite3_open(":memory:", &database) == SQLITE_OK);
  sqlite3_deserialize(database, "main", data, (sqlite3_int64)size, (sqlite3_int64)room, 0);
  sqlite3_create_function(database, "mutated", 1, SQLITE_UTF8, state, mutated, NULL, NULL);
  sqlite3_create_function(database, "checksum_of", 1, SQLITE_UTF8, NULL, checksum_of, NULL, NULL);
  char *statement = some_statement(state);
  sqlite3_exec(database, statement, NULL, NULL, NULL);
  sqlite3_free(statement);
  sqlite3_int64 edited = 0;
  sqlite3_serialize(database, "main", &edited, SQLITE_SERIALIZE_NOCOPY);
  sqlite3_close(database);
  return edited >= NF_SEAL_END ? (size_t)edited : size;
}

// Most of a page is unused, and zero.
static void edit_bytes(uint8_t *data, size_t size, uint64_t *state) {
  size_t at = pick(state, size - WINDOW);
  for (int tries = 0; tries < 100 && !data[at]; tries++) at = pick(state, size - WINDOW);
  LLVMFuzzerMutate(data + at, WINDOW, WINDOW);
}

static size_t read_frozen_pack(uint8_t *data, size_t room) {
  FILE *file = fopen(NF_SOURCE_DIR "/tests/frozen/format1.pack", "rb");
  REQUIRE(file);
  size_t size = fread(data, 1, room, file);
  fclose(file);
  return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  uint64_t state = seed;
  // Most kept inputs are refused, and one more edit seldom mends them.
  bool afresh = pick(&state, 2);
  if (afresh) size = read_frozen_pack(data, room);
  if (size < NF_SEAL_END || !pick(&state, 50)) return LLVMFuzzerMutate(data, size, room);
  size_t index_size = 0;
  for (int i = 0; i < 8; i++)
    index_size = index_size << 8 | ((const nf_seal *)(data + NF_SEAL_START))->index_size[i];
  if (index_size < NF_SEAL_END || index_size > size) index_size = size;
  if (!pick(&state, 4))
    edit_bytes(data, index_size, &state);
  else
    for (size_t left = 1 + pick(&state, afresh ? 3 : 1); left; left--)
      size = edit_row(data, size, room, &state);
  nf_seal_pack(data, size, index_size < size ? index_size : size);
  return size;
}
