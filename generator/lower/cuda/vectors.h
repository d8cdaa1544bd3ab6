// A thread's vectors: where they lie in a line, how they come from memory and go to it, and where
// they wait between passes, which is in its registers or in shared memory.
#ifndef NF_GENERATOR_LOWER_CUDA_VECTORS_H
#define NF_GENERATOR_LOWER_CUDA_VECTORS_H

#include "threads.h"

// Whether a line may end inside a vector.
bool nf_is_ragged(const nf_loop_builder *b);

// Tensors that lie along the line come in vectors; anything else that varies along it, by the lane.
bool nf_comes_in_vectors(const nf_loop_builder *b, const nf_binding *value);

// The index along the line of an offset, which counts from the start of the tile.
const nf_expr *nf_run_index(const nf_loop_builder *b, const nf_expr *offset);

// Declares `column`, where a thread's first vector starts in a line.
void nf_declare_column(nf_loop_builder *b);

// Declares where a thread's vector `number` starts: `onward` from the column, and `first` in the
// line. Also the `count` of its lanes that are in the line. A line that is `shifted` has declared
// its `skew` and its `reach`.
void nf_locate_vector(nf_loop_builder *b, const nf_expr *number, bool shifted);

// Declares NAME_at, the thread's column of the current line in a tensor; its row, in one of pairs.
void nf_point_at_line(nf_loop_builder *b, int slot, nf_at at);

// Declares the places of what the launch holds.
void nf_declare_held(nf_loop_builder *b);

// Where the current vector of a carried value waits.
const nf_expr *nf_held_place(const nf_loop_builder *b, const char *name);

const char *nf_vector_type(const nf_loop_builder *b, const char *element);

// Of an access to a vector: aligned, or at any alignment and with a count of lanes.
nf_form nf_vector_form(const nf_loop_builder *b);

// Loads all of a thread's vectors of the current line, for some tensors that the launch holds.
void nf_preload(nf_loop_builder *b, nf_slot_list slots);

// Declares NAME_vector for each of some smaller tensors, for a vector that is in the line.
void nf_load_parameters(nf_loop_builder *b, nf_slot_list slots, nf_at at);

// Declares NAME_vectors, a batch of each full-size input. `locate` declares where an item lies.
typedef void nf_item_locator(nf_loop_builder *b, const nf_nest *nest);
void nf_load_batch(nf_loop_builder *b, const nf_nest *nest, nf_item_locator *locate);

// Stores NAME_staged.
void nf_store_vector(nf_loop_builder *b, nf_store store);

#endif
