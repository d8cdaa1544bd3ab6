// Libraries at run time, loaded beside the core and the JIT, whose bits they must give.
#include <dlfcn.h>
#include <normforge/jit.h>
#include <normforge/openmp.h>
#include <stdlib.h>

#include "generator/spec/spec.h"
#include "runtime/compile/identity.h"
#include "runtime/compile/records.h"
#include "runtime/core/library.h"
#include "runtime/core/planned.h"
#include "runtime/os/host.h"
#include "tests/cli/program.h"
#include "tests/support/gpu.h"

#define SUCCEEDS(call) cr_assert((call) == NF_OK, "%s: %s", #call, error.message)
#define ONE NF_LIBRARY_ONE "/libone.so"
#define ONE_SPEC NF_SOURCE_DIR "/tests/library/programs/one.lua"

enum { ROWS = 700, WIDTH = 203, THREADS = 3 };

// The slots of one.lua
enum { X, RESIDUAL, SUM, MEAN, RSTD, EPS, GAMMA, BETA, Y };
enum { GRAD_X = Y + 1, GRAD_RESIDUAL, GRAD_SUM, GRAD_GAMMA, GRAD_BETA, GRAD_Y, SLOTS };

// Programs are written against this order of parameters.
typedef const float *in;
typedef nf_status forward_call(in x, in residual, in gamma, in beta, float *sum, float *y,
                               float *mean, float *rstd, int64_t samples, int64_t positions,
                               int64_t channels, float eps, int threads,
                               const nf_execution *execution, nf_error *error);
typedef nf_status backward_call(in grad_sum, in grad_y, in x, in residual, in gamma, in beta,
                                in sum, in y, in mean, in rstd, float *grad_x, float *grad_residual,
                                float *grad_gamma, float *grad_beta, int64_t samples,
                                int64_t positions, int64_t channels, float eps, int threads,
                                const nf_execution *execution, nf_error *error);
typedef size_t workspace_call(int64_t samples, int64_t positions, int64_t channels, int threads);
typedef nf_kernel *kernel_call(void);

typedef float tensors[SLOTS][ROWS * WIDTH];
static tensors got, wanted;
static nf_error error;

TestSuite(running, .init = enter_folder, .fini = leave_folder);

typedef void any_function(void);
static any_function *function_of(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW);
  cr_assert(library, "%s", dlerror());
  union {
    void *address;
    any_function *function;
  } found = {dlsym(library, name)};
  cr_assert(found.address, "no %s in %s", name, path);
  return found.function;
}

static nf_kernel *kernel_of(const char *path, const char *name) {
  return ((kernel_call *)function_of(path, name))();
}

static void fill(tensors data) {
  for (int slot = 0; slot < SLOTS; slot++)
    for (int i = 0; i < ROWS * WIDTH; i++)
      data[slot][i] = (float)((i * 31 + slot * 17) % 997) / 331 - 1.25f;
}

static nf_status call_typed(nf_direction direction, uint64_t nulls) {
  float *t[SLOTS];
  for (int slot = 0; slot < SLOTS; slot++) t[slot] = nulls >> slot & 1 ? NULL : got[slot];
  const char *name =
      direction ? "one_norm_backward_workspace_bytes" : "one_norm_forward_workspace_bytes";
  size_t bytes = ((workspace_call *)function_of(ONE, name))(ROWS, 1, WIDTH, THREADS);
  nf_execution execution = {malloc(bytes + 1), bytes, nf_openmp_parallel_for};
  nf_status status = direction == NF_FORWARD
                         ? ((forward_call *)function_of(ONE, "one_norm_forward"))(
                               t[X], t[RESIDUAL], t[GAMMA], t[BETA], t[SUM], t[Y], t[MEAN], t[RSTD],
                               ROWS, 1, WIDTH, 1e-5f, THREADS, &execution, &error)
                         : ((backward_call *)function_of(ONE, "one_norm_backward"))(
                               t[GRAD_SUM], t[GRAD_Y], t[X], t[RESIDUAL], t[GAMMA], t[BETA], t[SUM],
                               t[Y], t[MEAN], t[RSTD], t[GRAD_X], t[GRAD_RESIDUAL], t[GRAD_GAMMA],
                               t[GRAD_BETA], ROWS, 1, WIDTH, 1e-5f, THREADS, &execution, &error);
  free(execution.workspace);
  return status;
}

static void call_planned(nf_kernel *kernel, nf_direction direction, uint64_t absent) {
  nf_tensor_use uses[SLOTS];
  nf_problem problem = {direction, ROWS, 1, WIDTH, 1, uses};
  nf_arg args[SLOTS];
  nf_kernel_defaults(kernel, args);
  for (int slot = 0; slot < SLOTS; slot++) {
    if (absent >> slot & 1)
      uses[problem.tensor_count++] =
          (nf_tensor_use){kernel->signature->slots[slot].name, NF_ABSENT};
    else if (slot != EPS)
      args[slot].out = wanted[slot];
  }
  nf_plan plan;
  static char workspace[1 << 22];
  SUCCEEDS(nf_plan_init(&plan, kernel, &problem, &error));
  SUCCEEDS(nf_run(&plan, args, &(nf_execution){workspace, sizeof workspace}, &error));
}

