// One row for each operation of the graph: all that any stage knows about it.
#ifndef NF_GENERATOR_GRAPH_OPS_H
#define NF_GENERATOR_GRAPH_OPS_H

// ops.c has a row for each.
typedef enum {
  // Leaves
  NF_CONSTANT,
  NF_LOAD,        // of a tensor or a scalar
  NF_SECOND_HALF, // of the doubled tensor `slot`, whose first half NF_LOAD gives
  NF_INDEX,       // along the one axis in `axes`
  NF_EXTENT,      // how many indices the axes `counted` have between them
  // Arithmetic. min and max give NaN when either side is NaN.
  NF_ADD,
  NF_SUB,
  NF_MUL,
  NF_DIV,
  NF_NEG,
  NF_ABS,
  NF_MIN,
  NF_MAX,
  NF_FLOOR,
  NF_MOD,      // has the sign of the divisor, as in Lua and Python
  NF_FLOORDIV, // the quotient that goes with it
  NF_COPYSIGN,
  NF_SQRT,
  NF_RSQRT,
  NF_POW,
  NF_EXP,
  NF_EXPM1,
  NF_LOG,
  NF_LOG1P,
  NF_TANH,
  NF_SIGMOID,
  NF_ERF,
  NF_NORMAL_CDF,
  NF_SIN,
  NF_COS,
  NF_ATAN,
  NF_BINADE, // the largest normal power of two that a magnitude reaches, or 0
  NF_DETACH, // its argument, with no gradient
  // Conditions. One used as a number is 0 or 1; a number used as one is true unless it is 0.
  NF_LT,
  NF_LE,
  NF_EQ,
  NF_NE,
  NF_AND,
  NF_OR,
  NF_NOT,
  NF_WHERE,
  // With attributes
  NF_ROUND,        // to `dtype`
  NF_DRAW,         // (p): 16 random bits for each index of `axes`, from random step number `slot`
  NF_NORMALIZE,    // (value, eps), over the axes `over`
  NF_SUM,          // over `over`, then divided by `divisor`
  NF_MAXIMUM,      // the largest value over `over`, or NaN
  NF_ABSMAX,       // the largest magnitude over `over`, or NaN
  NF_STATISTIC_OF, // (value, eps): `statistic` of a normalization
  NF_BLOCK_ABSMAX, // for each member, the largest magnitude in its block of `span`, or NaN
  NF_SWAP,         // each member's partner among the first `span`, or among all if that is 0
  // Made when a kernel is specialised
  NF_NORMAL_PDF,
  NF_SHORT_SIGMOID, // NF_SIGMOID as a factor, as in SiLU
  // Made by lowering alone
  NF_FMA,     // a * b + c
  NF_FMS,     // a * b - c
  NF_FNMA,    // c - a * b
  NF_RESCALE, // a * b, where b is the same in all lanes and nearly always 1
  NF_OP_COUNT
} nf_op;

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

#endif
