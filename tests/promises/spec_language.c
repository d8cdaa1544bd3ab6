// usage: promised_spec_language SCRIPT
//
// Prints what a Lua script returns, and the slots of the kernels that it defines, each named for a
// step. It may require the modules of the spec language.
#include <stdio.h>

#include "generator/spec/trace.h"

typedef struct {
  const char *script;
  nf_tracer tracer;
} job;

static int run(lua_State *L) {
  job *given = lua_touserdata(L, 1);
  if (luaL_loadfile(L, given->script) != LUA_OK) return lua_error(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  nf_push_trace_module(L, &given->tracer);
  lua_setfield(L, -2, "trace");
  lua_call(L, 1, 1);
  puts(luaL_checkstring(L, -1));
  // Callers name a kernel's tensors and scalars, and libraries depend on their order.
  for (const nf_definition *each = given->tracer.first; each; each = each->next) {
    printf("step %s has the slots:", each->signature.name);
    for (int slot = 0; slot < each->signature.slot_count; slot++)
      printf("%s %s", slot ? "," : "", each->signature.slots[slot].name);
    putchar('\n');
  }
  return 0;
}

static void interpret(nf_arena *arena, void *script) {
  nf_interpret(arena, nf_interpreter(arena, false), run, &(job){script, {arena, script}});
}

int main(int count, char **words) {
  nf_arena *arena = count == 2 ? nf_arena_new() : NULL;
  bool done = arena && nf_protect(arena, interpret, words[1]);
  if (arena && !done) fprintf(stderr, "%s\n", nf_failure(arena));
  nf_arena_free(arena);
  return !done;
}
