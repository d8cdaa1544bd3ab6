// From sums to mean and rstd, accurately for any finite input. Include it after nf_kernel.h or
// nf_block.h.
//
// A kernel first sums values and their squares as they are, which is all that ordinary data needs.
// If the squares overflow or underflow, or the mean is large enough to cancel much of them, it sums
// value * unit - centre instead, in a frame that nf_reframe chooses. The choice for one group
// depends on nothing but that group, and a settled frame stays as it is.
#ifndef NF_MOMENTS_H
#define NF_MOMENTS_H

// Enough to rescale, centre and rescale again.
enum { NF_MAX_ATTEMPTS = 6 };

// Below this, a mean square has lost digits to underflow, and eps does not hide the loss.
#define NF_SMALLEST_SPREAD 0x1p-100

// Of the terms in some frame.
typedef struct {
  int64_t count;
  double sum, squares;
} nf_sums;

// Of value - pivot. In f64 these have range and digits to spare.
typedef struct {
  double count, pivot, sum, squares;
} nf_moments;

typedef struct {
  float mean, rstd, unit, scaled_mean, scaled_rstd, variance, deviation;
} nf_statistics;

NF_INLINE double nf_magnitude(double a) { return a < 0 ? -a : a; }
NF_INLINE int nf_overflowed(nf_sums sums) { return !(sums.squares < NF_INFINITY); }

NF_INLINE int nf_underflowed(nf_sums sums, float eps) {
  double least = NF_SMALLEST_SPREAD * (double)sums.count;
  return sums.squares < least && nf_magnitude(eps) < NF_SMALLEST_SPREAD;
}

// The mean accounts for more than a third of the squares.
NF_INLINE int nf_off_centre(nf_sums sums) {
  return 3 * sums.sum * sums.sum > sums.squares * (double)sums.count;
}

NF_OUTLINE int nf_choose_frame(float *unit, float *centre, nf_sums sums, float eps) {
  float old = centre ? *centre : 0;
  if (nf_overflowed(sums)) {
    if (*unit != 1) return 0; // the values themselves are not finite
    *unit = 0x1p-80f;
  } else if (*unit == 1 && nf_underflowed(sums, eps) && nf_magnitude(old) < 0x1p-20) {
    *unit = 0x1p90f;
  } else {
    // Within a few last places of the centre, differences and their squares are exact.
    double offset = sums.sum / (double)sums.count;
    if (!centre || !nf_off_centre(sums) || nf_magnitude(offset) <= 0x1p-21 * nf_magnitude(old))
      return 0;
    *centre = (float)(old + offset);
    return 1;
  }
  if (centre) *centre = old * *unit;
  return 1;
}

// Whether to sum again, in the frame that this leaves. `centre` is null if no mean is taken.
NF_INLINE int nf_reframe(float *unit, float *centre, nf_sums sums, float eps, int attempt) {
  if (attempt == 0) {
    *unit = 1;
    if (centre) *centre = 0;
  }
  int doubtful =
      nf_overflowed(sums) || nf_underflowed(sums, eps) || (centre && nf_off_centre(sums));
  return NF_UNLIKELY(doubtful) && attempt < NF_MAX_ATTEMPTS &&
         nf_choose_frame(unit, centre, sums, eps);
}

NF_INLINE nf_moments nf_moments_of(nf_sums sums, float unit, float centre) {
  nf_moments moments = {(double)sums.count, centre, sums.sum, sums.squares};
  if (!NF_UNLIKELY(unit != 1)) return moments;
  double back = 1 / (double)unit;
  const nf_moments rescaled = {moments.count, centre * back, sums.sum * back,
                               sums.squares * back * back};
  return rescaled;
}

NF_INLINE void nf_merge(nf_moments *total, nf_moments part) {
  if (total->count == 0) total->pivot = part.pivot;
  double shift = part.pivot - total->pivot, moved = part.count * shift;
  total->count += part.count;
  total->sum += part.sum + moved;
  total->squares += part.squares + (2 * part.sum + moved) * shift;
}

// The spread is the sum of squares about the mean, over `divisor`. An empty group has none.
NF_INLINE nf_statistics nf_statistics_of(nf_moments moments, int64_t divisor, float eps) {
  double offset = 0, spread = 0;
  if (moments.count > 0) {
    offset = moments.sum * (1 / moments.count);
    spread = (moments.squares - moments.sum * offset) * nf_reciprocal(divisor);
  }
  if (spread < 0) spread = 0;
  double mean = moments.pivot + offset, deviation = nf_sqrt(spread + eps), rstd = 1 / deviation;
  nf_statistics found = {(float)mean,   (float)rstd,     1, (float)mean, (float)rstd,
                         (float)spread, (float)deviation};
  if (!NF_UNLIKELY(rstd < 0x1p-100 || rstd > 0x1p100)) return found;
  double unit = rstd < 1 ? 0x1p-32 : 0x1p64;
  found.unit = (float)unit;
  found.scaled_mean = (float)(mean * unit);
  found.scaled_rstd = (float)(rstd / unit);
  return found;
}

#endif
