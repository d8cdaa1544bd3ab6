// Opens kernels for the current target, plans and runs them. Their tensors are in tensors.c.
#include "fixture.h"

#include <inttypes.h>
#include <normforge/openmp.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "device.h"
#include "runtime/core/kernel.h"
#include "runtime/jit/jit.h"
#include "runtime/os/host.h"
#include "tests/support/gpu.h"

enum { MAX_SUBJECTS = 256, MAX_THREADS = 16 };

typedef union allocation {
  union allocation *previous;
  max_align_t alignment;
} allocation;

// Criterion gives each test a process, and so its own copy of this.
static struct {
  const char *target;
  const nf_gpu *gpu; // null on the CPU
  subject *subjects[MAX_SUBJECTS];
  int subject_count;
  allocation *newest;
} test;

void run_on_target(const char *target, void (*body)(void)) {
  test.target = target;
  const nf_target *known = nf_spec_target(open_kernel("relu()")->spec);
  if (known->features & ~nf_host_features())
    cr_skip_test("this processor lacks %s; see docs/testing.md",
                 nf_features_name(known->features & ~nf_host_features()));
  if (known->architecture) setenv("NF_STANDIN_ARCH", text("%d", known->architecture), 1);
  if (known->device == NF_CUDA) test.gpu = need_gpu();
  body();
  for (int i = 0; i < test.subject_count; i++) {
    release(test.subjects[i]);
    nf_spec_close(test.subjects[i]->spec);
    free(test.subjects[i]);
  }
  scratch_release(NULL);
}

bool on_cuda(void) { return test.gpu != NULL; }
bool target_is_slow(void) { return test.gpu && test.gpu->simulated; }
int64_t scaled(int64_t extent) { return target_is_slow() ? extent / 16 : extent; }

// ---- Memory

void *scratch(int64_t count, size_t size) {
  allocation *made = calloc(1, sizeof *made + (size_t)count * size);
  if (!made) abort();
  made->previous = test.newest;
  test.newest = made;
  return made + 1;
}

void *scratch_mark(void) { return test.newest; }

void scratch_release(void *mark) {
  while (test.newest != mark) {
    allocation *previous = test.newest->previous;
    free(test.newest);
    test.newest = previous;
  }
}

const char *text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *made = scratch(length + 1, 1);
  va_start(arguments, format);
  vsnprintf(made, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return made;
}

// ---- Kernels

static subject *adopt(nf_spec *spec, const char *name, const char *description) {
  subject *k = calloc(1, sizeof *k);
  if (!k || test.subject_count == MAX_SUBJECTS) abort();
  test.subjects[test.subject_count++] = k;
  *k = (subject){.description = description, .note = "", .spec = spec, .threads = 1};
  nf_error error;
  if (nf_spec_kernel(spec, name, &k->kernel, &error)) cr_assert_fail("%s", error.message);
  k->signature = nf_kernel_signature(k->kernel);
  nf_kernel_defaults(k->kernel, k->scalars);
  return k;
}

static subject *open_body(const char *target, const char *body, const char *schedule) {
  nf_jit_options options = {.target = target, .schedule = schedule};
  nf_spec *spec;
  nf_error error;
  if (nf_spec_parse(&spec, text("kernel 'subject' { %s }", body),
                    NF_SOURCE_DIR "/tests/kernels/subject.lua", &options, &error))
    cr_assert_fail("%s: %s", body, error.message);
  return adopt(spec, NULL, text("{ %.200s } %s", body, schedule ? schedule : ""));
}

subject *open_scheduled(const char *body, const char *schedule) {
  return open_body(test.target, body, schedule);
}
subject *open_kernel(const char *body) { return open_body(test.target, body, NULL); }
subject *open_on_target(const char *target, const char *body) {
  return open_body(target, body, NULL);
}

subject *open_from_specs(const char *file, const char *name) {
  nf_jit_options options = {.target = test.target};
  nf_spec *spec;
  nf_error error;
  if (nf_spec_open(&spec, text(NF_SOURCE_DIR "/specs/%s", file), &options, &error))
    cr_assert_fail("%s", error.message);
  return adopt(spec, name, text("%s", name));
}

