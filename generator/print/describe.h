// What the runtime is told about a program: the name and the tables of its module.
#ifndef NF_GENERATOR_PRINT_DESCRIBE_H
#define NF_GENERATOR_PRINT_DESCRIBE_H

#include "generator/lower/program.h"

// The name of a program's nf_module, which its functions or kernels start with.
const char *nf_module_symbol(const nf_computation *computation);

// In the program's arena. The phases of a CPU module have no `run`, which only compiling gives.
const nf_module *nf_describe_module(const nf_program *program);

#endif
