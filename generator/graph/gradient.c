// Every gradient is kept at full rank on its way back and summed only where it reaches an input, so
// the reductions of a backward pass are the norm's own and one for each parameter.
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
  adjoint *adjoints; // by forward node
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

static void add_adjoint(deriver *d, const nf_node *node, adjoint term) {
  adjoint *total = &d->adjoints[node->id];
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

static void through_where(deriver *d, const nf_node *node, adjoint g) {
  for (int branch = 1; branch <= 2; branch++) {
    nf_node *taken = branch == 1 ? node->args[0] : nf_unary(d->graph, NF_NOT, node->args[0]);
    if (g.taken) taken = nf_binary(d->graph, NF_AND, g.taken, taken);
    add_adjoint(d, node->args[branch], (adjoint){g.value, taken, false});
  }
}

// ---- The norm

static nf_node *sum(nf_graph *graph, nf_node *value, nf_axes kept, nf_axes over, nf_divisor divisor,
                    const char *name) {
  return nf_make(graph, (nf_node){.op = NF_SUM,
                                  .axes = kept,
                                  .args = {value},
                                  .over = over,
                                  .divisor = divisor,
                                  .name = name});
}

static nf_node *saved(const nf_computation *computation, nf_graph *graph, const char *name) {
  return nf_load(graph, computation->slots, nf_slot_named(computation, name));
}

// (value - mean) * rstd, in halves, since the difference of two finite numbers can overflow.
static nf_node *standardized(const nf_computation *computation, nf_graph *graph, nf_node *value) {
  nf_node *half = nf_constant(graph, 0.5), *rstd = saved(computation, graph, "rstd");
  nf_node *half_mean = nf_binary(graph, NF_MUL, saved(computation, graph, "mean"), half);
  nf_node *centred = nf_binary(graph, NF_SUB, nf_binary(graph, NF_MUL, value, half),
                               nf_named(half_mean, "half_mean"));
  return nf_binary(graph, NF_MUL, centred,
                   nf_named(nf_binary(graph, NF_ADD, rstd, rstd), "twice_rstd"));
}

// rstd * (g - mean(g) - u * mean(g * u)) for the normalized u: two sweeps, where differentiating
// through the mean and the variance would take three.
static void through_norm(deriver *d, nf_node *norm, adjoint incoming) {
  nf_graph *graph = d->graph;
  nf_axes kept = norm->axes & ~norm->over;
  // Rounded, so that the sum and the difference see one g, and cancel when they should.
  nf_node *g = nf_named(nf_round(graph, value_of(graph, incoming), NF_F32), "g");
  nf_node *along =
      sum(graph, nf_binary(graph, NF_MUL, g, norm), kept, norm->over, norm->divisor, "g_dot_u");
  nf_node *direction = norm;
  if (norm->about_mean && !norm->centred) {
    // Here g_dot_u grows with the mean and would magnify the saved mean's rounding: centre again.
    direction = standardized(d->computation, graph, norm->args[0]);
    direction = nf_binary(graph, NF_SUB, direction,
                          sum(graph, direction, kept, norm->over, NF_BY_COUNT, "mean_error"));
  }
  if (norm->centred)
    g = nf_binary(graph, NF_SUB, g, sum(graph, g, kept, norm->over, NF_BY_COUNT, "g_mean"));
  g = nf_binary(graph, NF_SUB, g, nf_binary(graph, NF_MUL, direction, along));
  g = nf_binary(graph, NF_MUL, g, saved(d->computation, graph, "rstd"));
  bool whole_groups = incoming.taken && !(incoming.taken->axes & norm->over);
  add_adjoint(d, norm->args[0], (adjoint){g, whole_groups ? incoming.taken : NULL, false});
}

static void propagate(deriver *d, nf_node *node) {
  adjoint g = d->adjoints[node->id];
  if (!g.value) return;
  // As in forward, no product fuses from one step into the next, whatever steps lie between.
  if (node->name) g.value = nf_round(d->graph, g.value, NF_F32);
  if (node->name && nf_ops[g.value->op].arity && node->op != NF_NORMALIZE)
    nf_named(g.value, nf_format(d->graph->arena, "grad_%s", node->name));
  if (node->op == NF_WHERE) through_where(d, node, g);
  if (node->op == NF_NORMALIZE) through_norm(d, node, g);
  for (int i = 0; i < 2; i++) {
    const char *text = nf_ops[node->op].derivative[i];
    if (!text || node->args[i]->op == NF_CONSTANT) continue;
    nf_node *term = read_term(&(formula){d->graph, text, node, g.value});
    add_adjoint(d, node->args[i], (adjoint){term, g.taken, g.zeroed && term == g.value});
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
  if (original->op != NF_NORMALIZE) return NULL;
  if (original->centred) return standardized(rewriter->data, rewriter->graph, copy->args[0]);
  return nf_binary(rewriter->graph, NF_MUL, copy->args[0],
                   saved(rewriter->data, rewriter->graph, "rstd"));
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

// A product is masked factor by factor, so that it fuses into its sum as an unmasked one does, and
// dropout at p = 0 changes no bit of a parameter's gradient.
static nf_node *summand(nf_graph *graph, adjoint g) {
  if (!g.value || !g.taken || g.zeroed || g.value->op != NF_MUL) return value_of(graph, g);
  return nf_binary(graph, NF_MUL, value_of(graph, (adjoint){g.value->args[0], g.taken, false}),
                   value_of(graph, (adjoint){g.value->args[1], g.taken, false}));
}

static void store_gradient(deriver *d, int slot, int forward_count) {
  nf_computation *computation = d->computation;
  const nf_slot *gradient = &computation->slots[slot];
  const nf_node *input = nf_load(d->graph, computation->slots, gradient->primal);
  adjoint g = input->id < forward_count ? d->adjoints[input->id] : (adjoint){0};
  nf_axes over = computation->full & ~gradient->axes;
  nf_node *value = over ? sum(d->graph, summand(d->graph, g), gradient->axes, over, NF_BY_ONE,
                              nf_format(d->graph->arena, "%s_sum", gradient->name))
                        : value_of(d->graph, g);
  computation->stores[computation->store_count++] =
      (nf_store){slot, value, computation->variant.accumulate >> slot & 1};
}

void nf_differentiate(nf_computation *computation, const nf_store *outputs, int output_count) {
  nf_graph *graph = computation->graph;
  int forward_count = graph->count, slot_count = computation->kernel->signature.slot_count;
  deriver d = {computation, graph, NF_NEW(graph->arena, adjoint, forward_count)};
  for (int slot = 0; slot < slot_count; slot++)
    for (int i = 0; i < output_count; i++)
      if (computation->slots[slot].primal == outputs[i].slot && !nf_is_absent(computation, slot))
        add_adjoint(&d, outputs[i].value,
                    (adjoint){.value = nf_load(graph, computation->slots, slot)});

  for (int id = forward_count - 1; id >= 0; id--) propagate(&d, graph->nodes[id]);

  for (int slot = 0; slot < slot_count; slot++)
    if (computation->slots[slot].role == NF_INPUT_GRADIENT && !nf_is_absent(computation, slot))
      store_gradient(&d, slot, forward_count);
  read_saved_tensors(computation, outputs, output_count);
}
