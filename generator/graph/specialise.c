#include "specialise.h"

#include "generator/list.h"
#include "gradient.h"

// Cheaper forms that a node's place allows. They go by the spec's graph alone, so that every
// variant of a kernel has the same ones.
static void shorten(nf_graph *graph, const nf_node *original, nf_node *copy) {
  for (int i = 0; i < 2 && original->op == NF_MUL; i++)
    if (original->args[i]->op == NF_SIGMOID && copy->args[i]->op == NF_SIGMOID)
      copy->args[i] = nf_unary(graph, NF_SHORT_SIGMOID, copy->args[i]->args[0]);
  if (original->op != NF_ROUND || original->dtype != NF_BF16) return;
  const nf_node *value = original->args[0];
  if (value->op == NF_ROUND && value->dtype == NF_F32) value = value->args[0];
  copy->bounded = value->op == NF_NORMALIZE && value->centred == value->about_mean;
}

static nf_node *specialise_node(nf_rewriter *rewriter, const nf_node *original, nf_node *copy) {
  const nf_computation *computation = rewriter->data;
  if (original->op == NF_LOAD && nf_is_absent(computation, original->slot))
    return nf_constant(rewriter->graph, computation->slots[original->slot].value);
  if (original->op == NF_SECOND_HALF)
    return nf_load(rewriter->graph, computation->slots,
                   nf_second_half_of(computation, original->slot));
  shorten(rewriter->graph, original, copy);
  // An absent factor leaves its rounding behind, as it does in a module that branches on it.
  for (int i = 0; i < 2 && original->op == NF_MUL; i++)
    if (copy->args[i]->op == NF_CONSTANT && copy->args[i]->constant == 1)
      return nf_round(rewriter->graph, copy->args[1 - i], NF_F32);
  copy->axes &= computation->full;
  copy->over &= computation->full;
  copy->counted &= computation->full;
  if (copy->op == NF_INDEX && !copy->axes) return nf_constant(rewriter->graph, 0);
  return NULL;
}

static void save_statistics(nf_computation *computation, const nf_node *norm) {
  for (int i = norm->about_mean; i >= 0; i--)
    computation->stores[computation->store_count++] = (nf_store){
        norm->saved - i, nf_statistic_of(computation->graph, norm, i ? NF_MEAN : NF_RSTD)};
}

static void copy_slots(nf_arena *arena, nf_computation *computation) {
  const nf_signature *kernel = &computation->kernel->signature;
  nf_names names = {0};
  for (int slot = 0; slot < kernel->slot_count; slot++) {
    computation->slots[slot] = kernel->slots[slot];
    computation->slots[slot].axes &= computation->full;
    if (computation->variant.accumulate >> slot & 1) computation->slots[slot].dtype = NF_F32;
    computation->owners[computation->slot_count++] = slot;
    NF_APPEND(arena, names, kernel->slots[slot].name);
  }
  for (int slot = 0; slot < kernel->slot_count; slot++) {
    if (!(nf_packing_of(&kernel->slots[slot]) & NF_DOUBLED)) continue;
    nf_slot *half = &computation->slots[computation->slot_count];
    *half = computation->slots[slot];
    half->name = nf_unique_name(arena, &names, nf_format(arena, "%s_second", half->name));
    if (half->primal >= 0) half->primal = nf_second_half_of(computation, half->primal);
    computation->owners[computation->slot_count++] = slot;
  }
}

nf_computation *nf_specialise(nf_arena *arena, const nf_definition *kernel, nf_variant variant) {
  // Later stages multiply the width by small numbers.
  if (variant.channels > INT64_C(1) << 56)
    nf_fail(arena, "%lld channels are more than memory can hold", (long long)variant.channels);
  nf_check_width(arena, kernel, variant.channels);
  nf_computation *computation = NF_NEW(arena, nf_computation, 1);
  computation->kernel = kernel;
  computation->variant = variant;
  computation->target = nf_targets;
  computation->full = kernel->signature.groups > 1 ? NF_ALL_AXES : NF_ALL_AXES & ~NF_GROUPS;
  computation->graph = nf_graph_new(arena, NF_MAX_DERIVED_VALUES);
  copy_slots(arena, computation);

  nf_rewriter rewriter = {computation->graph, specialise_node, computation,
                          NF_NEW(arena, nf_node *, kernel->graph->count)};
  nf_store outputs[NF_MAX_SLOTS];
  for (int i = 0; i < kernel->store_count; i++) {
    outputs[i] = kernel->stores[i];
    outputs[i].value = nf_rewrite(&rewriter, outputs[i].value);
  }
  if (variant.direction == NF_BACKWARD) {
    nf_differentiate(computation, outputs, kernel->store_count);
    return computation;
  }

  for (int i = 0; i < kernel->store_count; i++)
    if (!nf_is_absent(computation, outputs[i].slot))
      computation->stores[computation->store_count++] = outputs[i];
  for (int id = 0; id < kernel->graph->count; id++)
    if (kernel->graph->nodes[id]->op == NF_NORMALIZE)
      save_statistics(computation, nf_rewrite(&rewriter, kernel->graph->nodes[id]));
  return computation;
}
