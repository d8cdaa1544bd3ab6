// Paths, whole files and temporary folders.
#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

bool nf_format_path(char path[PATH_MAX], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, PATH_MAX, format, arguments);
  va_end(arguments);
  if (length >= 0 && length < PATH_MAX) return true;
  path[0] = '\0';
  errno = ENAMETOOLONG;
  return false;
}

bool nf_absolute_path(char path[PATH_MAX], const char *name) {
  if (name[0] == '/') return nf_format_path(path, "%s", name);
  char folder[PATH_MAX];
  path[0] = '\0';
  return getcwd(folder, sizeof folder) && nf_format_path(path, "%s/%s", folder, name);
}

const char *nf_setting(const char *name) {
  // A set-user-ID program must not let its caller choose the code that it loads.
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}

const char *nf_temporary_root(int index) {
  static const char *const usual[] = {"/tmp", "/dev/shm", "/var/tmp"};
  const char *chosen = nf_setting("TMPDIR");
  if (chosen && chosen[0] == '/') {
    if (index == 0) return chosen;
    index--;
  }
  return (size_t)index < sizeof usual / sizeof *usual ? usual[index] : NULL;
}

bool nf_lines_open(nf_lines *lines, const char *path) {
  lines->file = open(path, O_RDONLY | O_CLOEXEC);
  lines->at = lines->end = 0;
  return lines->file >= 0;
}

static bool refill(nf_lines *lines) {
  ssize_t count = TEMP_FAILURE_RETRY(read(lines->file, lines->buffer, sizeof lines->buffer));
  lines->at = 0;
  lines->end = count > 0 ? (size_t)count : 0;
  return count > 0;
}

bool nf_lines_next(nf_lines *lines, char *line, size_t size) {
  size_t length = 0;
  bool found = false;
  while (lines->at < lines->end || refill(lines)) {
    found = true;
    char next = lines->buffer[lines->at++];
    if (next == '\n') break;
    if (length + 1 < size) line[length++] = next;
  }
  if (found) line[length] = '\0';
  return found;
}

void nf_lines_close(nf_lines *lines) { close(lines->file); }

bool nf_read_line(const char *path, char *line, size_t size) {
  nf_lines lines;
  if (!nf_lines_open(&lines, path)) return false;
  bool found = nf_lines_next(&lines, line, size);
  nf_lines_close(&lines);
  return found;
}

void *nf_read_all(int file, size_t *size) {
  struct stat status;
  if (fstat(file, &status) != 0) return NULL;
  size_t room = (size_t)status.st_size;
  char *bytes = malloc(room + 1); // never malloc(0), which may return null
  if (!bytes) return NULL;
  for (*size = 0; *size < room;) {
    ssize_t count = TEMP_FAILURE_RETRY(pread(file, bytes + *size, room - *size, (off_t)*size));
    if (count == 0) break;
    if (count < 0) {
      free(bytes);
      return NULL;
    }
    *size += (size_t)count;
  }
  return bytes;
}

void *nf_read_file(const char *path, size_t *size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return NULL;
  void *bytes = nf_read_all(file, size);
  int reason = errno;
  close(file);
  errno = reason;
  return bytes;
}

bool nf_write_all(int file, size_t offset, const void *bytes, size_t size) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  for (size_t done = 0; done < size;) {
    ssize_t count = TEMP_FAILURE_RETRY(
        pwrite(file, (const char *)bytes + done, size - done, (off_t)(offset + done)));
    if (count < 0) return false;
    done += (size_t)count;
  }
  return true;
}

bool nf_close_written(int file, bool written) {
  int reason = errno;
  bool closed = close(file) == 0;
  if (!written) errno = reason;
  return written && closed;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  remove(path);
  return 0;
}

void nf_remove_tree(const char *path) {
  enum { OPEN_FOLDERS = 4 };
  nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

// ---- Temporaries outside the cache. A killed process leaves its own, and a later one removes them

static bool name_beside(char path[PATH_MAX], const char *target, const char *name) {
  const char *slash = strrchr(target, '/');
  return nf_format_path(path, "%.*s%s", slash ? (int)(slash - target) + 1 : 0, target, name);
}

static bool is_abandoned(const char *path) {
  struct stat status;
  return lstat(path, &status) == 0 && status.st_uid == geteuid() &&
         status.st_mtime < time(NULL) - NF_ABANDONED_SECONDS;
}

void nf_tidy_beside(const char *target) {
  char path[PATH_MAX];
  DIR *listing = name_beside(path, target, ".") ? opendir(path) : NULL;
  if (!listing) return;
  for (const struct dirent *item; (item = readdir(listing));)
    if (strncmp(item->d_name, NF_TEMPORARY_PREFIX, strlen(NF_TEMPORARY_PREFIX)) == 0 &&
        name_beside(path, target, item->d_name) && is_abandoned(path))
      nf_remove_tree(path);
  closedir(listing);
}

bool nf_make_temporary_folder(char path[PATH_MAX], const char *root) {
  if (!nf_format_path(path, "%s/" NF_TEMPORARY_PREFIX "XXXXXX", root)) return false;
  nf_tidy_beside(path);
  return mkdtemp(path) != NULL;
}

int nf_create_beside(char path[PATH_MAX], const char *target, mode_t mode) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  for (long unique = now.tv_nsec;; unique++) {
    char name[PATH_MAX];
    nf_format_path(name, NF_TEMPORARY_PREFIX "%d-%ld", getpid(), unique);
    if (!name_beside(path, target, name)) return -1;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file >= 0 || errno != EEXIST) return file;
  }
}
