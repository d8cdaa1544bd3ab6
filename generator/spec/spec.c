// Runs a spec's text and says where it went wrong. The language itself is in lua/.
#include "spec.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generator/interpreter.h"
#include "syntax.h"
#include "trace.h"

enum { MAX_QUOTED_LINE = 160, MAX_STEP_LINE = 400, MAX_KERNEL_LINES = 50 };

typedef struct {
  nf_text written; // which messages quote
  nf_text code;    // the same lines, as Lua is given them
  const char *path;
  const char *kernel; // its name, if the text may be only its settings and steps
  lua_State *L;
  nf_tracer tracer;
  // While the spec stands at line `blame_at`, errors belong to line `blamed`: a step is applied
  // where its kernel is defined, but was written further down.
  int blame_at, blamed;
  char blamed_word[32]; // or to the first line from there on that holds this
  bool looks_back;      // and then upwards: Lua reads a list's item once it has seen the next
} reader;

// ---- Places

// The line that the innermost function of the spec has reached, or 0.
static int running_line(lua_State *L) {
  lua_Debug frame;
  for (int level = 0; lua_getstack(L, level, &frame); level++)
    if (lua_getinfo(L, "Sl", &frame) && strcmp(frame.source, "=spec") == 0)
      return frame.currentline;
  return 0;
}

// The text of a line and its length; null past the end. Lines end as Lua's do.
static const char *line_text(const reader *spec, int line, size_t *length) {
  const char *at = spec->written.text, *end = at + spec->written.size;
  for (; at < end; line--) {
    const char *stop = at;
    while (stop < end && *stop != '\n' && *stop != '\r') stop++;
    *length = (size_t)(stop - at);
    if (line <= 1) return at;
    at = stop + (stop + 1 < end && stop[0] + stop[1] == '\r' + '\n' && isspace(stop[1]) ? 2 : 1);
  }
  return NULL;
}

static bool in_word(char c) { return isalnum((unsigned char)c) || c == '_'; }

static const char *find_word(const char *text, size_t size, const char *word, size_t length) {
  for (const char *at = text; length && at + length <= text + size; at++)
    if (memcmp(at, word, length) == 0 && (at == text || !in_word(at[-1])) &&
        (at + length == text + size || !in_word(at[length])))
      return at;
  return NULL;
}

static int blamed_line(const reader *spec) {
  int running = running_line(spec->L);
  if (running != spec->blame_at) return running;
  for (int distance = 0; spec->blamed_word[0] && distance < MAX_KERNEL_LINES; distance++) {
    int line = spec->looks_back ? running - distance : running + distance;
    if (line < 1) break;
    size_t length;
    const char *text = line_text(spec, line, &length);
    const char *comment = text ? memmem(text, length, "--", 2) : NULL;
    if (comment) length = (size_t)(comment - text);
    if (text && find_word(text, length, spec->blamed_word, strlen(spec->blamed_word))) return line;
  }
  return spec->blamed ? spec->blamed : running;
}

// Appends the line, with a caret under the first thing that `cause` quotes.
static void quote_line(const reader *spec, int line, const char *cause, char *out, size_t size) {
  size_t length;
  const char *text = line > 0 ? line_text(spec, line, &length) : NULL;
  if (!text || length == 0 || length > MAX_QUOTED_LINE) return;
  char shown[MAX_QUOTED_LINE + 1] = {0};
  for (size_t i = 0; i < length; i++) shown[i] = iscntrl((unsigned char)text[i]) ? ' ' : text[i];
  size_t used = (size_t)snprintf(out, size, "\n%5d | %s", line, shown);
  const char *near = strstr(cause, " near '"); // what a syntax error quotes first is missing
  const char *open = strchr(near ? near : cause, '\''),
             *close = open ? strchr(open + 1, '\'') : NULL;
  const char *word = close ? find_word(shown, length, open + 1, (size_t)(close - open - 1)) : NULL;
  if (word && used < size)
    snprintf(out + used, size - used, "\n      | %*s", (int)(word - shown) + 1, "^");
}

// Takes Lua's own "chunk:line: " off a message; returns the line.
static int strip_place(const char **cause, const char *chunk) {
  if (strncmp(*cause, chunk, strlen(chunk)) != 0) return 0;
  char *rest;
  long line = strtol(*cause + strlen(chunk), &rest, 10);
  if (strncmp(rest, ": ", 2) != 0) return 0;
  *cause = rest + 2;
  return (int)line;
}

