#include "values.h"

#include <math.h>
#include <string.h>

#include "generator/graph/dtype.h"

// A longer expression than this, in characters, gets a variable even if it is used once.
enum { MAX_INLINE_WIDTH = 44 };

// The arrays go by node.
typedef struct {
  nf_namer *namer;
  int *uses;
  const nf_node **user;
  const nf_expr **exprs; // what stands for a node in those that use it
} binder;

nf_namer *nf_new_namer(nf_arena *arena, const nf_computation *computation, bool plain) {
  nf_namer *namer = NF_NEW(arena, nf_namer, 1);
  *namer =
      (nf_namer){arena, computation, plain, NF_NEW(arena, const char *, computation->graph->count)};
  return namer;
}

static const char *name_of(nf_namer *namer, const nf_node *node) {
  const char **name = &namer->names[node->id];
  if (*name) return *name;
  if (node->op == NF_LOAD && node->slot < NF_MAX_SLOTS) {
    const char *slot = namer->computation->slots[node->slot].name;
    return *name = namer->plain ? slot : nf_format(namer->arena, "%s_in", slot);
  }
  if (!node->name) return *name = nf_format(namer->arena, "t%d", ++namer->temporaries);
  return *name = nf_unique_name(namer->arena, &namer->taken, node->name);
}

// A compiler may turn x * -1 or -0 - x into a negation.
bool nf_is_quiet(const nf_node *node) {
  if (node->op == NF_ROUND && node->dtype == NF_F32) node = node->args[0];
  bool fused = node->op == NF_FMA || node->op == NF_FMS || node->op == NF_FNMA;
  if (!fused && node->op != NF_ADD && node->op != NF_SUB && node->op != NF_MUL) return false;
  for (int i = 0; i < nf_ops[node->op].arity; i++)
    if (node->args[i]->op == NF_CONSTANT) return false;
  return true;
}

static bool is_zero(const nf_node *node) {
  return node->op == NF_CONSTANT && node->constant == 0 && !signbit(node->constant);
}

static bool is_bound(const nf_node *node) {
  return node->op == NF_CONSTANT && !isnan(node->constant);
}

static const nf_expr *call(const binder *v, const char *function, const nf_node *a,
                           const nf_node *b, const nf_node *c) {
  return nf_expression(v->namer->arena, "%s%s($, $, $)", v->namer->plain ? "" : "v_", function,
                       a ? v->exprs[a->id] : NULL, b ? v->exprs[b->id] : NULL,
                       c ? v->exprs[c->id] : NULL);
}

// A cheaper primitive that the arguments allow, or null.
static const nf_expr *special_form(const binder *v, const nf_node *node) {
  const nf_node *a = node->args[0], *b = node->args[1], *c = node->args[2];
  if (node->op == NF_ROUND && node->dtype == NF_BF16 && (node->bounded || nf_is_quiet(a)))
    return call(v, node->bounded ? "round_normalized_bf16" : "round_quiet_bf16", a, NULL, NULL);
  if (node->op == NF_WHERE && is_zero(c)) return call(v, "where_else_zero", a, b, NULL);
  if (node->op == NF_WHERE && is_zero(b)) return call(v, "zero_where", a, c, NULL);
  if ((node->op == NF_MIN || node->op == NF_MAX) && (is_bound(a) || is_bound(b)))
    return call(v, node->op == NF_MIN ? "at_most" : "at_least", is_bound(b) ? a : b,
                is_bound(b) ? b : a, NULL);
  return NULL;
}

static const nf_expr *expression_of(const binder *v, const nf_node *node) {
  nf_arena *arena = v->namer->arena;
  if (node->op == NF_CONSTANT)
    return nf_expression(arena, v->namer->plain ? "%s" : "v_splat(%s)",
                         nf_float_text(arena, node->constant));
  if (node->op == NF_ROUND && node->dtype == NF_F32) return v->exprs[node->args[0]->id];
  const nf_expr *special = v->namer->plain ? NULL : special_form(v, node);
  if (special) return special;
  const char *function = node->op == NF_ROUND
                             ? nf_format(arena, "round_%s", nf_dtype_name(node->dtype))
                             : nf_ops[node->op].name;
  return call(v, function, node->args[0], node->args[1], node->args[2]);
}

static bool is_computed(const nf_namer *namer, nf_value value) {
  nf_op op = value.node->op;
  if (value.buffer || op == NF_LOAD) return false;
  return namer->plain ||
         (op != NF_DRAW && op != NF_INDEX && op != NF_EXTENT && op != NF_BLOCK_ABSMAX);
}

static void count_uses(binder *v, const nf_pass *pass) {
  NF_EACH(value, pass->values)
    for (int i = 0; is_computed(v->namer, *value) && i < nf_ops[value->node->op].arity; i++) {
      v->uses[value->node->args[i]->id]++;
      v->user[value->node->args[i]->id] = value->node;
    }
  nf_nodes results = nf_results_of(v->namer->arena, pass);
  NF_EACH(result, results) v->user[(*result)->id] = NULL;
}

static size_t width_of(const nf_expr *expr) {
  size_t width = strlen(expr->text);
  NF_EACH(operand, expr->operands) width += width_of(*operand) + 2;
  return width;
}

static bool goes_inline(const binder *v, const nf_node *node, const nf_expr *expr) {
  const nf_node *user = v->user[node->id];
  if (!user || node->op == NF_CONSTANT) return user;
  if (v->uses[node->id] > 1 || user->axes != node->axes || nf_is_reduction(node)) return false;
  if (user->op == NF_ROUND && user->dtype == NF_F32) return true;
  return !node->name && width_of(expr) <= MAX_INLINE_WIDTH;
}

nf_bindings nf_bind_values(nf_namer *namer, const nf_pass *pass) {
  nf_arena *arena = namer->arena;
  int count = namer->computation->graph->count;
  binder v = {namer, NF_NEW(arena, int, count), NF_NEW(arena, const nf_node *, count),
              NF_NEW(arena, const nf_expr *, count)};
  count_uses(&v, pass);
  nf_bindings bindings = {0};
  NF_EACH(value, pass->values) {
    const nf_node *node = value->node;
    const nf_expr *expr = v.exprs[node->id] =
        is_computed(namer, *value) ? expression_of(&v, node) : NULL;
    if (expr && !value->later_loops && goes_inline(&v, node, expr)) continue;
    nf_binding binding = {*value,
                          node->axes,
                          name_of(namer, node),
                          nf_is_condition(node) ? "mask" : "vec",
                          expr,
                          node->op == NF_LOAD && !value->buffer ? node->slot : -1};
    v.exprs[node->id] = nf_expression(arena, "%s", binding.name);
    NF_APPEND(arena, bindings, binding);
  }
  return bindings;
}
