// The cache's folder: where it is, whether to trust it, and keeping it small. A file's modification
// time stands for its last use. Each call checks the folder and then works through its descriptor,
// so the folder that was checked is the one that is used.
#include "cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/os/error.h"
#include "runtime/os/files.h"

enum {
  LIMIT_BYTES = 128 << 20,
  RECORD_LIMIT = 16384,   // of at most 4 KiB each
  REFRESH_SECONDS = 3600, // a hit records its use this rarely, so that most hits write nothing
};

// ---- The folder

static bool others_can_write(const struct stat *status) {
  return status->st_mode & (S_IWGRP | S_IWOTH);
}

static void choose_folder(char path[PATH_MAX], const char *folder) {
  const char *base = nf_setting("XDG_CACHE_HOME"), *home = nf_setting("HOME");
  if (!folder || !*folder) folder = nf_setting("NORMFORGE_CACHE");
  if (folder)
    nf_absolute_path(path, folder);
  else if (base && base[0] == '/') // the XDG specification has a relative one ignored
    nf_format_path(path, "%s/normforge", base);
  else if (home && home[0] == '/')
    nf_format_path(path, "%s/.cache/normforge", home);
}

void nf_cache_init(nf_cache *cache, const char *folder) {
  *cache = (nf_cache){.limit = LIMIT_BYTES, .record_limit = RECORD_LIMIT};
  char named[PATH_MAX] = "";
  struct stat status;
  choose_folder(named, folder);
  cache->in_shared_folder =
      stat(named, &status) == 0 && S_ISDIR(status.st_mode) && others_can_write(&status);
  if (cache->in_shared_folder)
    nf_format_path(cache->folder, "%s/user-%u", named, (unsigned)geteuid());
  else
    nf_format_path(cache->folder, "%s", named);
}

static nf_status report_errno(const nf_cache *cache, const char *action, nf_error *error) {
  nf_status status = errno == ENOENT ? NF_ERROR_NOT_FOUND : NF_ERROR_SYSTEM;
  return NF_REPORT(error, status, "cannot %s the cache '%s': %s", action, cache->folder,
                   strerror(errno));
}

static bool remove_entries(int folder);

// Kubernetes opens all of a volume to its group each time that it mounts it, and others can rename
// any folder of ours to the cache's name. So a folder that is open to them is closed, and loses its
// entries. The sticky bit marks it until they are gone, so that no other process trusts them.
static bool reclaim(int folder, struct stat *status) {
  if (!(status->st_mode & (S_ISVTX | S_IRWXG | S_IRWXO))) return true;
  if (fchmod(folder, S_ISVTX | S_IRWXU) != 0 || fstat(folder, status) != 0) return false;
  if (others_can_write(status)) return true; // a file system that ignores modes; it is refused next
  return remove_entries(folder) && fchmod(folder, S_IRWXU) == 0;
}

// Entries are code, so whoever can write to the folder can run code as this user.
static nf_status check_private(const nf_cache *cache, int folder, nf_error *error) {
  struct stat status;
  if (fstat(folder, &status) != 0) return report_errno(cache, "open", error);
  if (status.st_uid != geteuid())
    return NF_REPORT(error, NF_ERROR_SYSTEM, "the cache '%s' belongs to another user",
                     cache->folder);
  if (cache->in_shared_folder && !reclaim(folder, &status))
    return report_errno(cache, "keep other users out of", error);
  if (others_can_write(&status))
    return NF_REPORT(error, NF_ERROR_SYSTEM,
                     "other users can write to the cache '%s' (chmod 700 makes it private)",
                     cache->folder);
  return NF_OK;
}

static nf_status open_folder(const nf_cache *cache, int *folder, nf_error *error) {
  if (!cache->folder[0])
    return NF_REPORT(error, NF_ERROR_NOT_FOUND,
                     "there is no cache: none of NORMFORGE_CACHE, XDG_CACHE_HOME and HOME names a "
                     "folder");
  int no_link = cache->in_shared_folder ? O_NOFOLLOW : 0; // anyone may have made one there
  *folder = open(cache->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | no_link);
  if (*folder < 0) return report_errno(cache, "open", error);
  nf_status status = check_private(cache, *folder, error);
  if (status != NF_OK) close(*folder);
  return status;
}

