#include "spell.h"

static nf_node *spell_out_norm(const nf_program *program, nf_graph *graph, const nf_node *norm) {
  nf_node *value = norm->args[0], *unit = nf_statistic_of(graph, norm, NF_UNIT);
  nf_node *mean = norm->centred ? nf_statistic_of(graph, norm, NF_SCALED_MEAN) : NULL;
  bool one_unit = // for all lanes
      !nf_is_cuda(program) && program->strategy == NF_ROWS && norm->over & NF_MEMBERS;
  nf_op op = mean ? NF_FMS : one_unit ? NF_RESCALE : NF_MUL;
  value = nf_make(graph, (nf_node){.op = op, .args = {value, unit, mean}});
  return nf_binary(graph, NF_MUL, value, nf_statistic_of(graph, norm, NF_SCALED_RSTD));
}

// Fusing looks at the sum alone, never at what else uses the product, so that backward recomputes a
// forward value to the bit.
static nf_node *fuse(nf_graph *graph, const nf_node *sum) {
  nf_node *a = sum->args[0], *b = sum->args[1];
  nf_axes axes = a->axes | b->axes;
  if (a == b) return NULL;
  if (a->op == NF_MUL && a->axes == axes)
    return nf_make(graph, (nf_node){.op = sum->op == NF_ADD ? NF_FMA : NF_FMS,
                                    .args = {a->args[0], a->args[1], b}});
  if (b->op == NF_MUL && b->axes == axes)
    return nf_make(graph, (nf_node){.op = sum->op == NF_ADD ? NF_FMA : NF_FNMA,
                                    .args = {b->args[0], b->args[1], a}});
  return NULL;
}

static nf_node *spell_out(nf_rewriter *rewriter, const nf_node *original, nf_node *copy) {
  if (original->op == NF_NORMALIZE) return spell_out_norm(rewriter->data, rewriter->graph, copy);
  if (original->op == NF_DETACH) return copy->args[0];
  return original->op == NF_ADD || original->op == NF_SUB ? fuse(rewriter->graph, copy) : NULL;
}

void nf_spell_out(nf_program *program, const nf_computation *original) {
  nf_arena *arena = original->graph->arena;
  nf_computation *copy = &program->computation;
  *copy = *original;
  copy->graph = nf_graph_new(arena, NF_MAX_DERIVED_VALUES);
  nf_rewriter rewriter = {copy->graph, spell_out, program,
                          NF_NEW(arena, nf_node *, original->graph->count)};
  for (int i = 0; i < copy->store_count; i++)
    copy->stores[i].value = nf_rewrite(&rewriter, copy->stores[i].value);
}
