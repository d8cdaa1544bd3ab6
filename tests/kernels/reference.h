// An f64 reference for chains of steps, with the contract's error bounds. It shares nothing with
// the generator: a test states what its spec should mean, as words separated by spaces.
//
//   add:T  times:T  times1p:T   x + T, x * T, x * (1 + T); nothing if tensor T is absent
//   layer_norm, rms_norm, ...   the norm without its affine part
//   relu, gelu, ...             an activation
//   gate:A  rounded_gate:A      x * A(gate), and with A(gate) rounded to x's dtype
//   dropout:P  drop_path:P      with the probability in scalar P
//   clamp                       to the scalars low and high
//   round  output:T             round to x's dtype; store in T, and go on from what was stored
//   round_params                from here on, round each tensor to x's dtype before using it
#ifndef TESTS_KERNELS_REFERENCE_H
#define TESTS_KERNELS_REFERENCE_H

#include "fixture.h"

// Runs forward, and holds all that it wrote to rule 2.
void expect_forward(subject *k, const char *meaning);

// The same, and then backward.
void expect_both(subject *k, const char *meaning);

// Runs both, and holds the gradients to central differences of the f64 forward. For f32 kernels.
void expect_finite_differences(subject *k, const char *meaning);

// Resizes with one seed after another until no `round` comes within its bound of a tie, where
// either neighbour would be right.
void resize_clear_of_ties(subject *k, shape size, const char *meaning);

// The axes along which one normalised group differs from another.
nf_axes group_axes(const char *norm);

#endif
