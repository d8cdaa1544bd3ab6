// A gradient keeps its axes on its way back, and is summed as late as that pays: where it reaches
// an input, or a value that comes of a reduction. Norms read their saved statistics, and other
// reductions are computed again.
#include "gradient.h"

#include <ctype.h>
#include <string.h>

// A gradient that is `value` where `taken` holds (null: everywhere) and zero elsewhere. The zero is
// put in as late as possible: any sooner, and an untaken branch could multiply it by NaN.
typedef struct {
  nf_node *value, *taken;
  bool zeroed; // `value` has that zero in it already
} adjoint;

typedef struct {
  nf_computation *computation;
  nf_graph *graph;
  // By forward node and domain. A node's gradient is the total of its adjoints, each summed over
  // the axes that its domain has and the node lacks.
  adjoint (*adjoints)[NF_ALL_AXES + 1];
} deriver;

// ---- The derivatives of ops.c

typedef struct {
  nf_graph *graph;
  const char *at;
  nf_node *result, *gradient;
} formula;

// strtod would follow the host's locale.
static double read_number(formula *f) {
  double sign = *f->at == '-' ? -1 : 1, digits = 0, scale = 1;
  bool fraction = false;
  for (f->at += sign < 0; isdigit(*f->at) || *f->at == '.'; f->at++) {
    if (fraction) scale *= 10;
    if (*f->at == '.')
      fraction = true;
    else
      digits = digits * 10 + (*f->at - '0');
  }
  return sign * digits / scale;
}

static nf_node *read_term(formula *f) {
  if (!isalpha(*f->at)) return nf_constant(f->graph, read_number(f));
  char name[16] = {0};
  for (int i = 0; isalpha(*f->at) || *f->at == '_'; i++) name[i] = *f->at++;
  if (!name[1])
    return *name == 'g' ? f->gradient : *name == 'r' ? f->result : f->result->args[*name - 'a'];
  nf_node pattern = {.op = nf_op_named(name)};
  for (int i = 0; i < nf_ops[pattern.op].arity; i++) {
    f->at += strspn(f->at, "(, ");
    pattern.args[i] = read_term(f);
  }
  f->at++;
  return nf_make(f->graph, pattern);
}

// ---- Adjoints

static nf_node *value_of(nf_graph *graph, adjoint g) {
  if (!g.value) return nf_constant(graph, 0);
  return g.taken && !g.zeroed ? nf_where(graph, g.taken, g.value, nf_constant(graph, 0)) : g.value;
}

static bool negates(const nf_node *a, const nf_node *b) {
  return a && a->op == NF_NOT && a->args[0] == b;
}

static void add_adjoint(deriver *d, const nf_node *node, nf_axes domain, adjoint term) {
  adjoint *total = &d->adjoints[node->id][domain];
  if (!total->value) {
    *total = term;
  } else if (total->taken == term.taken) {
    total->value = nf_binary(d->graph, NF_ADD, total->value, term.value);
    total->zeroed &= term.zeroed;
  } else if (negates(total->taken, term.taken) || negates(term.taken, total->taken)) {
    *total = (adjoint){.value = nf_where(d->graph, term.taken, term.value, total->value)};
  } else {
    nf_node *before = value_of(d->graph, *total);
    total->value = nf_binary(d->graph, NF_ADD, before, value_of(d->graph, term));
    total->taken =
        total->taken && term.taken ? nf_binary(d->graph, NF_OR, total->taken, term.taken) : NULL;
    total->zeroed = true;
  }
}

static void through_where(deriver *d, const nf_node *node, nf_axes domain, adjoint g) {
  for (int branch = 1; branch <= 2; branch++) {
    nf_node *taken = branch == 1 ? node->args[0] : nf_unary(d->graph, NF_NOT, node->args[0]);
    if (g.taken) taken = nf_binary(d->graph, NF_AND, g.taken, taken);
    add_adjoint(d, node->args[branch], domain, (adjoint){g.value, taken, false});
  }
}

// A product is masked factor by factor, so that it fuses into its sum as an unmasked one does, and
// dropout at p = 0 changes no bit of a parameter's gradient.
static nf_node *summand(nf_graph *graph, adjoint g) {
  if (!g.value || !g.taken || g.zeroed || g.value->op != NF_MUL) return value_of(graph, g);
  return nf_binary(graph, NF_MUL, value_of(graph, (adjoint){g.value->args[0], g.taken, false}),
                   value_of(graph, (adjoint){g.value->args[1], g.taken, false}));
}