static bool make_folders(const char *path) {
  char prefix[PATH_MAX] = {0};
  for (size_t i = 0; path[i]; i++) {
    prefix[i] = path[i];
    if (path[i + 1] != '/' && path[i + 1] != '\0') continue;
    if (access(prefix, F_OK) != 0 && mkdir(prefix, 0700) != 0 && errno != EEXIST) return false;
  }
  return true;
}

static nf_status create_folder(const nf_cache *cache, int *folder, nf_error *error) {
  if (!make_folders(cache->folder)) return report_errno(cache, "create", error);
  return open_folder(cache, folder, error);
}

nf_status nf_cache_open(const nf_cache *cache, bool create, int *folder, nf_error *error) {
  return (create ? create_folder : open_folder)(cache, folder, error);
}

nf_status nf_cache_check(const nf_cache *cache, nf_error *error) {
  int folder;
  nf_status status = create_folder(cache, &folder, error);
  if (status != NF_OK) return status;
  if (faccessat(folder, ".", W_OK, 0) != 0) status = report_errno(cache, "write to", error);
  close(folder);
  return status;
}

// ---- Sweeps: one walk serves counting, trimming, pruning and clearing

typedef struct {
  nf_entry_name name;
  nf_file_kind kind;
  int64_t bytes;
  struct timespec used;
} cache_file;

typedef struct {
  cache_file *files;
  size_t count, room;
} file_list;

typedef enum { COUNT, TRIM, PRUNE, CLEAR } sweep_depth;

typedef struct {
  sweep_depth depth;
  nf_cache_tally kept, removed;
} cache_sweep;

// Skips what is not ours, and what another process has just removed.
static bool note_file(file_list *list, int folder, const char *name) {
  cache_file file = {.kind = nf_file_kind_of(name)};
  struct stat status;
  if (file.kind == NF_FILE_FOREIGN || fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(status.st_mode))
    return true;
  if (list->count == list->room) {
    list->room = 2 * list->room + 64;
    cache_file *files = realloc(list->files, list->room * sizeof *files);
    if (!files) return false;
    list->files = files;
  }
  memcpy(file.name.text, name, strlen(name) + 1);
  file.bytes = status.st_size;
  file.used = status.st_mtim;
  list->files[list->count++] = file;
  return true;
}

