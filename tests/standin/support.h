// Failure messages and growing arrays, for every part of the stand-in.
#ifndef NF_STANDIN_SUPPORT_H
#define NF_STANDIN_SUPPORT_H

#include <stddef.h>

#include "constants.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

enum { MESSAGE_SIZE = 512 };

// Keeps the calling thread's last failure.
PRINTF(2) void record_failure(int result, const char *format, ...);
const char *failure_message(void);
int failure_result(void);

// For `return FAIL(INVALID_VALUE, "...", ...)`. A macro, so that analysers see the result.
#define FAIL(name, ...) (record_failure(NF_CU_ERROR_##name, __VA_ARGS__), NF_CU_ERROR_##name)

// Both abort when the host has no memory.
void *allocate_zeroed(size_t size);
void *make_room(void *items, size_t count, size_t item_size);

#define APPEND(items, count, ...)                                                                  \
  ((items) = make_room(items, count, sizeof *(items)), (items)[(count)++] = (__VA_ARGS__))

#endif
