// The property test. Each seed draws a spec, a target, plan flags and two schedules, and holds
// that kernel to the contract on a shape of every kind.
//
// NORMFORGE_TEST_SEED is the first seed and NORMFORGE_TEST_COUNT the number of them, for the CPU
// and for CUDA alike; --filter chooses between the two. NORMFORGE_TEST_TARGET gives every CPU
// seed that target.
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <inttypes.h>
#include <normforge/openmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "draw.h"
#include "generator/graph/specialise.h"
#include "hold.h"
#include "runtime/jit/jit.h"
#include "tests/support/gpu.h"

enum { CPU_SEEDS = 28, CUDA_SEEDS = 8, SCHEDULE_BYTES = 256 };

// A seed takes one row, so a target gets as many rows as it should have shares.
typedef struct {
  const char *name;
  int64_t most_elements;
} target_row;

static const target_row cpu_targets[] = {
    {"native", 300000},
    {"native", 300000},
    {"native", 300000},
    {"scalar", 200000},
};

// Any GPU can run the oldest architecture, which has its own conversions and little shared memory.
static const target_row cuda_targets[] = {
    {"cuda", 40000},
    {"cuda", 40000},
    {"cuda", 40000},
    {"sm_75", 40000},
};

// ---- Plan flags

static void draw_flags(dice *d, const nf_signature *kernel, nf_trial_options *options) {
  if (one_in(d, 3)) return;
  for (int index = 0; index < kernel->slot_count; index++) {
    const nf_slot *slot = &kernel->slots[index];
    uint64_t bit = UINT64_C(1) << index;
    bool is_gradient = slot->role == NF_INPUT_GRADIENT;
    bool is_main = strcmp(slot->name, "y") == 0 || strcmp(slot->name, "grad_y") == 0;
    if ((is_gradient && options->absent >> slot->primal & 1) ||
        (slot->optional && one_in(d, is_main ? 16 : 5)))
      options->absent |= bit;
    else if (is_gradient && one_in(d, 3))
      options->accumulate |= bit;
  }
}

// ---- Schedules

typedef struct {
  dice *d;
  const nf_definition *kernel;
  const nf_target *target;
  nf_variant variant;
  char *text; // SCHEDULE_BYTES
} schedule_request;

static const nf_computation *computation_for(nf_arena *arena, const schedule_request *request,
                                             int direction) {
  nf_variant variant = request->variant;
  variant.direction = (nf_direction)direction;
  nf_computation *computation = nf_specialise(arena, request->kernel, variant);
  computation->target = request->target;
  return computation;
}

// The choice in which a candidate departs from the default, as text.
static const char *departure(nf_arena *arena, nf_schedule usual, const nf_schedule *candidate) {
  const char *text = nf_schedule_text(arena, candidate), *word = text;
  for (const char *at = nf_schedule_text(arena, &usual); *at && *at == *text; at++)
    if (*text++ == ',') word = text;
  return nf_format(arena, "%.*s", (int)strcspn(word, ","), word);
}

// One text serves both directions, whose defaults may differ, so it holds only departures.
static void draw_schedule(nf_arena *arena, void *data) {
  const schedule_request *request = data;
  int last = request->kernel->signature.backward, count;
  const nf_computation *computation = computation_for(arena, request, last);
  const nf_schedule *candidates = nf_schedule_candidates(computation, &count);
  for (int64_t tries = roll(request->d, 1, 5); count && tries > 0; tries--) {
    const char *text = nf_format(arena, "%s%s%s", request->text, *request->text ? "," : "",
                                 departure(arena, nf_default_schedule(computation),
                                           &candidates[roll(request->d, 0, count - 1)]));
    bool legal = true;
    for (int direction = NF_FORWARD; direction <= last; direction++) {
      const nf_computation *each = computation_for(arena, request, direction);
      nf_schedule schedule = nf_default_schedule(each);
      nf_schedule_parse(arena, text, &schedule);
      legal &= !nf_schedule_fault(each, &schedule);
    }
    if (legal) snprintf(request->text, SCHEDULE_BYTES, "%s", text);
  }
}

// Draws what depends on the kernel's slots and graph.
static void draw_variant(dice *d, const subject *s, nf_trial_options *options,
                         char schedules[2][SCHEDULE_BYTES]) {
  subject plain = *s;
  open_subject(&plain);
  const nf_definition *kernel = nf_definition_of(plain.kernels[0]);
  draw_flags(d, &kernel->signature, options);
  nf_variant variant = {NF_FORWARD, s->general ? 0 : options->channels, options->absent,
                        options->accumulate, options->device};
  if (s->flexible) variant.absent = variant.accumulate = 0;
  const nf_target *target = nf_spec_target(plain.specs[0]);
  nf_arena *arena = nf_arena_new();
  for (int i = !one_in(d, 3); i < 2; i++)
    cr_assert(nf_protect(arena, draw_schedule,
                         &(schedule_request){d, kernel, target, variant, schedules[i]}),
              "%s\n%s", nf_failure(arena), current_case());
  nf_arena_free(arena);
  close_subject(&plain);
}

