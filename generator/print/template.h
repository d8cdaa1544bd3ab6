// Runs a template on a model, and the means of building one. template.lua is the engine.
#ifndef NF_GENERATOR_PRINT_TEMPLATE_H
#define NF_GENERATOR_PRINT_TEMPLATE_H

#include <stdint.h>

#include "generator/interpreter.h"

// Pushes the table that a template knows as `program`.
typedef void nf_modeller(lua_State *L, const void *subject);

// The text that the embedded template `name` writes, in the arena.
const char *nf_render(nf_arena *arena, const char *name, nf_modeller *push_model,
                      const void *subject);

// ---- Each of these sets a field of the table on top of the stack.

#define NF_SET(L, key, push) (push, lua_setfield(L, -2, key))

// `push` pushes the item whose index is `i`.
#define NF_SET_LIST(L, key, count, push)                                                           \
  do {                                                                                             \
    lua_newtable(L);                                                                               \
    for (int i = 0; i < (count); i++) (push), lua_rawseti(L, -2, i + 1);                           \
    lua_setfield(L, -2, key);                                                                      \
  } while (0)

static inline void nf_set_integer(lua_State *L, const char *key, int64_t value) {
  NF_SET(L, key, lua_pushinteger(L, value));
}

static inline void nf_set_flag(lua_State *L, const char *key, bool value) {
  NF_SET(L, key, lua_pushboolean(L, value));
}

static inline void nf_set_text(lua_State *L, const char *key, const char *value) {
  NF_SET(L, key, lua_pushstring(L, value));
}

#endif
