// Prints a hash of the bits that two.lua's kernel gives.
#include <inttypes.h>
#include <stdio.h>

#include "two.h"

enum { ROWS = 9, WIDTH = 1003 };

static uint16_t x[ROWS * WIDTH];
static float weight[WIDTH], y[ROWS * WIDTH];
static char workspace[1 << 20];

static nf_status run(nf_kernel *kernel) {
  nf_plan plan;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "gamma")].in = weight;
  args[nf_kernel_slot(kernel, "y")].out = y;
  nf_status status = nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, ROWS, 1, WIDTH}, NULL);
  return status ? status : nf_run(&plan, args, &(nf_execution){workspace, sizeof workspace}, NULL);
}

int main(void) {
  for (int i = 0; i < ROWS * WIDTH; i++) x[i] = (uint16_t)(0x3e00 + i * 37 % 701 + i % 3 * 0x8000);
  for (int i = 0; i < WIDTH; i++) weight[i] = (float)(i % 29 + 1) / 16;
  if (run(two_norm_kernel()) || y[1] == 0) return 1;
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof y; i++) hash = hash * 1000003 + ((const unsigned char *)y)[i];
  printf("%016" PRIx64 "\n", hash);
  return 0;
}
