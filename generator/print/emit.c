#include "emit.h"

#include "generator/embedded.h"
#include "model.h"

const char *nf_emit(const nf_program *program) {
  return nf_render(program->computation.graph->arena,
                   nf_is_cuda(program) ? "module.cu.in" : "module.c.in", nf_push_model,
                   &(nf_subject){program, NULL});
}

const char *nf_explain(const nf_computation *meaning, const nf_program *program) {
  return nf_render(program->computation.graph->arena, "explain.txt.in", nf_push_model,
                   &(nf_subject){program, meaning});
}

const char *nf_expand_includes(nf_arena *arena, const char *source, nf_names *headers) {
  static const char directive[] = "\n#include \"";
  const char *start = strstr(source, directive);
  if (!start) return source;
  const char *name = start + strlen(directive), *end = strchr(name, '"');
  const nf_file *header = nf_embedded(nf_format(arena, "%.*s", (int)(end - name), name));
  if (!header) nf_fail(arena, "no embedded header %.*s", (int)(end - name), name);
  bool seen = false;
  for (int i = 0; i < headers->count; i++) seen |= headers->items[i] == header->name;
  if (!seen) NF_APPEND(arena, *headers, header->name);
  const char *text = seen ? "" : nf_expand_includes(arena, header->text, headers);
  const char *rest = nf_expand_includes(arena, end + 1, headers);
  return nf_format(arena, "%.*s\n%s%s", (int)(start - source), source, text, rest);
}
