// The stages of normforge build: build.c chooses what a library holds, library_sources.c turns that
// into text, and library_objects.c runs the compilers.
#ifndef NF_CLI_LIBRARY_H
#define NF_CLI_LIBRARY_H

#include "generator/embedded.h"
#include "output.h"
#include "runtime/jit/cuda_compiler.h"
#include "runtime/jit/shipment.h"

// The core's sources and templates/library, by file name. Ends with a null name.
extern const nf_file nf_library_files[];

typedef struct {
  nf_shipped shipped;
  nf_cuda_code code; // for CUDA, after compile_cuda_modules
} library_module;

typedef struct {
  const nf_definition *definition;
  const char *spec; // its path
  NF_LIST(library_module) modules;
} library_kernel;

typedef struct {
  const char *name, *text;
  const char *flags; // of a file to compile; otherwise null
  bool public;       // the library's users need it
} library_source;

typedef struct {
  nf_arena *arena;
  const char *name;
  NF_LIST(library_kernel) kernels;
  NF_LIST(library_source) sources;
} library;

// All of these run within one protected call.
void compile_cuda_modules(library *made);
void write_library_sources(library *made);

// Adds the static and the shared library to `out`, as files of `folder`.
void compile_library(const library *made, output *out, const char *folder);

#endif
