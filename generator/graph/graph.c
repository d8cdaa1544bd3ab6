#include "graph.h"

#include <math.h>
#include <string.h>

#include "dtype.h"

enum { BUCKETS = 512, MAX_UNROLLED_POWER = 1024 };

const char *const nf_statistic_names[] = {"mean",        "rstd",     "unit",      "scaled_mean",
                                          "scaled_rstd", "variance", "deviation", NULL};

nf_graph *nf_graph_new(nf_arena *arena, int limit) {
  nf_graph *graph = NF_NEW(arena, nf_graph, 1);
  *graph = (nf_graph){.arena = arena, .limit = limit, .buckets = NF_NEW(arena, nf_node *, BUCKETS)};
  return graph;
}

// ---- Interning

void nf_identify(const nf_node *node, uint64_t words[NF_IDENTITY_WORDS]) {
  for (int i = 0; i < 3; i++) words[i] = node->args[i] ? (uint64_t)node->args[i]->id + 1 : 0;
  if (nf_ops[node->op].flags & NF_OP_COMMUTATIVE && words[0] > words[1]) {
    words[0] = words[1];
    words[1] = (uint64_t)node->args[0]->id + 1;
  }
  memcpy(&words[3], &node->constant, sizeof node->constant);
  words[4] = node->op;
  words[5] = (uint64_t)node->slot | (uint64_t)node->saved << 16 | (uint64_t)node->span << 32;
  words[6] = node->axes | node->over << 8 | node->dtype << 16;
  words[7] = node->divisor | node->statistic << 8 | node->about_mean << 16 | node->centred << 17 |
             node->bounded << 18 | node->interleaved << 19 | node->counted << 20;
}

static nf_node *intern(nf_graph *graph, nf_node pattern) {
  uint64_t wanted[NF_IDENTITY_WORDS], found[NF_IDENTITY_WORDS], hash = 0;
  nf_identify(&pattern, wanted);
  for (int i = 0; i < NF_IDENTITY_WORDS; i++) hash = (hash ^ wanted[i]) * 0x9e3779b97f4a7c15 + i;
  nf_node **bucket = &graph->buckets[(hash >> 48) % BUCKETS];
  for (nf_node *node = *bucket; node; node = node->same_hash) {
    nf_identify(node, found);
    if (memcmp(wanted, found, sizeof found) == 0) return node;
  }

  if (graph->count == graph->limit)
    nf_fail(graph->arena, "the kernel is too large: its graph has more than %d values",
            graph->limit);
  if (graph->count == graph->capacity) {
    graph->capacity = graph->capacity ? 2 * graph->capacity : 64;
    nf_node **nodes = NF_NEW(graph->arena, nf_node *, graph->capacity);
    for (int i = 0; i < graph->count; i++) nodes[i] = graph->nodes[i];
    graph->nodes = nodes;
  }
  nf_node *node = NF_NEW(graph->arena, nf_node, 1);
  *node = pattern;
  node->id = graph->count;
  node->same_hash = *bucket;
  return *bucket = graph->nodes[graph->count++] = node;
}

// ---- Simplifying

static bool is_constant(const nf_node *node, double value) {
  return node->op == NF_CONSTANT && node->constant == value;
}

static nf_node *integer_power(nf_graph *graph, nf_node *base, int exponent) {
  if (exponent < 0)
    return nf_binary(graph, NF_DIV, nf_constant(graph, 1), integer_power(graph, base, -exponent));
  if (exponent == 0) return nf_constant(graph, 1);
  nf_node *half = integer_power(graph, base, exponent / 2);
  nf_node *square = nf_binary(graph, NF_MUL, half, half);
  return exponent % 2 ? nf_binary(graph, NF_MUL, square, base) : square;
}

static nf_node *constant_power(nf_graph *graph, nf_node *base, double exponent) {
  if (fabs(exponent) == 0.5) return nf_unary(graph, exponent > 0 ? NF_SQRT : NF_RSQRT, base);
  if (exponent != rint(exponent) || fabs(exponent) > MAX_UNROLLED_POWER) return NULL;
  return integer_power(graph, base, (int)exponent);
}

