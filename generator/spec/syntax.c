// See syntax.h. Statements are not parsed: keywords say where a block or a condition starts, and
// any other token that can start an expression does.
#include "syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// Lua's compiler refuses any text long before it nests this deep.
enum { MAX_DEPTH = 1000 };

// The most that guards can add for each byte: "==a" becomes " not not _nf_equal(" ... ",a)".
enum { MAX_GROWTH = 8 };

#define OPENING "local _nf_test, _nf_choice, _nf_equal, _nf_key = ... return function(...) "
#define CLOSING "\nend"

typedef enum { END, WORD, NUMBER, STRING, SYMBOL } token_kind;

typedef struct {
  nf_arena *arena;
  const char *token, *rest, *end;
  token_kind kind;
  int depth;
  // The text up to the end of the token, with its guards. Null if the text is only being read.
  char *out;
  size_t size;
  size_t last_end, start; // in `out`: of the token before, and of this one
} scanner;

// ---- Tokens

static bool starts_with(const scanner *s, const char *at, const char *prefix) {
  return (size_t)(s->end - at) >= strlen(prefix) && memcmp(at, prefix, strlen(prefix)) == 0;
}

// The end of the [[string]] or [==[string]==] that starts at `at`, or null if none does.
static const char *long_string_end(const scanner *s, const char *at) {
  if (!starts_with(s, at, "[")) return NULL;
  size_t level = 0;
  while (starts_with(s, at + 1 + level, "=")) level++;
  if (!starts_with(s, at + 1 + level, "[")) return NULL;
  for (at += level + 2; at < s->end; at++) {
    if (*at != ']') continue;
    size_t equals = 0;
    while (starts_with(s, at + 1 + equals, "=")) equals++;
    if (equals == level && starts_with(s, at + 1 + equals, "]")) return at + level + 2;
  }
  return s->end;
}

static const char *skip_space(const scanner *s, const char *at) {
  for (const char *after;;) {
    while (at < s->end && isspace((unsigned char)*at)) at++;
    if (!starts_with(s, at, "--")) return at;
    if ((after = long_string_end(s, at + 2)))
      at = after;
    else
      while (at < s->end && *at != '\n' && *at != '\r') at++;
  }
}

static const char *quoted_string_end(const scanner *s, const char *at) {
  for (char quote = *at++; at < s->end; at++) {
    if (*at == quote) return at + 1;
    if (*at == '\\' && at + 1 < s->end) at++;
  }
  return s->end;
}

static const char *symbol_end(const scanner *s, const char *at) {
  static const char *const longer[] = {"...", "..", "==", "~=", "<=", ">=", "<<", ">>", "//", "::"};
  for (size_t i = 0; i < sizeof longer / sizeof *longer; i++)
    if (starts_with(s, at, longer[i])) return at + strlen(longer[i]);
  return at + 1;
}

// The sign of an exponent passes for an operator, which changes the extent of no operand.
static const char *token_end(const scanner *s, const char *at, token_kind *kind) {
  const char *end = long_string_end(s, at);
  if (at == s->end) return *kind = END, at;
  if (end || *at == '"' || *at == '\'') return *kind = STRING, end ? end : quoted_string_end(s, at);
  bool number = isdigit((unsigned char)at[*at == '.' && at + 1 < s->end]);
  end = at;
  while (end < s->end && (isalnum((unsigned char)*end) || *end == '_' || (number && *end == '.')))
    end++;
  *kind = number ? NUMBER : end > at ? WORD : SYMBOL;
  return end > at ? end : symbol_end(s, at);
}

static void advance(scanner *s) {
  const char *from = s->rest;
  s->token = skip_space(s, from);
  s->rest = token_end(s, s->token, &s->kind);
  if (!s->out) return;
  memcpy(s->out + s->size, from, (size_t)(s->rest - from));
  s->last_end = s->size;
  s->start = s->size + (size_t)(s->token - from);
  s->size += (size_t)(s->rest - from);
}

// Whether the token is one of these, which have a space between them.
static bool is(const scanner *s, const char *words) {
  size_t size = (size_t)(s->rest - s->token);
  for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' '))
    if (length == size && memcmp(words, s->token, size) == 0) return true;
  return false;
}

static bool accept(scanner *s, const char *words) {
  bool found = is(s, words);
  if (found) advance(s);
  return found;
}

static bool is_name(const scanner *s) {
  return s->kind == WORD && !is(s, "and break do else elseif end false for function goto if in "
                                   "local nil not or repeat return then true until while");
}

// ---- Guards

static void insert(scanner *s, size_t at, const char *text) {
  size_t length = strlen(text);
  memmove(s->out + at + length, s->out + at, s->size - at);
  memcpy(s->out + at, text, length); // NOLINT(bugprone-not-null-terminated-result)
  s->size += length, s->last_end += length, s->start += length;
}

// Makes a call of all that has been passed since `start`.
static void guard(scanner *s, size_t start, const char *opening) {
  if (!s->out) return;
  insert(s, s->last_end, ")");
  insert(s, start, opening);
}

// ---- Expressions

static void descend(scanner *s) {
  if (++s->depth > MAX_DEPTH) nf_fail(s->arena, "the spec is nested too deeply");
}

