// Lists that grow in an arena, and lists of names.
#ifndef NF_GENERATOR_LIST_H
#define NF_GENERATOR_LIST_H

#include "arena.h"

#define NF_LIST(type)                                                                              \
  struct {                                                                                         \
    type *items;                                                                                   \
    int count;                                                                                     \
  }

// Makes room for one more item. A list has room for at least its count rounded up to a power of
// two.
void *nf_grow(nf_arena *arena, void *items, int count, size_t item_size);

// NOLINTBEGIN(bugprone-sizeof-expression): the items may be pointers
#define NF_APPEND(arena, list, item)                                                               \
  ((list).items = nf_grow(arena, (list).items, (list).count, sizeof *(list).items),                \
   (list).items[(list).count] = (item), (list).count++)
// NOLINTEND(bugprone-sizeof-expression)

// A loop in which `item` points to each item in turn.
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared
#define NF_EACH(item, list)                                                                        \
  for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; \
       item++)
// NOLINTEND(bugprone-macro-parentheses)

typedef NF_LIST(const char *) nf_names;

// The texts as one, with `ending` after each.
const char *nf_joined(nf_arena *arena, const nf_names *texts, const char *ending);

bool nf_has_name(const nf_names *names, const char *name);

// Takes `wanted`, with a number after it if `taken` has it already.
const char *nf_unique_name(nf_arena *arena, nf_names *taken, const char *wanted);

#endif
