// Copies a kernel's graph for one variant: a width, a direction, and the tensors that are absent or
// accumulated.
#ifndef NF_GENERATOR_GRAPH_SPECIALISE_H
#define NF_GENERATOR_GRAPH_SPECIALISE_H

#include "computation.h"

nf_computation *nf_specialise(nf_arena *arena, const nf_definition *kernel, nf_variant variant);

#endif
