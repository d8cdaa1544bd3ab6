// How much a CPU program computes, which with the processor's rate gives a floor for its time.
#ifndef NF_GENERATOR_LOWER_CPU_ARITHMETIC_H
#define NF_GENERATOR_LOWER_CPU_ARITHMETIC_H

#include "generator/lower/program.h"

// The vector instructions for each element in the loops of its usual passes. Loads, stores and what
// is done once for a row or a block are left out.
double nf_instructions_of(const nf_program *program);

#endif
