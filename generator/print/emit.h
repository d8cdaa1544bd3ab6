// The last stage: a program's functions, printed in the frame of a module.
#ifndef NF_GENERATOR_PRINT_EMIT_H
#define NF_GENERATOR_PRINT_EMIT_H

#include "describe.h"
#include "generator/target.h"

// C that defines one nf_module. It includes embedded headers by their names, in quotes.
// For CUDA it has the kernels alone, and nf_describe_module gives their nf_module.
const char *nf_emit_code(const nf_program *program);

// The same, after a comment that says what it was made from.
const char *nf_emit(const nf_program *program);

// The source with its embedded headers written in. Adds their names to `headers`.
const char *nf_expand_includes(nf_arena *arena, const char *source, nf_names *headers);

#endif
