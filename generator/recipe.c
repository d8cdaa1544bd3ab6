// Writing source takes milliseconds, most of a warm start. A recipe takes microseconds.
#include "recipe.h"

#include <inttypes.h>
#include <string.h>

#include "dtype.h"
#include "embedded.h"
#include "ops.h"

#define LINE(...) NF_APPEND(arena, lines, nf_format(arena, __VA_ARGS__))

static const char *joined(nf_arena *arena, const nf_names *lines) {
  size_t size = 1;
  for (int i = 0; i < lines->count; i++) size += strlen(lines->items[i]) + 1;
  char *text = nf_allocate(arena, size, 1), *end = text;
  for (int i = 0; i < lines->count; i++) {
    end = stpcpy(end, lines->items[i]);
    *end++ = '\n';
  }
  return text;
}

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
  LINE("%s %d %d", kernel->steps, kernel->invariant, id_of(kernel->norm));
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++)
    LINE("%s %d %d %u %d %d %a %a %a", slot->name, slot->role, slot->dtype, slot->axes,
         slot->optional, slot->primal, slot->value, slot->low, slot->high);
  for (int i = 0; i < kernel->store_count; i++)
    LINE("%d %d", kernel->stores[i].slot, id_of(kernel->stores[i].value));
  for (int id = 0; id < kernel->graph->count; id++)
    LINE("%s", node_line(arena, kernel->graph->nodes[id]));
  return joined(arena, &lines);
}

static uint64_t bits_of(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Operations go by name and numbers by their bits: an enum may be reordered, and %a follows the
// locale.
const char *nf_meaning_text(nf_arena *arena, const nf_definition *kernel) {
  const nf_signature *signature = &kernel->signature;
  nf_names lines = {0};
  LINE("kernel %d %" PRId64 " %d", signature->layout, signature->groups, kernel->invariant);
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++)
    if (slot->primal < 0)
      LINE("slot %s %d %s %u %d %" PRIx64, slot->name, slot->role, nf_dtype_name(slot->dtype),
           slot->axes, slot->optional, slot->role == NF_SCALAR ? 0 : bits_of(slot->value));
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    LINE("%s %d %d %d %" PRIx64 " %d %s %u %u %d %d %d", nf_ops[node->op].name,
         id_of(node->args[0]), id_of(node->args[1]), id_of(node->args[2]), bits_of(node->constant),
         node->slot, nf_dtype_name(node->dtype), node->axes, node->over, node->divisor,
         node->about_mean, node->centred);
  }
  for (int i = 0; i < kernel->store_count; i++)
    LINE("store %d %d", kernel->stores[i].slot, id_of(kernel->stores[i].value));
  return joined(arena, &lines);
}
