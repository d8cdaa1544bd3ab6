// Splits PTX into tokens. A mnemonic is one token with its modifiers; each directive is its own.
#include "tokens.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void reject(scanner *s, token where, const char *format, ...) {
  char reason[MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  record_failure(NF_CU_ERROR_INVALID_PTX, "PTX line %d: %s", where.line, reason);
  longjmp(s->escape, 1);
}

bool same_token(token a, token b) {
  return a.length == b.length && memcmp(a.text, b.text, (size_t)a.length) == 0;
}

bool token_is(token t, const char *text) { return same_token(t, (token){text, (int)strlen(text)}); }

static const char *skip_blank(const char *at) {
  for (;;) {
    if (isspace((unsigned char)*at)) {
      at++;
    } else if (strncmp(at, "//", 2) == 0) {
      at += strcspn(at, "\n");
    } else if (strncmp(at, "/*", 2) == 0) {
      const char *end = strstr(at + 2, "*/");
      at = end ? end + 2 : at + strlen(at);
    } else {
      return at;
    }
  }
}

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

static const char *token_end(const char *start) {
  const char *at = start + 1;
  if (!*start) return start;
  if (*start == '"') {
    at += strcspn(at, "\"\n");
    return at + (*at == '"');
  }
  if (!in_word(*start)) return at;
  for (;;) {
    if (at[0] == ':' && at[1] == ':') at += 2;
    if (!in_word(*at) || (*at == '.' && *start == '.')) return at;
    at++;
  }
}

static void scan_from(scanner *s, const char *from) {
  const char *start = skip_blank(from);
  for (; from < start; from++) s->next.line += *from == '\n';
  s->next.text = start;
  s->next.length = (int)(token_end(start) - start);
}

void start_scanning(scanner *s, const char *text) {
  s->next.line = 1;
  scan_from(s, text);
}

token take(scanner *s) {
  token taken = s->next;
  if (!taken.length) reject(s, taken, "the text ends too soon");
  scan_from(s, taken.text + taken.length);
  return taken;
}

bool take_if(scanner *s, const char *text) {
  if (!token_is(s->next, text)) return false;
  take(s);
  return true;
}

void expect(scanner *s, const char *text) {
  if (!take_if(s, text)) reject(s, s->next, "expected '%s', not '%.*s'", text, SPELLING(s->next));
}

uint64_t take_integer(scanner *s) {
  bool negative = take_if(s, "-");
  token number = take(s);
  char *end;
  uint64_t value = strtoull(number.text, &end, 0);
  if (end == number.text || end + (*end == 'U') != number.text + number.length)
    reject(s, number, "expected an integer, not '%.*s'", SPELLING(number));
  return negative ? -value : value;
}

double take_decimal(scanner *s) {
  char *end;
  double value = strtod(s->next.text, &end);
  if (end == s->next.text) reject(s, s->next, "expected a number, not '%.*s'", SPELLING(s->next));
  scan_from(s, end);
  return value;
}

void skip_line(scanner *s, int line) {
  while (s->next.length && s->next.line == line) take(s);
}
