// See selection.h.
#include "selection.h"

#include "dtype.h"
#include "emit.h"
#include "interpreter.h"

typedef struct {
  nf_dtype dtype;
  const nf_target *target;
  const char *symbol;
} request;

static void set_text(lua_State *L, const char *name, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, name);
}

static int render(lua_State *L) {
  static const char *const infinities[] = {
      [NF_F32] = "0x7f800000", [NF_F16] = "0x7c00", [NF_BF16] = "0x7f80"};
  const request *wanted = lua_touserdata(L, 1);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "template");
  lua_call(L, 1, 1);
  lua_pushstring(L, wanted->target->device == NF_CUDA ? "select.cu.in" : "select.c.in");
  lua_newtable(L);
  set_text(L, "symbol", wanted->symbol);
  set_text(L, "target", wanted->target->name);
  set_text(L, "dtype", nf_dtype_name(wanted->dtype));
  set_text(L, "infinity", infinities[wanted->dtype]);
  lua_pushinteger(L, (lua_Integer)8 * nf_dtype_bytes(wanted->dtype));
  lua_setfield(L, -2, "bits");
  lua_call(L, 2, 1);
  return 1;
}

const char *nf_selection_symbol(nf_arena *arena, nf_dtype dtype, const nf_target *target) {
  return nf_format(arena, "select_%s_%s", nf_dtype_name(dtype), target->name);
}

const char *nf_emit_selection(nf_arena *arena, nf_dtype dtype, const nf_target *target) {
  request wanted = {dtype, target, nf_selection_symbol(arena, dtype, target)};
  lua_State *L = nf_interpreter(arena, false);
  nf_interpret(arena, L, render, &wanted);
  return nf_expand_includes(arena, nf_format(arena, "%s", lua_tostring(L, -1)), &(nf_names){0});
}
