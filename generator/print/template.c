#include "template.h"

typedef struct {
  const char *name;
  nf_modeller *push_model;
  const void *subject;
} request;

static int render(lua_State *L) {
  const request *wanted = lua_touserdata(L, 1);
  lua_gc(L, LUA_GCSTOP); // the state lives for a few milliseconds
  lua_getglobal(L, "require");
  lua_pushliteral(L, "template");
  lua_call(L, 1, 1);
  lua_pushstring(L, wanted->name);
  wanted->push_model(L, wanted->subject);
  lua_call(L, 2, 1);
  return 1;
}

const char *nf_render(nf_arena *arena, const char *name, nf_modeller *push_model,
                      const void *subject) {
  lua_State *L = nf_interpreter(arena, false);
  nf_interpret(arena, L, render, &(request){name, push_model, subject});
  return nf_format(arena, "%s", lua_tostring(L, -1));
}
