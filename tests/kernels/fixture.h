// The one way that these tests reach a kernel: open a spec for the current target, give it host
// tensors by name, plan and run. On a GPU, each run copies their blocks in and out: see device.h.
//
// Tests see a tensor as doubles in the order sample, position, channel, whatever its layout, dtype
// and strides; only padded scales are seen as they lie in memory, padding included.
// Every run checks rule 6 on its way: tensors lie against pages that fault, those that
// the plan does not write are read-only, and those that it does not touch are null.
#ifndef TESTS_KERNELS_FIXTURE_H
#define TESTS_KERNELS_FIXTURE_H

#include <criterion/criterion.h>
#include <math.h>
#include <normforge/jit.h>
#include <stdio.h>
#include <string.h>

#include "formats.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// ---- Targets

#define TEST_ON(target, suite, name)                                                               \
  Test(suite, name##_##target) { run_on_target(#target, suite##_##name); }
#if defined(__x86_64__)
#define ON_VECTORS(suite, name)                                                                    \
  TEST_ON(avx2, suite, name) TEST_ON(avx512, suite, name) TEST_ON(avx512_bf16, suite, name)
#elif defined(__aarch64__)
#define ON_VECTORS(suite, name) TEST_ON(neon, suite, name)
#else
#define ON_VECTORS(suite, name)
#endif
#define ON_CPUS(suite, name) TEST_ON(scalar, suite, name) ON_VECTORS(suite, name)
#define ON_CUDA(suite, name) TEST_ON(cuda, suite, name)
#define ON_ALL(suite, name) ON_CPUS(suite, name) ON_CUDA(suite, name)

#define TESTS(ON, suite, name)                                                                     \
  static void suite##_##name(void);                                                                \
  ON(suite, name)                                                                                  \
  static void suite##_##name(void)

// A Criterion test for each target, for each of the CPU's, or for CUDA. Its name ends in the
// target's.
#define KERNEL_TEST(suite, name) TESTS(ON_ALL, suite, name)
#define CPU_TEST(suite, name) TESTS(ON_CPUS, suite, name)
#define CUDA_TEST(suite, name) TESTS(ON_CUDA, suite, name)

// Runs a test that is already defined on the oldest GPU too, which lacks some instructions.
#define ALSO_ON_SM_75(suite, name)                                                                 \
  Test(suite, name##_sm_75_cuda) { run_on_target("sm_75", suite##_##name); }

// CUDA's targets run on the real driver if there is one, and otherwise on the stand-in.
void run_on_target(const char *target, void (*body)(void));
bool on_cuda(void);

// The stand-in is: it takes about a million elements a second.
bool target_is_slow(void);

// The extent of a large case: cut to a sixteenth on a slow target.
int64_t scaled(int64_t extent);

// ---- Zeroed memory that lasts until the test ends, or until an earlier mark is released

void *scratch(int64_t count, size_t size);
void *scratch_mark(void);
void scratch_release(void *mark);
static inline double *doubles(int64_t count) { return scratch(count, sizeof(double)); }
const char *text(const char *format, ...) __attribute__((format(printf, 1, 2)));

// ---- Kernels

typedef struct {
  int64_t samples, positions, channels;
} shape;

typedef struct {
  char *start; // whole pages, with a faulting one on each side
  size_t bytes;
} block;

// A larger block is left sparse: its gaps are neither filled nor checked.
#define LARGEST_FILLED_BLOCK ((size_t)1 << 30)

typedef struct {
  const nf_slot *slot;
  nf_dtype dtype;
  unsigned flags;
  int64_t count;
  int64_t extent[NF_AXIS_COUNT], stride[NF_AXIS_COUNT]; // its own, after any packing
  bool strided, shared;
  block block;
  char *data;
} tensor;

typedef enum { OWN_THREADS, OPENMP, PHASE_BY_PHASE } way_of_calling;

typedef struct {
  const char *description, *note; // for messages; a test may set the note
  nf_spec *spec;
  nf_kernel *kernel;
  const nf_signature *signature;
  int64_t extent[NF_AXIS_COUNT];
  tensor tensors[NF_MAX_SLOTS];
  nf_arg scalars[NF_MAX_SLOTS];
  block blocks[4 * NF_MAX_SLOTS];
  int block_count;
  uint64_t data_seed;
  int threads;
  way_of_calling driver;
  int tasks; // the most that the last run had at once
} subject;

// `body` is what stands between a kernel's braces; `schedule` may be null. Subjects are closed when
// the test ends.
subject *open_kernel(const char *body);
subject *open_scheduled(const char *body, const char *schedule);
subject *open_on_target(const char *target, const char *body);
subject *open_from_specs(const char *file, const char *name);

// Makes it the general kernel that a library would hold: one module for every width.
subject *generalise(subject *k);

enum { TABLE_ROWS = 11 }; // of an indexed rope's cos and sin

// Gives it dense tensors, with inputs, running statistics and incoming gradients drawn from
// `data_seed`. Keeps flags, and scalars other than table_length.
void resize(subject *k, shape size);

// Frees its tensors.
void release(subject *k);

// The spec, the shape and the note.
const char *describe(const subject *k);

// ---- Tensors and scalars

bool has(const subject *k, const char *name);
tensor *tensor_named(subject *k, const char *name);
int64_t count_of(subject *k, const char *name);

double *get(subject *k, const char *name);
void set(subject *k, const char *name, const double *values);
void fill(subject *k, const char *name, double value);
void fill_cyclic(subject *k, const char *name, const double *values, int count);
void fill_random(subject *k, const char *name, double middle, double radius); // uniform
void set_scalar(subject *k, const char *name, double value);
void set_counter(subject *k, const char *name, uint64_t value);
nf_arg scalar_of(const subject *k, const char *name);

// NF_ABSENT, NF_ACCUMULATE or 0. Set them before `resize`.
void set_flags(subject *k, const char *name, unsigned flags);

// These move a tensor and keep its values. `strides` may be null. `offset` counts elements, from
// the start of a page or from the first element of `host`, whose block must have room.
void move(subject *k, const char *name, const nf_strides *strides, int64_t offset);
void move_with_room(subject *k, const char *name, const nf_strides *strides, int64_t room);
void move_into(subject *k, const char *name, const char *host, const nf_strides *strides,
               int64_t offset);

// For each element of a tensor, how many elements from the first it lies.
int64_t *element_offsets(const tensor *t);

// For each element of x, the index of the one that it meets in a tensor with these axes.
int64_t *indices(const subject *k, nf_axes axes);

// ---- Running

nf_status try_plan(subject *k, nf_direction direction, nf_plan *plan, nf_error *error);
nf_plan plan_of(subject *k, nf_direction direction);

// The bytes that are watched on each side of the workspace. Odd, so that it is misaligned.
enum { WORKSPACE_MARGIN = 65 };

// What a run is to overwrite, and its workspace, start as NaN.
nf_status try_run(subject *k, nf_direction direction, nf_error *error);
void run(subject *k, nf_direction direction);

// All that forward writes and then, if the kernel has it, backward. Null for other slots.
typedef struct {
  double *values[NF_MAX_SLOTS];
} results;

// It puts running statistics back as they were, so that it can be repeated.
results run_both(subject *k);

// ---- Expectations

#define FAIL(k, format, ...) cr_expect_fail("%s: " format, describe(k), __VA_ARGS__)

bool same_bits(const double *a, const double *b, int64_t count);

// Runs both directions again.
void expect_same_results(subject *k, const results *wanted);

// `wanted` repeats along the tensor. A NaN in it asks for a NaN.
void expect_values(subject *k, const char *name, const double *wanted, int64_t count,
                   double tolerance);
#define LIST(...) (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__}))

// That the bytes of its blocks which belong to no tensor are as they were made.
void expect_untouched_gaps(subject *k);

#endif
