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

static inline const nf_file *nf_embedded(const char *name) {
  const nf_file *file = nf_embedded_files;
  while (file->name && strcmp(file->name, name) != 0) file++;
  return file->name ? file : NULL;
}

#endif
