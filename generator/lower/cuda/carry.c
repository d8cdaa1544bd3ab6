#include "carry.h"

#include <string.h>

#include "generator/graph/dtype.h"

// Holding a byte for each element is reckoned to cost as much as this many instructions.
enum { BYTE_COST = 2, MAX_CARRIED = 4 };

// The arrays go by node.
typedef struct {
  nf_program *program;
  nf_launch *launch;
  nf_arena *arena;
  int count;
  nf_pass **first; // the pass that first has a full-size value
  bool *chosen;    // to be carried, if a later pass needs it
  bool *needed;    // by the pass in hand
  bool *held;      // some pass finds it held
} carrier;

static bool is_at_hand(const carrier *c, const nf_pass *pass, const nf_node *node) {
  const nf_pass *first = c->first[node->id];
  return first && first != pass && (node->op == NF_LOAD || c->chosen[node->id]);
}

static int cost_of(const carrier *c, nf_value value) {
  if (!(value.node->axes & nf_vector_axis(c->program))) return 0;
  return value.buffer ? 1 : nf_cost_of(value.node);
}

// Marks what a pass needs, and returns the instructions that this takes.
static int mark(carrier *c, const nf_pass *pass) {
  memset(c->needed, 0, (size_t)c->count * sizeof *c->needed);
  nf_nodes results = nf_results_of(c->arena, pass);
  for (int i = 0; i < results.count; i++) c->needed[results.items[i]->id] = true;
  int cost = 0;
  for (int i = pass->values.count - 1; i >= 0; i--) {
    nf_value value = pass->values.items[i];
    const nf_node *node = value.node;
    if (!c->needed[node->id]) continue;
    if (is_at_hand(c, pass, node)) {
      c->held[node->id] = true;
      continue;
    }
    cost += cost_of(c, value);
    for (int arg = 0; !value.buffer && node->op != NF_DRAW && arg < nf_ops[node->op].arity; arg++)
      c->needed[node->args[arg]->id] = true;
  }
  return cost;
}

// A value that was rounded to 16 bits is held as those.
static nf_dtype dtype_of(const carrier *c, const nf_node *node) {
  if (node->op == NF_LOAD) return c->program->computation.slots[node->slot].dtype;
  return node->op == NF_ROUND && nf_dtype_bytes(node->dtype) == 2 ? node->dtype : NF_F32;
}

static int bytes_of(const carrier *c, const nf_node *node) {
  return node->op == NF_DRAW ? 2 : nf_dtype_bytes(dtype_of(c, node));
}

// Without those of the inputs in `placed`.
static int held_bytes(const carrier *c, uint64_t placed) {
  int bytes = 0;
  for (int id = 0; id < c->count; id++) {
    const nf_node *node = c->program->computation.graph->nodes[id];
    if (c->held[id] && !(node->op == NF_LOAD && placed >> node->slot & 1))
      bytes += bytes_of(c, node);
  }
  return bytes;
}

// Split moments have no later pass, and their rare retry alone is not worth holding a tile for.
static bool reads_held(const nf_pass *retry) { return !retry->terms.items[0].reduction->split; }

// Of the present choice. A retry is rare, so only the room that it takes counts.
static int price(carrier *c) {
  memset(c->held, 0, (size_t)c->count * sizeof *c->held);
  int cost = 0;
  for (int i = 0; i < c->launch->passes.count; i++) {
    const nf_pass *pass = c->launch->passes.items[i];
    cost += mark(c, pass);
    NF_EACH(retry, pass->retries)
      if (reads_held(*retry)) mark(c, *retry);
  }
  return cost + BYTE_COST * held_bytes(c, 0);
}

// Adds the value that lowers the price most and still fits; false if there is none.
static bool choose_one(carrier *c, double room, uint64_t placed) {
  int best = -1, least = price(c);
  for (int id = 0; id < c->count; id++) {
    const nf_node *node = c->program->computation.graph->nodes[id];
    if (!c->first[id] || c->chosen[id] || node->op == NF_LOAD || nf_is_condition(node)) continue;
    c->chosen[id] = true;
    int tried = price(c);
    if (tried < least && held_bytes(c, placed) <= room) best = id, least = tried;
    c->chosen[id] = false;
  }
  if (best >= 0) c->chosen[best] = true;
  return best >= 0;
}

static void prune(carrier *c, nf_pass *pass, const nf_buffer *const *buffers) {
  mark(c, pass);
  int count = 0;
  for (int i = 0; i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    pass->cost -= cost_of(c, value);
    if (!c->needed[value.node->id]) continue;
    if (is_at_hand(c, pass, value.node)) value.buffer = buffers[value.node->id];
    pass->cost += cost_of(c, value);
    pass->values.items[count++] = value;
  }
  pass->values.count = count;
}

// A carried value's buffer is only a name: each thread holds its own vectors.
static const nf_buffer *carry_one(carrier *c, const nf_node *node) {
  nf_buffer *buffer = NF_NEW(c->arena, nf_buffer, 1);
  const char *name = nf_format(c->arena, "%s_kept", node->name ? node->name : "value");
  *buffer = (nf_buffer){.name = nf_unique_name(c->arena, &c->program->names, name),
                        .item = bytes_of(c, node) == 2 ? NF_ITEM_HALFWORD : NF_ITEM_FLOAT,
                        .shape = {node->axes, bytes_of(c, node), .fan = 1},
                        .kept = true,
                        .format = node->op == NF_DRAW ? "u16" : nf_dtype_name(dtype_of(c, node))};
  NF_APPEND(c->arena, c->launch->carried, buffer);
  NF_APPEND(c->arena, c->first[node->id]->keeps, ((nf_value){node, buffer}));
  return buffer;
}

static void apply(carrier *c) {
  const nf_buffer **buffers = NF_NEW(c->arena, const nf_buffer *, c->count);
  for (int id = 0; id < c->count; id++) {
    const nf_node *node = c->program->computation.graph->nodes[id];
    if (c->held[id] && node->op == NF_LOAD) c->launch->held |= UINT64_C(1) << node->slot;
    if (c->held[id] && node->op != NF_LOAD) buffers[id] = carry_one(c, node);
  }
  for (int i = 0; i < c->launch->passes.count; i++) {
    nf_pass *pass = c->launch->passes.items[i];
    prune(c, pass, buffers);
    NF_EACH(retry, pass->retries)
      if (reads_held(*retry)) prune(c, *retry, buffers);
  }
}

int nf_carry(nf_program *program, nf_launch *launch, double room, uint64_t placed) {
  nf_arena *arena = program->computation.graph->arena;
  int count = program->computation.graph->count;
  carrier c = {program,
               launch,
               arena,
               count,
               NF_NEW(arena, nf_pass *, count),
               NF_NEW(arena, bool, count),
               NF_NEW(arena, bool, count),
               NF_NEW(arena, bool, count)};
  for (int i = launch->passes.count - 1; i >= 0; i--) {
    nf_pass *pass = launch->passes.items[i];
    for (int j = 0; j < pass->values.count; j++)
      if (pass->values.items[j].node->axes == program->computation.full)
        c.first[pass->values.items[j].node->id] = pass;
  }
  for (int chosen = 0; chosen < MAX_CARRIED && choose_one(&c, room, placed);) chosen++;
  price(&c);
  if (held_bytes(&c, placed) > room) return 0;
  int bytes = held_bytes(&c, 0);
  apply(&c);
  return bytes;
}
