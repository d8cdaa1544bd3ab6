// Finding the system's C compiler, and making a shared object with it. A compiler or a source
// that has run out of time in this process fails at once from then on: compiler.c has the rules.
#ifndef NF_COMPILE_COMPILER_H
#define NF_COMPILE_COMPILER_H

#include <limits.h>
#include <normforge/normforge.h>

#include "runtime/os/process.h"

typedef struct {
  char requested[PATH_MAX]; // the name that the user chose; empty if none
  char path[PATH_MAX];      // absolute; empty if no compiler was found
  double time_limit;        // seconds for one run
} nf_compiler;

// What every compile gets, before and after the source file. Both end with null.
extern const char *const nf_compiler_flags[];
extern const char *const nf_compiler_libraries[];

// Looks for `name`; if that is null, for $NORMFORGE_CC; without that, for cc, gcc and clang. A name
// with no slash is looked up on the PATH. Starts no process.
void nf_compiler_find(nf_compiler *compiler, const char *name);

// Text that changes when the compiler does. Empty if there is none. Starts no process.
void nf_compiler_identity(const nf_compiler *compiler, char *text, size_t size);

// Runs it with `arguments`, which start with its path and end with null. `folder` is for its
// temporary files.
nf_status nf_compiler_run(const nf_compiler *compiler, const char *const *arguments,
                          const char *folder, nf_process *run, nf_error *error);

// The first line of --version. Without a compiler, the error says how to get one.
nf_status nf_compiler_version(const nf_compiler *compiler, char *text, size_t size,
                              nf_error *error);

// Compiles one translation unit. `flags` ends with null, or is null. The caller frees *object.
nf_status nf_compile(const nf_compiler *compiler, const char *source, size_t source_size,
                     const char *const *flags, void **object, size_t *object_size, nf_error *error);

#endif