// Sums each adjoint of a node down to the node's own axes.
static adjoint collapse(deriver *d, const nf_node *node, const char *name) {
  adjoint *terms = d->adjoints[node->id];
  for (nf_axes domain = node->axes + 1; domain <= NF_ALL_AXES; domain++) {
    adjoint g = terms[domain];
    if (!g.value) continue;
    terms[domain] = (adjoint){0};
    nf_node *total = nf_sum(d->graph, summand(d->graph, g), node->axes, domain & ~node->axes,
                            NF_BY_ONE, nf_format(d->graph->arena, "%s_sum", name));
    nf_node *taken = g.taken && !(g.taken->axes & ~node->axes) ? g.taken : NULL;
    add_adjoint(d, node, node->axes, (adjoint){total, taken, true});
  }
  return terms[node->axes];
}

// ---- Reductions. Each rule but the norm's gets its node's whole gradient.

static nf_node *over_divisor(nf_graph *graph, nf_node *value, const nf_node *node,
                             nf_divisor divisor) {
  if (divisor == NF_BY_ONE) return value;
  nf_node *count = nf_make(graph, (nf_node){.op = NF_EXTENT, .counted = node->over});
  count = nf_binary(graph, NF_SUB, count, nf_constant(graph, divisor == NF_BY_COUNT_LESS_ONE));
  return nf_binary(graph, NF_DIV, value, count);
}

static void through_sum(deriver *d, const nf_node *node, adjoint g) {
  nf_node *share = over_divisor(d->graph, g.value, node, node->divisor);
  add_adjoint(d, node->args[0], nf_domain_of(node), (adjoint){share, g.taken});
}

// Ties share the gradient. A maximum that is NaN gives NaN to all of its terms.
static void through_maximum(deriver *d, nf_node *node, adjoint g) {
  nf_graph *graph = d->graph;
  nf_node *attains = nf_unary(graph, NF_NOT, nf_binary(graph, NF_LT, node->args[0], node));
  nf_node *ties = nf_sum(graph, attains, node->axes, node->over, NF_BY_ONE, "ties");
  nf_node *share = nf_where(graph, nf_binary(graph, NF_EQ, node, node),
                            nf_binary(graph, NF_DIV, g.value, ties), node);
  if (g.taken) attains = nf_binary(graph, NF_AND, g.taken, attains);
  add_adjoint(d, node->args[0], nf_domain_of(node), (adjoint){share, attains});
}

static nf_node *saved(const nf_computation *computation, nf_graph *graph, const nf_node *norm,
                      nf_statistic statistic) {
  return nf_load(graph, computation->slots, norm->saved - (statistic == NF_MEAN));
}

// (value - mean) * rstd, in halves, since the difference of two finite numbers can overflow. It
// takes no mean off unless `centred`.
static nf_node *standardized(const nf_computation *computation, nf_graph *graph,
                             const nf_node *norm, bool centred) {
  nf_node *value = norm->args[0], *half = nf_constant(graph, 0.5);
  nf_node *rstd = saved(computation, graph, norm, NF_RSTD);
  if (!centred) return nf_binary(graph, NF_MUL, value, rstd);
  nf_node *half_mean = nf_binary(graph, NF_MUL, saved(computation, graph, norm, NF_MEAN), half);
  value = nf_binary(graph, NF_SUB, nf_binary(graph, NF_MUL, value, half),
                    nf_named(half_mean, "half_mean"));
  return nf_binary(graph, NF_MUL, value,
                   nf_named(nf_binary(graph, NF_ADD, rstd, rstd), "twice_rstd"));
}

// The spec language takes a gradient through no other statistic.
static void through_deviation(deriver *d, const nf_node *node, adjoint g) {
  nf_node *direction = standardized(d->computation, d->graph, node, node->about_mean);
  nf_node *share = over_divisor(d->graph, g.value, node, node->divisor);
  add_adjoint(d, node->args[0], nf_domain_of(node),
              (adjoint){nf_binary(d->graph, NF_MUL, direction, share), g.taken});
}

