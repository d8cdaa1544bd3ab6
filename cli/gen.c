// normforge gen. Everything is generated before anything is written.
#include <stdio.h>

#include "cli.h"
#include "generator/embedded.h"
#include "generator/print/emit.h"
#include "runtime/aot/output.h"

typedef struct {
  nf_output out;
  const char *folder;
  nf_names headers;
  int sources;
} generation;

static void add_program(const chosen_kernel *chosen, const nf_computation *meaning,
                        const nf_program *program) {
  generation *g = chosen->data;
  const char *source = nf_emit(program);
  nf_add_text(
      &g->out, g->folder,
      nf_format(g->out.arena, "%s.%s", nf_module_symbol(meaning), nf_is_cuda(program) ? "cu" : "c"),
      source);
  nf_expand_includes(g->out.arena, source, &g->headers);
}

static int add_kernel(const chosen_kernel *chosen) {
  return for_each_program(chosen, ((generation *)chosen->data)->out.arena, add_program);
}

static void write_files(nf_arena *arena, void *data) {
  (void)arena;
  generation *g = data;
  g->sources = g->out.files.count;
  for (int i = 0; i < g->headers.count; i++)
    nf_add_text(&g->out, g->folder, g->headers.items[i], nf_embedded(g->headers.items[i])->text);
  nf_write_output(&g->out);
}

int command_gen(const options *given) {
  if (!given->output) return fail("gen needs a folder: normforge gen SPEC -o DIR"), MISUSED;
  if (given->shape_count > 1) return fail("gen takes one --shape, for its width"), MISUSED;
  generation g = {{nf_arena_new()}, given->output};
  int result = for_each_kernel(given, add_kernel, &g);
  if (result == SUCCEEDED && !nf_protect_output(&g.out, write_files, &g))
    result = fail("%s", nf_failure(g.out.arena));
  for (int i = 0; result == SUCCEEDED && i < g.sources; i++) puts(g.out.files.items[i].path);
  nf_arena_free(g.out.arena);
  return result;
}
