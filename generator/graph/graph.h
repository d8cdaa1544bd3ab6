// The meaning of a kernel: one hash-consed graph of f32 values, each of which knows the axes that
// it varies over. Equal expressions are the same node, and a node's arguments come before it.
#ifndef NF_GENERATOR_GRAPH_GRAPH_H
#define NF_GENERATOR_GRAPH_GRAPH_H

#include <normforge/abi.h>

#include "generator/arena.h"
#include "ops.h"

typedef enum { NF_BY_ONE, NF_BY_COUNT, NF_BY_COUNT_LESS_ONE } nf_divisor;

// A value is normalized as (value * unit - scaled_mean) * scaled_rstd. `unit` is a power of two: 1,
// unless mean or rstd are too large or too small to compute with.
typedef enum {
  NF_MEAN,
  NF_RSTD,
  NF_UNIT,
  NF_SCALED_MEAN,
  NF_SCALED_RSTD,
  NF_VARIANCE,  // the squares over the divisor
  NF_DEVIATION, // 1 / rstd
  NF_STATISTIC_COUNT
} nf_statistic;

// As the members of nf_statistics in generated code.
extern const char *const nf_statistic_names[NF_STATISTIC_COUNT + 1];

// While a kernel is traced, this is the dtype of each load, and of each tensor and rounding that
// takes its dtype from x.
#define NF_LIKE_X ((nf_dtype)255)

typedef struct nf_node nf_node;
struct nf_node {
  nf_op op;
  nf_axes axes;
  nf_node *args[3];

  double constant;
  int slot;
  nf_dtype dtype;
  nf_axes over;
  nf_divisor divisor;
  bool about_mean; // the squares that a norm sums are taken about the mean
  bool centred;    // a norm's result has the mean taken off
  bool bounded;    // what is rounded is a norm's result, and never infinite
  nf_statistic statistic;
  int saved; // a norm's slot for rstd. That for its mean, if it takes one, comes just before
  nf_axes counted;
  int span;
  bool interleaved; // a swap's pairs are neighbours, not one from each half

  // Not part of its identity
  int id;           // its index in the graph
  const char *name; // a hint for printing, or null
  nf_node *same_hash;
};

static inline int nf_cost_of(const nf_node *node) {
  if (node->op == NF_ROUND && node->dtype == NF_F32) return 0;
  return node->bounded ? 3 : nf_ops[node->op].cost;
}

static inline bool nf_is_reduction(const nf_node *node) {
  return nf_ops[node->op].flags & NF_OP_REDUCTION;
}

// The axes of a reduction's terms.
static inline nf_axes nf_domain_of(const nf_node *node) { return node->axes | node->over; }

// Whether two nodes are the result or statistics of one norm.
static inline bool nf_share_moments(const nf_node *a, const nf_node *b) {
  return a->saved && a->saved == b->saved;
}

static inline bool nf_is_condition(const nf_node *node) {
  return nf_ops[node->op].flags & NF_OP_CONDITION;
}

typedef struct {
  nf_arena *arena;
  nf_node **nodes;
  int count, capacity;
  int limit; // more nodes than this is an error
  nf_node **buckets;
} nf_graph;

nf_graph *nf_graph_new(nf_arena *arena, int limit);

// The node that equals `pattern`, whose arguments are in `graph`. Folds constants, drops identities
// such as x * 1, and turns constant integer powers into products; never reorders arithmetic.
// A pointwise operation gets its axes from its arguments.
nf_node *nf_make(nf_graph *graph, nf_node pattern);

nf_node *nf_constant(nf_graph *graph, double value);
nf_node *nf_unary(nf_graph *graph, nf_op op, nf_node *a);
nf_node *nf_binary(nf_graph *graph, nf_op op, nf_node *a, nf_node *b);
nf_node *nf_where(nf_graph *graph, nf_node *condition, nf_node *then, nf_node *otherwise);
nf_node *nf_round(nf_graph *graph, nf_node *value, nf_dtype dtype);
nf_node *nf_load(nf_graph *graph, const nf_slot *slots, int slot);

nf_node *nf_sum(nf_graph *graph, nf_node *value, nf_axes kept, nf_axes over, nf_divisor divisor,
                const char *name);

// A condition as 0 or 1; any other node as it is.
nf_node *nf_as_number(nf_graph *graph, nf_node *node);

// Gives a node a name unless it has one, and returns it.
nf_node *nf_named(nf_node *node, const char *name);

// A statistic of the normalization `norm`.
nf_node *nf_statistic_of(nf_graph *graph, const nf_node *norm, nf_statistic statistic);

// Copies nodes into `graph`, each once, with changes. `change` gets an original and `copy`, the
// same with its arguments rewritten; it returns what stands for it, or null to make `copy`.
typedef struct nf_rewriter nf_rewriter;
struct nf_rewriter {
  nf_graph *graph;
  nf_node *(*change)(nf_rewriter *rewriter, const nf_node *original, nf_node *copy);
  const void *data;
  nf_node **done; // by the original's id, zeroed; an entry set beforehand cuts the graph there
};
nf_node *nf_rewrite(nf_rewriter *rewriter, const nf_node *node);

// The words that are equal for two nodes of one graph just when they are the same node.
enum { NF_IDENTITY_WORDS = 8 };
void nf_identify(const nf_node *node, uint64_t words[NF_IDENTITY_WORDS]);

// Sets live[id] for `node` and all that it depends on.
void nf_mark(const nf_node *node, bool *live);

// By node: whether it lacks some of the axes `full`, and depends on a reduction.
bool *nf_reduced_nodes(const nf_graph *graph, nf_axes full);

#endif
