// The statistics of ordinary data, in f32. Include it after nf_moments.h, whose way in f64 takes
// over wherever these return false.
#ifndef NF_STATISTICS_H
#define NF_STATISTICS_H

// Where no mean is taken. Fails if the squares have overflowed, or underflowed by more than eps
// hides.
NF_INLINE bool nf_try_statistics(nf_statistics *statistics, float squares, int64_t divisor,
                                 float eps) {
  const float spread = v_fma(squares, 1 / (float)divisor, eps);
  float rstd;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(rstd) : "f"(spread));
  *statistics = {0, rstd, 1, 0, rstd, squares * (1 / (float)divisor), spread * rstd};
  return spread >= 2 * (float)NF_SMALLEST_SPREAD && spread < NF_INFINITY;
}

// Fails too unless the mean accounts for less than a third of the squares, or is 0 as in padding.
NF_INLINE bool nf_try_statistics(nf_statistics *statistics, int64_t count, float sum, float squares,
                                 int64_t divisor, float eps) {
  const float mean = sum * (1 / (float)count);
  const bool in_range = nf_try_statistics(statistics, v_fnma(sum, mean, squares), divisor, eps);
  statistics->mean = statistics->scaled_mean = mean;
  return in_range & ((3 * sum * mean < squares) | (sum == 0));
}

#endif
