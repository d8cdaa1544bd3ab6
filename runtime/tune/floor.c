// See floor.h.
#include "floor.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "generator/graph/specialise.h"
#include "generator/lower/cpu/arithmetic.h"
#include "runtime/compile/attempt.h"
#include "runtime/core/planned.h"

enum { LINE = 64, PAGE = 4096 };

// ---- Copying

static void stream_lines(char *to, const char *from, size_t lines) {
#ifdef __SSE2__
  for (size_t line = 0; line < lines; line++, to += LINE, from += LINE) {
    __builtin_prefetch(from + PAGE, 0, 2);
    for (int i = 0; i < LINE / 16; i++)
      _mm_stream_si128((__m128i *)to + i, _mm_load_si128((const __m128i *)from + i));
  }
  _mm_sfence();
#else
  memcpy(to, from, lines * LINE);
#endif
}

static void copy_share(void *data, int index) {
  const nf_copy *c = data;
  size_t first = c->lines * (size_t)index / (size_t)c->threads;
  size_t lines = c->lines * (size_t)(index + 1) / (size_t)c->threads - first;
  if (c->streams)
    stream_lines(c->to + first * LINE, c->from + first * LINE, lines);
  else
    memcpy(c->to + first * LINE, c->from + first * LINE, lines * LINE);
}

void nf_run_copy(void *data) {
  const nf_copy *c = data;
  if (c->threads > 1)
    c->parallel_for(c->pool, c->threads, copy_share, data);
  else
    copy_share(data, 0);
}

// ---- Arithmetic

typedef struct {
  const nf_definition *kernel;
  const nf_planned *plan;
  nf_arithmetic *arithmetic;
} counting;

static void count_instructions(nf_arena *arena, void *data) {
  const counting *c = data;
  const nf_geometry *geometry = &c->plan->geometry;
  const nf_variant variant = {c->plan->module->variant.direction,
                              nf_product(geometry->extent, NF_CHANNELS), geometry->absent,
                              geometry->accumulate};
  nf_computation *computation = nf_specialise(arena, c->kernel, variant);
  computation->target = nf_target_named(arena, "native", c->plan->module->features);
  const nf_schedule schedule = nf_default_schedule(computation);
  c->arithmetic->lanes = computation->target->register_lanes;
  c->arithmetic->instructions = nf_instructions_of(nf_lower(computation, &schedule)) *
                                (double)nf_product(geometry->extent, NF_ALL_AXES);
}

nf_status nf_arithmetic_for(nf_arithmetic *arithmetic, const nf_definition *kernel,
                            const nf_plan *plan, const nf_execution *execution, nf_error *error) {
  counting c = {kernel, nf_planned_of(plan), arithmetic};
  bool shared = execution->parallel_for && c.plan->stage_count;
  *arithmetic = (nf_arithmetic){.threads = shared ? c.plan->stages->tasks : 1,
                                .parallel_for = execution->parallel_for,
                                .pool = execution->pool};
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, count_instructions, &c, NF_ERROR_SPEC, error);
  nf_arena_free(arena);
  return status;
}

#if defined(__x86_64__)
#define IN_REGISTER "+v"
#elif defined(__aarch64__)
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+X"
#endif
#define HIDE(a, b) __asm__ volatile("" : IN_REGISTER(a), IN_REGISTER(b))

// Eight chains of products keep two multipliers busy, and with those of the sums fit 16 registers.
enum { TURN = 16 };

#define STEP(product, sum)                                                                         \
  (product) *= factor, (sum) += term;                                                              \
  HIDE(product, sum)
#define DEFINE_LOOP(name, lanes, attributes)                                                       \
  attributes static void name(int64_t turns) {                                                     \
    typedef float floats __attribute__((vector_size(4 * (lanes))));                                \
    typedef uint32_t words __attribute__((vector_size(4 * (lanes))));                              \
    floats factor = {0}, a = {0}, b = {0}, c = {0}, d = {0}, e = {0}, f = {0}, g = {0}, h = {0};   \
    words term = {0}, i = {0}, j = {0}, k = {0}, l = {0};                                          \
    HIDE(factor, term);                                                                            \
    while (turns-- > 0) {                                                                          \
      STEP(a, i);                                                                                  \
      STEP(b, j);                                                                                  \
      STEP(c, k);                                                                                  \
      STEP(d, l);                                                                                  \
      STEP(e, i);                                                                                  \
      STEP(f, j);                                                                                  \
      STEP(g, k);                                                                                  \
      STEP(h, l);                                                                                  \
    }                                                                                              \
  }

DEFINE_LOOP(loop_of_4, 4, )
#ifdef __x86_64__
DEFINE_LOOP(loop_of_8, 8, __attribute__((target("avx2"))))
DEFINE_LOOP(loop_of_16, 16, __attribute__((target("avx512f"))))
#endif

static void arithmetic_share(void *data, int index) {
  (void)index;
  const nf_arithmetic *a = data;
  void (*loop)(int64_t turns) = loop_of_4;
#ifdef __x86_64__
  if (a->lanes > 4) loop = a->lanes == 8 ? loop_of_8 : loop_of_16;
#endif
  loop((int64_t)(a->instructions / TURN / a->threads));
}

void nf_run_arithmetic(void *data) {
  const nf_arithmetic *a = data;
  if (a->threads > 1)
    a->parallel_for(a->pool, a->threads, arithmetic_share, data);
  else
    arithmetic_share(data, 0);
}
