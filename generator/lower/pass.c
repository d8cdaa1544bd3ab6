#include "pass.h"

// Past this many buffers a program recomputes, whatever the cost.
enum { MAX_OPTIONAL_BUFFERS = NF_MAX_BUFFERS / 4 };

// In a longer loop than this, unrolling saves little and costs compile time.
enum { MAX_UNROLLED_COST = 24 };

// A relay lies further away than other buffers do, and takes memory that grows with the problem.
enum { RELAY_COST = 16, MAX_RELAYS = 2 };

typedef struct {
  nf_pass_builder *builder;
  nf_pass *pass;
  bool plainly;
  bool *seen;
} filler;

nf_pass *nf_new_pass(const nf_program *program, const char *purpose, nf_axes domain) {
  nf_pass *pass = NF_NEW(program->computation.graph->arena, nf_pass, 1);
  *pass = (nf_pass){.purpose = purpose, .domain = domain};
  return pass;
}

static int conversion_cost(nf_dtype dtype) {
  return dtype == NF_F32 ? 0 : nf_dtype_bytes(dtype) == 2 ? 1 : 5;
}

static int store_cost(const nf_program *program, nf_dtype dtype) {
  return 2 + (dtype == NF_F16 && !nf_is_cuda(program) ? 1 : 4) * conversion_cost(dtype);
}

static int own_cost(const nf_program *program, const nf_node *node) {
  if (node->op != NF_LOAD) return nf_cost_of(node);
  bool shuffled =
      (program->paired && node->dtype != NF_BF16) || nf_is_per_pair(&program->computation, node);
  return nf_cost_of(node) + conversion_cost(node->dtype) + 4 * shuffled;
}

int nf_cost_in_loop(const nf_program *program, nf_value value) {
  return value.buffer ? 1 : own_cost(program, value.node);
}

// What is left of `budget` after computing a node in the vector loop; it stops once that is spent.
static int spend(const nf_pass_builder *builder, const nf_node *node, int budget) {
  if (budget < 0 || !(node->axes & nf_vector_axis(builder->program))) return budget;
  if (builder->launch->home[node->id] || builder->spread[node->id]) return budget - 1;
  budget -= own_cost(builder->program, node);
  for (int i = 0; i < nf_ops[node->op].arity; i++) budget = spend(builder, node->args[i], budget);
  return budget;
}

static bool costs_more(const nf_pass_builder *builder, const nf_node *node, int cost) {
  return builder->launch->buffers.count < MAX_OPTIONAL_BUFFERS && spend(builder, node, cost) < 0;
}

static const char *owner_of(const nf_program *program, const nf_node *node) {
  if (node->op == NF_LOAD) return program->computation.slots[node->slot].name;
  return node->name ? node->name : "value";
}

static nf_buffer *buffer_for(nf_pass_builder *builder, const nf_node *node, const char *role,
                             nf_item item, nf_axes axes) {
  const char *owner = owner_of(builder->program, node);
  return nf_new_buffer(builder->program, builder->launch, owner, role, item, axes, 1);
}

static void keep(nf_pass_builder *builder, nf_pass *pass, const nf_node *node,
                 const nf_buffer *buffer) {
  NF_APPEND(builder->program->computation.graph->arena, pass->keeps, ((nf_value){node, buffer}));
}

static const nf_buffer *tabulate(nf_pass_builder *builder, const nf_node *node, nf_axes axes) {
  nf_pass *table = nf_new_pass(builder->program, "table", axes);
  const nf_buffer *buffer = buffer_for(builder, node, "table", NF_ITEM_FLOAT, axes);
  keep(builder, table, node, buffer);
  nf_fill_pass_plainly(builder, table);
  NF_APPEND(builder->program->computation.graph->arena, builder->launch->passes, table);
  return buffer;
}

// A flat loop has no index for a group or for a member, so a value over just one of them has to be
// spread over the channels first.
static bool needs_spreading(const filler *f, const nf_node *node) {
  nf_axes factors = node->axes & NF_CHANNELS;
  return f->pass->flat && factors && factors != (f->pass->domain & NF_CHANNELS);
}

static bool is_worth_relaying(const nf_pass_builder *builder, const nf_node *node) {
  return builder->relayable && builder->relayable[node->id] && builder->relays < MAX_RELAYS &&
         node->axes == builder->program->computation.full &&
         costs_more(builder, node, builder->program->schedule.keep + RELAY_COST);
}

