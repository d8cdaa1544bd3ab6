// C's conversions and operators, on values that are either known or traced.
//
// A known value is computed exactly as C would, in its own type. A traced one is an f32 node,
// whatever its type; a traced integer carries the range that it can take, so that what f32 would
// get wrong is refused.
#ifndef NF_GENERATOR_SPEC_IMPORT_C_VALUES_H
#define NF_GENERATOR_SPEC_IMPORT_C_VALUES_H

#include "generator/graph/graph.h"
#include "syntax.h"

// All zeros is no value: that of a void expression, or of a variable that is not set.
typedef struct {
  nf_c_type type;
  nf_node *node;    // null if it is known
  uint64_t integer; // known, and sign-extended
  double real;      // known
  double low, high; // of a traced integer
  bool rounded;     // traced, and its type may hold more digits than the node does
} nf_c_value;

// Where values are made, and the place to blame.
typedef struct {
  nf_graph *graph;
  nf_c_place place;
} nf_c_site;

#define NF_C_BOOL ((nf_c_type){NF_C_INTEGER, 1, false})
#define NF_C_INT ((nf_c_type){NF_C_INTEGER, 32, true})
#define NF_C_FLOAT ((nf_c_type){NF_C_REAL, 32, true})
#define NF_C_DOUBLE ((nf_c_type){NF_C_REAL, 64, true})

nf_c_value nf_c_integer(nf_c_type type, uint64_t integer); // wrapped to the type
nf_c_value nf_c_real(nf_c_type type, double real);         // rounded to the type
nf_c_value nf_c_traced(nf_c_type type, nf_node *node);     // an integer is taken to be -1, 0 or 1
nf_c_value nf_c_condition(nf_node *condition);             // an int: 0 or 1

nf_node *nf_c_node(nf_c_site site, nf_c_value value);
nf_node *nf_c_truth(nf_c_site site, nf_c_value value); // a condition, or the constant 0 or 1

nf_c_value nf_c_convert(nf_c_site site, nf_c_value value, nf_c_type type);
nf_c_value nf_c_negate(nf_c_site site, nf_c_value value);

// `op` is an arithmetic, bitwise or comparing kind of libclang's binary operators. The operands
// have one type, except in a shift.
nf_c_value nf_c_operate(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b);

// No value unless both sides have one.
nf_c_value nf_c_choose(nf_c_site site, nf_node *condition, nf_c_value then, nf_c_value otherwise);

#endif
