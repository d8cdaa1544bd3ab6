// Splits PTX into words, numbers and punctuation.
#ifndef NF_STANDIN_TOKENS_H
#define NF_STANDIN_TOKENS_H

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>

#include "support.h"

typedef struct {
  const char *text;
  int length; // zero at the end of the text
  int line;
} token;

typedef struct {
  token next;
  jmp_buf escape;
} scanner;

// Records an NF_CU_ERROR_INVALID_PTX and jumps to `escape`.
PRINTF(3) _Noreturn void reject(scanner *s, token where, const char *format, ...);

// The arguments of a "%.*s".
#define SPELLING(t) (t).length, (t).text

bool token_is(token t, const char *text);
bool same_token(token a, token b);

void start_scanning(scanner *s, const char *text);
token take(scanner *s);
bool take_if(scanner *s, const char *text);
void expect(scanner *s, const char *text);
uint64_t take_integer(scanner *s);
double take_decimal(scanner *s);
void skip_line(scanner *s, int line);

#endif
