// The second stage: what one variant of a kernel computes, in one direction, as a graph of its own.
#ifndef NF_GENERATOR_GRAPH_COMPUTATION_H
#define NF_GENERATOR_GRAPH_COMPUTATION_H

#include "definition.h"
#include "generator/target.h"

typedef struct {
  const nf_definition *kernel;
  nf_variant variant;
  const nf_target *target; // what it is scheduled and lowered for: a CPU, until that is changed
  const char *label; // ends the module's symbol, where a kernel has several for a target; or null
  // The axes in play. Without groups there is no group axis, in the slots or in the graph, and a
  // member is a channel.
  nf_axes full;
  // The kernel's, and then one for the second half of each tensor that is doubled. Such a slot
  // shares the argument, the strides and the flags of its owner. Any other owns itself.
  nf_slot slots[NF_MAX_SLOTS];
  int slot_count, owners[NF_MAX_SLOTS];
  nf_graph *graph;
  nf_store stores[NF_MAX_SLOTS];
  int store_count;
} nf_computation;

// Room for a spec's graph, its gradient and what lowering adds.
enum { NF_MAX_DERIVED_VALUES = 32 * NF_MAX_VALUES };

// The slot of that name, or -1.
int nf_slot_named(const nf_computation *computation, const char *name);

// The slot for the second half of a doubled tensor.
int nf_second_half_of(const nf_computation *computation, int slot);

static inline bool nf_is_absent(const nf_computation *computation, int slot) {
  return computation->variant.absent >> computation->owners[slot] & 1;
}

// The code is made as if the tensor were present, and tests the plan's flags where it is used.
static inline bool nf_is_flexible(const nf_computation *computation, int slot) {
  return computation->variant.flexible >> computation->owners[slot] & 1;
}

// Whether a node loads a tensor that has an element for each pair of members.
static inline bool nf_is_per_pair(const nf_computation *computation, const nf_node *node) {
  return node->op == NF_LOAD && node->slot < NF_MAX_SLOTS &&
         nf_packing_of(&computation->slots[node->slot]) & NF_PER_PAIR;
}

// The slots that its stores read, each as its owner.
uint64_t nf_slots_read(const nf_computation *computation);

// By node: whether a store needs it.
bool *nf_live_nodes(const nf_computation *computation);

#endif
