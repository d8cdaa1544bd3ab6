// The bytes of a pack: checks them against the seal, and then serves them to SQLite.
//
// SQLite reads through a VFS of the pack's own, and never sees the path. So it parses the very
// bytes that were checked, takes no lock, looks for no journal and cannot write. The file is not
// mapped, since cutting a mapped file short kills its readers.
#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct nf_pack_store {
  sqlite3_vfs vfs; // first, for the way back from it
  char name[40];
  int descriptor; // -1 once all is held
  int failure;    // the errno of SQLite's last read that failed
  unsigned char *held;
  size_t held_size, size;
} store;

// False with errno 0 means that the file ends too soon.
static bool read_at(int descriptor, void *bytes, size_t size, size_t offset) {
  for (size_t done = 0; done < size;) {
    errno = 0;
    ssize_t count = TEMP_FAILURE_RETRY(
        pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done)));
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

// ---- The seal

// Of SQLite's header.
enum { PAGE_COUNT_AT = 28, USER_VERSION_AT = 60, APPLICATION_AT = 68, HEADER_SIZE = 100 };

static uint64_t big_endian(const unsigned char *bytes, int count) {
  uint64_t value = 0;
  while (count--) value = value << 8 | *bytes++;
  return value;
}

static nf_status cannot_read(const nf_pack_file *file, nf_error *error) {
  return NF_REPORT(error,
                   errno == ENOENT || errno == ENOTDIR ? NF_ERROR_NOT_FOUND : NF_ERROR_SYSTEM,
                   "cannot read the pack %s: %s", file->path,
                   errno ? strerror(errno) : "it shrank while it was read");
}

// Of a file of `size` bytes, which may have been cut short anywhere.
static bool starts_like_a_pack(const unsigned char *start, size_t size) {
  static const char magic[] = "SQLite format 3";
  return memcmp(start, magic, size < sizeof magic ? size : sizeof magic) == 0 &&
         (size < HEADER_SIZE || big_endian(start + APPLICATION_AT, 4) == NF_PACK_APPLICATION);
}

int nf_is_foreign_file(const char *path) {
  unsigned char start[HEADER_SIZE];
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file < 0) return errno == ENOENT ? 0 : -1;
  ssize_t size = TEMP_FAILURE_RETRY(read(file, start, sizeof start));
  int failure = errno;
  close(file);
  errno = failure;
  if (size < 0) return -1;
  return size > 0 && !starts_like_a_pack(start, (size_t)size);
}

// `start` is the first two pages, with zeros past the end of the file.
static nf_status check_header(const nf_pack_file *file, const unsigned char *start,
                              nf_error *error) {
  if (!starts_like_a_pack(start, file->size))
    return NF_REFUSE(error, "%s is not a normforge pack; 'normforge pack export' makes one",
                     file->path);
  uint64_t format = big_endian(start + USER_VERSION_AT, 4);
  if (format > NF_PACK_FORMAT)
    return NF_UNSUPPORTED(
        error,
        "%s is a newer pack: it has format version %" PRIu64 ", and normforge " NF_VERSION
        " reads up to %d. Upgrade normforge, or export it again with this release",
        file->path, format, NF_PACK_FORMAT);
  if (file->size < NF_SEAL_END) return NF_DAMAGED(file, "it is truncated to %zu bytes", file->size);
  const nf_seal *seal = (const nf_seal *)(start + NF_SEAL_START);
  uint64_t size = big_endian(seal->file_size, 8), index_size = big_endian(seal->index_size, 8);
  if (file->size < size && size == big_endian(start + PAGE_COUNT_AT, 4) * NF_PACK_PAGE)
    return NF_DAMAGED(file, "it is truncated to %zu of its %" PRIu64 " bytes", file->size, size);
  if (file->size != size || index_size < NF_SEAL_END || index_size > size)
    return NF_DAMAGED(file, "%s", "it was altered, as its size is not the one that it records");
  return NF_OK;
}

