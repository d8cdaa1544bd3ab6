// The last stage: a program, through the templates, to text.
#ifndef NF_GENERATOR_PRINT_EMIT_H
#define NF_GENERATOR_PRINT_EMIT_H

#include "generator/lower/program.h"
#include "generator/target.h"

// C that defines one nf_module. It includes embedded headers by their names, in quotes.
const char *nf_emit(const nf_program *program);

// For CUDA, nf_emit gives the kernels alone, and this their nf_module, in the program's arena.
const nf_module *nf_describe_module(const nf_program *program);

// The name of a program's nf_module, which its functions or kernels start with.
const char *nf_module_symbol(const nf_computation *computation);

// The graph of `meaning` and the passes of the program lowered from it, for people.
const char *nf_explain(const nf_computation *meaning, const nf_program *program);

// The source with its embedded headers written in. Adds their names to `headers`.
const char *nf_expand_includes(nf_arena *arena, const char *source, nf_names *headers);

#endif
