// Sweeps the problem once for each level of reductions and each set of axes, a short stretch of the
// innermost axis at a time, so that it needs memory only for reductions and swaps.
#include "evaluate.h"

#include <math.h>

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
  nf_estimate **swapped;          // by swap: its argument, for every element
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
  const nf_node **nodes, **reductions; // to compute, in order; to give their arguments to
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

// ---- Places in tensors

static int64_t swizzled_place(const nf_data *data, const nf_slot *slot, const int64_t *index) {
  const int64_t *extent = data->extent;
  int64_t row = index[NF_SAMPLE] * extent[NF_POSITION] + index[NF_POSITION];
  int64_t block = (index[NF_GROUP] * extent[NF_MEMBER] + index[NF_MEMBER]) / slot->span;
  int64_t tiles = (nf_product(extent, NF_CHANNELS) / slot->span + 3) / 4;
  return row / 128 * tiles * 512 + block / 4 * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
}

int64_t nf_place_of(const nf_computation *computation, const nf_data *data, int slot,
                    const int64_t index[NF_AXIS_COUNT]) {
  const nf_slot *tensor = &computation->slots[slot];
  const int64_t *stride = data->stride[computation->owners[slot]];
  if (!tensor->packing) return nf_offset_at(stride, index);
  if (tensor->packing & NF_SWIZZLED) return swizzled_place(data, tensor, index);
  int64_t member = index[NF_MEMBER], own[] = {index[0], index[1], index[2], member};
  if (tensor->packing & NF_PER_PAIR) {
    int64_t dim = tensor->span ? tensor->span : data->extent[NF_MEMBER];
    return member >= dim ? -1 : tensor->packing & NF_INTERLEAVED ? member / 2 : member % (dim / 2);
  }
  nf_axis doubled = nf_doubled_axis(data->extent[NF_GROUP]);
  if (computation->owners[slot] != slot) own[doubled] += data->extent[doubled];
  if (tensor->packing & NF_PER_BLOCK) own[NF_MEMBER] /= tensor->span;
  int64_t place = nf_offset_at(stride, own);
  return tensor->dtype == NF_F4E2M1X2 ? 2 * place + member % 2 : place;
}

static double pair_element(const evaluator *e, int slot, const int64_t index[NF_AXIS_COUNT]) {
  const nf_computation *computation = e->computation;
  const nf_data *data = e->data;
  int64_t row = nf_offset_at(data->stride[slot], (int64_t[]){index[0], index[1], 0, 0});
  if (computation->slots[slot].packing & NF_INDEXED) {
    int ids = nf_slot_named(computation, "position_ids");
    double id = nf_dtype_read(computation->slots[ids].dtype, data->args[ids].in,
                              nf_offset_at(data->stride[ids], index));
    if (id < 0 || id >= (double)data->args[nf_slot_named(computation, "table_length")].u64)
      return NAN;
    row = (int64_t)id * data->stride[slot][NF_POSITION];
  }
  int64_t place = nf_place_of(computation, data, slot, index);
  return place < 0
             ? 0
             : nf_dtype_read(computation->slots[slot].dtype, data->args[slot].in, row + place);
}

// ---- One stretch

// The number of an index among those of some axes, in memory order.
static int64_t number_of(const evaluator *e, const int64_t index[NF_AXIS_COUNT], nf_axes axes) {
  int64_t number = 0;
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axis axis = nf_axis_at(e->layout, depth);
    if (axes >> axis & 1) number = number * e->data->extent[axis] + index[axis];
  }
  return number;
}

static nf_axes kept_by(const nf_node *reduction) { return reduction->axes & ~reduction->over; }

static nf_tallies tallies_of(const evaluator *e, const nf_node *reduction) {
  nf_axes kept = kept_by(reduction);
  return (nf_tallies){&e->tallies[reduction->id][number_of(e, e->index, kept)],
                      kept >> e->inner & 1};
}

// For the stretch's i-th element. Blocks lie along the innermost axis.
static nf_tallies tally_of_block(const evaluator *e, const nf_node *blocks, int i) {
  return (nf_tallies){
      &e->tallies[blocks->id][(number_of(e, e->index, blocks->axes) + i) / blocks->span]};
}

static nf_estimates values_of(const evaluator *e, const nf_node *node) {
  return (nf_estimates){e->values[node->id], node->axes >> e->inner & 1};
}

static void load(const evaluator *e, const nf_node *node, nf_estimate *out, int length) {
  int owner = e->computation->owners[node->slot];
  nf_arg arg = e->data->args[owner];
  const nf_slot *slot = &e->computation->slots[node->slot];
  if (slot->role == NF_SCALAR) {
    *out = (nf_estimate){nf_scalar_as_run(slot, arg.f32), 0};
  } else if (slot->packing & NF_PER_PAIR) {
    int64_t index[] = {e->index[0], e->index[1], e->index[2], e->index[3]};
    for (int i = 0; i < length; i++, index[e->inner]++)
      out[i] = (nf_estimate){pair_element(e, node->slot, index), 0};
  } else {
    int64_t at = nf_place_of(e->computation, e->data, node->slot, e->index);
    for (int i = 0; i < length; i++, at += e->data->stride[owner][e->inner])
      out[i] = (nf_estimate){nf_dtype_read(node->dtype, arg.in, at), 0};
  }
}

