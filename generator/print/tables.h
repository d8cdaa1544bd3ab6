// Prints a module's tables as C. The text needs normforge/abi.h, NF_INFINITY and NF_NAN.
#ifndef NF_GENERATOR_PRINT_TABLES_H
#define NF_GENERATOR_PRINT_TABLES_H

#include "generator/lower/program.h"

// The definition of a program's nf_module and of the arrays that it points to, with no line feed at
// the end. On a CPU it must follow the functions of the phases, which are SYMBOL_ENTRY.
const char *nf_print_tables(const nf_program *program);

// The definition of a kernel's slots, as a static array called `name`.
const char *nf_print_slots(nf_arena *arena, const nf_signature *signature, const char *name);

// These give initialisers, in braces, for a place that is indented by two spaces.
const char *nf_print_signature(nf_arena *arena, const nf_signature *row, const char *slots);
const char *nf_print_variant(nf_arena *arena, const nf_variant *row);

#endif
