#include "interpreter.h"

#include <locale.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "embedded.h"

enum { HOOK_PERIOD = 100, LOAD_PERIOD = 1024, STRING_HEADER_BYTES = 64 };

typedef struct {
  lua_State *main;
  size_t bytes, max_bytes, max_string_bytes;
  enum { BY_MALLOC, BY_TOTAL, BY_STRING } refused; // the latest allocation that failed
  int64_t instructions;
  double wall_start, processor_start;
  locale_t plain_locale, host_locale;
} budget;

static double milliseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void *allocate(void *data, void *memory, size_t old_size, size_t size) {
  budget *spent = data;
  bool too_long = !memory && old_size == LUA_TSTRING && size > spent->max_string_bytes;
  if (!memory) old_size = 0; // it was the new object's type
  if (size == 0) {
    free(memory);
    spent->bytes -= old_size;
    return NULL;
  }
  bool too_much = size > old_size && size - old_size > spent->max_bytes - spent->bytes;
  memory = too_much || too_long ? NULL : realloc(memory, size);
  if (memory)
    spent->bytes += size - old_size;
  else
    spent->refused = too_long ? BY_STRING : too_much ? BY_TOTAL : BY_MALLOC;
  return memory;
}

static budget *budget_of(lua_State *L) {
  void *spent;
  lua_getallocf(L, &spent);
  return spent;
}

double nf_milliseconds_left(lua_State *L) {
  return budget_of(L)->processor_start + NF_LUA_MILLISECONDS -
         milliseconds(CLOCK_THREAD_CPUTIME_ID);
}

void nf_charge_milliseconds(lua_State *L, double milliseconds) {
  budget_of(L)->processor_start -= milliseconds;
}

// The cheap wall clock decides when to read the dear one.
static bool is_late(lua_State *L) {
  return milliseconds(CLOCK_MONOTONIC) - budget_of(L)->wall_start > NF_LUA_MILLISECONDS &&
         nf_milliseconds_left(L) < 0;
}

// Counting instructions gives the same verdict on every machine. The clock catches the few that are
// slow, such as comparing long strings.
static void watch(lua_State *L, lua_Debug *event) {
  budget *spent = budget_of(L);
  if (event->event == LUA_HOOKCOUNT) spent->instructions += HOOK_PERIOD;
  if (spent->instructions > NF_LUA_MILLION_INSTRUCTIONS * INT64_C(1000000))
    luaL_error(L, "the spec ran more than %d million instructions; does a loop never end?",
               NF_LUA_MILLION_INSTRUCTIONS);
  if (is_late(L))
    luaL_error(L, "the spec ran longer than %d ms; does a loop never end?", NF_LUA_MILLISECONDS);
}

typedef struct {
  const char *text;
  size_t size;
} unread_text;

// Lua's compiler runs no hooks, and takes quadratic time over a long chain of `or` or `elseif`.
static const char *next_piece(lua_State *L, void *data, size_t *size) {
  unread_text *rest = data;
  if (is_late(L)) luaL_error(L, "the spec took longer than %d ms to parse", NF_LUA_MILLISECONDS);
  *size = rest->size < LOAD_PERIOD ? rest->size : LOAD_PERIOD;
  rest->size -= *size;
  rest->text += *size;
  return rest->text - *size;
}

void nf_load_text(lua_State *L, const char *text, size_t size, const char *chunk_name) {
  if (lua_load(L, next_piece, &(unread_text){text, size}, chunk_name, "t") != LUA_OK) lua_error(L);
}

static void restore_locale(void *data) {
  const budget *spent = data;
  uselocale(spent->host_locale);
  freelocale(spent->plain_locale);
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
  spent->max_string_bytes =
      limited ? ((size_t)NF_LUA_STRING_KILOBYTES << 10) + STRING_HEADER_BYTES : SIZE_MAX;
  spent->plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!spent->plain_locale) nf_fail_memory(arena);
  spent->host_locale = uselocale(spent->plain_locale);
  nf_defer(arena, restore_locale, spent);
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
  if (status == LUA_ERRMEM && budget_of(L)->refused == BY_STRING)
    nf_fail(arena, "a string may hold at most %d KB", NF_LUA_STRING_KILOBYTES);
  if (status == LUA_ERRMEM && budget_of(L)->refused == BY_TOTAL)
    nf_fail(arena, "the spec needs more than %d MB of memory", NF_LUA_MEGABYTES);
  if (status == LUA_ERRMEM) nf_fail_memory(arena);
  nf_fail(arena, "%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "error() was called");
}
