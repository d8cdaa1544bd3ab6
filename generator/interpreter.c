#include "interpreter.h"

#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "embedded.h"

enum { HOOK_PERIOD = 100 };

typedef struct {
  lua_State *main;
  size_t bytes, max_bytes;
  bool over_limit; // the latest refusal was for the limit, not from malloc
  int64_t instructions;
  double wall_start, processor_start;
} budget;

static double milliseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void *allocate(void *data, void *memory, size_t old_size, size_t size) {
  budget *spent = data;
  if (!memory) old_size = 0;
  if (size == 0) {
    free(memory);
    spent->bytes -= old_size;
    return NULL;
  }
  bool too_much = size > old_size && size - old_size > spent->max_bytes - spent->bytes;
  memory = too_much ? NULL : realloc(memory, size);
  if (memory)
    spent->bytes += size - old_size;
  else
    spent->over_limit = too_much;
  return memory;
}

static budget *budget_of(lua_State *L) {
  void *spent;
  lua_getallocf(L, &spent);
  return spent;
}

// Counting instructions gives the same verdict on every machine. The clock catches the few that are
// slow, such as comparing long strings; the cheap wall clock decides when to read the dear one.
static void watch(lua_State *L, lua_Debug *event) {
  budget *spent = budget_of(L);
  if (event->event == LUA_HOOKCOUNT) spent->instructions += HOOK_PERIOD;
  if (spent->instructions > NF_LUA_MILLION_INSTRUCTIONS * INT64_C(1000000))
    luaL_error(L, "the spec ran more than %d million instructions; does a loop never end?",
               NF_LUA_MILLION_INSTRUCTIONS);
  if (milliseconds(CLOCK_MONOTONIC) - spent->wall_start > NF_LUA_MILLISECONDS &&
      milliseconds(CLOCK_THREAD_CPUTIME_ID) - spent->processor_start > NF_LUA_MILLISECONDS)
    luaL_error(L, "the spec ran longer than %d ms; does a loop never end?", NF_LUA_MILLISECONDS);
}

static void close_state(void *data) { lua_close(((budget *)data)->main); }

static int new_thread(lua_State *L) {
  lua_newthread(L);
  return 1;
}

// The work runs in a coroutine, because one that dies keeps its call stack.
lua_State *nf_interpreter(nf_arena *arena, bool limited) {
  budget *spent = NF_NEW(arena, budget, 1);
  spent->max_bytes = limited ? (size_t)NF_LUA_MEGABYTES << 20 : SIZE_MAX;
  spent->wall_start = milliseconds(CLOCK_MONOTONIC);
  spent->processor_start = milliseconds(CLOCK_THREAD_CPUTIME_ID);
  spent->main = lua_newstate(allocate, spent);
  if (!spent->main) nf_fail_memory(arena);
  nf_defer(arena, close_state, spent);
  lua_pushcfunction(spent->main, new_thread);
  if (lua_pcall(spent->main, 0, 1, 0) != LUA_OK) nf_fail_memory(arena);
  lua_State *L = lua_tothread(spent->main, -1);
  if (limited) lua_sethook(L, watch, LUA_MASKCOUNT | LUA_MASKCALL, HOOK_PERIOD);
  return L;
}

static const nf_file *check_embedded(lua_State *L, const char *name) {
  const nf_file *file = nf_embedded(name);
  if (!file) luaL_error(L, "no embedded file %s", name);
  return file;
}

static int embedded(lua_State *L) {
  const nf_file *file = check_embedded(L, luaL_checkstring(L, 1));
  lua_pushlstring(L, file->text, file->size);
  return 1;
}

static int run_module(lua_State *L) {
  const nf_file *file = check_embedded(L, lua_pushfstring(L, "%s.lua", lua_tostring(L, 1)));
  if (luaL_loadbufferx(L, file->text, file->size, "=normforge", "t") != LUA_OK) lua_error(L);
  lua_call(L, 0, 1);
  return 1;
}

static int require(lua_State *L) {
  luaL_requiref(L, luaL_checkstring(L, 1), run_module, false);
  return 1;
}

static int start(lua_State *L) {
  static const luaL_Reg libraries[] = {{LUA_GNAME, luaopen_base},
                                       {LUA_STRLIBNAME, luaopen_string},
                                       {LUA_TABLIBNAME, luaopen_table},
                                       {LUA_MATHLIBNAME, luaopen_math}};
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
    luaL_requiref(L, libraries[i].name, libraries[i].func, true);
    lua_pop(L, 1);
  }
  lua_register(L, "require", require);
  lua_register(L, "embedded", embedded);
  lua_call(L, 1, LUA_MULTRET);
  return lua_gettop(L);
}

void nf_interpret(nf_arena *arena, lua_State *L, lua_CFunction work, void *data) {
  lua_pushcfunction(L, start);
  lua_pushcfunction(L, work);
  lua_pushlightuserdata(L, data);
  int results, status = lua_resume(L, NULL, 2, &results);
  if (status == LUA_OK) return;
  if (status == LUA_ERRMEM && budget_of(L)->over_limit)
    nf_fail(arena, "the spec needs more than %d MB of memory", NF_LUA_MEGABYTES);
  if (status == LUA_ERRMEM) nf_fail_memory(arena);
  nf_fail(arena, "%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "error() was called");
}