static void swap(const evaluator *e, const nf_node *node, nf_estimate *out) {
  int64_t dim = node->span ? node->span : e->data->extent[NF_MEMBER];
  for (int i = 0; i < e->length; i++) {
    int64_t index[] = {e->index[0], e->index[1], e->index[2], e->index[3]};
    index[e->inner] += i;
    int64_t member = index[NF_MEMBER];
    if (member < dim) index[NF_MEMBER] = node->interleaved ? member ^ 1 : (member + dim / 2) % dim;
    out[i] = e->swapped[node->id][number_of(e, index, node->axes)];
  }
}

static nf_estimate as_f32(double value) { return (nf_estimate){nf_dtype_round(NF_F32, value), 0}; }

static void compute(const evaluator *e, const nf_node *node) {
  nf_estimate *out = e->values[node->id];
  int length = node->axes >> e->inner & 1 ? e->length : 1, arity = nf_ops[node->op].arity;
  nf_estimates args[3] = {0};
  for (int i = 0; arity && i < 3; i++) args[i] = values_of(e, node->args[i < arity ? i : 0]);
  switch (node->op) {
  case NF_CONSTANT: *out = as_f32(node->constant); break;
  case NF_EXTENT: *out = as_f32((double)nf_product(e->data->extent, node->counted)); break;
  case NF_INDEX:
    for (int i = 0; i < length; i++)
      out[i] = as_f32((double)(number_of(e, e->index, node->axes) + i));
    break;
  case NF_LOAD: load(e, node, out, length); break;
  case NF_DRAW: draw(e, node, out, length); break;
  case NF_SWAP: swap(e, node, out); break;
  case NF_BLOCK_ABSMAX:
    for (int i = 0; i < length; i++)
      nf_estimate_reduction(node, tally_of_block(e, node, i), args, out + i, 1);
    break;
  default:
    if (nf_is_reduction(node))
      nf_estimate_reduction(node, tallies_of(e, node), args, out, length);
    else
      nf_estimate_pointwise(node, args, out, length);
  }
  if (node->op == NF_LT && node->args[1]->op == NF_MAXIMUM &&
      node->args[1]->args[0] == node->args[0])
    nf_settle_ties(tallies_of(e, node->args[1]), args[0], out, length);
}

// Whether a node needs its argument at other elements than its own, and so a sweep before it.
static bool gathers(const nf_node *node) {
  return nf_is_reduction(node) || node->op == NF_SWAP || node->op == NF_BLOCK_ABSMAX;
}

static void gather(const evaluator *e, const nf_node *node) {
  nf_estimates terms = values_of(e, node->args[0]);
  if (nf_is_reduction(node)) {
    nf_tally_add(node, tallies_of(e, node), terms, e->length);
    return;
  }
  int64_t first = number_of(e, e->index, node->axes);
  for (int i = 0; i < e->length; i++, terms.at += terms.step)
    if (node->op == NF_SWAP)
      e->swapped[node->id][first + i] = *terms.at;
    else
      nf_tally_add(node, tally_of_block(e, node, i), terms, 1);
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
  bool tallied = gathers(node) && node->op != NF_NORMALIZE;
  for (int i = tallied; i < nf_ops[node->op].arity; i++) need(s, node->args[i]);
  s->nodes[s->node_count++] = node;
}

// A norm and its statistics share one tally.
static void add_reductions(const evaluator *e, sweep *s, int level) {
  for (int id = 0; id < e->graph->count; id++) {
    const nf_node *node = e->graph->nodes[id];
    if (!e->live[id] || !gathers(node) || e->level[id] != level || nf_domain_of(node) != s->axes)
      continue;
    for (int i = 0; i < s->reduction_count; i++)
      if (nf_share_moments(node, s->reductions[i]))
        e->tallies[id] = e->tallies[s->reductions[i]->id];
    if (e->tallies[id]) continue;
    int64_t results = nf_product(e->data->extent, kept_by(node));
    if (node->op == NF_SWAP)
      e->swapped[id] = NF_NEW(e->graph->arena, nf_estimate, results);
    else
      e->tallies[id] =
          NF_NEW(e->graph->arena, nf_tally, node->span ? results / node->span : results);
    s->reductions[s->reduction_count++] = node;
    need(s, node->args[0]);
  }
}

static void add_stores(const evaluator *e, sweep *s, int level) {
  for (int i = 0; i < e->computation->store_count; i++) {
    const nf_store *store = &e->computation->stores[i];
    if (e->computation->slots[store->slot].axes != s->axes || e->level[store->value->id] != level)
      continue;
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
    for (int i = 0; i < s->reduction_count; i++) gather(e, s->reductions[i]);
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
    e->level[id] += gathers(node);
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
  e.swapped = NF_NEW(graph->arena, nf_estimate *, graph->count);
  e.level = NF_NEW(graph->arena, int, graph->count);
  e.live = nf_live_nodes(computation);

  for (int level = 0, highest = assign_levels(&e); level <= highest; level++)
    for (nf_axes axes = 0; axes <= computation->full; axes++) {
      sweep s = new_sweep(&e, axes);
      add_reductions(&e, &s, level + 1);
      add_stores(&e, &s, level);
      run_sweep(&e, &s);
    }
}
