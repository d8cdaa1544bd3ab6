// What nf_run adds to a call of the generated function, and a library's typed function to that.
#include <stdio.h>

#include "must.h"
#include "overhead.h"
#include "runtime/core/planned.h"
#include "runtime/tune/timing.h"

enum { WIDTH = 288 };

static _Alignas(64) float x[WIDTH], gamma[WIDTH], y[WIDTH];
static nf_arg args[NF_MAX_SLOTS];

static void directly(void *plan) {
  const nf_planned *planned = nf_planned_of(plan);
  planned->module->phases[0].run(&(nf_work){&planned->geometry, args, NULL, NULL, 0, 1, 1});
}

static void planned(void *plan) { nf_run(plan, args, NULL, NULL); }

static void typed(void *error) {
  must(overhead_norm_forward(x, gamma, y, NULL, 1, 1, WIDTH, overhead_norm_default_eps, 1, NULL,
                             error),
       error);
}

int main(void) {
  nf_kernel *kernel = overhead_norm_kernel();
  nf_plan plan;
  nf_error error;
  for (int i = 0; i < WIDTH; i++) x[i] = (float)(i % 7) - 3, gamma[i] = 1;
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "gamma")].in = gamma;
  args[nf_kernel_slot(kernel, "y")].out = y;
  must(nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, WIDTH}, &error), &error);
  must(nf_run(&plan, args, NULL, &error), &error);
  nf_contender contenders[] = {{directly, &plan}, {planned, &plan}, {typed, &error}};
  nf_race(contenders, 3, 0.5);
  printf(
      "RMSNorm of 1x%d: %.0f ns called directly, %.0f through nf_run, %.0f as a typed function\n",
      WIDTH, contenders[0].seconds * 1e9, contenders[1].seconds * 1e9, contenders[2].seconds * 1e9);
  return 0;
}
