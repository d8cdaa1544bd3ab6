// A residual sum and an RMSNorm from a pack: the file named on the command line, or else those of
// $NORMFORGE_PACK. No compiler is needed.
#include <math.h>
#include <normforge/pack.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 64, CHANNELS = 1024 };

static float x[ROWS][CHANNELS], residual[ROWS][CHANNELS], weight[CHANNELS], y[ROWS][CHANNELS];

static nf_status add_norm(nf_pack *pack, nf_error *error) {
  nf_kernel *kernel;
  nf_plan plan;
  nf_problem problem = {.samples = ROWS, .positions = 1, .channels = CHANNELS};
  nf_status status = nf_pack_kernel(pack, "add_norm", &kernel, error);
  if (!status) status = nf_plan_init(&plan, kernel, &problem, error);
  if (status) return status;

  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "residual")].in = residual;
  args[nf_kernel_slot(kernel, "gamma")].in = weight;
  args[nf_kernel_slot(kernel, "y")].out = y;
  size_t bytes = nf_plan_workspace_bytes(&plan);
  nf_execution execution = {bytes ? malloc(bytes) : NULL, bytes};
  status = nf_run(&plan, args, &execution, error);
  free(execution.workspace);
  return status;
}

int main(int count, char **words) {
  for (int channel = 0; channel < CHANNELS; channel++) {
    weight[channel] = 10;
    for (int row = 0; row < ROWS; row++) {
      x[row][channel] = channel % 2 ? 5 : -1;
      residual[row][channel] = 2;
    }
  }

  nf_pack *pack = NULL;
  nf_error error;
  nf_status status = nf_pack_open(&pack, count > 1 ? words[1] : NULL, &error);
  if (!status) status = add_norm(pack, &error);
  nf_pack_close(pack);
  if (status) {
    fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
  }
  // The sums are 1, 7, 1, 7, ..., whose root mean square is 5.
  const float *last = y[ROWS - 1];
  printf("y = %.3f, %.3f, ...\n", last[0], last[1]);
  return fabsf(last[0] - 2) < 1e-4f && fabsf(last[1] - 14) < 1e-4f ? EXIT_SUCCESS : EXIT_FAILURE;
}
