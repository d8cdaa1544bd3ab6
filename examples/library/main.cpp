// A residual sum and an RMSNorm, through the typed function that model.lua gives.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "model.h"

int main() {
  const int64_t rows = 64, channels = 1024;
  const int threads = 1;
  std::vector<float> x(rows * channels), residual(x.size(), 2), weight(channels, 10), y(x.size());
  for (size_t i = 0; i < x.size(); i++) x[i] = i % 2 ? 5 : -1;

  std::vector<char> workspace(model_add_norm_forward_workspace_bytes(rows, 1, channels, threads));
  nf_execution execution = {};
  execution.workspace = workspace.data();
  execution.workspace_bytes = workspace.size();

  nf_error error;
  float *rstd = nullptr; // only a backward pass would want it
  if (model_add_norm_forward(x.data(), residual.data(), weight.data(), y.data(), rstd, rows, 1,
                             channels, model_add_norm_default_eps, threads, &execution, &error)) {
    std::fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
  }
  // The sums are 1, 7, 1, 7, ..., whose root mean square is 5.
  std::printf("y = %.3f, %.3f, ...\n", y[0], y[1]);
  bool right = std::fabs(y[0] - 2) < 1e-4f && std::fabs(y.back() - 14) < 1e-4f;
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
