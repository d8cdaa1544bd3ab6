// The rule that tells a build tool which files a library was made from.
#ifndef NF_AOT_DEPFILE_H
#define NF_AOT_DEPFILE_H

#include "generator/list.h"

// Ninja and CMake read a subset of Make's syntax, with fewer escapes and fewer special characters.
typedef enum { NF_DEPFILE_FOR_MAKE, NF_DEPFILE_FOR_NINJA } nf_depfile_syntax;

// Fails, naming the path, if Make would take one for something else.
const char *nf_depfile_text(nf_arena *arena, nf_depfile_syntax syntax, const char *target,
                            const nf_names *needs);

#endif
