// See derive.h. Nodes are made again in their order, dead ones too, which gives the very graph that
// tracing with those dtypes would: stored packs and records are found by a hash of it.
#include "derive.h"

#include <string.h>

#include "generator/graph/dtype.h"

nf_settings nf_settings_of(const nf_definition *traced) {
  nf_settings settings = {traced->signature.layout, traced->signature.backward};
  for (int slot = 0; slot < traced->signature.slot_count; slot++)
    settings.dtypes[slot] = traced->signature.slots[slot].dtype;
  return settings;
}

static const char *dtype_fault(const nf_slot *slot, bool is_x, nf_dtype dtype) {
  if (nf_is_index_dtype(slot->dtype)) return nf_is_index_dtype(dtype) ? NULL : "i32 or i64";
  if (is_x || slot->role == NF_STATE) return (unsigned)dtype > NF_BF16 ? "f32, f16 or bf16" : NULL;
  return (unsigned)dtype > NF_F8E5M2 ? "f32, f16, bf16, f8e4m3 or f8e5m2" : NULL;
}

void nf_set_dtype(nf_arena *arena, const nf_definition *traced, nf_settings *settings,
                  const char *input, nf_dtype dtype) {
  const nf_signature *kernel = &traced->signature;
  for (int slot = 0; input && slot < kernel->slot_count; slot++) {
    if (!nf_is_given(&kernel->slots[slot]) || strcmp(kernel->slots[slot].name, input) != 0)
      continue;
    const char *fault = dtype_fault(&kernel->slots[slot], slot == NF_X, dtype);
    if (fault) nf_fail(arena, "'%s' must be %s", input, fault);
    settings->dtypes[slot] = dtype;
    return;
  }
  nf_fail(arena, "kernel '%s' has no input '%s'", kernel->name, input ? input : "");
}

bool nf_states_dtype(const nf_definition *traced, int slot) {
  nf_dtype dtype = traced->signature.slots[slot].dtype;
  return !nf_is_index_dtype(dtype) &&
         (traced->states_dtype || (slot != NF_X && dtype != NF_LIKE_X));
}

// ---- Slots

static void check_slot_count(nf_arena *arena, int count) {
  if (count > NF_MAX_SLOTS)
    nf_fail(arena, "a kernel may have at most %d tensors and scalars, gradients included",
            NF_MAX_SLOTS);
}

static void add_gradients(nf_arena *arena, nf_signature *kernel, nf_slot *slots) {
  for (int count = kernel->slot_count, primal = 0; primal < count; primal++) {
    nf_slot slot = slots[primal];
    if (slot.role != NF_INPUT && slot.role != NF_OUTPUT) continue;
    if (slot.role == NF_OUTPUT && nf_dtype_bytes(slot.dtype) == 1)
      nf_fail(arena, "'quantize' has no gradient; remove it, or backward = true");
    if (slot.packing & NF_PER_PAIR || nf_is_index_dtype(slot.dtype)) continue;
    check_slot_count(arena, kernel->slot_count + 1);
    slot.name = nf_format(arena, "grad_%s", slot.name);
    slot.role = slot.role == NF_INPUT ? NF_INPUT_GRADIENT : NF_OUTPUT_GRADIENT;
    if (nf_dtype_bytes(slot.dtype) == 1) slot.dtype = NF_F32;
    slot.optional = true;
    slot.primal = primal;
    slot.value = 0;
    slots[kernel->slot_count++] = slot;
  }
}

static void settle_signature(nf_arena *arena, nf_signature *kernel, const nf_settings *settings) {
  nf_slot *slots = NF_NEW(arena, nf_slot, NF_MAX_SLOTS);
  for (int slot = 0; slot < kernel->slot_count; slot++) {
    slots[slot] = kernel->slots[slot];
    slots[slot].dtype = settings->dtypes[settings->dtypes[slot] == NF_LIKE_X ? NF_X : slot];
  }
  kernel->slots = slots;
  kernel->layout = settings->layout;
  kernel->backward = settings->backward;
  if (settings->backward) add_gradients(arena, kernel, slots);
  int halves = 0; // which get slots of their own in a computation
  for (const nf_slot *slot = slots; slot < slots + kernel->slot_count; slot++) {
    halves += (nf_packing_of(slot) & NF_DOUBLED) != 0;
    if (nf_packing_of(slot) & (NF_PER_BLOCK | NF_PER_PAIR) && kernel->layout != NF_CHANNELS_LAST)
      nf_fail(arena, "%s needs the layout channels_last",
              slot->packing & NF_PER_PAIR ? "'rope'" : "'quantize' in blocks");
  }
  check_slot_count(arena, kernel->slot_count + halves);
}

