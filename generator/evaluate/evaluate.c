// Sweeps the problem once for each level of reductions and once for the stores, a short stretch of
// the innermost axis at a time, so that it needs memory only for the results of reductions.
#include "evaluate.h"

#include "generator/graph/dtype.h"

enum { STRETCH = 128 };

typedef struct {
  const nf_computation *computation;
  const nf_data *data;
  const nf_graph *graph;
  nf_layout layout;
  nf_axis inner;
  nf_estimate (*values)[STRETCH]; // by node; one that is constant along the stretch uses [0]
  nf_tally **tallies;             // by reduction
  int *level;                     // by node: the sweeps that must come before it
  bool *live;                     // by node
  int64_t index[NF_AXIS_COUNT];   // of the stretch's first element
  int length;
  nf_visitor *visit;
  void *context;
} evaluator;

// One trip over some axes.
typedef struct {
  nf_axes axes;
  bool *needed;                        // by node
  const nf_node **nodes, **reductions; // to compute, in order; to add terms to
  int stores[NF_MAX_SLOTS];            // to visit
  int node_count, reduction_count, store_count;
} sweep;

// ---- Random bits

// Philox4x32-10, from its definition.
static void philox(uint64_t block, uint64_t offset, uint64_t seed, uint32_t words[4]) {
  uint32_t c[] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)offset,
                  (uint32_t)(offset >> 32)};
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t low = UINT64_C(0xD2511F53) * c[0], high = UINT64_C(0xCD9E8D57) * c[2];
    c[0] = (uint32_t)(high >> 32) ^ c[1] ^ ((uint32_t)seed + round * 0x9E3779B9);
    c[2] = (uint32_t)(low >> 32) ^ c[3] ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85);
    c[1] = (uint32_t)high;
    c[3] = (uint32_t)low;
  }
  for (int i = 0; i < 4; i++) words[i] = c[i];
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

static void draw(const evaluator *e, const nf_node *node, nf_estimate *out, int length) {
  const nf_arg *args = e->data->args;
  uint64_t seed = args[nf_slot_named(e->computation, "seed")].u64;
  uint64_t offset = args[nf_slot_named(e->computation, "offset")].u64 + (uint64_t)node->slot;
  uint64_t element = element_number(e, node);
  uint32_t words[4];
  for (int i = 0; i < length; i++, element++) {
    if (i == 0 || element % 8 == 0) philox(element / 8, offset, seed, words);
    out[i] = (nf_estimate){words[element % 8 / 2] >> element % 2 * 16 & 0xffff, 0};
  }
}

// ---- One stretch

static nf_tallies tallies_of(const evaluator *e, const nf_node *reduction) {
  nf_axes kept = e->computation->full & ~reduction->over;
  int64_t cell = 0;
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axis axis = nf_axis_at(e->layout, depth);
    if (kept >> axis & 1) cell = cell * e->data->extent[axis] + e->index[axis];
  }
  return (nf_tallies){&e->tallies[reduction->id][cell], kept >> e->inner & 1};
}

static nf_estimates values_of(const evaluator *e, const nf_node *node) {
  return (nf_estimates){e->values[node->id], node->axes >> e->inner & 1};
}

static void load(const evaluator *e, const nf_node *node, nf_estimate *out, int length) {
  nf_arg arg = e->data->args[node->slot];
  const nf_slot *slot = &e->computation->slots[node->slot];
  if (slot->role == NF_SCALAR) {
    *out = (nf_estimate){nf_scalar_as_run(slot, arg.f32), 0};
    return;
  }
  const int64_t *stride = e->data->stride[node->slot];
  int64_t at = nf_offset_at(stride, e->index), step = stride[e->inner];
  nf_dtype dtype = node->dtype;
  for (int i = 0; i < length; i++, at += step)
    out[i] = (nf_estimate){nf_dtype_read(dtype, arg.in, at), 0};
}

static void compute(const evaluator *e, const nf_node *node) {
  nf_estimate *out = e->values[node->id];
  int length = node->axes >> e->inner & 1 ? e->length : 1, arity = nf_ops[node->op].arity;
  nf_estimates args[3];
  for (int i = 0; arity && i < 3; i++) args[i] = values_of(e, node->args[i < arity ? i : 0]);
  if (node->op == NF_CONSTANT)
    *out = (nf_estimate){nf_dtype_round(NF_F32, node->constant), 0};
  else if (node->op == NF_LOAD)
    load(e, node, out, length);
  else if (node->op == NF_DRAW)
    draw(e, node, out, length);
  else if (nf_is_reduction(node))
    nf_estimate_reduction(node, tallies_of(e, node), args, out, length);
  else
    nf_estimate_pointwise(node, args, out, length);
}

static void visit_stretch(const evaluator *e, int store) {
  nf_estimates values = values_of(e, e->computation->stores[store].value);
  int64_t index[] = {e->index[0], e->index[1], e->index[2], e->index[3]};
  for (int i = 0; i < e->length; i++, index[e->inner]++)
    e->visit(e->context, store, index, values.at[i * values.step]);
}

// ---- Sweeps

