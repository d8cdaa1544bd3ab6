// The statistics of many groups at once, for when none needs a frame. Include it after
// nf_moments.h, whose bits it gives.
#ifndef NF_MANY_MOMENTS_H
#define NF_MANY_MOMENTS_H

// Any of these may be null.
typedef struct {
  float *mean, *rstd, *unit, *scaled_mean, *scaled_rstd, *variance, *deviation;
} nf_statistics_at;

// No branch depends on the data, so that a compiler makes vector code of a fixed number of groups.
NF_INLINE int64_t nf_conclude_one(nf_statistics_at to, int64_t at, nf_sums sums, int64_t divisor,
                                  float eps) {
  double offset = sums.sum * nf_reciprocal(sums.count);
  double spread = (sums.squares - sums.sum * offset) * nf_reciprocal(divisor);
  double mean = 0 + offset, deviation = nf_sqrt(spread + eps), rstd = 1 / deviation;
  if (to.mean) to.mean[at] = (float)mean;
  if (to.rstd) to.rstd[at] = (float)rstd;
  if (to.unit) to.unit[at] = 1;
  if (to.scaled_mean) to.scaled_mean[at] = (float)mean;
  if (to.scaled_rstd) to.scaled_rstd[at] = (float)rstd;
  if (to.variance) to.variance[at] = (float)spread;
  if (to.deviation) to.deviation[at] = (float)deviation;
  return (sums.squares >= NF_SMALLEST_SPREAD * (double)sums.count) & !nf_off_centre(sums) &
         (rstd >= 0x1p-100) & (rstd <= 0x1p100);
}

// For `groups` groups of `count` terms, of which there are never more than `most`. `sums` is null
// if no mean is taken. Unless it returns true, what it wrote is worthless.
NF_INLINE int nf_conclude_plainly(nf_statistics_at to, const double *sums, const double *squares,
                                  int64_t groups, int64_t most, int64_t count, int64_t divisor,
                                  float eps) {
  enum { AT_ONCE = 8 };
  int64_t plain = 1, whole = most < AT_ONCE ? 0 : groups & -AT_ONCE;
  for (int64_t i = 0; i < whole; i++)
    plain &= nf_conclude_one(to, i, (nf_sums){count, sums ? sums[i] : 0, squares[i]}, divisor, eps);
  for (int64_t i = whole; i < groups; i++)
    plain &= nf_conclude_one(to, i, (nf_sums){count, sums ? sums[i] : 0, squares[i]}, divisor, eps);
  return (int)plain;
}

#endif
