#include "target.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { AVX512 = NF_CPU_AVX2 | NF_CPU_AVX512 };
#define AVX512_FLAGS "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"

const nf_target nf_targets[] = {
    {"avx512_bf16",
     "nf_avx512.h",
     16,
     16,
     AVX512 | NF_CPU_AVX512_BF16,
     {AVX512_FLAGS, "-mavx512bf16"}},
    {"avx512", "nf_avx512.h", 16, 16, AVX512, {AVX512_FLAGS}},
    {"avx2", "nf_avx2.h", 16, 8, NF_CPU_AVX2, {"-mavx2", "-mfma", "-mf16c"}, .pairs_lanes = true},
    {"neon", "nf_neon.h", 8, 4, NF_CPU_NEON, {0}},
    {"scalar", "nf_scalar.h", 1, 1, 0, {0}},
    {0},
};

static int shared_bytes_of(long architecture) {
  bool data_centre = architecture == 90 || architecture == 100 || architecture == 103;
  return 1024 * (data_centre ? 227 : architecture == 80 ? 163 : architecture == 75 ? 64 : 99);
}

static const nf_target *cuda_target(nf_arena *arena, const char *name) {
  char *end;
  long architecture = strtol(name + strlen("sm_"), &end, 10);
  if (*end || architecture < NF_OLDEST_ARCHITECTURE || architecture > 999)
    nf_fail(arena, "unknown target '%s'; CUDA targets run from sm_%d, as in sm_90", name,
            NF_OLDEST_ARCHITECTURE);
  nf_target *target = NF_NEW(arena, nf_target, 1);
  *target = (nf_target){nf_format(arena, "sm_%ld", architecture),
                        "nf_cuda.h",
                        1,
                        .device = NF_CUDA,
                        .architecture = (int)architecture,
                        .shared_bytes = shared_bytes_of(architecture)};
  return target;
}

const nf_target *nf_target_named(nf_arena *arena, const char *name, uint32_t features) {
  if (strncasecmp(name, "sm_", strlen("sm_")) == 0) return cuda_target(arena, name);
  const char *known = "native";
  for (const nf_target *target = nf_targets; target->name; target++) {
    if (strcasecmp(name, target->name) == 0) return target;
    if (strcasecmp(name, "native") == 0 && !(target->features & ~features)) return target;
    known = nf_format(arena, "%s, %s", known, target->name);
  }
  nf_fail(arena, "unknown target '%s'; use one of %s, or cuda, sm_80, sm_90 and so on", name,
          known);
}
