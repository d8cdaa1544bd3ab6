// An entry is the file KEY.nfc: a payload, then a seal. The seal's checksum covers the file's name
// as well, so an entry copied to another key is damaged. It is written as KEY.UNIQUE.tmp and then
// renamed. There is no fsync, since the checksum catches whatever a crash leaves behind.
#include "entry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/os/files.h"

enum { KEY_DIGITS = 2 * sizeof(nf_cache_key), UNIQUE_DIGITS = 16 };

typedef struct {
  char format[8];
  nf_cache_key checksum;
} entry_seal;

// Each part is hashed alone first, so that moving bytes from one part to the next changes the key.
void nf_cache_key_add(nf_cache_key *key, const void *bytes, size_t size) {
  XXH128_canonical_t pair[2];
  memcpy(&pair[0], key, sizeof *key);
  XXH128_canonicalFromHash(&pair[1], XXH3_128bits(bytes, size));
  XXH128_canonicalFromHash(&pair[0], XXH3_128bits(pair, sizeof pair));
  memcpy(key, &pair[0], sizeof *key);
}

nf_entry_name nf_entry_name_of(nf_cache_key key) {
  nf_entry_name name;
  for (size_t i = 0; i < sizeof key.bytes; i++)
    snprintf(name.text + 2 * i, 3, "%02x", key.bytes[i]);
  memcpy(name.text + KEY_DIGITS, ".nfc", sizeof ".nfc");
  return name;
}

// Writers on other machines may share the folder and the process id, but hardly the nanosecond.
static nf_entry_name temporary_name(const nf_entry_name *entry) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  nf_entry_name name;
  snprintf(name.text, sizeof name.text, "%.*s.%08x%08x.tmp", KEY_DIGITS, entry->text,
           (unsigned)getpid(), (unsigned)now.tv_nsec);
  return name;
}

nf_file_kind nf_file_kind_of(const char *name) {
  static const char digits[] = "0123456789abcdef";
  if (strspn(name, digits) != KEY_DIGITS || name[KEY_DIGITS] != '.') return NF_FILE_FOREIGN;
  const char *rest = name + KEY_DIGITS + 1;
  if (strcmp(rest, "nfc") == 0) return NF_FILE_ENTRY;
  if (strspn(rest, digits) == UNIQUE_DIGITS && strcmp(rest + UNIQUE_DIGITS, ".tmp") == 0)
    return NF_FILE_TEMPORARY;
  return NF_FILE_FOREIGN;
}

static entry_seal seal_of(const nf_entry_name *name, const void *payload, size_t size) {
  entry_seal seal = {.format = "nfcach1"};
  nf_cache_key_add(&seal.checksum, name->text, strlen(name->text));
  nf_cache_key_add(&seal.checksum, payload, size);
  return seal;
}

// Takes the seal off *size.
static bool unseal(const nf_entry_name *name, const char *bytes, size_t *size) {
  if (*size < sizeof(entry_seal)) return false;
  *size -= sizeof(entry_seal);
  entry_seal seal = seal_of(name, bytes, *size);
  return memcmp(bytes + *size, &seal, sizeof seal) == 0;
}

// The seal has no secret, so whoever can write to the file can forge it.
static bool is_private(int file) {
  struct stat status;
  if (fstat(file, &status) != 0) return false;
  errno = EPERM;
  return !(status.st_mode & (S_IWGRP | S_IWOTH));
}

void *nf_entry_read(int folder, const nf_entry_name *name, size_t *size) {
  // Without O_NONBLOCK, a FIFO of this name would hang the caller.
  int file = openat(folder, name->text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return NULL;
  char *bytes = is_private(file) ? nf_read_all(file, size) : NULL;
  int reason = bytes ? EBADMSG : errno;
  close(file);
  if (bytes && unseal(name, bytes, size)) return bytes;
  free(bytes);
  errno = reason;
  return NULL;
}

static bool publish(int folder, const nf_entry_name *name, const char *path, const void *payload,
                    size_t size, const entry_seal *seal) {
  nf_entry_name temporary = temporary_name(name);
  int file = openat(folder, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return false;
  bool written = nf_write_all(file, 0, payload, size) &&
                 (!seal || nf_write_all(file, size, seal, sizeof *seal));
  if (nf_close_written(file, written) && renameat(folder, temporary.text, folder, path) == 0)
    return true;
  int reason = errno;
  unlinkat(folder, temporary.text, 0);
  errno = reason;
  return false;
}

bool nf_entry_write(int folder, const nf_entry_name *name, const void *payload, size_t size) {
  entry_seal seal = seal_of(name, payload, size);
  return publish(folder, name, name->text, payload, size, &seal);
}

bool nf_publish_text(int folder, const nf_entry_name *name, const char *path, const char *text) {
  return publish(folder, name, path, text, strlen(text), NULL);
}