static sweep new_sweep(const evaluator *e, nf_axes axes) {
  const nf_graph *graph = e->graph;
  return (sweep){axes, NF_NEW(graph->arena, bool, graph->count),
                 NF_NEW(graph->arena, const nf_node *, graph->count),
                 NF_NEW(graph->arena, const nf_node *, graph->count)};
}

static void need(sweep *s, const nf_node *node) {
  if (s->needed[node->id]) return;
  s->needed[node->id] = true;
  bool tallied = nf_is_reduction(node) && node->op != NF_NORMALIZE;
  for (int i = tallied; i < nf_ops[node->op].arity; i++) need(s, node->args[i]);
  s->nodes[s->node_count++] = node;
}

// A norm and its statistics share one tally.
static void add_reductions(const evaluator *e, sweep *s, int level) {
  nf_tally *of_the_norm = NULL;
  for (int id = 0; id < e->graph->count; id++) {
    const nf_node *node = e->graph->nodes[id];
    if (!e->live[id] || !nf_is_reduction(node) || e->level[id] != level) continue;
    bool of_norm = node->op == NF_NORMALIZE || node->op == NF_STATISTIC_OF;
    if (of_norm && (e->tallies[id] = of_the_norm)) continue;
    e->tallies[id] = NF_NEW(e->graph->arena, nf_tally,
                            nf_product(e->data->extent, e->computation->full & ~node->over));
    if (of_norm) of_the_norm = e->tallies[id];
    s->reductions[s->reduction_count++] = node;
    need(s, node->args[0]);
  }
}

// Those over the sweep's axes whose values have a level from `low` to `high`.
static void add_stores(const evaluator *e, sweep *s, int low, int high) {
  for (int i = 0; i < e->computation->store_count; i++) {
    const nf_store *store = &e->computation->stores[i];
    int level = e->level[store->value->id];
    if (e->computation->slots[store->slot].axes != s->axes || level < low || level > high) continue;
    s->stores[s->store_count++] = i;
    need(s, store->value);
  }
}

// Moves to the next stretch, and gives the axes whose index changed: none after the last.
static nf_axes advance(evaluator *e, nf_axes axes) {
  nf_axes moved = 0;
  for (int depth = NF_AXIS_COUNT - 1; depth >= 0; depth--) {
    nf_axis axis = nf_axis_at(e->layout, depth);
    int64_t next = e->index[axis] + (axis == e->inner ? STRETCH : 1);
    if (axes >> axis & 1 && next < e->data->extent[axis]) {
      e->index[axis] = next;
      return moved | 1U << axis;
    }
    if (e->index[axis]) moved |= 1U << axis;
    e->index[axis] = 0;
  }
  return 0;
}

static void run_sweep(evaluator *e, const sweep *s) {
  if (!s->node_count || nf_product(e->data->extent, s->axes) == 0) return;
  nf_axes moved = 0;
  do {
    int64_t left = s->axes >> e->inner & 1 ? e->data->extent[e->inner] - e->index[e->inner] : 1;
    e->length = left < STRETCH ? (int)left : STRETCH;
    for (int i = 0; i < s->node_count; i++)
      if (!moved || s->nodes[i]->axes & moved) compute(e, s->nodes[i]);
    for (int i = 0; i < s->reduction_count; i++) {
      const nf_node *reduction = s->reductions[i];
      nf_tally_add(reduction, tallies_of(e, reduction), values_of(e, reduction->args[0]),
                   e->length);
    }
    for (int i = 0; i < s->store_count; i++) visit_stretch(e, s->stores[i]);
  } while ((moved = advance(e, s->axes)));
}

// Returns the highest level that a store needs.
static int assign_levels(const evaluator *e) {
  int highest = 0;
  for (int id = 0; id < e->graph->count; id++) {
    const nf_node *node = e->graph->nodes[id];
    for (int i = 0; i < nf_ops[node->op].arity; i++)
      if (e->level[node->args[i]->id] > e->level[id]) e->level[id] = e->level[node->args[i]->id];
    e->level[id] += nf_is_reduction(node);
    if (e->live[id] && e->level[id] > highest) highest = e->level[id];
  }
  return highest;
}

void nf_evaluate(const nf_computation *computation, const nf_data *data, nf_visitor *visit,
                 void *context) {
  const nf_graph *graph = computation->graph;
  nf_layout layout = computation->kernel->signature.layout;
  evaluator e = {
      computation,       data, graph, layout, nf_axis_at(layout, NF_AXIS_COUNT - 1), .visit = visit,
      .context = context};
  e.values = nf_allocate(graph->arena, (size_t)graph->count, sizeof *e.values);
  e.tallies = NF_NEW(graph->arena, nf_tally *, graph->count);
  e.level = NF_NEW(graph->arena, int, graph->count);
  e.live = nf_live_nodes(computation);

  // A full-size store goes with the first sweep that can compute it.
  int highest = assign_levels(&e);
  for (int level = 0; level <= highest; level++) {
    sweep s = new_sweep(&e, computation->full);
    add_reductions(&e, &s, level + 1);
    add_stores(&e, &s, level, level);
    run_sweep(&e, &s);
  }
  for (nf_axes axes = 0; axes < computation->full; axes++) {
    sweep s = new_sweep(&e, axes);
    add_stores(&e, &s, 0, highest);
    run_sweep(&e, &s);
  }
}
