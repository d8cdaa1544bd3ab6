// Writing source takes milliseconds, most of a warm start. A recipe takes microseconds.
#include "recipe.h"

#include <inttypes.h>

#include "generator/embedded.h"

#define LINE(...) NF_APPEND(arena, lines, nf_format(arena, __VA_ARGS__))

static int id_of(const nf_node *node) { return node ? node->id : -1; }

static const char *node_line(nf_arena *arena, const nf_node *node) {
  uint64_t words[NF_IDENTITY_WORDS];
  nf_identify(node, words);
  const char *line = nf_format(arena, "%s %d", node->name ? node->name : "", id_of(node->args[0]));
  for (int i = 0; i < NF_IDENTITY_WORDS; i++)
    line = nf_format(arena, "%s %" PRIx64, line, words[i]);
  return line;
}

const char *nf_recipe(const nf_computation *computation, const nf_schedule *schedule) {
  const nf_target *target = computation->target;
  nf_arena *arena = computation->graph->arena;
  const nf_definition *kernel = computation->kernel;
  const nf_signature *signature = &kernel->signature;
  const nf_variant *variant = &computation->variant;
  nf_names lines = {0};
  LINE("%s %s %d %s", nf_generator_fingerprint, target->name, target->shared_bytes,
       nf_schedule_text(arena, schedule));
  LINE("%d %" PRId64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %s", variant->direction,
       variant->channels, variant->absent, variant->accumulate, variant->flexible,
       computation->label ? computation->label : "");
  LINE("%s %d %d %" PRId64 " %" PRId64, signature->name, signature->layout, signature->backward,
       signature->channels, signature->groups);
  LINE("%s %d %u", kernel->steps, kernel->invariant, kernel->plural);
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++)
    LINE("%s %d %d %u %d %d %a %x %x", slot->name, slot->role, slot->dtype, slot->axes,
         slot->optional, slot->primal, slot->value, slot->packing, slot->span); // or its range
  for (int i = 0; i < kernel->store_count; i++)
    LINE("%d %d", kernel->stores[i].slot, id_of(kernel->stores[i].value));
  for (int id = 0; id < kernel->graph->count; id++)
    LINE("%s", node_line(arena, kernel->graph->nodes[id]));
  return nf_joined(arena, &lines, "\n");
}
