// normforge explain.
#include <stdio.h>

#include "cli.h"
#include "generator/emit.h"

static void explain_program(const selection *chosen, const nf_computation *meaning,
                            const nf_program *program) {
  bool *started = chosen->data;
  printf("%s%s", *started ? "\n\n" : "",
         nf_explain(meaning, program, nf_spec_target(chosen->spec)));
  *started = true;
}

static int explain_kernel(const selection *chosen) {
  nf_arena *arena = nf_arena_new();
  int result = for_each_program(chosen, arena, explain_program);
  nf_arena_free(arena);
  return result;
}

int command_explain(const options *given) {
  return for_each_kernel(given, explain_kernel, &(bool){false});
}
