// Sweeps the problem once for each level of reductions and once for the stores, a short stretch of
// the innermost axis at a time, so that it needs memory only for the results of reductions.
#include "evaluate.h"

#include "dtype.h"
#include "estimate.h"
#include "ops.h"

enum { STRETCH = 64 };

typedef struct {
  const nf_computation *computation;
  const nf_data *data;
  const nf_graph *graph;
  nf_axis inner;
  nf_estimate (*values)[STRETCH]; // by node; one that is constant along the stretch uses [0]
  nf_tally **tallies;             // by reduction
  int *level;                     // by node: the sweeps that must come before it
  bool *needed;                   // in this sweep
  int64_t index[NF_AXIS_COUNT];   // of the stretch's first element
  int length;
} evaluator;

// Philox4x32-10, from its definition.
static unsigned halfword(uint64_t element, uint64_t offset, uint64_t seed) {
  uint32_t c[] = {(uint32_t)(element / 8), (uint32_t)(element / 8 >> 32), (uint32_t)offset,
                  (uint32_t)(offset >> 32)};
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t low = UINT64_C(0xD2511F53) * c[0], high = UINT64_C(0xCD9E8D57) * c[2];
    c[0] = (uint32_t)(high >> 32) ^ c[1] ^ ((uint32_t)seed + round * 0x9E3779B9);
    c[2] = (uint32_t)(low >> 32) ^ c[3] ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85);
    c[1] = (uint32_t)high;
    c[3] = (uint32_t)low;
  }
  return c[element % 8 / 2] >> element % 2 * 16 & 0xffff;
}

// The number that the contract gives the stretch's first element.
static uint64_t element_number(const evaluator *e, const nf_node *draw) {
  const int64_t *at = e->index, *extent = e->data->extent;
  if (draw->axes == NF_SAMPLES) return (uint64_t)at[NF_SAMPLE];
  int64_t channel = at[NF_GROUP] * extent[NF_MEMBER] + at[NF_MEMBER],
          channels = nf_product(extent, NF_CHANNELS);
  if (e->inner == NF_POSITION)
    return (uint64_t)((at[NF_SAMPLE] * channels + channel) * ((extent[NF_POSITION] + 7) & -8) +
                      at[NF_POSITION]);
  return (uint64_t)((at[NF_SAMPLE] * extent[NF_POSITION] + at[NF_POSITION]) *
                        ((channels + 7) & -8) +
                    channel);
}

static nf_tally *tally_at(const evaluator *e, const nf_node *reduction, int step) {
  int64_t cell = 0;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if ((e->computation->full & ~reduction->over) >> axis & 1)
      cell = cell * e->data->extent[axis] + e->index[axis] + (axis == (int)e->inner ? step : 0);
  return &e->tallies[reduction->id][cell];
}

static nf_estimate value_at(const evaluator *e, const nf_node *node, int step) {
  return e->values[node->id][node->axes >> e->inner & 1 ? step : 0];
}

static double leaf_value(const evaluator *e, const nf_node *node, int step) {
  const nf_data *data = e->data;
  if (node->op == NF_CONSTANT) return nf_dtype_round(NF_F32, node->constant);
  if (e->computation->slots[node->slot].role == NF_SCALAR) return data->args[node->slot].f32;
  const int64_t *stride = data->stride[node->slot];
  return nf_dtype_read(node->dtype, data->args[node->slot].in,
                       nf_offset_at(stride, e->index) + step * stride[e->inner]);
}

static void compute(evaluator *e, const nf_node *node) {
  nf_estimate *out = e->values[node->id];
  int length = node->axes >> e->inner & 1 ? e->length : 1, arity = nf_ops[node->op].arity;
  if (node->op == NF_DRAW) {
    uint64_t seed = e->data->args[nf_slot_named(e->computation, "seed")].u64;
    uint64_t offset =
        e->data->args[nf_slot_named(e->computation, "offset")].u64 + (uint64_t)node->slot;
    for (int step = 0; step < length; step++)
      out[step] =
          (nf_estimate){halfword(element_number(e, node) + (uint64_t)step, offset, seed), 0};
    return;
  }
  for (int step = 0; step < length; step++) {
    nf_estimate args[3] = {{0}};
    for (int i = 0; i < arity; i++) args[i] = value_at(e, node->args[i], step);
    if (arity == 0)
      out[step] = (nf_estimate){leaf_value(e, node, step), 0};
    else if (nf_is_reduction(node))
      out[step] = nf_estimate_reduction(node, tally_at(e, node, step), args);
    else
      out[step] = nf_estimate_pointwise(node, args);
  }
}