// Advice on a syntax error, for habits from other languages.
static const char *syntax_hint(const char *cause) {
  static const struct {
    const char *start, *part, *hint;
  } hints[] = {
      {"", "near '<\\", "; retype curly quotes and other special characters as plain ASCII"},
      {"", "near '//'", "; a comment starts with --"},
      {"", "near '/'", "; a comment starts with --"},
      {"", "near '#'", "; a comment starts with --"},
      {"", "near '!'", "; Lua writes != as ~=, and ! as not"},
      {"unexpected symbol", "near '*'", "; Lua writes a power as x ^ 2"},
      {"unexpected symbol", "near '['", "; a list goes in braces, as in { 512, 768 }"},
      {"')' expected", "near '='", "; named options go in braces, as in layer_norm { eps = 1e-6 }"},
      {"'}' expected", "near '", "; is a comma missing?"},
  };
  for (size_t i = 0; i < sizeof hints / sizeof *hints; i++)
    if (strncmp(cause, hints[i].start, strlen(hints[i].start)) == 0 && strstr(cause, hints[i].part))
      return hints[i].hint;
  return "";
}

// The brace that closes a bare list of steps stands on a line that the user never wrote.
static const char *without_closing_brace(const reader *spec, int *line, const char *cause,
                                         char *buffer, size_t size) {
  size_t length;
  const char *near = strstr(cause, " near '}'");
  if (!spec->kernel || line_text(spec, *line, &length)) return cause;
  while (*line > 1 && !line_text(spec, *line, &length)) --*line;
  if (near) snprintf(buffer, size, "%.*s near <eof>", (int)(near - cause), cause);
  return near ? buffer : cause;
}

static void locate(void *data, const char *cause, char *message, size_t size) {
  const reader *spec = data;
  strip_place(&cause, "normforge:");
  int stated = strip_place(&cause, "spec:"), line = blamed_line(spec);
  const char *hint = stated && !line ? syntax_hint(cause) : "";
  if (!line) line = stated ? stated : 1;
  char reworded[MAX_QUOTED_LINE];
  cause = without_closing_brace(spec, &line, cause, reworded, sizeof reworded);
  size_t used = (size_t)snprintf(message, size, "%s:%d: %s%s", spec->path, line, cause, hint);
  if (used < size) quote_line(spec, line, cause, message + used, size - used);
}

// ---- The module "place"

static reader *reader_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

// place.here(): the spec's current line. place.here(f): the first and last lines of f, if it has
// any.
static int place_here(lua_State *L) {
  lua_Debug function;
  if (!lua_isfunction(L, 1)) return lua_pushinteger(L, blamed_line(reader_of(L))), 1;
  if (!lua_getinfo(L, ">S", &function) || strcmp(function.source, "=spec") != 0) return 0;
  lua_pushinteger(L, function.linedefined);
  lua_pushinteger(L, function.lastlinedefined);
  return 2;
}

// place.text(line): the text of a line of the spec, or nil
static int place_text(lua_State *L) {
  size_t length;
  const char *text = line_text(reader_of(L), (int)luaL_checkinteger(L, 1), &length);
  if (!text || length > MAX_STEP_LINE) return 0;
  lua_pushlstring(L, text, length);
  return 1;
}

// place.blame(where): errors from here on belong to a line, given by number or by a word in it, or
// with nil to the current one. Lua gives a whole table constructor one line number. A second
// argument, "before", looks for the word in the lines before.
static int place_blame(lua_State *L) {
  reader *spec = reader_of(L);
  spec->blame_at = running_line(L);
  spec->looks_back = lua_toboolean(L, 2);
  spec->blamed = lua_isinteger(L, 1) ? (int)lua_tointeger(L, 1) : 0;
  snprintf(spec->blamed_word, sizeof spec->blamed_word, "%s",
           lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : "");
  return 0;
}

// ---- Running

static nf_text as_kernel(nf_arena *arena, nf_text steps, const char *name) {
  int declared = (int)nf_declarations_length(arena, steps);
  const char *text = nf_format(arena, "%.*s kernel \"%s\" { %.*s\n}", declared, steps.text, name,
                               (int)steps.size - declared, steps.text + declared);
  return (nf_text){text, strlen(text)};
}