// rstd * (g - mean(g) - u * mean(g * u)) for the normalized u: two sweeps, where differentiating
// through the mean and the variance would take three.
static void through_norm(deriver *d, nf_node *norm, adjoint incoming) {
  nf_graph *graph = d->graph;
  nf_axes kept = norm->axes & ~norm->over;
  // Rounded, so that the sum and the difference see one g, and cancel when they should.
  nf_node *g = nf_named(nf_round(graph, value_of(graph, incoming), NF_F32), "g");
  nf_node *along =
      nf_sum(graph, nf_binary(graph, NF_MUL, g, norm), kept, norm->over, norm->divisor, "g_dot_u");
  nf_node *direction = norm;
  if (norm->about_mean && !norm->centred) {
    // Here g_dot_u grows with the mean and would magnify the saved mean's rounding: centre again.
    direction = standardized(d->computation, graph, norm, true);
    direction = nf_binary(graph, NF_SUB, direction,
                          nf_sum(graph, direction, kept, norm->over, NF_BY_COUNT, "mean_error"));
  }
  if (norm->centred)
    g = nf_binary(graph, NF_SUB, g, nf_sum(graph, g, kept, norm->over, NF_BY_COUNT, "g_mean"));
  g = nf_binary(graph, NF_SUB, g, nf_binary(graph, NF_MUL, direction, along));
  g = nf_binary(graph, NF_MUL, g, saved(d->computation, graph, norm, NF_RSTD));
  bool whole_groups = incoming.taken && !(incoming.taken->axes & norm->over);
  add_adjoint(d, norm->args[0], norm->axes,
              (adjoint){g, whole_groups ? incoming.taken : NULL, false});
}

// ---- Any node

static void through_swap(deriver *d, const nf_node *node, adjoint g) {
  nf_node back = *node;
  back.args[0] = value_of(d->graph, g);
  back.name = "swapped_back";
  add_adjoint(d, node->args[0], node->axes, (adjoint){nf_make(d->graph, back)});
}

static void propagate(deriver *d, nf_node *node, nf_axes domain) {
  adjoint g = d->adjoints[node->id][domain];
  if (!g.value) return;
  // As in forward, no product fuses from one step into the next, whatever steps lie between.
  if (node->name) g.value = nf_round(d->graph, g.value, NF_F32);
  if (node->name && nf_ops[g.value->op].arity && node->op != NF_NORMALIZE)
    nf_named(g.value, nf_format(d->graph->arena, "grad_%s", node->name));
  switch (node->op) {
  case NF_WHERE: through_where(d, node, domain, g); break;
  case NF_SUM: through_sum(d, node, g); break;
  case NF_MAXIMUM: through_maximum(d, node, g); break;
  case NF_NORMALIZE: through_norm(d, node, g); break;
  case NF_STATISTIC_OF: through_deviation(d, node, g); break;
  case NF_SWAP: through_swap(d, node, g); break;
  default: break;
  }
  for (int i = 0; i < 2; i++) {
    const char *text = nf_ops[node->op].derivative[i];
    if (!text || node->args[i]->op == NF_CONSTANT) continue;
    nf_node *term = read_term(&(formula){d->graph, text, node, g.value});
    add_adjoint(d, node->args[i], domain, (adjoint){term, g.taken, g.zeroed && term == g.value});
  }
}

// ---- What to keep from the forward pass

// A stored tensor can stand in for a forward value only if it holds that value exactly.
static bool can_stand_in(const nf_computation *computation, nf_store output) {
  const nf_node *value = output.value;
  nf_dtype dtype = computation->slots[output.slot].dtype;
  return !nf_is_absent(computation, output.slot) && !nf_is_flexible(computation, output.slot) &&
         value->axes == computation->full &&
         (dtype == NF_F32 || (value->op == NF_ROUND && value->dtype == dtype));
}

static int full_tensors_under(const nf_node *node, nf_axes full, const int *stand_in, bool *seen) {
  if (seen[node->id]) return 0;
  seen[node->id] = true;
  if (stand_in[node->id] || node->op == NF_LOAD) return node->axes == full;
  int count = 0;
  for (int i = 0; i < nf_ops[node->op].arity; i++)
    count += full_tensors_under(node->args[i], full, stand_in, seen);
  return count;
}

static int tensors_read(const nf_computation *computation, const int *stand_in) {
  bool *seen = NF_NEW(computation->graph->arena, bool, computation->graph->count);
  int count = 0;
  for (int i = 0; i < computation->store_count; i++)
    count += full_tensors_under(computation->stores[i].value, computation->full, stand_in, seen);
  return count;
}

