// What a CUDA launch carries from one pass to a later one: inputs that are read twice or, where
// that saves more instructions than it costs room, values computed from them.
#ifndef NF_GENERATOR_LOWER_CUDA_CARRY_H
#define NF_GENERATOR_LOWER_CUDA_CARRY_H

#include "generator/lower/program.h"

// Sets launch->held and launch->carried, and takes from the later passes what they no longer
// compute. Returns the bytes to hold for each element: 0, with nothing changed, if they would be
// more than `room`. The inputs in `placed` have room of their own.
int nf_carry(nf_program *program, nf_launch *launch, double room, uint64_t placed);

#endif