static nf_node *constant_quotient(nf_graph *graph, nf_node *dividend, double divisor) {
  int exponent;
  bool exact = fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
  return exact ? nf_binary(graph, NF_MUL, dividend, nf_constant(graph, 1 / divisor)) : NULL;
}

static nf_node *simple_round(nf_graph *graph, nf_node *value, nf_dtype dtype) {
  if (dtype == NF_LIKE_X) return NULL;
  if (value->op == NF_CONSTANT) return nf_constant(graph, nf_dtype_round(dtype, value->constant));
  bool stored = value->op == NF_LOAD || value->op == NF_ROUND;
  // Every value is an f32 already, except a product, which may be fused into a sum that uses it.
  // A norm ends in one.
  const nf_node *source = value;
  while (source->op == NF_DETACH) source = source->args[0];
  if (dtype == NF_F32) return source->op == NF_MUL || source->op == NF_NORMALIZE ? NULL : value;
  return stored && value->dtype == dtype ? value : NULL;
}

// A simpler node with the same value, or null.
static nf_node *simplify(nf_graph *graph, const nf_node *node) {
  nf_node *a = node->args[0], *b = node->args[1], *c = node->args[2];
  switch (node->op) {
  case NF_ADD: return is_constant(b, 0) ? a : is_constant(a, 0) ? b : NULL;
  case NF_SUB: return is_constant(b, 0) ? a : NULL;
  case NF_MUL: return is_constant(b, 1) ? a : is_constant(a, 1) ? b : NULL;
  case NF_DIV: return b->op == NF_CONSTANT ? constant_quotient(graph, a, b->constant) : NULL;
  case NF_POW: return b->op == NF_CONSTANT ? constant_power(graph, a, b->constant) : NULL;
  case NF_NEG:
  case NF_NOT: return a->op == node->op ? a->args[0] : NULL;
  case NF_AND:
  case NF_OR: {
    double decisive = node->op == NF_OR;
    if (a == b || is_constant(a, decisive) || is_constant(b, !decisive)) return a;
    return is_constant(b, decisive) || is_constant(a, !decisive) ? b : NULL;
  }
  case NF_WHERE:
    if (a->op == NF_NOT) return nf_where(graph, a->args[0], c, b);
    return is_constant(a, 1) || b == c ? b : is_constant(a, 0) ? c : NULL;
  case NF_ROUND: return simple_round(graph, a, node->dtype);
  case NF_SUM:
  case NF_MAXIMUM: return node->over ? NULL : nf_round(graph, a, NF_F32);
  case NF_SWAP:
    if (!(a->axes & NF_MEMBERS)) return a;
    return a->op == NF_SWAP && a->span == node->span && a->interleaved == node->interleaved
               ? nf_round(graph, a->args[0], NF_F32)
               : NULL;
  default: return NULL;
  }
}

static nf_node *as_condition(nf_graph *graph, nf_node *node) {
  return nf_is_condition(node) ? node : nf_binary(graph, NF_NE, node, nf_constant(graph, 0));
}

nf_node *nf_as_number(nf_graph *graph, nf_node *node) {
  if (!nf_is_condition(node)) return node;
  nf_node *one = nf_constant(graph, 1);
  return nf_where(graph, node, one, nf_constant(graph, 0));
}

nf_node *nf_make(nf_graph *graph, nf_node pattern) {
  const nf_op_info *info = &nf_ops[pattern.op];
  if (info->arity == 0) return intern(graph, pattern);

  bool pointwise = info->evaluate || pattern.op == NF_ROUND, foldable = info->evaluate != NULL;
  double constants[3] = {0};
  if (pointwise) pattern.axes = 0;
  for (int i = 0; i < info->arity; i++) {
    nf_node *arg = (i < info->conditions ? as_condition : nf_as_number)(graph, pattern.args[i]);
    pattern.args[i] = arg;
    if (pointwise) pattern.axes |= arg->axes;
    foldable &= arg->op == NF_CONSTANT;
    constants[i] = arg->constant;
  }
  if (foldable) return nf_constant(graph, info->evaluate(constants));
  nf_node *simpler = simplify(graph, &pattern);
  return simpler ? simpler : intern(graph, pattern);
}

