// Calls the typed functions of steps.lua, and prints what they give or why they refuse.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "steps.h"

static char workspace[1 << 16];
static const nf_execution execution = {workspace, sizeof workspace};
static nf_error error;

static void show(const char *name, nf_status status, const float *values, int count) {
  printf("%s:%s%s", name, status ? " " : "", status ? error.message : "");
  for (int i = 0; i < count; i++) printf(" %g", isnan(values[i]) ? NAN : values[i]);
  printf("\n");
}

static void batch(void) {
  const float x[] = {1, 10, 3, 2};
  float y[4] = {0}, running[] = {4, 0, 1, 2}; // means, and then variances
  for (int samples = 2; samples >= 1; samples--) {
    nf_status status = steps_batch_forward(x, NULL, NULL, running, running + 2, y, NULL, NULL,
                                           samples, 1, 2, steps_batch_default_momentum,
                                           steps_batch_default_eps, 1, &execution, &error);
    show("batch", status, y, status ? 0 : 4);
    show("running", NF_OK, running, 4);
  }
}

static void rope(void) {
  const float x[12] = {1, 2, 3, 4, 5, 6}, cosines[] = {1, 0}, sines[] = {0, 1};
  const int64_t ids[] = {1, 2};
  float y[12] = {0};
  for (int channels = 6; channels >= 2; channels -= 4) {
    nf_status status =
        steps_rope_forward(x, cosines, sines, ids, y, 2, 1, channels, 2, 1, &execution, &error);
    show("rope", status, y, status ? 0 : 12);
  }
}

static void glu(void) {
  const float x[] = {2, -1, 3, 5}, grad_y[] = {10, 20};
  float y[2] = {0}, grad_x[4] = {0};
  show("glu", steps_glu_forward(x, y, 1, 1, 2, 1, &execution, &error), y, 2);
  show("grad_x", steps_glu_backward(grad_y, x, NULL, grad_x, 1, 1, 2, 1, &execution, &error),
       grad_x, 4);
}

static void fp4(void) {
  const float x[32] = {12, -1, 3, 8, [16] = -3};
  uint8_t y[16] = {0}, scales[512];
  memset(scales, 1, sizeof scales);
  nf_status status = steps_fp4_forward(x, scales, y, 1, 1, 32, 1, 1, &execution, &error);
  int padding = 0;
  for (int i = 2; i < 512; i++) padding |= scales[i];
  printf("fp4: status %d, scales %02x %02x, padding %d, y %02x %02x %02x\n", (int)status, scales[0],
         scales[1], padding, y[0], y[1], y[8]);
  show("fp4", steps_fp4_forward(x, scales, y, 1, 1, 24, 1, 1, &execution, &error), NULL, 0);
}

int main(void) {
  batch();
  rope();
  glu();
  fp4();
  return 0;
}
