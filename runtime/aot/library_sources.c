// Describes a library to templates/library as Lua tables, and keeps the files that they write.
// Fields are named as in abi.h and module_key.h.
#include <normforge/normforge.h>

#include "generator/embedded.h"
#include "generator/graph/dtype.h"
#include "generator/ir/expression.h"
#include "generator/print/tables.h"
#include "generator/print/template.h"
#include "library_steps.h"
#include "runtime/pack/format.h"

// The core's sources and templates/library, by file name. Ends with a null name.
extern const nf_file nf_library_files[];

#define COPY(L, from, field) nf_set_integer(L, #field, (int64_t)(from)->field)

static void push_cuda(lua_State *L, const nf_program *program, const nf_cuda_code *code) {
  lua_newtable(L);
  nf_set_text(L, "tables", nf_print_tables(program));
  nf_set_text(L, "ptx", code->ptx);
  NF_SET(L, "cubin", lua_pushlstring(L, code->cubin, code->cubin_size));
}

// ---- Kernels

// As compilers name it in their macros; null if the target suits any.
static const char *family_of(const nf_target *target) {
  if (!target->features) return NULL;
  return target->features & NF_CPU_NEON ? "aarch64" : "x86_64";
}

static void push_target(lua_State *L, const nf_target *target) {
  int flags = 0;
  while (target->flags[flags]) flags++;
  lua_newtable(L);
  nf_set_text(L, "name", target->name);
  nf_set_text(L, "family", family_of(target));
  NF_SET_LIST(L, "flags", flags, lua_pushstring(L, target->flags[i]));
}

static void push_module(lua_State *L, nf_arena *arena, const nf_manifest_module *module) {
  const nf_module_key *key = &module->key;
  lua_newtable(L);
  nf_set_text(L, "symbol", module->symbol);
  nf_set_text(L, "source", module->source);
  nf_set_text(L, "schedule", module->schedule);
  NF_SET(L, "target", push_target(L, module->target));
  nf_set_text(L, "variant", nf_print_variant(arena, &key->variant));
  COPY(L, key, features);
  COPY(L, key, architecture);
  COPY(L, &key->tuning, rows);
  COPY(L, &key->tuning, threads);
  nf_set_text(L, "model", key->tuning.model);
  if (module->target->device == NF_CUDA)
    NF_SET(L, "cuda", push_cuda(L, module->program, &module->code));
}

static void push_slot(lua_State *L, nf_arena *arena, const nf_slot *slot) {
  lua_newtable(L);
  nf_set_text(L, "name", slot->name);
  nf_set_text(L, "role", nf_role_words[slot->role]);
  nf_set_text(L, "dtype", nf_dtype_words[slot->dtype]);
  nf_set_text(L, "type", nf_dtype_c_type(slot->dtype));
  COPY(L, slot, axes);
  COPY(L, slot, optional);
  nf_set_integer(L, "packing", nf_packing_of(slot));
  COPY(L, slot, span);
  nf_set_text(L, "value", nf_float_text(arena, slot->value));
}

static void push_kernel(lua_State *L, nf_arena *arena, const nf_manifest_kernel *kernel) {
  const nf_signature *signature = &kernel->definition->signature;
  lua_newtable(L);
  nf_set_text(L, "name", signature->name);
  nf_set_text(L, "place", nf_format(arena, "%s:%d", kernel->spec, kernel->definition->line));
  nf_set_text(L, "steps", kernel->definition->steps);
  nf_set_text(L, "layout", nf_layout_words[signature->layout]);
  const char *slots = nf_format(arena, "nf_slots_of_%s", signature->name);
  nf_set_text(L, "slot_table", nf_print_slots(arena, signature, slots));
  nf_set_text(L, "signature", nf_print_signature(arena, signature, slots));
  COPY(L, signature, backward);
  COPY(L, signature, channels);
  COPY(L, signature, groups);
  NF_SET_LIST(L, "slots", signature->slot_count, push_slot(L, arena, &signature->slots[i]));
  NF_SET_LIST(L, "modules", kernel->modules.count,
              push_module(L, arena, &kernel->modules.items[i]));
}

// ---- What the templates may call

// embedded(name), which here knows the library's files too
static int embedded(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const nf_file *file = nf_find_file(nf_library_files, name);
  if (!file) file = nf_embedded(name);
  if (!file) return luaL_error(L, "no embedded file %s", name);
  lua_pushlstring(L, file->text, file->size);
  return 1;
}

static const char *kept_text(lua_State *L, nf_arena *arena, const char *key) {
  return lua_getfield(L, 1, key) == LUA_TSTRING ? nf_format(arena, "%s", lua_tostring(L, -1))
                                                : NULL;
}

// add_file { name, text, flags, public }
static int add_file(lua_State *L) {
  nf_library *made = lua_touserdata(L, lua_upvalueindex(1));
  nf_arena *arena = made->arena;
  nf_library_source source = {kept_text(L, arena, "name"), kept_text(L, arena, "text"),
                              kept_text(L, arena, "flags"),
                              lua_getfield(L, 1, "public") != LUA_TNIL};
  NF_APPEND(arena, made->sources, source);
  return 0;
}

static void push_library(lua_State *L, const void *subject) {
  const nf_library *made = subject;
  luaL_checkstack(L, 32, NULL);
  lua_register(L, "embedded", embedded);
  lua_newtable(L);
  nf_set_text(L, "name", made->name);
  nf_set_text(L, "version", NF_VERSION);
  NF_SET_LIST(L, "kernels", made->manifest.kernels.count,
              push_kernel(L, made->arena, &made->manifest.kernels.items[i]));
  lua_pushlightuserdata(L, (void *)made);
  NF_SET(L, "add_file", lua_pushcclosure(L, add_file, 1));
}

void nf_write_library_sources(nf_library *made) {
  nf_render(made->arena, "library.in", push_library, made);
}
