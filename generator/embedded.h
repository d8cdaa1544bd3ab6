// The Lua modules, templates and headers that the build puts into the library, by file name.
#ifndef NF_GENERATOR_EMBEDDED_H
#define NF_GENERATOR_EMBEDDED_H

#include <string.h>

typedef struct {
  const char *name;
  const char *text;
  size_t size;
} nf_file;

extern const nf_file nf_embedded_files[]; // ends with a null name

// A hash of those files and of the generator's C.
extern const char nf_generator_fingerprint[];

// Headers in normforge/ include each other by their bare names, so those are known too.
static inline const nf_file *nf_find_file(const nf_file *files, const char *name) {
  for (const nf_file *file = files; file->name; file++) {
    const char *slash = strchr(file->name, '/');
    if (strcmp(file->name, name) == 0 || (slash && strcmp(slash + 1, name) == 0)) return file;
  }
  return NULL;
}

static inline const nf_file *nf_embedded(const char *name) {
  return nf_find_file(nf_embedded_files, name);
}

#endif