static bool same_bytes(const void *a, const void *b, size_t size) { return !memcmp(a, b, size); }

Test(running, typed_calls_give_the_bits_of_the_jit) {
  // What the JIT is told is absent, and what else the typed backward call is not given.
  static const uint64_t cases[][2] = {
      {0, 0},
      {0, 1 << X | 1 << RESIDUAL | 1 << Y},
      {1 << SUM | 1 << GRAD_SUM | 1 << GRAD_GAMMA, 0},
      {1 << RESIDUAL | 1 << GRAD_RESIDUAL | 1 << GRAD_X, 0},
      {1 << GAMMA | 1 << GRAD_GAMMA, 0},
      {1 << GAMMA | 1 << GRAD_GAMMA | 1 << BETA | 1 << GRAD_BETA, 0},
  };
  nf_spec *spec;
  SUCCEEDS(nf_spec_open(&spec, ONE_SPEC, NULL, &error));
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    fill(got), fill(wanted);
    for (nf_direction direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
      call_planned(nf_spec_kernel_at(spec, 0), direction, cases[i][0]);
      SUCCEEDS(call_typed(direction, cases[i][0] | (direction ? cases[i][1] : 0)));
    }
    for (int slot = 0; slot < SLOTS; slot++)
      cr_expect(same_bytes(got[slot], wanted[slot], sizeof got[slot]), "case %zu, slot %d", i,
                slot);
  }
  nf_spec_close(spec);
}

// Each width comes in turn with and without a weight, and there are more of them than plans are
// kept.
static void call_many_widths(void *wrong, int task) {
  enum { WIDTHS = 150 };
  forward_call *forward = (forward_call *)function_of(ONE, "one_norm_forward");
  float x[2 * WIDTHS], zeros[2 * WIDTHS] = {0}, gamma[2 * WIDTHS], y[2 * WIDTHS + 1];
  for (int i = 0; i < 2 * WIDTHS; i++) x[i] = i % 2 ? 1 : -1, gamma[i] = 3;
  char workspace[1 << 14];
  for (int call = 0; call < 40 * WIDTHS; call++) {
    int width = 2 * (1 + (call / 4 + task) % WIDTHS), weighted = call % 2;
    y[width - 1] = y[width] = 0;
    nf_status status = forward(x, zeros, weighted ? gamma : NULL, NULL, NULL, y, NULL, NULL, 1, 1,
                               width, 0, 1, &(nf_execution){workspace, sizeof workspace}, NULL);
    ((int *)wrong)[task] += status || y[width - 1] != (weighted ? 3.0f : 1.0f) || y[width] != 0;
  }
}

Test(running, a_remembered_plan_serves_only_its_own_call) {
  int wrong[THREADS] = {0};
  nf_openmp_parallel_for(NULL, THREADS, call_many_widths, wrong);
  for (int task = 0; task < THREADS; task++) cr_expect_eq(wrong[task], 0);
}

Test(running, a_wrong_call_is_refused) {
  cr_expect_eq(call_typed(NF_FORWARD, 1 << X), NF_ERROR_ARGUMENT);
  expect_part(error.message, "'x' is null");
  cr_expect_eq(call_typed(NF_BACKWARD, 1 << SUM | 1 << RESIDUAL), NF_ERROR_ARGUMENT);
  expect_part(error.message, "'residual' is null");
  cr_expect_eq(
      ((workspace_call *)function_of(ONE, "one_norm_backward_workspace_bytes"))(-1, 1, 8, 1), 0);
  cr_expect_eq(((forward_call *)function_of(ONE, "one_norm_forward"))(
                   got[X], NULL, NULL, NULL, NULL, got[Y], NULL, NULL, 1, 1, 8, 0, 1,
                   &(nf_execution){.stream = got}, &error),
               NF_ERROR_ARGUMENT);
  expect_part(error.message, "has a stream");
  nf_plan plan;
  nf_problem on_gpu = {NF_FORWARD, 1, 1, 8, .device = NF_CUDA};
  cr_expect_eq(nf_plan_init(&plan, kernel_of(ONE, "one_norm_kernel"), &on_gpu, &error),
               NF_ERROR_UNSUPPORTED);
  expect_part(error.message, "scalar, and has no code for a GPU");
}

static const nf_module *module_for(nf_kernel *kernel, nf_problem problem) {
  nf_plan plan;
  SUCCEEDS(nf_plan_init(&plan, kernel, &problem, &error));
  return nf_planned_of(&plan)->module;
}

