// Writes the loop IR as text. One printer serves C, CUDA and people, with a small table for each.
#ifndef NF_GENERATOR_PRINT_PRINTER_H
#define NF_GENERATOR_PRINT_PRINTER_H

#include "generator/ir/statement.h"

typedef enum { NF_AS_C, NF_AS_CUDA, NF_AS_IR } nf_dialect;

// A line for each statement, broken where it is too long. Adds the functions that they call to
// `calls`, unless that is null.
const char *nf_print_statements(nf_arena *arena, nf_dialect dialect,
                                const nf_statements *statements, nf_names *calls);

// On one line, for people.
const char *nf_expression_text(nf_arena *arena, const nf_expr *expr);

// Lines of comment, which go on in the column after the label if there is one.
const char *nf_print_comment(nf_arena *arena, const char *label, const char *text);

#endif