static void expression(scanner *s);
static void block(scanner *s);

static void guarded_expression(scanner *s, const char *opening) {
  size_t start = s->start;
  expression(s);
  guard(s, start, opening);
}

static void key(scanner *s) {
  guarded_expression(s, " _nf_key(");
  accept(s, "]");
}

static void function_body(scanner *s) {
  while (s->kind != END && !accept(s, ")")) advance(s);
  block(s);
}

static void suffixes(scanner *s) {
  for (;;) {
    if (accept(s, "( {"))
      block(s);
    else if (accept(s, "["))
      key(s);
    else if (s->kind == STRING || accept(s, ". :"))
      advance(s);
    else
      return;
  }
}

static void primary(scanner *s) {
  if (accept(s, "function")) {
    function_body(s);
  } else if (accept(s, "{")) {
    block(s);
  } else if (is(s, "(")) {
    suffixes(s);
  } else {
    bool named = is_name(s);
    advance(s);
    if (named) suffixes(s);
  }
}

static void unary(scanner *s) {
  descend(s);
  bool negates = is(s, "not");
  if (accept(s, "not - # ~")) {
    size_t start = s->start;
    unary(s);
    if (negates) guard(s, start, " _nf_test(");
  } else {
    primary(s);
    if (accept(s, "^")) unary(s);
  }
  s->depth--;
}

static void arithmetic(scanner *s) {
  do unary(s);
  while (accept(s, "+ - * / // % .. & | ~ << >>"));
}

// The `not` keeps a guard from being a tail call, which would lose its line.
static void comparison(scanner *s) {
  size_t start = s->start;
  int depth = s->depth;
  for (arithmetic(s); is(s, "== ~= < > <= >=");) {
    const char *opening = is(s, "==")   ? " not not _nf_equal("
                          : is(s, "~=") ? " not _nf_equal("
                                        : NULL;
    if (opening && s->out) s->out[s->start] = ',', s->out[s->start + 1] = ' ';
    descend(s); // the guards of a chain nest
    advance(s);
    arithmetic(s);
    if (opening) guard(s, start, opening);
  }
  s->depth = depth;
}

// In `a and b or c`, b is tested only on its way to being chosen.
static void expression(scanner *s) {
  for (bool chosen = false;; advance(s)) {
    size_t start = s->start;
    comparison(s);
    if (!is(s, "and or")) return;
    guard(s, start, chosen && is(s, "or") ? " _nf_choice(" : " _nf_test(");
    chosen = is(s, "and");
  }
}

// ---- Statements

static void local_names(scanner *s) {
  while (is_name(s)) {
    advance(s);
    if (accept(s, "<")) advance(s), advance(s); // an attribute, and no comparison
    if (!accept(s, ",")) return;
  }
}

static bool starts_expression(const scanner *s) {
  return s->kind == NUMBER || s->kind == STRING || is_name(s) ||
         is(s, "( { ... - # ~ not function nil true false");
}

// Passes statements, arguments or fields, and the token that closes them.
static void block(scanner *s) {
  descend(s);
  while (s->kind != END && !accept(s, "end ) }")) {
    bool opens = is(s, "if do");
    if (accept(s, "if elseif while until"))
      guarded_expression(s, " _nf_test(");
    else if (accept(s, "local"))
      local_names(s);
    else if (accept(s, "["))
      key(s);
    else if (starts_expression(s))
      expression(s);
    else
      advance(s);
    if (opens) block(s);
    // A statement that starts so would otherwise call the result of a guard.
    if (s->out && is(s, "(") && s->out[s->last_end - 1] == ')') insert(s, s->start, ";");
  }
  s->depth--;
}

// ----

static scanner scan(nf_arena *arena, nf_text text, char *out, size_t size) {
  scanner s = {arena, .rest = text.text, .end = text.text + text.size, .out = out, .size = size};
  advance(&s);
  return s;
}

nf_text nf_guard_tests(nf_arena *arena, nf_text spec) {
  char *out = malloc(sizeof OPENING + MAX_GROWTH * spec.size + sizeof CLOSING);
  if (!out) nf_fail_memory(arena);
  nf_defer(arena, free, out);
  scanner s = scan(arena, spec, out, (size_t)(stpcpy(out, OPENING) - out));
  block(&s);
  return (nf_text){out, (size_t)(stpcpy(out + s.size, CLOSING) - out)};
}

bool nf_calls_kernel(nf_arena *arena, nf_text text) {
  for (scanner s = scan(arena, text, NULL, 0); s.kind != END;) {
    if (!accept(&s, "kernel"))
      advance(&s);
    else if (s.kind == STRING || is(&s, "("))
      return true;
  }
  return false;
}

size_t nf_declarations_length(nf_arena *arena, nf_text steps) {
  for (scanner s = scan(arena, steps, NULL, 0);; accept(&s, ";")) {
    size_t length = (size_t)(s.token - steps.text);
    bool local = accept(&s, "local"), function = accept(&s, "function");
    if ((!local && !function) || !is_name(&s)) return length;
    if (function) {
      function_body(&s);
      continue;
    }
    local_names(&s);
    for (bool more = accept(&s, "="); more; more = accept(&s, ",")) expression(&s);
  }
}
