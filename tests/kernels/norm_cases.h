// The plain norms that tests of a whole kind loop over. They share a width, and so their modules.
#ifndef TESTS_KERNELS_NORM_CASES_H
#define TESTS_KERNELS_NORM_CASES_H

#include "reference.h"

enum { NORM_WIDTH = 40, NORM_GROUPS = 4 }; // ten channels a group

typedef struct {
  const char *name;
  bool grouped;
  const char *layout, *dtype;
} norm_case;

// Every norm in both layouts in f32, and then a spread of them in 16 bits.
enum { F32_NORM_CASES = 16, NORM_CASES = 32 };
extern const norm_case norm_cases[NORM_CASES];

// Kernels with several reductions, pairs or blocks, for tests that hold one run against another.
enum { COMPOUND_WIDTH = 96, COMPOUND_CASES = 7 };
extern const char *const compound_cases[COMPOUND_CASES];

subject *open_norm(const norm_case *norm, const char *options);
const char *meaning_of(const norm_case *norm);
bool is_centred(const norm_case *norm);

// Sets gamma to 1 and beta to 0.
void make_neutral(subject *k);

// Sets x to `middle` plus and minus `radius` by turns, along positions and channels alike.
void fill_alternating(subject *k, double middle, double radius);

#endif
