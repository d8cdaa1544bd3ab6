// Temporary files and folders outside the cache. A killed process leaves its own behind, and a
// later one removes them. A function that fails leaves the reason in errno.
#ifndef NF_OS_TEMPORARY_H
#define NF_OS_TEMPORARY_H

#include <sys/types.h>

#include "files.h"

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
