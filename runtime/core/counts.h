// The integer arithmetic of cutting work up.
#ifndef NF_CORE_COUNTS_H
#define NF_CORE_COUNTS_H

#include <stdint.h>

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t at_least_one(int64_t a) { return most(a, 1); }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

#endif
