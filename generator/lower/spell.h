// The first step of lowering: the arithmetic as a processor will do it.
#ifndef NF_GENERATOR_LOWER_SPELL_H
#define NF_GENERATOR_LOWER_SPELL_H

#include "program.h"

// Gives a program, which has its strategy, a copy of the computation with the norms in terms of
// their statistics and products fused into sums.
void nf_spell_out(nf_program *program, const nf_computation *original);

#endif
