// The functions and macros of math.h that c_function accepts, in terms of the graph's operations.
#ifndef NF_GENERATOR_SPEC_IMPORT_C_MATHS_H
#define NF_GENERATOR_SPEC_IMPORT_C_MATHS_H

#include "generator/graph/graph.h"

typedef struct nf_c_maths nf_c_maths;

// The function called `name`, with or without the suffix f and the prefix __builtin_, or null.
const nf_c_maths *nf_c_maths_named(const char *name);

// How many arguments it reads: at most 3. A constant, such as nan(""), reads none.
int nf_c_maths_arity(const nf_c_maths *function);

// Whether its result is an int: -1, 0 or 1.
bool nf_c_maths_classifies(const nf_c_maths *function);

double nf_c_maths_evaluate(const nf_c_maths *function, const double *args);
nf_node *nf_c_maths_build(const nf_c_maths *function, nf_graph *graph, nf_node *const *args);

nf_node *nf_c_truncate(nf_graph *graph, nf_node *value);

#endif