// Through one small buffer, since touching fresh memory costs more than reading and hashing do.
static nf_status hash_unheld_code(const nf_pack_file *file, unsigned char hash[16],
                                  nf_error *error) {
  enum { PIECE = 128 << 10 };
  const store *s = file->store;
  void *piece = malloc(PIECE);
  XXH3_state_t *state = XXH3_createState();
  nf_status status =
      piece && state && XXH3_128bits_reset(state) == XXH_OK ? NF_OK : NF_NO_MEMORY(error);
  for (size_t at = file->index_size; !status && at < s->size; at += PIECE) {
    size_t size = s->size - at < PIECE ? s->size - at : PIECE;
    if (read_at(s->descriptor, piece, size, at))
      XXH3_128bits_update(state, piece, size);
    else
      status = cannot_read(file, error);
  }
  if (!status) XXH128_canonicalFromHash((XXH128_canonical_t *)hash, XXH3_128bits_digest(state));
  XXH3_freeState(state);
  free(piece);
  return status;
}

static nf_status check_hashes(const nf_pack_file *file, nf_error *error) {
  const store *s = file->store;
  nf_seal *seal = (nf_seal *)(s->held + NF_SEAL_START), found = *seal;
  memset(seal->index_hash, 0, sizeof seal->index_hash);
  nf_pack_hash(s->held, file->index_size, seal->index_hash);
  if (memcmp(seal, &found, sizeof found) != 0)
    return NF_DAMAGED(file, "%s", "it was altered, as its index does not match its checksum");
  nf_status status = NF_OK;
  if (s->held_size == s->size)
    nf_pack_hash(s->held + file->index_size, s->size - file->index_size, found.code_hash);
  else if (s->size <= NF_CHECKED_PACK)
    status = hash_unheld_code(file, found.code_hash, error);
  if (status) return status;
  if (memcmp(seal, &found, sizeof found) != 0)
    return NF_DAMAGED(file, "%s", "it was altered, as its code does not match its checksum");
  return NF_OK;
}

