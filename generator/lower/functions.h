// The fourth stage: a program's functions as loop IR, ready to print.
#ifndef NF_GENERATOR_LOWER_FUNCTIONS_H
#define NF_GENERATOR_LOWER_FUNCTIONS_H

#include "program.h"

typedef struct {
  const char *name; // what its symbol ends with
  nf_statements body;
  const nf_expr *bounds; // a CUDA kernel's launch bounds, or null
} nf_function;

typedef struct {
  NF_LIST(nf_function) functions; // for each of the program's entries, in each of its forms
  nf_names constants;             // the macros that they use, each with its value after it
  nf_names options;               // macros that choose among the forms of primitives
} nf_functions;

nf_functions nf_build_functions(nf_arena *arena, const nf_program *program);

#endif
