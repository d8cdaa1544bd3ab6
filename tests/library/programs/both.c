// Uses two libraries from their very first call, in a process that ends if anything allocates.
#include <stdlib.h>
#include <unistd.h>

#include "one.h"
#include "two.h"

enum { WRONG = 1, ALLOCATED };

void *malloc(size_t size) { (void)size, _exit(ALLOCATED); }
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
void *calloc(size_t count, size_t size) { (void)count, (void)size, _exit(ALLOCATED); }
void *realloc(void *old, size_t size) { (void)old, (void)size, _exit(ALLOCATED); }
void *aligned_alloc(size_t unit, size_t size) { (void)unit, (void)size, _exit(ALLOCATED); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static bool near(float value, float wanted) {
  return value - wanted < 1e-4 && wanted - value < 1e-4;
}

int main(int count, char **words) {
  (void)words;
  if (count > 1) free(realpath("/", NULL)); // shows that the C library's own calls are caught

  static char workspace[1 << 20];
  nf_execution execution = {workspace, one_norm_backward_workspace_bytes(1, 1, 2, 1)};
  const float x[] = {1, 3}, grad_y[] = {1, 2};
  float y[2], mean, rstd, grad_beta[2], grad_x[2], beta[2] = {0};
  nf_error error;
  if (one_norm_forward(x, NULL, NULL, NULL, NULL, y, &mean, &rstd, 1, 1, 2, one_norm_default_eps, 1,
                       &(nf_execution){workspace, sizeof workspace}, &error) ||
      one_norm_backward(NULL, grad_y, x, NULL, NULL, beta, NULL, NULL, &mean, &rstd, grad_x, NULL,
                        NULL, grad_beta, 1, 1, 2, one_norm_default_eps, 1, &execution, &error) ||
      !near(y[1], 1) || grad_beta[1] != 2)
    return WRONG;

  const uint16_t ones[] = {0x3f80, 0x3f80};
  execution.workspace_bytes = sizeof workspace;
  if (two_norm_forward(ones, NULL, y, NULL, 1, 1, 2, 0, nf_available_threads(), &execution,
                       &error) ||
      !near(y[0], 0.841345f))
    return WRONG;

  // Nor does a refusal allocate, or the plan API.
  nf_plan plan;
  if (!two_norm_forward(NULL, NULL, y, NULL, 1, 1, 2, 0, 1, &execution, &error) ||
      nf_plan_init(&plan, one_norm_kernel(), &(nf_problem){NF_FORWARD, 4, 1, 8}, &error) ||
      nf_plan_init(&plan, two_norm_kernel(), &(nf_problem){NF_FORWARD, 4, 1, 8}, &error))
    return WRONG;
  return 0;
}
