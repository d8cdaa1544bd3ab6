// normforge explain. Nothing is printed until every kernel has been lowered.
#include <stdio.h>

#include "cli.h"
#include "generator/print/explain.h"

typedef struct {
  nf_arena *arena;
  nf_names texts;
} explanation;

static void explain_program(const chosen_kernel *chosen, const nf_computation *meaning,
                            const nf_program *program) {
  explanation *all = chosen->data;
  const char *text = nf_explain(meaning, program);
  if (chosen->given->ir) text = nf_format(all->arena, "%s%s", text, nf_explain_loops(program));
  NF_APPEND(all->arena, all->texts, text);
}

static int explain_kernel(const chosen_kernel *chosen) {
  return for_each_program(chosen, ((explanation *)chosen->data)->arena, explain_program);
}

int command_explain(const options *given) {
  if (given->shape_count > 1) return fail("explain takes one --shape, for its width"), MISUSED;
  explanation all = {.arena = nf_arena_new()};
  int result = for_each_kernel(given, explain_kernel, &all);
  for (int i = 0; result == SUCCEEDED && i < all.texts.count; i++)
    printf("%s%s", i ? "\n\n" : "", all.texts.items[i]);
  nf_arena_free(all.arena);
  return result;
}
