// See temporary.h.
#include "temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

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
