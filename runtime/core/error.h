// Filling in the caller's nf_error.
#ifndef NF_CORE_ERROR_H
#define NF_CORE_ERROR_H

#include <normforge/normforge.h>

// Formats the message when `error` is not null.
__attribute__((cold, format(printf, 2, 3))) void nf_describe(nf_error *error, const char *format,
                                                             ...);

// For `return NF_REPORT(error, status, "...", ...)`. A macro, so that analysers see the status.
#define NF_REPORT(error, status, ...) (nf_describe(error, __VA_ARGS__), (nf_status)(status))

#endif
