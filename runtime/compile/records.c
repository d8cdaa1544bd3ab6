// A record is the file tuning/IDENTITY/HASH.txt, whose format docs/formats.md defines. HASH covers
// the format's version and the record's key, so there is one file for each key, a damaged key is
// noticed, and no release overwrites a format that it cannot read. Every number is an integer,
// which no locale changes.
#include "records.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "generator/graph/specialise.h"
#include "identity.h"
#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/pack/format.h"

#define OPENING "normforge tuning record 1\n"
#define CLOSING "\nend\n"
#define SUFFIX ".txt"

enum { MAX_BYTES = 4096, HASH_DIGITS = 32 };

// ---- The text

typedef struct {
  char text[MAX_BYTES / 2];
  nf_entry_name name;
} record_key;

static bool key_of(record_key *key, const char *identity, const nf_record *record) {
  const nf_variant *variant = &record->variant;
  int length =
      snprintf(key->text, sizeof key->text,
               OPENING "identity %s\ntarget %s\ndirection %s\nchannels %" PRId64 "\nabsent %" PRIx64
                       "\naccumulate %" PRIx64 "\nrows %" PRId64 "\nthreads %d\nmodel %s\n",
               identity, record->target, nf_direction_words[variant->direction], variant->channels,
               variant->absent, variant->accumulate, record->tuning.rows, record->tuning.threads,
               record->tuning.model);
  nf_pack_checksum(key->text, strlen(key->text), key->name.text);
  memcpy(key->name.text + HASH_DIGITS, SUFFIX, sizeof SUFFIX);
  return (size_t)length < sizeof key->text;
}

// The rest of the line that starts with `name`, or null.
static const char *field(nf_arena *arena, const char *text, const char *name) {
  size_t length = strlen(name);
  for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
    if (strncmp(line, name, length) != 0 || !strchr(" \n", line[length])) continue;
    const char *value = line + length + (line[length] == ' ');
    return nf_format(arena, "%.*s", (int)strcspn(value, "\n"), value);
  }
  return NULL;
}

