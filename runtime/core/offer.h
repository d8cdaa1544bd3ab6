// What a stored module is good for. Libraries and packs keep one of these for each of their
// modules, and the core chooses among them.
#ifndef NF_CORE_OFFER_H
#define NF_CORE_OFFER_H

#include <normforge/abi.h>

// The problems that a schedule was measured for. All zero: it is the default schedule.
typedef struct {
  int64_t rows;      // the top of a bucket: see nf_bucket_of
  int32_t threads;   // 1 for a GPU
  const char *model; // of the processor or the GPU
} nf_tuning;

typedef struct {
  nf_variant variant;   // its device_index is unused
  uint32_t features;    // NF_CPU_* that its code needs
  int32_t architecture; // CUDA: 90 for sm_90
  nf_tuning tuning;
} nf_offer;

// Row counts share a schedule up to each power of four.
static inline int64_t nf_bucket_of(int64_t rows) {
  int64_t top = 4;
  while (top < rows && top < INT64_C(1) << 60) top *= 4;
  return top;
}

#endif