// For each node, the slot to read in its place, or 0 (which is x). An extra output is read unless
// recomputing it saves a tensor; y, which the next layer may overwrite, only if reading it does.
static int *choose_stand_ins(const nf_computation *computation, const nf_store *outputs,
                             int count) {
  int *stand_in = NF_NEW(computation->graph->arena, int, computation->graph->count);
  int y = nf_slot_named(computation, "y");
  for (int i = 0; i < count; i++)
    if (outputs[i].slot != y && can_stand_in(computation, outputs[i]))
      stand_in[outputs[i].value->id] = outputs[i].slot;
  for (int i = 0; i < count; i++) {
    if (!can_stand_in(computation, outputs[i])) continue;
    int *choice = &stand_in[outputs[i].value->id], before = *choice;
    int fewest = tensors_read(computation, stand_in);
    *choice = before ? 0 : outputs[i].slot;
    if (tensors_read(computation, stand_in) >= fewest) *choice = before;
  }
  return stand_in;
}

static nf_node *from_statistics(nf_rewriter *rewriter, const nf_node *original, nf_node *copy) {
  nf_graph *graph = rewriter->graph;
  if (original->op == NF_NORMALIZE) return standardized(rewriter->data, graph, copy, copy->centred);
  if (original->op != NF_STATISTIC_OF) return NULL;
  return nf_binary(graph, NF_DIV, nf_constant(graph, 1),
                   saved(rewriter->data, graph, copy, NF_RSTD));
}

static void read_saved_tensors(nf_computation *computation, const nf_store *outputs, int count) {
  const nf_graph *old = computation->graph;
  const int *stand_in = choose_stand_ins(computation, outputs, count);
  nf_rewriter rewriter = {nf_graph_new(old->arena, old->limit), from_statistics, computation,
                          NF_NEW(old->arena, nf_node *, old->count)};
  for (int id = 0; id < old->count; id++)
    if (stand_in[id]) rewriter.done[id] = nf_load(rewriter.graph, computation->slots, stand_in[id]);
  for (int i = 0; i < computation->store_count; i++)
    computation->stores[i].value = nf_rewrite(&rewriter, computation->stores[i].value);
  computation->graph = rewriter.graph;
}

// ---- The whole gradient

static void store_gradient(deriver *d, int slot, int forward_count) {
  nf_computation *computation = d->computation;
  const nf_slot *gradient = &computation->slots[slot];
  const nf_node *input = nf_load(d->graph, computation->slots, gradient->primal);
  adjoint g = input->id < forward_count ? collapse(d, input, gradient->name) : (adjoint){0};
  // A sum of zeros is written whatever the extents are.
  if (!g.value)
    g.value = nf_sum(d->graph, nf_constant(d->graph, 0), input->axes,
                     computation->full & ~input->axes, NF_BY_ONE, "zero_sum");
  computation->stores[computation->store_count++] =
      (nf_store){slot, value_of(d->graph, g),
                 computation->variant.accumulate >> computation->owners[slot] & 1};
}

void nf_differentiate(nf_computation *computation, const nf_store *outputs, int output_count) {
  nf_graph *graph = computation->graph;
  int forward_count = graph->count;
  const bool *reduced = nf_reduced_nodes(graph, computation->full);
  deriver d = {computation, graph};
  d.adjoints = nf_allocate(graph->arena, (size_t)forward_count, sizeof *d.adjoints);
  for (int slot = 0; slot < computation->slot_count; slot++)
    for (int i = 0; i < output_count; i++)
      if (computation->slots[slot].primal == outputs[i].slot && !nf_is_absent(computation, slot))
        add_adjoint(&d, outputs[i].value, computation->slots[slot].axes,
                    (adjoint){.value = nf_load(graph, computation->slots, slot)});

  for (int id = forward_count - 1; id >= 0; id--) {
    nf_node *node = graph->nodes[id];
    if (reduced[id])
      collapse(&d, node, node->name ? nf_format(graph->arena, "grad_%s", node->name) : "grad");
    for (nf_axes domain = 0; domain <= NF_ALL_AXES; domain++) propagate(&d, node, domain);
  }

  for (int slot = 0; slot < computation->slot_count; slot++)
    if (computation->slots[slot].role == NF_INPUT_GRADIENT && !nf_is_absent(computation, slot))
      store_gradient(&d, slot, forward_count);
  read_saved_tensors(computation, outputs, output_count);
}
