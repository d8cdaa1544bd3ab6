// One row for each operation of the graph: all that any stage knows about it.
#ifndef NF_GENERATOR_GRAPH_OPS_H
#define NF_GENERATOR_GRAPH_OPS_H

#include "graph.h"

enum {
  NF_OP_PUBLIC = 1,       // a function of the spec language
  NF_OP_CONDITION = 2,    // its result is true or false
  NF_OP_REDUCTION = 4,    // its first argument is taken over the axes `over`
  NF_OP_COMMUTATIVE = 8,  // the order of its two arguments does not matter
  NF_OP_EXPONENTIAL = 16, // its relative error grows by half for each unit of |ln result|
};

typedef struct {
  const char *name; // printed as v_<name>(...)
  int arity;
  double (*evaluate)(const double *args); // null unless it is pointwise and has no attributes
  int cost;                               // rough instructions for each vector
  unsigned flags;
  // For each argument, its gradient in terms of the arguments a and b, the result r and the
  // result's gradient g. Null where none flows, or where gradient.c has a rule of its own.
  const char *derivative[2];
  double relative_error, absolute_error; // of the f32 form, at most
  int conditions;                        // how many leading arguments are conditions
} nf_op_info;

extern const nf_op_info nf_ops[NF_OP_COUNT];

nf_op nf_op_named(const char *name); // NF_OP_COUNT if there is none

static inline int nf_cost_of(const nf_node *node) {
  if (node->op == NF_ROUND && node->dtype == NF_F32) return 0;
  return node->bounded ? 3 : nf_ops[node->op].cost;
}

static inline bool nf_is_reduction(const nf_node *node) {
  return nf_ops[node->op].flags & NF_OP_REDUCTION;
}

static inline bool nf_is_condition(const nf_node *node) {
  return nf_ops[node->op].flags & NF_OP_CONDITION;
}

#endif