Test(running, the_best_target_that_the_processor_has_is_chosen) {
  nf_arena *arena = nf_arena_new();
  nf_kernel *kernel = kernel_of(ONE, "one_norm_kernel");
  cr_expect_eq(module_for(kernel, (nf_problem){NF_FORWARD, 4, 1, 8})->features,
               nf_target_named(arena, "native", nf_host_features())->features);
  nf_arena_free(arena);

  // A processor that lacks a feature is stood in for by keys that ask for one that none has.
  nf_library_kernel copy = *(const nf_library_kernel *)kernel;
  nf_library_module modules[64] = {0};
  for (int i = 0; i < 63 && copy.modules[i].module; i++) {
    modules[i] = copy.modules[i];
    if (modules[i].key.features) modules[i].key.features |= 1U << 30;
  }
  copy.modules = modules;
  copy.base.find = nf_library_find;
  cr_expect_eq(module_for(&copy.base, (nf_problem){NF_BACKWARD, 4, 1, 8})->features, 0);
}

static void write_record(nf_arena *arena, void *model) {
  nf_cache cache;
  nf_cache_init(&cache, NULL);
  nf_record record = {"scalar", {NF_FORWARD, 32}, {nf_bucket_of(100), 2, model}, "tile=7", 2, 1};
  SUCCEEDS(nf_write_record(&cache, nf_identity_of(arena, nf_read_spec_file(arena, "s.lua")),
                           &record, &error));
}

Test(running, a_tuned_schedule_serves_the_problems_that_it_was_measured_for) {
  setenv("NORMFORGE_CACHE", "cache", 1);
  write_text("s.lua", "kernel 'k' { rms_norm() }");
  char model[96];
  nf_host_name(model, sizeof model);
  nf_arena *arena = nf_arena_new();
  cr_assert(nf_protect(arena, write_record, model), "%s", nf_failure(arena));
  nf_arena_free(arena);
  expect_exit(0, "$NF build s.lua -o . --target scalar");
  nf_kernel *kernel = kernel_of("./libs.so", "s_k_kernel");
  cr_expect_eq(module_for(kernel, (nf_problem){NF_FORWARD, 100, 1, 32, 2})->partition.tile, 7);
  const nf_module *other_rows = module_for(kernel, (nf_problem){NF_FORWARD, 5000, 1, 32, 2});
  cr_expect(other_rows->partition.tile != 7 && other_rows->variant.channels == 32);
  cr_expect_eq(module_for(kernel, (nf_problem){NF_FORWARD, 100, 1, 32, 1}), other_rows);
  cr_expect_eq(module_for(kernel, (nf_problem){NF_FORWARD, 100, 1, 33, 2})->variant.channels, 0);
}

// Both directions, on a few rows.
static void run_on_gpu(const nf_driver *driver, nf_kernel *kernel, tensors data) {
  enum { FEW = 5, BYTES = sizeof(float) * FEW * WIDTH, WORKSPACE = 1 << 20 };
  union {
    nf_cu_pointer device;
    void *pointer;
  } memory[SLOTS];
  nf_arg args[SLOTS];
  nf_kernel_defaults(kernel, args);
  fill(data);
  for (int slot = 0; slot < SLOTS; slot++) {
    cr_assert(!driver->MemAlloc(&memory[slot].device, slot == EPS ? WORKSPACE : BYTES) &&
              !driver->MemcpyHtoD(memory[slot].device, data[slot], BYTES));
    if (slot != EPS) args[slot].out = memory[slot].pointer;
  }
  for (nf_direction direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
    nf_plan plan;
    SUCCEEDS(nf_plan_init(&plan, kernel, &(nf_problem){direction, FEW, 1, WIDTH, .device = NF_CUDA},
                          &error));
    SUCCEEDS(nf_run(&plan, args, &(nf_execution){memory[EPS].pointer, WORKSPACE}, &error));
  }
  for (int slot = 0; slot < SLOTS; slot++)
    cr_assert(slot == EPS || !driver->MemcpyDtoH(data[slot], memory[slot].device, BYTES));
}

Test(on_a_gpu, embedded_code_gives_the_bits_of_the_jit, .fini = leave_folder) {
  const nf_gpu *gpu = need_gpu();
  enter_folder(); // only now, since a skipped test is not torn down
  expect_exit(0, "$NF build " ONE_SPEC " -o . --target sm_75 --shape 5x203");
  nf_kernel *kernel = kernel_of("./libone.so", "one_norm_kernel");
  cr_assert(!gpu->driver->CtxPushCurrent(gpu->context));
  nf_spec *spec;
  SUCCEEDS(nf_spec_open(&spec, ONE_SPEC, &(nf_jit_options){.target = "sm_75"}, &error));
  run_on_gpu(gpu->driver, kernel, got);
  run_on_gpu(gpu->driver, nf_spec_kernel_at(spec, 0), wanted);
  cr_expect(same_bytes(got, wanted, sizeof got));
  nf_spec_close(spec);

  nf_plan plan;
  cr_expect_eq(nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, 8}, &error),
               NF_ERROR_UNSUPPORTED);
  expect_part(error.message, "built for sm_75");
  nf_problem far = {NF_FORWARD, 1, 1, 8, .device = NF_CUDA, .device_index = NF_LIBRARY_GPUS};
  cr_expect_eq(nf_plan_init(&plan, kernel, &far, &error), NF_ERROR_ARGUMENT);
}
