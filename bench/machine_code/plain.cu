// A row norm as it is written by hand, with no guard against overflow, cancellation or misalignment,
// for dense rows of a known width. It is the bar for instruction counts, and is never run.
//
// Define BYTES (2 for bf16, or 4), CHANNELS, X and Y (the block), CENTRED and RESIDUAL.
enum { WIDTH = 16 / BYTES, ITEMS = (CHANNELS / WIDTH + X - 1) / X, WARPS = (X + 31) / 32 };

struct alignas(16) vector {
  unsigned word[4];
  __device__ float operator[](int lane) const {
    if (BYTES == 4) return __uint_as_float(word[lane]);
    return __uint_as_float(lane % 2 ? word[lane / 2] & 0xffff0000 : word[lane / 2] << 16);
  }
};

__device__ vector narrowed(const float (&lanes)[WIDTH]) {
  vector a;
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (BYTES == 4)
      a.word[i] = __float_as_uint(lanes[i]);
    else
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;"
          : "=r"(a.word[i])
          : "f"(lanes[2 * i % WIDTH]), "f"(lanes[(2 * i + 1) % WIDTH]));
  return a;
}

#define EACH_ITEM                                                                                  \
  _Pragma("unroll") for (int item = 0, at = threadIdx.x; item < ITEMS; item++, at += X)            \
      if (item < ITEMS - 1 || ITEMS * X * WIDTH == CHANNELS || at < CHANNELS / WIDTH)
#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++)

extern "C" __global__ void plain(const vector *x, const vector *residual, const vector *gamma,
                                 const vector *beta, vector *y, vector *total, float *means,
                                 float *rstds, int rows, float eps) {
  const int row = blockIdx.x * Y + (Y > 1 ? threadIdx.y : 0);
  if (Y > 1 && row >= rows) return;
  const long long start = (long long)row * (CHANNELS / WIDTH);
  vector held[ITEMS], added[ITEMS];
  EACH_ITEM {
    held[item] = x[start + at];
    if (RESIDUAL) added[item] = residual[start + at];
  }
  float sum = 0, squares = 0;
  EACH_ITEM {
    if (RESIDUAL) {
      float lanes[WIDTH];
      EACH_LANE lanes[lane] = held[item][lane] + added[item][lane];
      total[start + at] = held[item] = narrowed(lanes);
    }
    EACH_LANE sum += held[item][lane], squares += held[item][lane] * held[item][lane];
  }
#pragma unroll
  for (int apart = 1; apart < X && apart < 32; apart *= 2) {
    if (CENTRED) sum += __shfl_xor_sync(~0u, sum, apart);
    squares += __shfl_xor_sync(~0u, squares, apart);
  }
  if (WARPS > 1) {
    __shared__ __align__(16) float sums[2][WARPS];
    if (threadIdx.x % 32 == 0) sums[0][threadIdx.x / 32] = squares;
    if (threadIdx.x % 32 == 0 && CENTRED) sums[1][threadIdx.x / 32] = sum;
    __syncthreads();
    squares = sums[0][0], sum = sums[1][0];
#pragma unroll
    for (int warp = 1; warp < WARPS; warp++) squares += sums[0][warp], sum += sums[1][warp];
  }
  const float mean = CENTRED ? sum * (1.0f / CHANNELS) : 0;
  const float rstd = rsqrtf(squares * (1.0f / CHANNELS) - mean * mean + eps);
  EACH_ITEM {
    const vector scale = gamma[at], shift = CENTRED ? beta[at] : vector{};
    float lanes[WIDTH];
    EACH_LANE lanes[lane] = CENTRED ? (held[item][lane] - mean) * rstd * scale[lane] + shift[lane]
                                    : held[item][lane] * rstd * scale[lane];
    y[start + at] = narrowed(lanes);
  }
  if (threadIdx.x == 0) rstds[row] = rstd;
  if (threadIdx.x == 0 && CENTRED) means[row] = mean;
}
