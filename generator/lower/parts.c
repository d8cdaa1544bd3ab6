#include "parts.h"

#include "pass.h"

enum { LONG_CHAIN = 12 }; // rough instructions of one operation

nf_loop_part nf_part_of_store(const nf_program *program, const nf_pass *pass, nf_store store) {
  const nf_slot *slot = &program->computation.slots[store.slot];
  if (nf_holds_scales(slot)) return NF_SCALES;
  return pass->blocks && nf_dtype_bytes(slot->dtype) == 1 ? NF_SCALED : NF_TAIL;
}

// By node: NF_SCALES or NF_SCALED for what depends on a block's magnitude, and otherwise 0.
static nf_loop_part *parts_after_blocks(const nf_graph *graph, const nf_pass *pass) {
  nf_loop_part *parts = NF_NEW(graph->arena, nf_loop_part, graph->count);
  NF_EACH(value, pass->values) {
    const nf_node *node = value->node;
    bool depends = false, by_block = true;
    for (int i = 0; !value->buffer && i < nf_ops[node->op].arity; i++) {
      depends |= parts[node->args[i]->id] != 0;
      by_block &= parts[node->args[i]->id] == NF_SCALES || !node->args[i]->axes;
    }
    if (depends || node == pass->blocks)
      parts[node->id] = depends && !by_block ? NF_SCALED : NF_SCALES;
  }
  return parts;
}

// `users` has a bit for each part that uses the value.
static nf_loop_part part_before_blocks(nf_value value, unsigned users) {
  if (users & 1U << NF_HEAD) return NF_HEAD;
  if (!value.buffer && nf_cost_of(value.node) >= LONG_CHAIN) return NF_CHAINS;
  return users & 1U << NF_CHAINS ? NF_HEAD : NF_TAIL;
}

void nf_place_parts(const nf_program *program, nf_pass *pass, const nf_loop_part places[NF_TAIL],
                    int costs[NF_LOOPS]) {
  const nf_graph *graph = program->computation.graph;
  const nf_loop_part loops[] = {places[NF_HEAD], places[NF_CHAINS], NF_TAIL, NF_SCALES, NF_SCALED};
  const nf_loop_part *late = parts_after_blocks(graph, pass);
  unsigned *users = NF_NEW(graph->arena, unsigned, graph->count); // by node
  nf_nodes results = nf_results_of(graph->arena, pass);
  NF_EACH(result, results) users[(*result)->id] = 1U << NF_TAIL;
  NF_EACH(store, pass->stores)
    users[store->value->id] |= 1U << nf_part_of_store(program, pass, *store);
  for (int i = pass->values.count - 1; i >= 0; i--) {
    nf_value *value = &pass->values.items[i];
    const nf_node *node = value->node;
    if (!(node->axes & nf_run_axes(program))) continue;
    nf_loop_part part =
        late[node->id] ? late[node->id] : part_before_blocks(*value, users[node->id]);
    value->loop = loops[part];
    value->later_loops = 0;
    for (nf_loop_part user = part; user < NF_LOOPS; user++)
      if (users[node->id] >> user & 1 && loops[user] != value->loop)
        value->later_loops |= 1U << loops[user];
    if (node->axes & nf_vector_axis(program)) costs[part] += nf_cost_in_loop(program, *value);
    for (int arg = 0; !value->buffer && arg < nf_ops[node->op].arity; arg++)
      users[node->args[arg]->id] |= 1U << part;
  }
}
