#include "arrange.h"

// In rough instructions: an operation that is a long chain of them, and the least work after and
// before such chains that pays for a loop of its own.
enum { LONG_CHAIN = 12, LEAST_TAIL = 8, LEAST_HEAD = 5 };

// ---- Storing early

static bool reads_inputs(const nf_program *program, const nf_pass *pass) {
  for (int i = 0; pass && i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    if (value.node->op == NF_LOAD && !value.buffer && value.node->axes == program->computation.full)
      return true;
  }
  return false;
}

static bool computes_from(const nf_pass *pass, const nf_node *node) {
  for (int i = 0; i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    for (int arg = 0; !value.buffer && arg < nf_ops[value.node->op].arity; arg++)
      if (value.node->args[arg] == node) return true;
  }
  return false;
}

// If only the first pass reads the inputs, it also stores the outputs that it keeps for the last
// pass's arithmetic, which spreads the writes over a tile's time.
static void store_early(nf_pass_builder *builder) {
  const nf_program *program = builder->program;
  const nf_launch *launch = builder->launch;
  nf_pass *reader = NULL, *writer = NULL;
  for (int i = 0; i < launch->passes.count; i++) {
    nf_pass *pass = launch->passes.items[i];
    if (reads_inputs(program, pass->retry) || (reader && reads_inputs(program, pass))) return;
    if (reads_inputs(program, pass)) reader = pass;
    if (pass->domain == program->computation.full) writer = pass;
  }
  if (!reader || !writer || reader == writer) return;
  for (int i = 0; i < writer->stores.count && writer->stores.count > 1;) {
    const nf_node *value = writer->stores.items[i].value;
    if (launch->home[value->id] && builder->computed_in[value->id] == reader &&
        computes_from(writer, value))
      nf_move_store(program->computation.graph->arena, writer, i, reader);
    else
      i++;
  }
}

// ---- Cutting a vector loop before and after its long chains

static bool is_long(nf_value value) {
  return !value.buffer && nf_cost_of(value.node) >= LONG_CHAIN;
}

// Puts each part of the loop in the loop that `places` has for it, and adds up the parts' costs.
static void place_parts(const nf_program *program, nf_pass *pass,
                        const nf_loop_part places[NF_LOOPS], int costs[NF_LOOPS]) {
  const nf_graph *graph = program->computation.graph;
  unsigned *users = NF_NEW(graph->arena, unsigned, graph->count); // by node: a bit for each part
  nf_nodes results = nf_results_of(graph->arena, pass);
  for (int i = 0; i < results.count; i++) users[results.items[i]->id] = 1U << NF_TAIL;
  for (int i = pass->values.count - 1; i >= 0; i--) {
    nf_value *value = &pass->values.items[i];
    const nf_node *node = value->node;
    if (!(node->axes & nf_run_axes(program))) continue;
    bool feeds_chain = users[node->id] & ~(1U << NF_TAIL);
    nf_loop_part part = users[node->id] & 1U << NF_HEAD ? NF_HEAD
                        : is_long(*value)               ? NF_CHAINS
                        : feeds_chain                   ? NF_HEAD
                                                        : NF_TAIL;
    value->loop = places[part];
    value->later_loops = 0;
    for (nf_loop_part user = part; user < NF_LOOPS; user++)
      if (users[node->id] >> user & 1 && places[user] != value->loop)
        value->later_loops |= 1U << places[user];
    if (node->axes & nf_vector_axis(program)) costs[part] += nf_cost_in_loop(program, *value);
    for (int arg = 0; !value->buffer && arg < nf_ops[node->op].arity; arg++)
      users[node->args[arg]->id] |= 1U << part;
  }
}

static void cut_loop(const nf_program *program, nf_pass *pass) {
  nf_loop_part places[] = {NF_TAIL, NF_TAIL, NF_TAIL};
  int costs[NF_LOOPS] = {0};
  place_parts(program, pass, places, costs);
  if (!costs[NF_CHAINS]) return;
  if (pass->cost - costs[NF_HEAD] - costs[NF_CHAINS] >= LEAST_TAIL) places[NF_CHAINS] = NF_CHAINS;
  places[NF_HEAD] = costs[NF_HEAD] >= LEAST_HEAD ? NF_HEAD : places[NF_CHAINS];
  if (places[NF_HEAD] == NF_TAIL) return;
  place_parts(program, pass, places, costs);
  pass->batch = program->schedule.batch;
}

void nf_arrange_launch(nf_pass_builder *builder) {
  const nf_program *program = builder->program;
  store_early(builder);
  for (int i = 0; i < builder->launch->passes.count; i++) {
    nf_pass *pass = builder->launch->passes.items[i];
    if (pass->domain != program->computation.full) continue;
    if (program->schedule.batch > 1) cut_loop(program, pass);
    // Two vectors of halfwords fill a line, which several streams need.
    if (pass->stores.count > 1 && program->schedule.stream && pass->unroll == 1) pass->unroll = 2;
  }
}