// ---- Shorthands

nf_node *nf_constant(nf_graph *graph, double value) {
  // A NaN's sign depends on the processor that folded it.
  return intern(graph, (nf_node){.op = NF_CONSTANT, .constant = isnan(value) ? NAN : value});
}

nf_node *nf_unary(nf_graph *graph, nf_op op, nf_node *a) {
  return nf_make(graph, (nf_node){.op = op, .args = {a}});
}

nf_node *nf_binary(nf_graph *graph, nf_op op, nf_node *a, nf_node *b) {
  return nf_make(graph, (nf_node){.op = op, .args = {a, b}});
}

nf_node *nf_where(nf_graph *graph, nf_node *condition, nf_node *then, nf_node *otherwise) {
  return nf_make(graph, (nf_node){.op = NF_WHERE, .args = {condition, then, otherwise}});
}

nf_node *nf_round(nf_graph *graph, nf_node *value, nf_dtype dtype) {
  return nf_make(graph, (nf_node){.op = NF_ROUND, .args = {value}, .dtype = dtype});
}

nf_node *nf_load(nf_graph *graph, const nf_slot *slots, int slot) {
  const nf_slot *tensor = &slots[slot];
  return nf_make(
      graph, (nf_node){.op = NF_LOAD, .axes = tensor->axes, .slot = slot, .dtype = tensor->dtype});
}

nf_node *nf_sum(nf_graph *graph, nf_node *value, nf_axes kept, nf_axes over, nf_divisor divisor,
                const char *name) {
  return nf_make(graph, (nf_node){.op = NF_SUM,
                                  .axes = kept,
                                  .args = {value},
                                  .over = over,
                                  .divisor = divisor,
                                  .name = name});
}

nf_node *nf_named(nf_node *node, const char *name) {
  if (!node->name) node->name = name;
  return node;
}

nf_node *nf_statistic_of(nf_graph *graph, const nf_node *norm, nf_statistic statistic) {
  nf_node pattern = *norm;
  pattern.op = NF_STATISTIC_OF;
  pattern.axes &= ~norm->over;
  pattern.statistic = statistic;
  pattern.name = nf_statistic_names[statistic];
  return nf_make(graph, pattern);
}

// ---- Walking

nf_node *nf_rewrite(nf_rewriter *rewriter, const nf_node *node) {
  if (rewriter->done[node->id]) return rewriter->done[node->id];
  nf_node copy = *node;
  for (int i = 0; i < nf_ops[node->op].arity; i++)
    copy.args[i] = nf_rewrite(rewriter, node->args[i]);
  nf_node *result = rewriter->change(rewriter, node, &copy);
  if (!result) result = nf_make(rewriter->graph, copy);
  return rewriter->done[node->id] = nf_named(result, node->name);
}

void nf_mark(const nf_node *node, bool *live) {
  if (live[node->id]) return;
  live[node->id] = true;
  for (int i = 0; i < nf_ops[node->op].arity; i++) nf_mark(node->args[i], live);
}

bool *nf_reduced_nodes(const nf_graph *graph, nf_axes full) {
  bool *reduced = NF_NEW(graph->arena, bool, graph->count);
  for (int id = 0; id < graph->count; id++) {
    const nf_node *node = graph->nodes[id];
    reduced[id] = nf_is_reduction(node);
    for (int i = 0; i < nf_ops[node->op].arity; i++) reduced[id] |= reduced[node->args[i]->id];
    reduced[id] &= node->axes != full;
  }
  return reduced;
}
