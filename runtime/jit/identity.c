// See identity.h.
#include "identity.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "generator/recipe.h"

const char *nf_identity_of(nf_arena *arena, const nf_definition *kernel) {
  const char *text = nf_meaning_text(arena, kernel);
  XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
  return nf_format(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}
