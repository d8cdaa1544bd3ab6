// The storage formats, described by their parameters, with exact conversions to and from f64.
#ifndef NF_GENERATOR_GRAPH_DTYPE_H
#define NF_GENERATOR_GRAPH_DTYPE_H

#include <stdbool.h>

#include <normforge/abi.h>

const char *nf_dtype_name(nf_dtype dtype);
const char *nf_dtype_c_type(nf_dtype dtype); // of an element, in generated code
bool nf_dtype_named(const char *name, nf_dtype *dtype);

static inline bool nf_is_index_dtype(nf_dtype dtype) { return dtype == NF_I32 || dtype == NF_I64; }

// To nearest even. The formats that have no infinity saturate, and those with no NaN give 0 for it.
double nf_dtype_round(nf_dtype dtype, double value);

// The part of nf_dtype_read for the less usual formats. For f4e2m1, `index` counts values.
double nf_dtype_read_narrow(nf_dtype dtype, const void *tensor, int64_t index);

static inline double nf_dtype_read(nf_dtype dtype, const void *tensor, int64_t index) {
  if (dtype == NF_F32) return ((const float *)tensor)[index];
  if (dtype != NF_BF16) return nf_dtype_read_narrow(dtype, tensor, index);
  union {
    uint32_t bits;
    float value;
  } widened = {(uint32_t)((const uint16_t *)tensor)[index] << 16};
  return widened.value;
}

// For the formats that an input may have.
void nf_dtype_write(nf_dtype dtype, void *tensor, int64_t index, double value);

#endif