// The buffer to read a node from, or null to compute it.
static const nf_buffer *find_home(filler *f, const nf_node *node) {
  nf_pass_builder *builder = f->builder;
  if (nf_is_condition(node)) return NULL;
  // A GPU has instructions to spare, and holds a tile's inputs in place of what comes of them.
  if (nf_is_cuda(builder->program)) return builder->launch->home[node->id];
  if (needs_spreading(f, node)) {
    const nf_buffer **spread = &builder->spread[node->id];
    return *spread ? *spread : (*spread = tabulate(builder, node, node->axes | NF_CHANNELS));
  }
  const nf_buffer **home = &builder->launch->home[node->id];
  // Where every line would compute the same, a buffer is written once and read often.
  bool in_rows = builder->program->strategy == NF_ROWS;
  bool for_each_group = in_rows && f->pass->domain & NF_GROUPS & ~node->axes;
  bool repeats = for_each_group || ~node->axes & (NF_POSITIONS | NF_MEMBERS);
  int keep_cost = builder->program->schedule.keep;
  if (repeats) keep_cost /= in_rows && !for_each_group ? 2 : 4; // there may be just one row
  if (*home || f->plainly || !costs_more(builder, node, keep_cost)) return *home;
  if (repeats) {
    *home = tabulate(builder, node, node->axes);
  } else if (builder->computed_in[node->id]) {
    nf_buffer *buffer = buffer_for(builder, node, "kept", NF_ITEM_FLOAT, node->axes);
    buffer->kept = true;
    *home = buffer;
    keep(builder, builder->computed_in[node->id], node, *home);
  } else if (is_worth_relaying(builder, node)) {
    builder->relays++;
    *home = nf_new_relay(builder->program, owner_of(builder->program, node));
    keep(builder, builder->relayable[node->id], node, *home);
  }
  return *home;
}

static void require(filler *f, const nf_node *node) {
  if (f->seen[node->id]) return;
  f->seen[node->id] = true;
  nf_pass_builder *builder = f->builder;
  nf_arena *arena = builder->program->computation.graph->arena;
  nf_value value = {node, find_home(f, node)};
  if (node->op == NF_BLOCK_ABSMAX) f->pass->blocks = node;
  if (!value.buffer) {
    if (!f->plainly && !builder->computed_in[node->id]) builder->computed_in[node->id] = f->pass;
    if (node->op != NF_DRAW) {
      for (int i = 0; i < nf_ops[node->op].arity; i++) require(f, node->args[i]);
    } else if (node->axes & NF_POSITIONS && !nf_is_cuda(builder->program)) {
      nf_axes line = nf_vector_axis(builder->program) == NF_POSITIONS ? NF_POSITIONS
                                                                      : node->axes & NF_CHANNELS;
      value.buffer = buffer_for(builder, node, "bits", NF_ITEM_HALFWORD, line);
      NF_APPEND(arena, f->pass->draws, value);
    }
  }
  if (node->axes & nf_vector_axis(builder->program))
    f->pass->cost += nf_cost_in_loop(builder->program, value);
  NF_APPEND(arena, f->pass->values, value);
}

static void fill(nf_pass_builder *builder, nf_pass *pass, bool plainly) {
  const nf_graph *graph = builder->program->computation.graph;
  filler f = {builder, pass, plainly, NF_NEW(graph->arena, bool, graph->count)};
  nf_nodes results = nf_results_of(graph->arena, pass);
  for (int i = 0; i < results.count; i++) require(&f, results.items[i]);

  const nf_slot *slots = builder->program->computation.slots;
  pass->cost += 1 + 2 * pass->terms.count;
  for (int i = 0; i < pass->stores.count; i++)
    pass->cost += store_cost(builder->program, slots[pass->stores.items[i].slot].dtype);
  pass->unroll = plainly || pass->cost > MAX_UNROLLED_COST ? 1 : builder->program->schedule.unroll;
}

void nf_fill_pass(nf_pass_builder *builder, nf_pass *pass) { fill(builder, pass, false); }
void nf_fill_pass_plainly(nf_pass_builder *builder, nf_pass *pass) { fill(builder, pass, true); }
