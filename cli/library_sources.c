// Describes a library to templates/library as Lua tables, and keeps the files that they write.
// Fields are named as in abi.h and offer.h.
#include <normforge/normforge.h>

#include "generator/graph/dtype.h"
#include "generator/print/emit.h"
#include "generator/print/print.h"
#include "generator/print/template.h"
#include "library.h"

#define COPY(L, from, field) nf_set_integer(L, #field, (int64_t)(from)->field)

// ---- A CUDA module's tables

static void push_partition(lua_State *L, const nf_partition *partition) {
  lua_newtable(L);
  COPY(L, partition, whole);
  COPY(L, partition, single);
  COPY(L, partition, fixed);
  COPY(L, partition, max_chunks);
  COPY(L, partition, min_chunk);
  COPY(L, partition, min_lines);
  COPY(L, partition, tile);
  COPY(L, partition, flat);
  COPY(L, partition, rows_alike);
  COPY(L, partition, cost);
  COPY(L, partition, stream);
  NF_SET_LIST(L, "block", 2, lua_pushinteger(L, partition->block[i]));
}

static void push_buffer(lua_State *L, const nf_buffer_shape *buffer) {
  lua_newtable(L);
  COPY(L, buffer, axes);
  COPY(L, buffer, item_bytes);
  COPY(L, buffer, shared);
  COPY(L, buffer, fan);
}

static void push_phase(lua_State *L, const nf_phase *phase) {
  lua_newtable(L);
  nf_set_text(L, "kernel", phase->kernel);
  COPY(L, phase, finishing);
  COPY(L, phase, chained);
  COPY(L, phase, shared_bytes);
  NF_SET_LIST(L, "block", 2, lua_pushinteger(L, phase->block[i]));
}

static void push_cuda(lua_State *L, const nf_module *tables, const nf_cuda_code *code) {
  lua_newtable(L);
  COPY(L, tables, reads);
  COPY(L, tables, writes);
  NF_SET(L, "partition", push_partition(L, &tables->partition));
  NF_SET_LIST(L, "buffers", tables->buffer_count, push_buffer(L, &tables->buffers[i]));
  NF_SET_LIST(L, "phases", tables->phase_count, push_phase(L, &tables->phases[i]));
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

static void push_module(lua_State *L, const library_module *module) {
  const nf_shipped *shipped = &module->shipped;
  const nf_offer *offer = &shipped->offer;
  lua_newtable(L);
  nf_set_text(L, "symbol", shipped->symbol);
  nf_set_text(L, "source", shipped->source);
  nf_set_text(L, "schedule", shipped->schedule);
  NF_SET(L, "target", push_target(L, shipped->target));
  COPY(L, &offer->variant, direction);
  COPY(L, &offer->variant, channels);
  COPY(L, &offer->variant, absent);
  COPY(L, &offer->variant, accumulate);
  COPY(L, &offer->variant, flexible);
  COPY(L, offer, features);
  COPY(L, offer, architecture);
  COPY(L, &offer->tuning, rows);
  COPY(L, &offer->tuning, threads);
  nf_set_text(L, "model", offer->tuning.model);
  if (shipped->tables) NF_SET(L, "cuda", push_cuda(L, shipped->tables, &module->code));
}

static void push_slot(lua_State *L, nf_arena *arena, const nf_slot *slot) {
  static const char *const roles[] = {"input",           "output",         "statistic",
                                      "output_gradient", "input_gradient", "scalar"};
  lua_newtable(L);
  nf_set_text(L, "name", slot->name);
  nf_set_text(L, "role", roles[slot->role]);
  nf_set_text(L, "dtype", nf_dtype_name(slot->dtype));
  COPY(L, slot, axes);
  COPY(L, slot, optional);
  COPY(L, slot, primal);
  nf_set_text(L, "value", nf_float_text(arena, slot->value));
  nf_set_text(L, "low", nf_float_text(arena, slot->low));
  nf_set_text(L, "high", nf_float_text(arena, slot->high));
}

static void push_kernel(lua_State *L, nf_arena *arena, const library_kernel *kernel) {
  const nf_signature *signature = &kernel->definition->signature;
  lua_newtable(L);
  nf_set_text(L, "name", signature->name);
  nf_set_text(L, "place", nf_format(arena, "%s:%d", kernel->spec, kernel->definition->line));
  nf_set_text(L, "steps", kernel->definition->steps);
  nf_set_text(L, "layout",
              signature->layout == NF_CHANNELS_LAST ? "channels_last" : "channels_first");
  COPY(L, signature, backward);
  COPY(L, signature, channels);
  COPY(L, signature, groups);
  NF_SET_LIST(L, "slots", signature->slot_count, push_slot(L, arena, &signature->slots[i]));
  NF_SET_LIST(L, "modules", kernel->modules.count, push_module(L, &kernel->modules.items[i]));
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
  library *made = lua_touserdata(L, lua_upvalueindex(1));
  nf_arena *arena = made->arena;
  library_source source = {kept_text(L, arena, "name"), kept_text(L, arena, "text"),
                           kept_text(L, arena, "flags"), lua_getfield(L, 1, "public") != LUA_TNIL};
  NF_APPEND(arena, made->sources, source);
  return 0;
}

static int render(lua_State *L) {
  library *made = lua_touserdata(L, 1);
  luaL_checkstack(L, 32, NULL);
  lua_register(L, "embedded", embedded);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "template");
  lua_call(L, 1, 1);
  lua_pushliteral(L, "library.in");
  lua_newtable(L);
  nf_set_text(L, "name", made->name);
  nf_set_text(L, "version", NF_VERSION);
  NF_SET_LIST(L, "kernels", made->kernels.count,
              push_kernel(L, made->arena, &made->kernels.items[i]));
  lua_pushlightuserdata(L, made);
  NF_SET(L, "add_file", lua_pushcclosure(L, add_file, 1));
  lua_call(L, 2, 0);
  return 0;
}

void write_library_sources(library *made) {
  nf_interpret(made->arena, nf_interpreter(made->arena, false), render, made);
}
