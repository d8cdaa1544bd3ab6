// Paths, whole files and temporary folders. A function that fails leaves the reason in errno.
#ifndef NF_OS_FILES_H
#define NF_OS_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

// Fails, leaving an empty path, rather than cut it short.
__attribute__((format(printf, 2, 3))) bool nf_format_path(char path[PATH_MAX], const char *format,
                                                          ...);

// Anchors a relative name at the working folder, which the host program may change later.
bool nf_absolute_path(char path[PATH_MAX], const char *name);

// An environment variable; null when it is unset or empty.
const char *nf_setting(const char *name);

// How the name of each of our temporary files and folders starts, outside the cache.
#define NF_TEMPORARY_PREFIX ".normforge-temporary-"

// The folders to try for temporary files, best first; null past the last.
const char *nf_temporary_root(int index);

// A text file, read without the memory that stdio would allocate.
typedef struct {
  int file;
  size_t at, end;
  char buffer[1024];
} nf_lines;

bool nf_lines_open(nf_lines *lines, const char *path);
void nf_lines_close(nf_lines *lines);

// Gives a line without its newline, cut to fit. False at the end.
bool nf_lines_next(nf_lines *lines, char *line, size_t size);

// The first line of a file in /proc or /sys, without its newline.
bool nf_read_line(const char *path, char *line, size_t size);

// The content of an open regular file, for the caller to free; null on failure.
void *nf_read_all(int file, size_t *size);

// The same of the file at `path`.
void *nf_read_file(const char *path, size_t *size);

// Writes at `offset`. Past the file size limit it fails, where write would raise SIGXFSZ.
bool nf_write_all(int file, size_t offset, const void *bytes, size_t size);

// Closes a file that was being written, and says whether both went well. NFS reports a full disk
// only on closing.
bool nf_close_written(int file, bool written);

// Removes a folder and all in it, following no links.
void nf_remove_tree(const char *path);

// ---- Temporaries outside the cache. A killed process leaves its own, and a later one removes them

// A temporary this old has lost its writer. A process id would not tell: the folder may be shared
// among machines and containers.
enum { NF_ABANDONED_SECONDS = 3600 };

// A private folder under `root`, whose abandoned temporaries it removes first.
bool nf_make_temporary_folder(char path[PATH_MAX], const char *root);

// Opens a new file for writing, in the folder of `target`. The umask applies to `mode`.
int nf_create_beside(char path[PATH_MAX], const char *target, mode_t mode);

// Removes this user's abandoned temporaries from the folder of `target`.
void nf_tidy_beside(const char *target);

#endif
