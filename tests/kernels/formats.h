// The storage formats as their standards define them, sharing nothing with the product's.
#ifndef TESTS_KERNELS_FORMATS_H
#define TESTS_KERNELS_FORMATS_H

#include <normforge/abi.h>

// The distance between the format's values around `value`.
double last_place(nf_dtype dtype, double value);

// To nearest, ties to even. Too large a value becomes infinite or, with no infinity, the largest.
double round_to(nf_dtype dtype, double value);

// An element of f4 is a byte of two values, which these take as a number from 0 to 255.
double decode(nf_dtype dtype, const void *element);
void encode(nf_dtype dtype, void *element, double value);

#endif
