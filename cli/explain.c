// normforge explain. Nothing is printed until every kernel has been lowered.
#include <stdio.h>

#include "cli.h"
#include "generator/print/describe.h"
#include "generator/print/explain.h"
#include "runtime/core/grid.h"
#include "runtime/core/planned.h"

typedef struct {
  nf_arena *arena;
  nf_names texts;
} explanation;

// Null unless the program is CUDA's and a shape is given.
static const int *grids_of(const chosen_kernel *chosen, const nf_program *program, int *blocks) {
  if (!nf_is_cuda(program) || !chosen->given->shape_count) return NULL;
  const nf_module *module = nf_describe_module(program);
  nf_trial_options shape = {0};
  nf_trial_set_shape(&shape, &module->signature, &chosen->given->shapes[0]);
  int64_t groups = module->signature.groups;
  nf_geometry geometry = {
      .extent = {shape.samples, shape.positions, groups, shape.channels / groups}};
  nf_merge_rows(module, &geometry);
  nf_choose_grids(module, &geometry, blocks);
  return blocks;
}

static void explain_program(const chosen_kernel *chosen, const nf_computation *meaning,
                            const nf_program *program) {
  explanation *all = chosen->data;
  const char *text =
      nf_explain(meaning, program, grids_of(chosen, program, (int[NF_MAX_PHASES]){0}));
  if (chosen->given->ir) text = nf_format(all->arena, "%s%s", text, nf_explain_loops(program));
  NF_APPEND(all->arena, all->texts, text);
}

static int explain_kernel(const chosen_kernel *chosen) {
  return for_each_program(chosen, ((explanation *)chosen->data)->arena, explain_program);
}

int command_explain(const options *given) {
  if (given->shape_count > 1) return fail("explain takes one --shape"), MISUSED;
  explanation all = {.arena = nf_arena_new()};
  int result = for_each_kernel(given, explain_kernel, &all);
  for (int i = 0; result == SUCCEEDED && i < all.texts.count; i++)
    printf("%s%s", i ? "\n\n" : "", all.texts.items[i]);
  nf_arena_free(all.arena);
  return result;
}