static int newest_first(const void *left, const void *right) {
  struct timespec a = ((const cache_file *)left)->used, b = ((const cache_file *)right)->used;
  if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

static bool list_files(file_list *list, DIR *stream) {
  for (const struct dirent *item; (item = readdir(stream));)
    if (!note_file(list, dirfd(stream), item->d_name)) return false;
  if (list->count > 0) qsort(list->files, list->count, sizeof *list->files, newest_first);
  return true;
}

static bool is_damaged(int folder, const cache_file *file) {
  size_t size;
  void *payload = nf_entry_read(folder, &file->name, &size);
  bool damaged = !payload && errno == EBADMSG;
  free(payload);
  return damaged;
}

static bool must_go(int folder, const cache_file *file, sweep_depth depth, bool over_limit) {
  if (depth == COUNT || depth == CLEAR) return depth == CLEAR;
  if (file->kind == NF_FILE_TEMPORARY) return file->used.tv_sec < time(NULL) - NF_ABANDONED_SECONDS;
  return over_limit || (depth == PRUNE && is_damaged(folder, file));
}

static bool sweep_files(cache_sweep *sweep, int folder, const file_list *list, int64_t limit) {
  bool over_limit = false;
  for (size_t i = 0; i < list->count; i++) {
    const cache_file *file = &list->files[i];
    if (file->kind == NF_FILE_ENTRY && sweep->kept.bytes + file->bytes > limit) over_limit = true;
    bool goes = must_go(folder, file, sweep->depth, over_limit);
    if (goes && unlinkat(folder, file->name.text, 0) != 0 && errno != ENOENT) return false;
    if (!goes && file->kind == NF_FILE_TEMPORARY) continue;
    nf_cache_tally *tally = goes ? &sweep->removed : &sweep->kept;
    tally->files++;
    tally->bytes += file->bytes;
  }
  return true;
}

// Closes `folder`. Gives null, or the action that failed with the reason in errno.
static const char *sweep_folder(cache_sweep *sweep, int folder, int64_t limit) {
  DIR *stream = fdopendir(folder);
  file_list list = {0};
  const char *failed = !stream || !list_files(&list, stream)       ? "list"
                       : !sweep_files(sweep, folder, &list, limit) ? "remove files from"
                                                                   : NULL;
  int reason = errno;
  free(list.files);
  if (stream)
    closedir(stream);
  else
    close(folder);
  errno = reason;
  return failed;
}

static bool remove_entries(int folder) {
  int again = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return again >= 0 && !sweep_folder(&(cache_sweep){.depth = CLEAR}, again, 0);
}

// The tally is of what was counted, or of what was removed.
static nf_status run_sweep(const nf_cache *cache, sweep_depth depth, nf_cache_tally *tally,
                           nf_error *error) {
  *tally = (nf_cache_tally){0};
  int folder;
  nf_status status = open_folder(cache, &folder, error);
  if (status != NF_OK) return status == NF_ERROR_NOT_FOUND ? NF_OK : status;
  cache_sweep sweep = {depth};
  const char *failed = sweep_folder(&sweep, folder, cache->limit);
  *tally = depth == COUNT ? sweep.kept : sweep.removed;
  return failed ? report_errno(cache, failed, error) : NF_OK;
}

nf_status nf_cache_count(const nf_cache *cache, nf_cache_tally *entries, nf_error *error) {
  return run_sweep(cache, COUNT, entries, error);
}

nf_status nf_cache_prune(const nf_cache *cache, nf_cache_tally *removed, nf_error *error) {
  return run_sweep(cache, PRUNE, removed, error);
}

nf_status nf_cache_clear(const nf_cache *cache, nf_cache_tally *removed, nf_error *error) {
  return run_sweep(cache, CLEAR, removed, error);
}

// ---- Entries

static void record_use(int folder, const nf_entry_name *name) {
  struct stat status;
  if (fstatat(folder, name->text, &status, 0) == 0 &&
      status.st_mtime < time(NULL) - REFRESH_SECONDS)
    utimensat(folder, name->text, NULL, 0);
}

nf_status nf_cache_read(const nf_cache *cache, nf_cache_key key, void **bytes, size_t *size,
                        nf_error *error) {
  *bytes = NULL;
  int folder;
  nf_status status = open_folder(cache, &folder, error);
  if (status != NF_OK) return status;
  nf_entry_name name = nf_entry_name_of(key);
  *bytes = nf_entry_read(folder, &name, size);
  if (*bytes)
    record_use(folder, &name);
  else if (errno == EBADMSG)
    status = NF_REPORT(error, NF_ERROR_SYSTEM, "the cache entry '%s/%s' is damaged", cache->folder,
                       name.text);
  else if (errno == EPERM)
    status = NF_REPORT(error, NF_ERROR_SYSTEM, "other users can write to the cache entry '%s/%s'",
                       cache->folder, name.text);
  else
    status = report_errno(cache, "read from", error);
  close(folder);
  return status;
}

nf_status nf_cache_write(const nf_cache *cache, nf_cache_key key, const void *bytes, size_t size,
                         nf_error *error) {
  int folder;
  nf_status status = create_folder(cache, &folder, error);
  if (status != NF_OK) return status;
  nf_entry_name name = nf_entry_name_of(key);
  if (!nf_entry_write(folder, &name, bytes, size)) status = report_errno(cache, "write to", error);
  close(folder);
  return status == NF_OK ? run_sweep(cache, TRIM, &(nf_cache_tally){0}, error) : status;
}
