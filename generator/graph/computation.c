#include "computation.h"

#include <string.h>

int nf_slot_named(const nf_computation *computation, const char *name) {
  for (int slot = 0; slot < computation->kernel->signature.slot_count; slot++)
    if (strcmp(computation->slots[slot].name, name) == 0) return slot;
  return -1;
}

bool *nf_live_nodes(const nf_computation *computation) {
  bool *live = NF_NEW(computation->graph->arena, bool, computation->graph->count);
  for (int i = 0; i < computation->store_count; i++) nf_mark(computation->stores[i].value, live);
  return live;
}
