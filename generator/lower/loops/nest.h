// What both devices do in the same way inside and around a pass's loop nest: reading the values
// that are the same in all lanes, storing, and turning totals into results.
#ifndef NF_GENERATOR_LOWER_LOOPS_NEST_H
#define NF_GENERATOR_LOWER_LOOPS_NEST_H

#include "builder.h"

typedef NF_LIST(int) nf_slot_list;

// A running total. Moments have up to two: of the terms, and of their squares.
typedef struct {
  const nf_reduction *reduction;
  nf_reduction_kind kind; // sums, for moments
  const char *name;
  const nf_buffer *cells, *lanes;
  const nf_expr *factors[2]; // the second is null unless the term is a product
  const nf_expr *weight;     // as in nf_term
  bool is_shared;            // an earlier total takes the same terms, and this has its name
} nf_total;

// A pass, with its values and totals as expressions.
typedef struct nf_nest {
  const nf_pass *pass;
  nf_at at;
  nf_bindings values;
  NF_LIST(nf_total) totals;
  NF_LIST(struct nf_nest *) retries;
  int number; // within its launch, from 1
} nf_nest;

typedef NF_LIST(nf_nest *) nf_nests;

// One for each pass of the builder's launch.
nf_nests nf_nests_of(nf_loop_builder *b);

const nf_nest *nf_retry_of(const nf_nest *nest, const nf_reduction *moments);

// The full-size tensors that a pass reads, added to `slots` unless they are there.
void nf_add_inputs(const nf_loop_builder *b, const nf_pass *pass, nf_slot_list *slots);

// The same, for those that have an element for each of the problem's, and so can be fetched ahead.
void nf_add_streams(const nf_loop_builder *b, const nf_pass *pass, nf_slot_list *slots);

// ---- Values

const char *nf_name_of(const nf_loop_builder *b, const nf_node *node);

// `loaded`, or what stands for the tensor when the plan has it absent.
const nf_expr *nf_or_neutral(const nf_loop_builder *b, int slot, const nf_expr *loaded);

// A value that is the same in all lanes: computed, or from a scalar, a tensor, a buffer or a draw.
const nf_expr *nf_uniform(const nf_loop_builder *b, const nf_binding *value, nf_at at);

// For dropout's numbering of elements: the current line's number, and its length.
const nf_expr *nf_drawn_line(const nf_loop_builder *b);
const nf_expr *nf_drawn_length(const nf_loop_builder *b);

// A draw's p, and the counter and the key of its random bits.
typedef struct {
  const nf_expr *p, *offset, *seed;
} nf_draw;

nf_draw nf_draw_of(const nf_loop_builder *b, const nf_node *node);

// ---- Stores

// Adds one of two statements, or where the plan's flags decide, both under their conditions.
void nf_store_by_flags(nf_loop_builder *b, nf_store store, nf_statement adding,
                       nf_statement overwriting);

// The same element of a gradient that accumulates, which is f32 whatever its declared dtype.
const nf_expr *nf_as_total(const nf_loop_builder *b, int slot, const nf_expr *element);

// A whole vector of bf16 has shorter ways out, given what is known of its value.
const char *nf_stored_format(const nf_loop_builder *b, nf_store store, nf_form form);

// `operand` is the form's: a count of lanes, a route, or null.
void nf_store_value(nf_loop_builder *b, nf_store store, nf_form form, const nf_expr *element,
                    const nf_expr *value, const nf_expr *operand);
void nf_store_one(nf_loop_builder *b, nf_store store, nf_at at, const nf_expr *value);

// ---- Reductions

// For people, as in "sum of a * b".
const char *nf_describe_term(const nf_loop_builder *b, const nf_term *term);

const nf_expr *nf_identity(const nf_loop_builder *b, nf_reduction_kind kind);

// Inside the loops of a small reduction: takes one term into an f64 total.
void nf_add_small_term(nf_loop_builder *b, const nf_nest *nest, const nf_expr *total);

// A term, and `total` with that term in it.
const nf_expr *nf_term_of(const nf_loop_builder *b, const nf_total *total);
const nf_expr *nf_with_term(const nf_loop_builder *b, const nf_total *total,
                            const nf_expr *running);
void nf_add_term(nf_loop_builder *b, const nf_total *total, const nf_expr *running);

const nf_expr *nf_divisor_of(const nf_loop_builder *b, const nf_reduction *reduction);
const nf_expr *nf_eps_of(const nf_loop_builder *b, const nf_reduction *moments);

// The nf_statistics of some nf_moments, and storing those that the variable `statistics` holds.
const nf_expr *nf_statistics_of(const nf_loop_builder *b, const nf_reduction *moments,
                                const nf_expr *total);
void nf_set_statistics(nf_loop_builder *b, const nf_reduction *moments, nf_at at);

// Stores what a total gives: a sum, a maximum, or the statistics of some moments.
void nf_set_results(nf_loop_builder *b, const nf_reduction *reduction, const nf_expr *total,
                    nf_at at);

// Moments are summed in a frame, as nf_moments.h explains. The first says whether to sum again, in
// the frame that it leaves; the second gives the moments.
const nf_expr *nf_reframe(const nf_loop_builder *b, const nf_reduction *moments,
                          const nf_expr *sums, nf_at at);
const nf_expr *nf_moments_of(const nf_loop_builder *b, const nf_reduction *moments,
                             const nf_expr *sums, nf_at at);

// Opens the loop of attempts at accurate moments, with its variable `again`.
void nf_open_attempts(nf_loop_builder *b, nf_loop_kind kind);

// Declares NAME_here, the current chunk's copy of a partial result.
void nf_point_at_partial(nf_loop_builder *b, const nf_buffer *partial);

// ---- Levels: a gather or a pass belongs in the innermost loop whose axis it varies over

// What a CPU gathers for all the channels alone is the same in every chunk.
typedef enum { NF_PER_TASK, NF_PER_CHUNK, NF_PER_SAMPLE, NF_PER_TILE } nf_level;

typedef struct {
  void (*gather)(nf_loop_builder *b, const nf_reduction *reduction);
  void (*pass)(nf_loop_builder *b, const nf_nest *nest);
} nf_level_builders;

void nf_build_level(nf_loop_builder *b, nf_nests nests, nf_level level, nf_level_builders device);

#endif
