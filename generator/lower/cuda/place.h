// Where a CUDA launch keeps things: its running totals, and what it loads early or needs twice.
#ifndef NF_GENERATOR_LOWER_CUDA_PLACE_H
#define NF_GENERATOR_LOWER_CUDA_PLACE_H

#include "generator/lower/program.h"

// For a launch that has all its passes. It also decides how far they are unrolled.
void nf_place_held_values(nf_program *program, nf_launch *launch);

#endif
