// Random specs and shapes. The same seed gives the same ones under every compiler, so no
// expression may roll twice where C leaves the order open.
#ifndef NF_TESTS_PROPERTY_DRAW_H
#define NF_TESTS_PROPERTY_DRAW_H

#include "runtime/tune/trial.h"

typedef struct {
  uint64_t state;
} dice;

int64_t roll(dice *d, int64_t low, int64_t high); // both ends included
bool one_in(dice *d, int n);

#define COUNT(list) ((int)(sizeof(list) / sizeof *(list)))
#define PICK(d, list) ((list)[roll(d, 0, COUNT(list) - 1)])

typedef struct {
  char text[4096];
  int64_t groups, channels;
  int64_t least_members, least_positions; // with fewer, the kernel computes 0 / 0
  int64_t multiple;                       // of the members, for pairs or blocks
  bool several_rows;                      // it has a batch_norm, which refuses just one
  bool any_width;                         // the spec leaves `channels` out
  bool wide_rows; // widths reach those at which a CUDA block changes its way
} drawn_spec;

drawn_spec draw_spec(dice *d, nf_device device);
int64_t draw_width(dice *d, const drawn_spec *spec);

typedef enum {
  SHAPE_TINY,
  SHAPE_RAGGED,
  SHAPE_ONE_POSITION,
  SHAPE_EMPTY,
  SHAPE_SEVERAL_TILES,
  SHAPE_SEVERAL_CHUNKS,
  SHAPE_KINDS
} shape_kind;

// Sets samples and positions for options->channels, to about `most_elements` at most.
void draw_shape(dice *d, shape_kind kind, int64_t most_elements, nf_trial_options *options);

#endif
