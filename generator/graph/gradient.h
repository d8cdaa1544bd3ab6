// Reverse-mode differentiation, from graph to graph.
#ifndef NF_GENERATOR_GRAPH_GRADIENT_H
#define NF_GENERATOR_GRAPH_GRADIENT_H

#include "computation.h"

// Gives `computation`, whose graph holds the forward values `outputs`, a store for each wanted
// gradient. They read the saved statistics and as few full-size tensors as they can.
void nf_differentiate(nf_computation *computation, const nf_store *outputs, int output_count);

#endif
