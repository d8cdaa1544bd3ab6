// See records.h.
#include "records.h"

nf_records nf_read_records(nf_arena *arena, const nf_cache *cache, const char *identity) {
  (void)arena, (void)cache, (void)identity;
  return (nf_records){0};
}
