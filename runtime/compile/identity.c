// See identity.h. Operations go by name and numbers by their bits: an enum may be reordered, and %a
// follows the locale.
#include "identity.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "generator/graph/dtype.h"
#include "generator/list.h"
#include "generator/spec/derive.h"

#define LINE(...) NF_APPEND(arena, lines, nf_format(arena, __VA_ARGS__))

static const char *hash_of(nf_arena *arena, const char *text) {
  XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
  return nf_format(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static uint64_t bits_of(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static nf_names signature_lines(nf_arena *arena, const nf_definition *kernel) {
  const nf_signature *signature = &kernel->signature;
  nf_names lines = {0};
  LINE("kernel %d %" PRId64 " %d", signature->layout, signature->groups, kernel->invariant);
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++) {
    if (slot->primal >= 0) continue;
    LINE("slot %s %d %s %u %d %" PRIx64, slot->name, slot->role, nf_dtype_name(slot->dtype),
         slot->axes, slot->optional, slot->role == NF_SCALAR ? 0 : bits_of(slot->value));
    if (nf_packing_of(slot)) LINE("packing %u %d", slot->packing, slot->span);
  }
  return lines;
}

// Stored hashes must not change, so what only later operations have is left out of the others.
static const char *node_line(nf_arena *arena, const nf_node *node, const char *arguments) {
  bool has_more = node->statistic || node->counted || node->span || node->interleaved;
  return nf_format(arena, "%s %s %" PRIx64 " %d %s %u %u %d %d %d%s", nf_ops[node->op].name,
                   arguments, bits_of(node->constant), node->slot, nf_dtype_name(node->dtype),
                   node->axes, node->over, node->divisor, node->about_mean, node->centred,
                   has_more ? nf_format(arena, " %s %u %d %d", nf_statistic_names[node->statistic],
                                        node->counted, node->span, node->interleaved)
                            : "");
}

// ---- Identity

static int id_of(const nf_node *node) { return node ? node->id : -1; }

const char *nf_identity_of(nf_arena *arena, const nf_definition *kernel) {
  nf_names lines = signature_lines(arena, kernel);
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    LINE("%s", node_line(arena, node,
                         nf_format(arena, "%d %d %d", id_of(node->args[0]), id_of(node->args[1]),
                                   id_of(node->args[2]))));
  }
  for (int i = 0; i < kernel->store_count; i++)
    LINE("store %d %d", kernel->stores[i].slot, id_of(kernel->stores[i].value));
  return hash_of(arena, nf_joined(arena, &lines, "\n"));
}

const char *nf_first_identity_of(nf_arena *arena, const nf_definition *kernel) {
  const nf_definition *first = nf_derive_as_first_release(arena, kernel);
  return nf_identity_of(arena, first ? first : kernel);
}

// ---- Meaning: a node's hash is of its arguments' hashes, so order and dead nodes do not count

// A rounding to f32 ends each step. All that it does is keep a product out of a sum that uses it.
static const nf_node *operand(const nf_node *user, const nf_node *node) {
  bool sums = user && (user->op == NF_ADD || user->op == NF_SUB);
  return !sums && node->op == NF_ROUND && node->dtype == NF_F32 ? node->args[0] : node;
}

static bool is_product(const nf_node *node) {
  return node->op == NF_MUL || node->op == NF_NORMALIZE;
}

// Of two products, a sum fuses with the first.
static bool commutes(const nf_node *node) {
  return nf_ops[node->op].flags & NF_OP_COMMUTATIVE &&
         !(node->op == NF_ADD && is_product(node->args[0]) && is_product(node->args[1]));
}

const char *nf_meaning_of(nf_arena *arena, const nf_definition *kernel) {
  const char **hashes = NF_NEW(arena, const char *, kernel->graph->count);
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    const char *args[3] = {"", "", ""};
    for (int i = 0; i < nf_ops[node->op].arity; i++)
      args[i] = hashes[operand(node, node->args[i])->id];
    int first = commutes(node) && strcmp(args[0], args[1]) > 0;
    const char *arguments = nf_format(arena, "%s %s %s", args[first], args[!first], args[2]);
    hashes[id] = hash_of(arena, node_line(arena, node, arguments));
  }
  nf_names lines = signature_lines(arena, kernel);
  for (int id = 0; id < kernel->graph->count; id++)
    if (kernel->graph->nodes[id]->op == NF_NORMALIZE) LINE("norm %s", hashes[id]);
  for (int i = 0; i < kernel->store_count; i++)
    LINE("store %d %s", kernel->stores[i].slot, hashes[operand(NULL, kernel->stores[i].value)->id]);
  return hash_of(arena, nf_joined(arena, &lines, "\n"));
}