typedef struct {
  nf_kernel base;
  nf_kernel *specialising;
} general_kernel;

static nf_status find_general(nf_kernel *base, const nf_request *request, const nf_module **module,
                              nf_error *error) {
  nf_kernel *specialising = ((general_kernel *)base)->specialising;
  nf_request general = *request;
  general.variant.channels = 0;
  return specialising->find(specialising, &general, module, error);
}

subject *generalise(subject *k) {
  general_kernel *general = scratch(1, sizeof *general);
  *general = (general_kernel){{k->signature, find_general}, k->kernel};
  k->kernel = &general->base;
  k->description = text("general %s", k->description);
  return k;
}

const char *describe(const subject *k) {
  return text("%s at %" PRId64 "x%" PRId64 "x%" PRId64 " %s", k->description, k->extent[NF_SAMPLE],
              k->extent[NF_POSITION], nf_product(k->extent, NF_CHANNELS), k->note);
}

// ---- Plans

nf_status try_plan(subject *k, nf_direction direction, nf_plan *plan, nf_error *error) {
  nf_tensor_use uses[NF_MAX_SLOTS];
  nf_strides strides[NF_MAX_SLOTS];
  nf_problem problem = {.direction = direction,
                        .samples = k->extent[NF_SAMPLE],
                        .positions = k->extent[NF_POSITION],
                        .channels = nf_product(k->extent, NF_CHANNELS),
                        .threads = k->threads,
                        .grain = 2, // so that small problems are divided too
                        .tensors = uses,
                        .device = on_cuda() ? NF_CUDA : NF_CPU};
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const tensor *t = &k->tensors[slot];
    if (!t->flags && !t->strided) continue;
    strides[slot] = (nf_strides){t->stride[NF_SAMPLE], t->stride[NF_POSITION], t->stride[NF_MEMBER],
                                 t->stride[NF_GROUP]};
    uses[problem.tensor_count++] =
        (nf_tensor_use){k->signature->slots[slot].name, t->flags, t->strided ? &strides[slot] : 0};
  }
  return nf_plan_init(plan, k->kernel, &problem, error);
}

nf_plan plan_of(subject *k, nf_direction direction) {
  nf_plan plan;
  nf_error error;
  if (try_plan(k, direction, &plan, &error)) cr_assert_fail("%s: %s", describe(k), error.message);
  return plan;
}

// ---- Runs

typedef struct {
  nf_task *task;
  void *data;
  int index;
} job;

static void *do_job(void *data) {
  const job *j = data;
  j->task(j->data, j->index);
  return NULL;
}

