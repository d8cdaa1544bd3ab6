// Failure messages and growing arrays.
#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char last_message[MESSAGE_SIZE];
static _Thread_local int last_result;

void record_failure(int result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_message, sizeof last_message, format, arguments);
  va_end(arguments);
  last_result = result;
}

const char *failure_message(void) { return last_message; }

int failure_result(void) { return last_result; }

static void *or_abort(void *memory) {
  if (memory) return memory;
  fputs("the CUDA stand-in is out of host memory\n", stderr);
  abort();
}

void *allocate_zeroed(size_t size) { return or_abort(calloc(1, size ? size : 1)); }

// The capacity is not stored: it doubles whenever the count reaches a power of two.
void *make_room(void *items, size_t count, size_t item_size) {
  if (count & (count - 1)) return items;
  return or_abort(realloc(items, (count ? 2 * count : 1) * item_size));
}
