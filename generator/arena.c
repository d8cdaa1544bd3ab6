#include "arena.h"

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 * 1024 };

typedef struct block {
  struct block *next;
  size_t used, capacity;
  max_align_t data[];
} block;

typedef struct deferred {
  struct deferred *next;
  void (*release)(void *resource);
  void *resource;
} deferred;

struct nf_arena {
  block *blocks;
  deferred *deferred;
  nf_locator *locate;
  void *locate_data;
  jmp_buf escape;
  bool out_of_memory;
  char failure[1024];
};

nf_arena *nf_arena_new(void) { return calloc(1, sizeof(nf_arena)); }

void nf_arena_free(nf_arena *arena) {
  if (!arena) return;
  while (arena->blocks) {
    block *next = arena->blocks->next;
    free(arena->blocks);
    arena->blocks = next;
  }
  free(arena);
}

static void unwind(nf_arena *arena) {
  arena->locate = NULL;
  for (; arena->deferred; arena->deferred = arena->deferred->next)
    arena->deferred->release(arena->deferred->resource);
}

bool nf_protect(nf_arena *arena, void (*work)(nf_arena *arena, void *data), void *data) {
  arena->out_of_memory = false;
  if (setjmp(arena->escape)) return false;
  work(arena, data);
  unwind(arena);
  return true;
}

const char *nf_failure(const nf_arena *arena) { return arena->failure; }
bool nf_out_of_memory(const nf_arena *arena) { return arena->out_of_memory; }

void nf_fail(nf_arena *arena, const char *format, ...) {
  char cause[sizeof arena->failure];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  if (arena->locate)
    arena->locate(arena->locate_data, cause, arena->failure, sizeof arena->failure);
  else
    memcpy(arena->failure, cause, strlen(cause) + 1);
  unwind(arena); // before the jump, while resources on the stack are alive
  longjmp(arena->escape, 1);
}

void nf_fail_memory(nf_arena *arena) {
  arena->out_of_memory = true;
  nf_fail(arena, "out of memory");
}

void nf_set_locator(nf_arena *arena, nf_locator *locate, void *data) {
  arena->locate = locate;
  arena->locate_data = data;
}

static void *try_allocate(nf_arena *arena, size_t count, size_t size) {
  if (size && count > SIZE_MAX / 2 / size) return NULL;
  size_t units = (count * size + sizeof(max_align_t) - 1) / sizeof(max_align_t);
  block *current = arena->blocks;
  if (!current || current->capacity - current->used < units) {
    size_t capacity = BLOCK_BYTES / sizeof(max_align_t);
    if (units > capacity) capacity = units;
    current = calloc(1, sizeof(block) + capacity * sizeof(max_align_t));
    if (!current) return NULL;
    current->capacity = capacity;
    current->next = arena->blocks;
    arena->blocks = current;
  }
  current->used += units;
  return current->data + current->used - units;
}

void *nf_allocate(nf_arena *arena, size_t count, size_t size) {
  void *memory = try_allocate(arena, count, size);
  if (!memory) nf_fail_memory(arena);
  return memory;
}

void nf_defer(nf_arena *arena, void (*release)(void *resource), void *resource) {
  deferred *entry = try_allocate(arena, 1, sizeof *entry);
  if (!entry) {
    release(resource);
    nf_fail_memory(arena);
  }
  *entry = (deferred){arena->deferred, release, resource};
  arena->deferred = entry;
}

char *nf_format(nf_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = nf_allocate(arena, size, 1);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}