// The last task starts first, to expose any reliance on their order.
static void on_own_threads(void *pool, int count, nf_task *task, void *data) {
  pthread_t threads[MAX_THREADS];
  job jobs[MAX_THREADS];
  if (count > ((subject *)pool)->threads || count > MAX_THREADS) abort();
  for (int i = 0; i < count; i++) {
    jobs[i] = (job){task, data, count - 1 - i};
    if (pthread_create(&threads[i], NULL, do_job, &jobs[i])) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void parallel_for(void *pool, int count, nf_task *task, void *data) {
  subject *k = pool;
  if (count > k->tasks) k->tasks = count;
  (k->driver == OPENMP ? nf_openmp_parallel_for : on_own_threads)(pool, count, task, data);
}

// As an engine of three threads would, whatever number the plan was made for.
static nf_status run_phases(const nf_plan *plan, const nf_arg *args, const nf_execution *execution,
                            nf_error *error) {
  nf_status status = NF_OK;
  for (int phase = 0; phase < nf_plan_phases(plan); phase++)
    for (int index = 2; index >= 0 && !status; index--)
      status = nf_run_phase(plan, args, execution, phase, index, 3, error);
  return status;
}

static nf_status run_on_cpu(subject *k, const nf_plan *plan, const nf_arg *args, nf_error *error) {
  size_t bytes = nf_plan_workspace_bytes(plan), total = bytes + WORKSPACE_MARGIN + WORKSPACE_MARGIN;
  unsigned char *memory = malloc(total);
  if (!memory) abort();
  memset(memory, 0xff, total);
  nf_execution execution = {memory + WORKSPACE_MARGIN, bytes, parallel_for, k};
  k->tasks = 1;
  nf_status status =
      (k->driver == PHASE_BY_PHASE ? run_phases : nf_run)(plan, args, &execution, error);
  int margins = 0xff;
  for (size_t i = 0; i < WORKSPACE_MARGIN; i++) margins &= memory[i] & memory[total - 1 - i];
  if (margins != 0xff) FAIL(k, "%s", "it wrote outside its workspace");
  free(memory);
  return status;
}

static void protect(const block *b, int access) {
  if (b->bytes && mprotect(b->start, b->bytes, access)) cr_assert_fail("mprotect failed");
}

nf_status try_run(subject *k, nf_direction direction, nf_error *error) {
  nf_plan plan = plan_of(k, direction);
  nf_arg args[NF_MAX_SLOTS];
  memcpy(args, k->scalars, sizeof args);
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    tensor *t = &k->tensors[slot];
    if (!t->slot) continue;
    bool written = nf_plan_writes(&plan, slot);
    if (written || nf_plan_reads(&plan, slot)) args[slot].out = t->data;
    bool overwritten = written && t->slot->role != NF_STATE && !t->flags && !t->shared;
    if (overwritten) fill(k, t->slot->name, NAN);
    if (!written) protect(&t->block, PROT_READ);
  }
  for (int slot = 0; slot < k->signature->slot_count; slot++)
    if (k->tensors[slot].shared && nf_plan_writes(&plan, slot))
      protect(&k->tensors[slot].block, PROT_READ | PROT_WRITE);
  nf_status status =
      on_cuda() ? run_on_gpu(test.gpu, k, &plan, args, error) : run_on_cpu(k, &plan, args, error);
  for (int i = 0; i < k->block_count; i++) protect(&k->blocks[i], PROT_READ | PROT_WRITE);
  return status;
}

void run(subject *k, nf_direction direction) {
  nf_error error;
  if (try_run(k, direction, &error)) cr_assert_fail("%s: %s", describe(k), error.message);
}

results run_both(subject *k) {
  results all = {0}, before = {0};
  const nf_slot *slots = k->signature->slots;
  for (int slot = 0; slot < k->signature->slot_count; slot++)
    if (slots[slot].role == NF_STATE) before.values[slot] = get(k, slots[slot].name);
  for (int direction = 0; direction <= k->signature->backward; direction++) {
    run(k, direction);
    nf_plan plan = plan_of(k, direction);
    for (int slot = 0; slot < k->signature->slot_count; slot++)
      if (nf_plan_writes(&plan, slot)) all.values[slot] = get(k, slots[slot].name);
  }
  for (int slot = 0; slot < k->signature->slot_count; slot++)
    if (before.values[slot]) set(k, slots[slot].name, before.values[slot]);
  return all;
}

// ---- Expectations

bool same_bits(const double *a, const double *b, int64_t count) {
  return memcmp((const void *)a, (const void *)b, (size_t)count * sizeof *a) == 0;
}

void expect_same_results(subject *k, const results *wanted) {
  void *mark = scratch_mark();
  results got = run_both(k);
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const double *a = got.values[slot], *b = wanted->values[slot];
    const tensor *t = &k->tensors[slot];
    if (!a != !b) FAIL(k, "only one run wrote %s", t->slot->name);
    if (!a || !b || same_bits(a, b, t->count)) continue;
    int64_t i = 0;
    while (same_bits(a + i, b + i, 1)) i++;
    FAIL(k, "%s[%" PRId64 "] was %a and is now %a", t->slot->name, i, b[i], a[i]);
  }
  scratch_release(mark);
}

void expect_values(subject *k, const char *name, const double *wanted, int64_t count,
                   double tolerance) {
  const double *got = get(k, name);
  for (int64_t i = 0, end = count_of(k, name); i < end; i++) {
    double right = wanted[i % count];
    if (isnan(right) ? isnan(got[i]) : got[i] == right || fabs(got[i] - right) <= tolerance)
      continue;
    FAIL(k, "%s[%" PRId64 "] is %.9g, not %.9g", name, i, got[i], right);
    return;
  }
}
