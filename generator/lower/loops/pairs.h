// Places that go by pairs of members: a swap's buffer, and a tensor with an element for each pair.
#ifndef NF_GENERATOR_LOWER_LOOPS_PAIRS_H
#define NF_GENERATOR_LOWER_LOOPS_PAIRS_H

#include "builder.h"

// The current member, and how many of a group's are paired, given a swap's or a slot's `span`.
const nf_expr *nf_member_at(const nf_loop_builder *b, nf_at at);
const nf_expr *nf_paired_members(const nf_loop_builder *b, int span);

// As nf_item_at, but for a swap the partner's.
const nf_expr *nf_item_to_read(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at);

// A pointer to the current row of such a tensor: null if that row's id is outside its table.
const nf_expr *nf_pair_row(const nf_loop_builder *b, int slot);

// The current member's element of it: 0 for one that has no pair, and NaN if there is no row.
const nf_expr *nf_pair_element(const nf_loop_builder *b, int slot, nf_at at);

#endif
