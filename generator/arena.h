// The state that owns everything one generation makes, and the way out of it on an error.
//
// Generator functions do not return errors: they call nf_fail, which unwinds to the one nf_protect
// at the boundary. So they hold nothing but arena memory and what they have given to nf_defer.
#ifndef NF_GENERATOR_ARENA_H
#define NF_GENERATOR_ARENA_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct nf_arena nf_arena;

nf_arena *nf_arena_new(void); // null when memory is short
void nf_arena_free(nf_arena *arena);

// Runs `work`. False means that it failed, and nf_failure says why. Calls do not nest.
bool nf_protect(nf_arena *arena, void (*work)(nf_arena *arena, void *data), void *data);
const char *nf_failure(const nf_arena *arena);
bool nf_out_of_memory(const nf_arena *arena);

__attribute__((format(printf, 2, 3))) _Noreturn void nf_fail(nf_arena *arena, const char *format,
                                                             ...);
_Noreturn void nf_fail_memory(nf_arena *arena);

// While a locator is set, it words each failure: it writes `message` from the cause and its place.
typedef void nf_locator(void *data, const char *cause, char *message, size_t size);
void nf_set_locator(nf_arena *arena, nf_locator *locate, void *data);

// Has release(resource) called when the protected call ends, whichever way, latest first.
void nf_defer(nf_arena *arena, void (*release)(void *resource), void *resource);

void *nf_allocate(nf_arena *arena, size_t count, size_t size); // zeroed
#define NF_NEW(arena, type, count) ((type *)nf_allocate(arena, (size_t)(count), sizeof(type)))

__attribute__((format(printf, 2, 3))) char *nf_format(nf_arena *arena, const char *format, ...);

#endif
