// A kernel with small tensors on a GPU, reached through the public interface. Criterion gives each
// test a process of its own, so the state here belongs to one test.
#ifndef TESTS_CUDA_FIXTURE_H
#define TESTS_CUDA_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>

#include "runtime/tune/trial.h"
#include "tests/support/gpu.h"

enum { ROWS = 6, WIDTH = 96, ELEMENTS = ROWS * WIDTH };

// Its backward pass needs a workspace, and a second launch.
#define NORM "kernel 'k' { backward = true, layer_norm() }"

extern const nf_gpu *gpu;
extern const nf_driver *driver;
extern nf_jit_options options; // for open_spec
extern nf_problem problem;     // forward, on GPU 0, until a test changes it
extern nf_spec *spec;
extern nf_kernel *kernel;
extern nf_error error;

// What open_tensors makes. `args` and `execution` point to the trial's device copies.
extern nf_trial *trial;
extern nf_arg args[NF_MAX_SLOTS];
extern nf_execution execution;

// Sets `gpu` and `driver`, and leaves no context current.
void open_gpu(void);
void skip_without_second_gpu(void);
void make_current(int index);
nf_cu_context current_context(void);

// The table through which the runtime calls the driver, for a test to put its own functions in.
nf_driver *driver_table(void);

// Closes the spec before it.
void open_spec(const char *text);
void close_all(void);

// A trial of `problem`'s shape on its GPU, with the inputs uploaded.
void open_tensors(void);

// Downloads what a run wrote, and holds it against the evaluator.
void expect_right_values(nf_direction direction);

int slot(const char *name);
nf_cu_stream new_stream(void);

#define SUCCEEDS(call) cr_assert((call) == NF_OK, "%s: %s", #call, error.message)
#define DRIVER(call) expect_driver_success(driver->call, #call)
void expect_driver_success(int result, const char *call);

void expect_failure(nf_status status, nf_status wanted, const char *words);
void expect_no_plan(nf_status wanted, const char *words);

#endif
