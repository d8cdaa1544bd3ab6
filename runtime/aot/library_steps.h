// The steps of making a library, which all run within one protected call.
#ifndef NF_AOT_LIBRARY_STEPS_H
#define NF_AOT_LIBRARY_STEPS_H

#include "manifest.h"
#include "output.h"

typedef struct {
  const char *name, *text;
  const char *flags; // of a file to compile; otherwise null
  bool public;       // the library's users need it
} nf_library_source;

typedef struct {
  nf_arena *arena;
  const char *name;
  nf_manifest manifest;
  NF_LIST(nf_library_source) sources;
} nf_library;

void nf_compile_cuda_modules(nf_library *made);
void nf_write_library_sources(nf_library *made);

// Adds the static and the shared library to `out`, as files of `folder`.
void nf_compile_library(const nf_library *made, nf_output *out, const char *folder);

#endif
