// Lists that grow in an arena, and lists of names.
#ifndef NF_GENERATOR_LIST_H
#define NF_GENERATOR_LIST_H

#include "arena.h"

#define NF_LIST(type)                                                                              \
  struct {                                                                                         \
    type *items;                                                                                   \
    int count;                                                                                     \
  }

// Makes room for one more item in a list whose capacity is its count rounded up to a power of two.
void *nf_grow(nf_arena *arena, void *items, int count, size_t item_size);

// NOLINTBEGIN(bugprone-sizeof-expression): the items may be pointers
#define NF_APPEND(arena, list, item)                                                               \
  ((list).items = nf_grow(arena, (list).items, (list).count, sizeof *(list).items),                \
   (list).items[(list).count] = (item), (list).count++)
// NOLINTEND(bugprone-sizeof-expression)

typedef NF_LIST(const char *) nf_names;

// The texts as one, with `ending` after each.
const char *nf_joined(nf_arena *arena, const nf_names *texts, const char *ending);

bool nf_has_name(const nf_names *names, const char *name);

// Takes `wanted`, with a number after it if `taken` has it already.
const char *nf_unique_name(nf_arena *arena, nf_names *taken, const char *wanted);

#endif
