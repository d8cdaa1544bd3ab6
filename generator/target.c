#include "target.h"

#include <strings.h>

const nf_target nf_targets[] = {
    {"avx2", "nf_avx2.h", 16, NF_CPU_AVX2, {"-mavx2", "-mfma", "-mf16c"}},
    {"scalar", "nf_scalar.h", 1, 0, {0}},
    {0},
};

const nf_target *nf_target_named(nf_arena *arena, const char *name, uint32_t features) {
  const char *known = "native";
  for (const nf_target *target = nf_targets; target->name; target++) {
    if (strcasecmp(name, target->name) == 0) return target;
    if (strcasecmp(name, "native") == 0 && !(target->features & ~features)) return target;
    known = nf_format(arena, "%s, %s", known, target->name);
  }
  nf_fail(arena, "unknown target '%s'; use one of %s", name, known);
}
