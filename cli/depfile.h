// The rule that tells a build tool which files a library was made from.
#ifndef NF_CLI_DEPFILE_H
#define NF_CLI_DEPFILE_H

#include "generator/lower/program.h"

// Ninja and CMake read a subset of Make's syntax, with fewer escapes and fewer special characters.
typedef enum { DEPFILE_FOR_MAKE, DEPFILE_FOR_NINJA } depfile_syntax;

// Fails, naming the path, if Make would take one for something else.
const char *depfile_text(nf_arena *arena, depfile_syntax syntax, const char *target,
                         const nf_names *needs);

#endif
