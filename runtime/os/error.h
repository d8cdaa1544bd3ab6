// Filling in the caller's nf_error.
#ifndef NF_OS_ERROR_H
#define NF_OS_ERROR_H

#include <normforge/normforge.h>

// Formats the message when `error` is not null.
__attribute__((cold, format(printf, 2, 3))) void nf_describe(nf_error *error, const char *format,
                                                             ...);

// Adds to a message. One that outgrows its room ends in "...".
__attribute__((format(printf, 2, 3))) void nf_extend(nf_error *text, const char *format, ...);

// For `return NF_REPORT(error, status, "...", ...)`. A macro, so that analysers see the status.
#define NF_REPORT(error, status, ...) (nf_describe(error, __VA_ARGS__), (nf_status)(status))
#define NF_REFUSE(error, ...) NF_REPORT(error, NF_ERROR_ARGUMENT, __VA_ARGS__)
#define NF_UNSUPPORTED(error, ...) NF_REPORT(error, NF_ERROR_UNSUPPORTED, __VA_ARGS__)
#define NF_NO_MEMORY(error) NF_REPORT(error, NF_ERROR_MEMORY, "out of memory")

// A program that left a struct's `reserved` field unset would break once a release gave that a
// meaning, so it is refused now. A null `given` passes.
#define NF_CHECK_RESERVED(given, type, error)                                                      \
  ((given) && !nf_are_null((given)->reserved, sizeof(given)->reserved / sizeof(void *))            \
       ? NF_REPORT(error, NF_ERROR_ARGUMENT, #type ".reserved must be zero: start from {0}")       \
       : NF_OK)

static inline bool nf_are_null(void *const *pointers, size_t count) {
  uintptr_t bits = 0;
  for (size_t i = 0; i < count; i++) bits |= (uintptr_t)pointers[i];
  return !bits;
}

#endif
