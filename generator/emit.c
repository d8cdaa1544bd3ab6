#include "emit.h"

#include "embedded.h"
#include "model.h"

typedef struct {
  const char *template;
  const nf_program *program;
  const nf_target *target;
  const nf_computation *meaning;
} request;

static int render(lua_State *L) {
  const request *wanted = lua_touserdata(L, 1);
  lua_gc(L, LUA_GCSTOP); // the state lives for a millisecond
  lua_getglobal(L, "require");
  lua_pushliteral(L, "template");
  lua_call(L, 1, 1);
  lua_pushstring(L, wanted->template);
  nf_push_model(L, wanted->program, wanted->target, wanted->meaning);
  lua_call(L, 2, 1);
  return 1;
}

static const char *run_template(request wanted) {
  nf_arena *arena = wanted.program->computation.graph->arena;
  lua_State *L = nf_interpreter(arena, false);
  nf_interpret(arena, L, render, &wanted);
  return nf_format(arena, "%s", lua_tostring(L, -1));
}

const char *nf_emit(const nf_program *program, const nf_target *target) {
  return run_template(
      (request){nf_is_cuda(program) ? "module.cu.in" : "module.c.in", program, target, NULL});
}

const char *nf_explain(const nf_computation *meaning, const nf_program *program,
                       const nf_target *target) {
  return run_template((request){"explain.txt.in", program, target, meaning});
}

const char *nf_module_symbol(const nf_computation *computation, const nf_target *target) {
  return nf_format(computation->graph->arena, "%s_%s_%s%s%s", computation->kernel->signature.name,
                   computation->variant.direction == NF_FORWARD ? "forward" : "backward",
                   target->name, computation->label ? "_" : "",
                   computation->label ? computation->label : "");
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