// Leaves the chunk that runs the spec. Its own text is compiled first, for Lua's own syntax errors.
static void compile(lua_State *L, reader *spec) {
  nf_arena *arena = spec->tracer.arena;
  if (spec->kernel && nf_calls_kernel(arena, spec->code)) spec->kernel = NULL;
  if (spec->kernel) spec->code = as_kernel(arena, spec->code, spec->kernel);
  nf_load_text(L, spec->code.text, spec->code.size, "=spec");
  lua_pop(L, 1);
  nf_text guarded = nf_guard_tests(arena, spec->code);
  nf_load_text(L, guarded.text, guarded.size, "=spec");
}

static int run(lua_State *L) {
  static const luaL_Reg place[] = {
      {"here", place_here}, {"text", place_text}, {"blame", place_blame}, {NULL, NULL}};
  reader *spec = lua_touserdata(L, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_newtable(L);
  lua_pushlightuserdata(L, spec);
  luaL_setfuncs(L, place, 1);
  lua_setfield(L, -2, "place");
  nf_push_trace_module(L, &spec->tracer);
  lua_setfield(L, -2, "trace");

  lua_getglobal(L, "require");
  lua_pushliteral(L, "sandbox");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, "run");
  compile(L, spec);
  lua_getfield(L, -3, "globals");
  lua_setupvalue(L, -2, 1);
  lua_call(L, 1, 0);
  return 0;
}

static bool starts_with(const char *text, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

// Lua itself passes over such a first line only in a file that it opens.
static nf_text without_shebang(nf_text text) {
  if (!starts_with(text.text, text.size, "#!")) return text;
  while (text.size && *text.text != '\n' && *text.text != '\r') text.text++, text.size--;
  return text;
}

static nf_definition *read_text(nf_arena *arena, const char *text, size_t size, const char *path,
                                const char *kernel) {
  if (size > NF_MAX_SPEC_BYTES)
    nf_fail(arena, "%s:1: a spec may hold at most %d bytes", path, NF_MAX_SPEC_BYTES);
  if (starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff") ||
      (size >= 2 && !text[0] != !text[1]))
    nf_fail(arena, "%s:1: the file is UTF-16; save it as UTF-8", path);
  if (starts_with(text, size, LUA_SIGNATURE))
    nf_fail(arena, "%s:1: the file is Lua bytecode; a spec must be text", path);
  size_t mark = starts_with(text, size, "\xef\xbb\xbf") ? 3 : 0;

  reader *spec = NF_NEW(arena, reader, 1);
  nf_text written = {text + mark, size - mark};
  *spec = (reader){written, without_shebang(written), path, kernel};
  spec->tracer = (nf_tracer){.arena = arena, .path = path};
  spec->L = nf_interpreter(arena, true);
  nf_set_locator(arena, locate, spec);
  nf_interpret(arena, spec->L, run, spec);
  nf_set_locator(arena, NULL, NULL);
  if (!spec->tracer.first)
    nf_fail(arena, "%s:1: the spec defines no kernel; write kernel \"name\" { ... }", path);
  for (nf_definition *each = spec->tracer.first; each; each = each->next)
    each->c_files = spec->tracer.importer.read;
  return spec->tracer.first;
}

nf_definition *nf_read_spec(nf_arena *arena, const char *text, size_t size, const char *path) {
  return read_text(arena, text, size, path, NULL);
}

nf_definition *nf_read_steps(nf_arena *arena, const char *text, const char *path,
                             const char *name) {
  return read_text(arena, text, strlen(text), path, name);
}

static void close_file(void *file) { fclose(file); }

nf_definition *nf_read_spec_file(nf_arena *arena, const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) nf_fail(arena, "cannot open %s: %s", path, strerror(errno));
  nf_defer(arena, close_file, file);
  char *text = malloc(NF_MAX_SPEC_BYTES + 1);
  if (!text) nf_fail_memory(arena);
  nf_defer(arena, free, text);
  size_t size = fread(text, 1, NF_MAX_SPEC_BYTES + 1, file);
  if (ferror(file)) nf_fail(arena, "cannot read %s: %s", path, strerror(errno));
  return nf_read_spec(arena, text, size, path);
}
