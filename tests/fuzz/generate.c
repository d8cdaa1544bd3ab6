// Takes what a target has read through the rest of the generator. Nothing is compiled.
#include <string.h>

#include "fuzz.h"
#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "generator/print/explain.h"

// ---- An arena is a few large blocks, so AddressSanitizer must be shown where each object ends.

void __asan_poison_memory_region(const volatile void *start, size_t size);
void *__real_nf_allocate(nf_arena *arena, size_t count, size_t size);

void *__wrap_nf_allocate(nf_arena *arena, size_t count, size_t size) {
  enum { GAP = 32 };
  if (size && count > SIZE_MAX / 2 / size) return __real_nf_allocate(arena, count, size);
  char *memory = __real_nf_allocate(arena, count * size + GAP, 1);
  __asan_poison_memory_region(memory + count * size, GAP);
  return memory;
}

// ----

void attempt(void (*work)(nf_arena *arena, void *data), void *data) {
  nf_arena *arena = nf_arena_new();
  REQUIRE(arena);
  if (!nf_protect(arena, work, data)) REQUIRE(*nf_failure(arena) && !nf_out_of_memory(arena));
  nf_arena_free(arena);
}

// One that a plan or a library could ask for.
static nf_variant some_variant(const nf_signature *kernel, uint64_t *state) {
  static const int64_t members[] = {0, 1, 7, 64, 768, 4099, 1 << 20};
  nf_variant variant = {(nf_direction)pick(state, (size_t)kernel->backward + 1), kernel->channels};
  if (!kernel->channels) variant.channels = members[pick(state, COUNT(members))] * kernel->groups;
  if (variant.channels > INT64_C(1) << 56) variant.channels = 0;
  for (int index = 0; index < kernel->slot_count; index++) {
    const nf_slot *slot = &kernel->slots[index];
    bool gradient = slot->role == NF_INPUT_GRADIENT;
    if (slot->primal >= 0 && variant.direction == NF_FORWARD) continue;
    if ((slot->optional && !pick(state, 6)) || (gradient && variant.absent >> slot->primal & 1))
      variant.absent |= UINT64_C(1) << index;
    else if (gradient && !pick(state, 4))
      variant.accumulate |= UINT64_C(1) << index;
  }
  return variant;
}

void generate(nf_arena *arena, const nf_definition *kernel, uint64_t state) {
  static const char *const targets[] = {"scalar", "avx2", "avx512", "neon", "sm_75", "sm_90"};
  const nf_target *target = nf_target_named(arena, targets[pick(&state, COUNT(targets))], 0);
  nf_variant variant = some_variant(&kernel->signature, &state);
  variant.device = target->device;
  nf_computation *computation = nf_specialise(arena, kernel, variant);
  computation->target = target;
  nf_schedule schedule = nf_default_schedule(computation);
  int count;
  const nf_schedule *candidates = nf_schedule_candidates(computation, &count);
  if (count && pick(&state, 2)) schedule = candidates[pick(&state, (size_t)count)];
  const nf_program *program = nf_lower(computation, &schedule);
  REQUIRE(strstr(nf_emit(program), kernel->signature.name));
  REQUIRE(*nf_explain(computation, program, NULL));
  if (target->device == NF_CUDA) REQUIRE(nf_describe_module(program)->phase_count <= NF_MAX_PHASES);
  count_accepted();
}
