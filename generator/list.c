#include "list.h"

#include <string.h>

void *nf_grow(nf_arena *arena, void *items, int count, size_t item_size) {
  if (count & (count - 1)) return items;
  void *larger = nf_allocate(arena, count ? 2 * (size_t)count : 1, item_size);
  if (count) memcpy(larger, items, (size_t)count * item_size);
  return larger;
}

bool nf_has_name(const nf_names *names, const char *name) {
  for (int i = 0; i < names->count; i++)
    if (strcmp(names->items[i], name) == 0) return true;
  return false;
}

const char *nf_joined(nf_arena *arena, const nf_names *texts, const char *ending) {
  size_t size = 1;
  for (int i = 0; i < texts->count; i++) size += strlen(texts->items[i]) + strlen(ending);
  char *text = nf_allocate(arena, size, 1), *end = text;
  for (int i = 0; i < texts->count; i++) end = stpcpy(stpcpy(end, texts->items[i]), ending);
  return text;
}

const char *nf_unique_name(nf_arena *arena, nf_names *taken, const char *wanted) {
  const char *name = wanted;
  for (int number = 2; nf_has_name(taken, name); number++)
    name = nf_format(arena, "%s%d", wanted, number);
  NF_APPEND(arena, *taken, name);
  return name;
}