// ---- Seeds

static uint64_t setting(const char *name, uint64_t unset) {
  const char *text = getenv(name);
  return text && *text ? strtoull(text, NULL, 10) : unset;
}

static target_row draw_target(dice *d, nf_device device) {
  if (device == NF_CUDA) return PICK(d, cuda_targets);
  target_row drawn = PICK(d, cpu_targets);
  const char *only = getenv("NORMFORGE_TEST_TARGET");
  if (only && *only) drawn.name = only;
  return drawn;
}

static void free_seeds(struct criterion_test_params *seeds) { cr_free(seeds->params); }

static struct criterion_test_params list_seeds(uint64_t usual_count) {
  if (getenv("NORMFORGE_TEST_FULL")) usual_count *= 4;
  uint64_t count = setting("NORMFORGE_TEST_COUNT", usual_count);
  uint64_t *seeds = cr_malloc(count * sizeof *seeds);
  for (uint64_t i = 0; i < count; i++) seeds[i] = setting("NORMFORGE_TEST_SEED", 1) + i;
  return cr_make_param_array(uint64_t, seeds, count, free_seeds);
}

static void try_seed(uint64_t seed, nf_device device) {
  static const int64_t gaps[] = {0, 0, 0, 1, 5, 16};
  static const double drifts[] = {0, 0.5, 3};
  char origin[80], schedules[2][SCHEDULE_BYTES] = {"", ""};
  snprintf(origin, sizeof origin, "NORMFORGE_TEST_SEED=%" PRIu64 " NORMFORGE_TEST_COUNT=1", seed);
  dice d = {(seed + ((uint64_t)device << 32)) * 0xd1342543de82ef95};
  drawn_spec spec = draw_spec(&d, device);
  target_row target = draw_target(&d, device);
  subject s = {origin, spec.text, target.name, {schedules[0], schedules[1]}};
  s.general = spec.any_width && one_in(&d, 2);
  s.flexible = seed % 3 == 0;
  nf_trial_options options = {
      .channels = spec.channels, .parallel_for = nf_openmp_parallel_for, .device = device};
  draw_variant(&d, &s, &options, schedules);

  open_subject(&s);
  for (shape_kind kind = SHAPE_TINY; kind < SHAPE_KINDS; kind++) {
    if (s.general) options.channels = one_in(&d, 12) ? 0 : draw_width(&d, &spec);
    draw_shape(&d, kind, target.most_elements, &options);
    if (options.positions == 1) options.positions = spec.least_positions;
    if (options.samples * options.positions == 1 && spec.several_rows) options.samples = 2;
    options.threads = (int)roll(&d, 1, 8);
    options.grain = 1;
    options.seed = (uint64_t)roll(&d, 0, 999);
    options.drift = PICK(&d, drifts);
    options.gap = PICK(&d, gaps);
    options.end_at_guard = one_in(&d, 2);
    hold_to_contract(&s, options);
  }
  cr_assert(s.unbounded * 100 <= s.elements,
            "%" PRId64 " of %" PRId64 " elements had no bound, so any value would have passed\n%s",
            s.unbounded, s.elements, current_case());
  close_subject(&s);
}

ParameterizedTestParameters(property, drawn_kernels_keep_the_contract) {
  return list_seeds(CPU_SEEDS);
}

ParameterizedTest(const uint64_t *seed, property, drawn_kernels_keep_the_contract) {
  try_seed(*seed, NF_CPU);
}

ParameterizedTestParameters(property, drawn_cuda_kernels_keep_the_contract) {
  return list_seeds(CUDA_SEEDS);
}

ParameterizedTest(const uint64_t *seed, property, drawn_cuda_kernels_keep_the_contract) {
  need_gpu();
  try_seed(*seed, NF_CUDA);
}

// ---- Cases that few seeds draw

Test(property, cuda_writes_both_gradients_of_one_sum) {
  need_gpu();
  subject s = {"a fixed case",
               "kernel 'k' { backward = true,\n"
               "  function(x) return x + input('b', 'channel') + input('c', 'channel') end }\n",
               "cuda",
               {"", ""}};
  open_subject(&s);
  hold_to_contract(&s, (nf_trial_options){2, 9, 40, .threads = 1, .device = NF_CUDA});
  close_subject(&s);
}