// ---- The graph

static nf_node *divided_as_first_release(nf_graph *graph, nf_op op, nf_node *a, nf_node *b) {
  nf_node *quotient = nf_unary(graph, NF_FLOOR, nf_binary(graph, NF_DIV, a, b));
  if (op == NF_FLOORDIV) return quotient;
  return nf_binary(graph, NF_SUB, a, nf_binary(graph, NF_MUL, quotient, b));
}

static bool divides(const nf_node *node) { return node->op == NF_MOD || node->op == NF_FLOORDIV; }

static nf_node *settle_node(const nf_definition *kernel, nf_node copy, bool as_first_release) {
  const nf_slot *slots = kernel->signature.slots;
  if (copy.op == NF_LOAD) return nf_load(kernel->graph, slots, copy.slot);
  if (as_first_release && divides(&copy))
    return divided_as_first_release(kernel->graph, copy.op, copy.args[0], copy.args[1]);
  if (copy.dtype == NF_LIKE_X) copy.dtype = slots[NF_X].dtype;
  return nf_make(kernel->graph, copy);
}

static nf_definition *derive(nf_arena *arena, const nf_definition *traced,
                             const nf_settings *settings, bool as_first_release) {
  nf_definition *kernel = NF_NEW(arena, nf_definition, 1);
  *kernel = *traced;
  kernel->traced = traced;
  kernel->settings = *settings;
  if (settings->layout != traced->signature.layout) kernel->shape_count = 0;
  settle_signature(arena, &kernel->signature, settings);

  kernel->graph = nf_graph_new(arena, 4 * NF_MAX_VALUES);
  nf_node **made = NF_NEW(arena, nf_node *, traced->graph->count);
  for (int id = 0; id < traced->graph->count; id++) {
    nf_node copy = *traced->graph->nodes[id];
    for (int i = 0; i < 3 && copy.args[i]; i++) copy.args[i] = made[copy.args[i]->id];
    made[id] = settle_node(kernel, copy, as_first_release);
    if (made[id]->args[0]) nf_named(made[id], copy.name);
  }
  for (int i = 0; i < traced->store_count; i++)
    kernel->stores[i].value = made[traced->stores[i].value->id];
  return kernel;
}

nf_definition *nf_derive(nf_arena *arena, const nf_definition *traced,
                         const nf_settings *settings) {
  return derive(arena, traced, settings, false);
}

nf_definition *nf_derive_as_first_release(nf_arena *arena, const nf_definition *kernel) {
  for (int id = 0; id < kernel->graph->count; id++)
    if (divides(kernel->graph->nodes[id]))
      return derive(arena, kernel->traced, &kernel->settings, true);
  return NULL;
}

// ---- As text

const char *nf_spec_text(nf_arena *arena, const nf_definition *kernel) {
  const nf_signature *signature = &kernel->signature;
  const nf_slot *x = &signature->slots[NF_X];
  const char *dtypes = "";
  for (const nf_slot *slot = x; slot < x + signature->slot_count; slot++)
    if (nf_is_given(slot) && slot->dtype != x->dtype)
      dtypes = nf_format(arena, "%s%s %s = \"%s\"", dtypes, *dtypes ? "," : ", dtypes = {",
                         slot->name, nf_dtype_name(slot->dtype));
  return nf_format(arena, "kernel \"%s\" { dtype = \"%s\"%s%s%s%s, %s }", signature->name,
                   nf_dtype_name(x->dtype), dtypes, *dtypes ? " }" : "",
                   signature->layout == NF_CHANNELS_FIRST ? ", layout = \"channels_first\"" : "",
                   signature->backward ? ", backward = true" : "", kernel->body);
}
