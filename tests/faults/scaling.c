// See scaling.h.
#include "scaling.h"

#include "runtime/jit/jit.h"
#include "runtime/os/error.h"
#include "runtime/tune/tuner.h"

enum { MOST_ELEMENTS = SCALING_ROWS * 64 };

nf_problem scaling_problem(int64_t channels) {
  return (nf_problem){NF_FORWARD, SCALING_ROWS, 1, channels};
}

nf_status scaling_run_plan(const nf_kernel *kernel, const nf_plan *plan, int64_t channels,
                           const nf_execution *execution, nf_error *error) {
  float x[MOST_ELEMENTS], y[MOST_ELEMENTS];
  int count = SCALING_ROWS * (int)channels;
  for (int i = 0; i < count; i++) x[i] = (float)i, y[i] = -1;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "y")].out = y;
  nf_status status = nf_run(plan, args, execution, error);
  for (int i = 0; !status && i < count; i++)
    if (y[i] != 3.25F * (float)i) status = NF_REPORT(error, WRONG_VALUE, "y[%d] is %g", i, y[i]);
  return status;
}

nf_status scaling_run(nf_kernel *kernel, int64_t channels, nf_error *error) {
  nf_plan plan;
  nf_problem problem = scaling_problem(channels);
  nf_status status = nf_plan_init(&plan, kernel, &problem, error);
  return status ? status : scaling_run_plan(kernel, &plan, channels, NULL, error);
}

static double now(void *data) { return *(const double *)data; }

static double sample(void *data, const nf_built *built) {
  *(double *)data += 1e-4;
  return built->schedule.tile == 4 ? 1e-4 : 2e-4;
}

static bool until_recorded(void *data, double spent) {
  (void)spent;
  return !((const nf_tune_result *)data)->recorded;
}

nf_status scaling_tune(nf_kernel *kernel, int64_t channels, nf_tune_result *result,
                       nf_error *error) {
  nf_problem problem = scaling_problem(channels);
  nf_tune_options options = {.seconds = 0.1, .progress = until_recorded, .progress_data = result};
  return nf_tune_by(&(nf_clock){now, sample, &(double){0}}, kernel, &problem, &options, result,
                    error);
}