static nf_status read_sealed(nf_pack_file *file, bool whole, nf_error *error) {
  store *s = file->store;
  struct stat facts;
  // Opening a FIFO would otherwise wait for a writer.
  s->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (s->descriptor < 0 || fstat(s->descriptor, &facts) != 0) return cannot_read(file, error);
  if (!S_ISREG(facts.st_mode))
    return NF_REFUSE(error, "%s is not a normforge pack: it is %s", file->path,
                     S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
  file->size = s->size = (size_t)facts.st_size;
  unsigned char start[NF_SEAL_END] = {0};
  if (!read_at(s->descriptor, start, s->size < sizeof start ? s->size : sizeof start, 0))
    return cannot_read(file, error);
  nf_status status = check_header(file, start, error);
  if (status) return status;
  file->index_size = big_endian(((nf_seal *)(start + NF_SEAL_START))->index_size, 8);
  file->whole = whole || s->size <= NF_SMALL_PACK;
  s->held_size = file->whole ? s->size : file->index_size;
  if (!(s->held = malloc(s->held_size))) return NF_NO_MEMORY(error);
  memcpy(s->held, start, sizeof start);
  if (!read_at(s->descriptor, s->held + sizeof start, s->held_size - sizeof start, sizeof start))
    return cannot_read(file, error);
  if (s->held_size == s->size) {
    close(s->descriptor);
    s->descriptor = -1;
  }
  return check_hashes(file, error);
}

// ---- The VFS

typedef struct {
  sqlite3_file base;
  store *store;
} stream;

static int read_stream(sqlite3_file *from, void *bytes, int count, sqlite3_int64 offset) {
  store *s = ((stream *)from)->store;
  if ((size_t)offset + (size_t)count <= s->held_size) {
    memcpy(bytes, s->held + offset, (size_t)count);
    return SQLITE_OK;
  }
  if (s->descriptor < 0) return SQLITE_CORRUPT;
  if (read_at(s->descriptor, bytes, (size_t)count, (size_t)offset)) return SQLITE_OK;
  return (s->failure = errno) ? SQLITE_IOERR_READ : SQLITE_CORRUPT;
}

static int measure_stream(sqlite3_file *of, sqlite3_int64 *size) {
  *size = (sqlite3_int64)((stream *)of)->store->size;
  return SQLITE_OK;
}

static int close_stream(sqlite3_file *unused) { return (void)unused, SQLITE_OK; }
static int lock_nothing(sqlite3_file *unused, int level) { return (void)unused, (void)level, 0; }
static int traits_of(sqlite3_file *unused) { return (void)unused, SQLITE_IOCAP_IMMUTABLE; }

static int control_nothing(sqlite3_file *unused, int operation, void *argument) {
  (void)unused, (void)operation, (void)argument;
  return SQLITE_NOTFOUND;
}

static int open_stream(sqlite3_vfs *vfs, const char *name, sqlite3_file *opened, int flags,
                       int *granted) {
  static const sqlite3_io_methods methods = {.iVersion = 1,
                                             .xClose = close_stream,
                                             .xRead = read_stream,
                                             .xFileSize = measure_stream,
                                             .xLock = lock_nothing,
                                             .xUnlock = lock_nothing,
                                             .xFileControl = control_nothing,
                                             .xDeviceCharacteristics = traits_of};
  (void)name;
  bool is_main = flags & SQLITE_OPEN_MAIN_DB;
  *(stream *)opened = (stream){{is_main ? &methods : NULL}, (store *)vfs};
  if (granted) *granted = SQLITE_OPEN_READONLY;
  return is_main ? SQLITE_OK : SQLITE_CANTOPEN;
}

static int find_nothing(sqlite3_vfs *vfs, const char *name, int flags, int *found) {
  (void)vfs, (void)name, (void)flags;
  *found = 0;
  return SQLITE_OK;
}

static int keep_name(sqlite3_vfs *vfs, const char *name, int size, char *full) {
  (void)vfs;
  snprintf(full, (size_t)size, "%s", name);
  return SQLITE_OK;
}

static int connect_database(nf_pack_file *file) {
  store *s = file->store;
  snprintf(s->name, sizeof s->name, "normforge-%p", (void *)s);
  s->vfs = (sqlite3_vfs){.iVersion = 1,
                         .szOsFile = sizeof(stream),
                         .mxPathname = sizeof s->name,
                         .zName = s->name,
                         .xOpen = open_stream,
                         .xAccess = find_nothing,
                         .xFullPathname = keep_name};
  int flags = SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE;
  int result = sqlite3_vfs_register(&s->vfs, false);
  if (!result) result = sqlite3_open_v2("pack", &file->database, flags, s->name);
  static const int settings[][2] = {{SQLITE_DBCONFIG_DEFENSIVE, true},
                                    {SQLITE_DBCONFIG_TRUSTED_SCHEMA, false},
                                    {SQLITE_DBCONFIG_ENABLE_VIEW, false},
                                    {SQLITE_DBCONFIG_ENABLE_TRIGGER, false},
                                    {SQLITE_DBCONFIG_DQS_DML, false}};
  for (size_t i = 0; !result && i < sizeof settings / sizeof *settings; i++)
    result = sqlite3_db_config(file->database, settings[i][0], settings[i][1], (int *)NULL);
  if (result) return result;
  return sqlite3_exec(file->database,
                      "PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY; "
                      "PRAGMA mmap_size = 0; PRAGMA cache_size = 16",
                      NULL, NULL, NULL);
}

// ----

nf_status nf_pack_failure(const nf_pack_file *file, int result, nf_error *error) {
  if (result == SQLITE_NOMEM) return NF_NO_MEMORY(error);
  errno = file->store->failure;
  if (result == SQLITE_IOERR) return cannot_read(file, error);
  return NF_DAMAGED(file, "it was altered, as SQLite finds (%s)", sqlite3_errmsg(file->database));
}

nf_status nf_pack_store_open(nf_pack_file *file, bool whole, nf_error *error) {
  if (!(file->store = calloc(1, sizeof(store)))) return NF_NO_MEMORY(error);
  nf_status status = read_sealed(file, whole, error);
  if (status) return status;
  int result = connect_database(file);
  return result ? nf_pack_failure(file, result, error) : NF_OK;
}

void nf_pack_store_close(nf_pack_file *file) {
  store *s = file->store;
  if (!s) return;
  sqlite3_close(file->database);
  if (s->vfs.zName) sqlite3_vfs_unregister(&s->vfs);
  if (s->descriptor >= 0) close(s->descriptor);
  free(s->held);
  free(s);
}