static void need(evaluator *e, const nf_node *node) {
  if (e->needed[node->id]) return;
  e->needed[node->id] = true;
  bool tallied = nf_is_reduction(node) && node->op != NF_NORMALIZE;
  for (int i = tallied; i < nf_ops[node->op].arity; i++) need(e, node->args[i]);
}

// Moves to the next stretch of `axes` and computes the needed nodes there; false after the last.
// A sweep starts with a `length` of 0.
static bool advance(evaluator *e, nf_axes axes) {
  const int64_t *extent = e->data->extent;
  int depth = NF_AXIS_COUNT - 1;
  for (; e->length && depth >= 0; depth--) {
    nf_axis axis = nf_axis_at(e->computation->kernel->signature.layout, depth);
    e->index[axis] += axis == e->inner ? e->length : 1;
    if (axes >> axis & 1 && e->index[axis] < extent[axis]) break;
    e->index[axis] = 0;
  }
  if (depth < 0 || nf_product(extent, axes) == 0) return false;
  int64_t left = axes >> e->inner & 1 ? extent[e->inner] - e->index[e->inner] : 1;
  e->length = left < STRETCH ? (int)left : STRETCH;
  for (int id = 0; id < e->graph->count; id++)
    if (e->needed[id]) compute(e, e->graph->nodes[id]);
  return true;
}

static void start_sweep(evaluator *e) {
  e->length = 0;
  e->needed = NF_NEW(e->graph->arena, bool, e->graph->count);
}

// A norm and its statistics share one tally.
static void tally_level(evaluator *e, const bool *live, int level) {
  const nf_node **reductions = NF_NEW(e->graph->arena, const nf_node *, e->graph->count),
                *norm = NULL;
  int count = 0;
  start_sweep(e);
  for (int id = 0; id < e->graph->count; id++) {
    const nf_node *node = e->graph->nodes[id];
    if (!live[id] || !nf_is_reduction(node) || e->level[id] != level) continue;
    bool of_norm = node->op == NF_NORMALIZE || node->op == NF_STATISTIC_OF;
    if (of_norm && norm) {
      e->tallies[id] = e->tallies[norm->id];
      continue;
    }
    if (of_norm) norm = node;
    e->tallies[id] = NF_NEW(e->graph->arena, nf_tally,
                            nf_product(e->data->extent, e->computation->full & ~node->over));
    reductions[count++] = node;
    need(e, node->args[0]);
  }
  while (advance(e, e->computation->full))
    for (int i = 0; i < count; i++)
      for (int step = 0; step < e->length; step++)
        nf_tally_add(reductions[i], tally_at(e, reductions[i], step),
                     value_at(e, reductions[i]->args[0], step));
}

static void visit_stores(evaluator *e, nf_axes axes, nf_visitor *visit, void *context) {
  const nf_computation *computation = e->computation;
  int stores[NF_MAX_SLOTS], count = 0;
  for (int i = 0; i < computation->store_count; i++)
    if (computation->slots[computation->stores[i].slot].axes == axes) stores[count++] = i;
  if (!count) return;
  start_sweep(e);
  for (int i = 0; i < count; i++) need(e, computation->stores[stores[i]].value);
  while (advance(e, axes))
    for (int i = 0; i < count; i++) {
      int64_t index[] = {e->index[0], e->index[1], e->index[2], e->index[3]};
      for (int step = 0; step < e->length; step++, index[e->inner]++)
        visit(context, stores[i], index, value_at(e, computation->stores[stores[i]].value, step));
    }
}

void nf_evaluate(const nf_computation *computation, const nf_data *data, nf_visitor *visit,
                 void *context) {
  const nf_graph *graph = computation->graph;
  evaluator e = {computation, data, graph,
                 nf_axis_at(computation->kernel->signature.layout, NF_AXIS_COUNT - 1)};
  e.values = nf_allocate(graph->arena, (size_t)graph->count, sizeof *e.values);
  e.tallies = NF_NEW(graph->arena, nf_tally *, graph->count);
  e.level = NF_NEW(graph->arena, int, graph->count);
  bool *live = NF_NEW(graph->arena, bool, graph->count);
  for (int i = 0; i < computation->store_count; i++) nf_mark(computation->stores[i].value, live);

  int levels = 0;
  for (int id = 0; id < graph->count; id++) {
    const nf_node *node = graph->nodes[id];
    for (int i = 0; i < nf_ops[node->op].arity; i++)
      if (e.level[node->args[i]->id] > e.level[id]) e.level[id] = e.level[node->args[i]->id];
    e.level[id] += nf_is_reduction(node);
    if (live[id] && e.level[id] > levels) levels = e.level[id];
  }
  for (int level = 1; level <= levels; level++) tally_level(&e, live, level);
  for (nf_axes axes = 0; axes <= NF_ALL_AXES; axes++) visit_stores(&e, axes, visit, context);
}