// A number of the key that is misread gives another hash, so none needs checking here.
static uint64_t number(nf_arena *arena, const char *text, const char *name, int base) {
  const char *value = field(arena, text, name);
  return value ? strtoull(value, NULL, base) : 0;
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static bool parse(nf_arena *arena, const char *text, nf_record *record) {
  if (strncmp(text, OPENING, strlen(OPENING)) != 0 || !ends_with(text, CLOSING)) return false;
  const char *target = field(arena, text, "target"), *direction = field(arena, text, "direction");
  if (!target || !direction) return false;
  *record = (nf_record){target,
                        {strcmp(direction, "forward") == 0 ? NF_FORWARD : NF_BACKWARD,
                         (int64_t)number(arena, text, "channels", 10),
                         number(arena, text, "absent", 16), number(arena, text, "accumulate", 16),
                         strncmp(target, "sm_", 3) == 0 ? NF_CUDA : NF_CPU},
                        {(int64_t)number(arena, text, "rows", 10),
                         (int32_t)number(arena, text, "threads", 10), field(arena, text, "model")},
                        field(arena, text, "schedule"),
                        (double)number(arena, text, "default_ns", 10) / 1e9,
                        (double)number(arena, text, "tuned_ns", 10) / 1e9,
                        field(arena, text, "kernel")};
  return record->tuning.model && record->schedule;
}

// ---- Reading

static DIR *open_listing(int folder, const char *path) {
  int opened = openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *listing = opened < 0 ? NULL : fdopendir(opened);
  if (!listing && opened >= 0) close(opened);
  return listing;
}

static DIR *open_in_cache(const nf_cache *cache, const char *path) {
  int folder;
  if (nf_cache_open(cache, false, &folder, NULL)) return NULL;
  DIR *listing = open_listing(folder, path);
  close(folder);
  return listing;
}

static void close_listing(void *listing) { closedir(listing); }

static bool is_record_name(const char *name) {
  return strspn(name, "0123456789abcdef") == HASH_DIGITS && strcmp(name + HASH_DIGITS, SUFFIX) == 0;
}

static bool read_text(int folder, const char *name, char text[MAX_BYTES + 1]) {
  // Without O_NONBLOCK, a FIFO of this name would hang the caller.
  int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  ssize_t size = TEMP_FAILURE_RETRY(read(file, text, MAX_BYTES + 1));
  close(file);
  if (size < 0 || size > MAX_BYTES) return false;
  text[size] = '\0';
  return true;
}

static int by_key(const void *left, const void *right) {
  const nf_record *a = left, *b = right;
  const uint64_t pairs[][2] = {{a->variant.direction, b->variant.direction},
                               {(uint64_t)a->variant.channels, (uint64_t)b->variant.channels},
                               {a->variant.absent, b->variant.absent},
                               {a->variant.accumulate, b->variant.accumulate},
                               {(uint64_t)a->tuning.rows, (uint64_t)b->tuning.rows},
                               {(uint64_t)a->tuning.threads, (uint64_t)b->tuning.threads}};
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
    if (pairs[i][0] != pairs[i][1]) return pairs[i][0] < pairs[i][1] ? -1 : 1;
  int order = strcmp(a->target, b->target);
  return order ? order : strcmp(a->tuning.model, b->tuning.model);
}

static bool read_record(nf_arena *arena, int folder, const char *name, const char *identity,
                        nf_record *record) {
  char text[MAX_BYTES + 1];
  record_key key;
  return read_text(folder, name, text) && parse(arena, text, record) &&
         key_of(&key, identity, record) && strcmp(key.name.text, name) == 0;
}

static DIR *open_records(nf_arena *arena, const nf_cache *cache, const char *identity) {
  const char *path = nf_format(arena, NF_RECORDS_FOLDER "/%s", identity);
  errno = 0;
  DIR *listing = open_in_cache(cache, path);
  if (!listing && errno == ENOMEM) nf_fail_memory(arena);
  if (listing) nf_defer(arena, close_listing, listing);
  return listing;
}

bool nf_read_record(nf_arena *arena, const nf_cache *cache, const char *identity,
                    nf_record *record) {
  DIR *listing = open_records(arena, cache, identity);
  record_key key;
  nf_record found;
  if (!listing || !key_of(&key, identity, record) ||
      !read_record(arena, dirfd(listing), key.name.text, identity, &found))
    return false;
  *record = found;
  return true;
}

nf_records nf_read_records(nf_arena *arena, const nf_cache *cache, const char *identity) {
  nf_records records = {0};
  DIR *listing = open_records(arena, cache, identity);
  nf_record record;
  for (const struct dirent *item; listing && (item = readdir(listing));)
    if (is_record_name(item->d_name) &&
        read_record(arena, dirfd(listing), item->d_name, identity, &record))
      NF_APPEND(arena, records, record);
  if (records.count) qsort(records.items, (size_t)records.count, sizeof *records.items, by_key);
  return records;
}

nf_cache_tally nf_count_records(const nf_cache *cache) {
  nf_cache_tally tally = {0};
  DIR *kernels = open_in_cache(cache, NF_RECORDS_FOLDER);
  for (const struct dirent *kernel; kernels && (kernel = readdir(kernels));) {
    DIR *listing = *kernel->d_name == '.' ? NULL : open_listing(dirfd(kernels), kernel->d_name);
    struct stat status;
    for (const struct dirent *item; listing && (item = readdir(listing));)
      if (is_record_name(item->d_name) && fstatat(dirfd(listing), item->d_name, &status, 0) == 0)
        tally = (nf_cache_tally){tally.files + 1, tally.bytes + status.st_size};
    if (listing) closedir(listing);
  }
  if (kernels) closedir(kernels);
  return tally;
}

// ---- Whether a record still applies

// No plan has more, and lowering would overflow near INT64_MAX.
#define MAX_CHANNELS (INT64_C(1) << 56)

typedef struct {
  const nf_definition *kernel;
  const nf_record *record;
} fitting;

static bool has_variant(const nf_signature *kernel, const nf_variant *variant) {
  uint64_t optional = 0, gradients = 0;
  for (int slot = 0; slot < kernel->slot_count; slot++) {
    optional |= (uint64_t)(kernel->slots[slot].optional != 0) << slot;
    gradients |= (uint64_t)(kernel->slots[slot].role == NF_INPUT_GRADIENT) << slot;
  }
  return (variant->direction == NF_FORWARD || kernel->backward) && variant->channels > 0 &&
         variant->channels <= MAX_CHANNELS && variant->channels % kernel->groups == 0 &&
         (!kernel->channels || kernel->channels == variant->channels) &&
         !(variant->absent & ~(optional | gradients)) && !(variant->accumulate & ~gradients);
}

static void try_lowering(nf_arena *arena, void *data) {
  const fitting *f = data;
  nf_computation *computation = nf_specialise(arena, f->kernel, f->record->variant);
  computation->target = nf_target_named(arena, f->record->target, UINT32_MAX);
  // A record's device follows from its target's name, so no other spelling will do.
  if (strcmp(computation->target->name, f->record->target) != 0) nf_fail(arena, "another target");
  nf_schedule schedule = nf_default_schedule(computation);
  nf_schedule_parse(arena, f->record->schedule, &schedule);
  nf_lower(computation, &schedule);
}

bool nf_record_is_usable(nf_arena *arena, const nf_definition *kernel, const nf_record *record) {
  if (!has_variant(&kernel->signature, &record->variant) || record->tuning.rows < 1 ||
      record->tuning.threads < 1)
    return false;
  nf_arena *scratch = nf_arena_new();
  bool fits = scratch && nf_protect(scratch, try_lowering, &(fitting){kernel, record});
  bool starved = !scratch || nf_out_of_memory(scratch);
  nf_arena_free(scratch);
  if (starved) nf_fail_memory(arena);
  return fits;
}

// ---- By kernel. Records go under its meaning, and release 0.1.0 put them under its identity.

enum { FOLDERS = 2 };

static const char *folder_of(nf_arena *arena, const nf_definition *kernel, int index) {
  return (index ? nf_first_identity_of : nf_meaning_of)(arena, kernel);
}

bool nf_read_usable_record(nf_arena *arena, const nf_cache *cache, const nf_definition *kernel,
                           nf_record *record) {
  for (int i = 0; i < FOLDERS; i++) {
    nf_record found = *record;
    if (nf_read_record(arena, cache, folder_of(arena, kernel, i), &found) &&
        nf_record_is_usable(arena, kernel, &found))
      return *record = found, true;
  }
  return false;
}

nf_records nf_usable_records(nf_arena *arena, const nf_cache *cache, const nf_definition *kernel) {
  nf_records usable = {0};
  for (int i = 0; i < FOLDERS; i++) {
    nf_records all = nf_read_records(arena, cache, folder_of(arena, kernel, i));
    size_t newer = (size_t)usable.count;
    for (const nf_record *each = all.items; each && each < all.items + all.count; each++)
      if (!(newer && bsearch(each, usable.items, newer, sizeof *each, by_key)) &&
          nf_record_is_usable(arena, kernel, each))
        NF_APPEND(arena, usable, *each);
  }
  if (usable.count) qsort(usable.items, (size_t)usable.count, sizeof *usable.items, by_key);
  return usable;
}

// ---- Writing

nf_status nf_check_room_for_record(const nf_cache *cache, nf_error *error) {
  if (nf_count_records(cache).files < cache->record_limit) return NF_OK;
  return NF_REPORT(error, NF_ERROR_SYSTEM,
                   "the cache has its limit of %" PRId64 " tuning records: remove some from "
                   "%s/" NF_RECORDS_FOLDER ", or set NORMFORGE_CACHE to another folder",
                   cache->record_limit, cache->folder);
}

static bool make_folder(int folder, const char *path) {
  return mkdirat(folder, path, 0700) == 0 || errno == EEXIST;
}

nf_status nf_write_record(const nf_cache *cache, const char *identity, const nf_record *record,
                          nf_error *error) {
  record_key key;
  bool fits = key_of(&key, identity, record);
  char text[MAX_BYTES + 1], path[PATH_MAX];
  int length = snprintf(
      text, sizeof text, "%skernel %.200s\nschedule%s%s\ndefault_ns %lld\ntuned_ns %lld" CLOSING,
      key.text, record->kernel ? record->kernel : "?", *record->schedule ? " " : "",
      record->schedule, llround(record->default_seconds * 1e9), llround(record->seconds * 1e9));
  if (!fits || length > MAX_BYTES || strchr(record->tuning.model, '\n'))
    return NF_REFUSE(error, "no tuning record can hold the model '%s'", record->tuning.model);
  int folder;
  nf_status status = nf_cache_open(cache, true, &folder, error);
  if (status) return status;
  if (!make_folder(folder, NF_RECORDS_FOLDER) ||
      !nf_format_path(path, NF_RECORDS_FOLDER "/%s", identity) || !make_folder(folder, path) ||
      !nf_format_path(path, NF_RECORDS_FOLDER "/%s/%s", identity, key.name.text) ||
      !nf_publish_text(folder, &key.name, path, text))
    status = NF_REPORT(error, NF_ERROR_SYSTEM, "cannot write a tuning record to the cache '%s': %s",
                       cache->folder, strerror(errno));
  close(folder);
  return status;
}
