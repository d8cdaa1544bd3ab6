#include "emit.h"

#include "explain.h"
#include "generator/embedded.h"
#include "generator/lower/functions.h"
#include "printer.h"
#include "tables.h"
#include "template.h"

// A definition is on a line that starts with one of the NF_ macros for inlining.
static bool defines_any(const char *header, const nf_names *functions) {
  for (const char *line = header; (line = strstr(line, "\nNF_")); line++) {
    const char *end = line + 1 + strcspn(line + 1, "(\n");
    NF_EACH(name, *functions) {
      const char *start = end - strlen(*name);
      if (start > line && strchr(" *", start[-1]) && strncmp(start, *name, strlen(*name)) == 0)
        return true;
    }
  }
  return false;
}

// Headers take time to compile, so each is included only if the code calls one of its functions.
static nf_names headers_for(nf_arena *arena, const nf_program *program, const nf_names *calls) {
  static const char *const cpu[] = {"nf_moments.h", "nf_many_moments.h", "nf_reader.h",
                                    "nf_writer.h",  "nf_maths.h",        "nf_philox.h",
                                    "nf_pairs.h",   "nf_blocks.h",       NULL};
  static const char *const cuda[] = {"nf_moments.h", "nf_statistics.h", "nf_maths.h", NULL};
  nf_names headers = {0};
  for (const char *const *name = nf_is_cuda(program) ? cuda : cpu; *name; name++)
    if (defines_any(nf_embedded(*name)->text, calls)) NF_APPEND(arena, headers, *name);
  return headers;
}

static void set_names(lua_State *L, const char *key, nf_names names) {
  NF_SET_LIST(L, key, names.count, lua_pushstring(L, names.items[i]));
}

static void push_function(lua_State *L, const nf_program *program, const nf_function *function,
                          nf_names *calls) {
  nf_arena *arena = program->computation.graph->arena;
  nf_dialect dialect = nf_is_cuda(program) ? NF_AS_CUDA : NF_AS_C;
  lua_newtable(L);
  nf_set_text(L, "name",
              nf_format(arena, "%s_%s", nf_module_symbol(&program->computation), function->name));
  nf_set_text(L, "body", nf_print_statements(arena, dialect, &function->body, calls));
  if (function->bounds) nf_set_text(L, "bounds", nf_expression_text(arena, function->bounds));
}

static void push_module(lua_State *L, const void *subject) {
  const nf_program *program = subject;
  nf_arena *arena = program->computation.graph->arena;
  nf_functions all = nf_build_functions(arena, program);
  nf_names calls = {0};
  lua_newtable(L);
  NF_SET_LIST(L, "functions", all.functions.count,
              push_function(L, program, &all.functions.items[i], &calls));
  set_names(L, "options", all.options);
  set_names(L, "constants", all.constants);
  set_names(L, "headers", headers_for(arena, program, &calls));
  nf_set_text(L, "header", program->computation.target->header);
  nf_set_text(L, "layout", nf_layout_text(program));
  if (!nf_is_cuda(program)) nf_set_text(L, "tables", nf_print_tables(program));
}

const char *nf_emit_code(const nf_program *program) {
  return nf_render(program->computation.graph->arena,
                   nf_is_cuda(program) ? "module.cu.in" : "module.c.in", push_module, program);
}

const char *nf_emit(const nf_program *program) {
  return nf_format(program->computation.graph->arena, "%s\n%s", nf_preamble(program),
                   nf_emit_code(program));
}

const char *nf_expand_includes(nf_arena *arena, const char *source, nf_names *headers) {
  static const char directive[] = "#include \"";
  const char *start = strstr(source, directive);
  while (start && start > source && start[-1] != '\n') start = strstr(start + 1, directive);
  if (!start) return source;
  const char *name = start + strlen(directive), *end = strchr(name, '"');
  const nf_file *header = nf_embedded(nf_format(arena, "%.*s", (int)(end - name), name));
  if (!header) nf_fail(arena, "no embedded header %.*s", (int)(end - name), name);
  bool seen = false;
  for (int i = 0; i < headers->count; i++) seen |= headers->items[i] == header->name;
  if (!seen) NF_APPEND(arena, *headers, header->name);
  const char *text = seen ? "" : nf_expand_includes(arena, header->text, headers);
  const char *rest = nf_expand_includes(arena, end + 1, headers);
  return nf_format(arena, "%.*s%s%s", (int)(start - source), source, text, rest);
}
