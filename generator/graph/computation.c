#include "computation.h"

#include <string.h>

int nf_slot_named(const nf_computation *computation, const char *name) {
  for (int slot = 0; slot < computation->kernel->signature.slot_count; slot++)
    if (strcmp(computation->slots[slot].name, name) == 0) return slot;
  return -1;
}

int nf_second_half_of(const nf_computation *computation, int slot) {
  int half = computation->kernel->signature.slot_count;
  while (computation->owners[half] != slot) half++;
  return half;
}

static uint64_t slots_named(const nf_computation *computation, const char *a, const char *b) {
  int first = nf_slot_named(computation, a), second = nf_slot_named(computation, b);
  return first < 0 || second < 0 ? 0 : UINT64_C(1) << first | UINT64_C(1) << second;
}

uint64_t nf_slots_read(const nf_computation *computation) {
  const bool *live = nf_live_nodes(computation);
  uint64_t slots = 0;
  for (int id = 0; id < computation->graph->count; id++) {
    const nf_node *node = computation->graph->nodes[id];
    if (live[id] && node->op == NF_DRAW) slots |= slots_named(computation, "seed", "offset");
    if (!live[id] || node->op != NF_LOAD) continue;
    slots |= UINT64_C(1) << computation->owners[node->slot];
    if (nf_packing_of(&computation->slots[node->slot]) & NF_INDEXED)
      slots |= slots_named(computation, "position_ids", "table_length");
  }
  return slots;
}

bool *nf_live_nodes(const nf_computation *computation) {
  bool *live = NF_NEW(computation->graph->arena, bool, computation->graph->count);
  for (int i = 0; i < computation->store_count; i++) nf_mark(computation->stores[i].value, live);
  return live;
}
