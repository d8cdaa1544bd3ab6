// A Lua state for the generator's own use: within limits, with the embedded modules and no others.
#ifndef NF_GENERATOR_INTERPRETER_H
#define NF_GENERATOR_INTERPRETER_H

#include <lauxlib.h>
#include <lua.h>

#include "arena.h"

// docs/spec.md states these.
enum {
  NF_LUA_MEGABYTES = 32,
  NF_LUA_STRING_KILOBYTES = 64, // so that no single instruction takes long
  NF_LUA_MILLION_INSTRUCTIONS = 20,
  NF_LUA_MILLISECONDS = 1500,
};

// A state that is closed when the protected call ends. A `limited` one stops at the limits above.
// Until then this thread is in the C locale, since Lua's numbers and string order follow the
// locale.
lua_State *nf_interpreter(nf_arena *arena, bool limited);

// Of the limit on processor time, for work that is done in another process and then charged.
double nf_milliseconds_left(lua_State *L);
void nf_charge_milliseconds(lua_State *L, double milliseconds);

// Pushes the text as a function. Compiling it counts against the limit on time.
void nf_load_text(lua_State *L, const char *text, size_t size, const char *chunk_name);

// Calls work(L) with `data` as its only argument, a light userdata, after opening the base, string,
// table and math libraries, `require` and `embedded(name)`. A Lua error goes to nf_fail with the
// call stack still in place, for a locator to read. What `work` returns stays on the stack.
void nf_interpret(nf_arena *arena, lua_State *L, lua_CFunction work, void *data);

#endif
