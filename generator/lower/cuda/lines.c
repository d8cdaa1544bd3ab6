#include "lines.h"

#include "blocks.h"
#include "generator/graph/dtype.h"
#include "generator/ir/passes.h"
#include "generator/lower/parts.h"

enum { MOST_STEADY_REGISTERS = 48 };

typedef NF_LIST(const nf_binding *) bindings;

// Where the values that vary along a line are found. A thread with one vector of many lines works
// out once those that are the same on every line, and keeps the ones that the lines use.
typedef struct {
  const nf_nest *nest;
  bindings steady, kept, fresh;
} lane_values;

static bool is_drawn(const nf_loop_builder *b, const nf_node *node) {
  return node->op == NF_DRAW && node->axes & b->run;
}

static bool is_carried(const nf_binding *value) {
  return value->value.buffer && value->value.buffer->kept;
}

// ---- Lanes

// A vector shares one block of Philox, unless its group starts anywhere in a block.
static bool draws_at_once(const nf_loop_builder *b) {
  return !(b->grouped && b->run == NF_MEMBERS && nf_is_ragged(b));
}

static const nf_expr *element_number(const nf_loop_builder *b, const nf_expr *index) {
  const nf_expr *before = b->grouped && b->run == NF_MEMBERS
                              ? EXPR("group * $", nf_count(b, NF_MEMBERS, NF_OF_PROBLEM))
                              : NULL;
  return EXPR("nf_number_of($, $, $ + $)", nf_drawn_line(b), nf_drawn_length(b), before, index);
}

static const nf_expr *lane_of(const nf_loop_builder *b, const nf_binding *value, nf_at at) {
  if (is_carried(value))
    return EXPR("v_lane_%s(%s_fetched, lane)", value->value.buffer->format, value->name);
  if (is_drawn(b, value->value.node)) {
    if (draws_at_once(b)) return EXPR("v_lane_u16(%s_fetched, lane)", value->name);
    nf_draw draw = nf_draw_of(b, value->value.node);
    return EXPR("$ > 0 ? nf_draw_one($, $, $) : 0", draw.p, element_number(b, nf_index(b, b->run)),
                draw.offset, draw.seed);
  }
  if (!nf_comes_in_vectors(b, value)) return nf_uniform(b, value, at);
  const nf_slot *tensor = &b->slots[value->slot];
  const nf_expr *vector =
      EXPR(value->axes == b->full ? "%s_vectors[item]" : "%s_vector", tensor->name);
  return nf_or_neutral(b, value->slot,
                       EXPR("v_lane_%s($, lane)", nf_dtype_name(tensor->dtype), vector));
}

static void open_lanes(nf_loop_builder *b) {
  nf_unrolled(b, "lane", "WIDTH");
  nf_let(b->ir, "auto", nf_axis_name(b, b->run),
         nf_run_index(
             b, EXPR(nf_is_ragged(b) ? "first + (lane < count ? lane : 0)" : "first + lane")));
  if (b->run != NF_CHANNELS) return;
  nf_let(b->ir, "auto", "group", EXPR("channel / $", nf_count(b, NF_MEMBERS, NF_OF_PROBLEM)));
  nf_let(b->ir, "auto", "member", EXPR("channel % $", nf_count(b, NF_MEMBERS, NF_OF_PROBLEM)));
}

static void declare_lanes(nf_loop_builder *b, bindings values, nf_at at) {
  NF_EACH(value, values) nf_let(b->ir, (*value)->type, (*value)->name, lane_of(b, *value, at));
}

static void load_parameters(nf_loop_builder *b, bindings values, nf_at at) {
  nf_slot_list slots = {0};
  NF_EACH(value, values)
    if (nf_comes_in_vectors(b, *value) && (*value)->axes != b->full)
      NF_APPEND(b->arena, slots, (*value)->slot);
  nf_load_parameters(b, slots, at);
}

// ---- Steady values

static bool is_steady(const nf_loop_builder *b, const nf_binding *value) {
  return value->axes & b->run && !(value->axes & b->program->block.line_axes) &&
         value->axes != b->full;
}

// If there are too many to keep, each line loads the last parameters again.
static lane_values sort_values(nf_loop_builder *b, const nf_nest *nest) {
  nf_names used = {0};
  nf_nodes results = nf_results_of(b->arena, nest->pass);
  NF_EACH(result, results) NF_APPEND(b->arena, used, nf_name_of(b, *result));
  NF_EACH(value, nest->values)
    if (!is_steady(b, value)) nf_add_uses(b->arena, &used, value->expr);
  int room = b->launch->walks ? MOST_STEADY_REGISTERS / b->program->block.width : -1;
  NF_EACH(value, nest->values)
    room -=
        is_steady(b, value) && nf_has_name(&used, value->name) && !nf_comes_in_vectors(b, value);
  bool keeps = room >= 0;
  lane_values sorted = {nest};
  NF_EACH(value, nest->values) {
    bool steady = keeps && is_steady(b, value), wanted = nf_has_name(&used, value->name);
    bool kept = steady && wanted && (!nf_comes_in_vectors(b, value) || room-- > 0);
    if (steady) NF_APPEND(b->arena, sorted.steady, value);
    if (kept) NF_APPEND(b->arena, sorted.kept, value);
    if (value->axes & b->run && !kept && (!steady || wanted) && value->value.loop < NF_SCALES)
      NF_APPEND(b->arena, sorted.fresh, value);
  }
  return sorted;
}

static void find_steady(nf_loop_builder *b, const lane_values *values) {
  if (!values->kept.count) return;
  NF_EACH(value, values->kept)
    nf_array(b->ir, (*value)->type, TEXT("%s_steady", (*value)->name), EXPR("WIDTH"))->value =
        EXPR("{}");
  nf_if(b->ir, EXPR("count > 0"));
  load_parameters(b, values->steady, values->nest->at);
  open_lanes(b);
  declare_lanes(b, values->steady, values->nest->at);
  NF_EACH(value, values->kept)
    nf_set(b->ir, EXPR("%s_steady[lane]", (*value)->name), "=", EXPR("%s", (*value)->name));
  nf_end(b->ir);
  nf_end(b->ir);
}

// ---- Vectors

static void fetch_vectors(nf_loop_builder *b, const lane_values *values) {
  load_parameters(b, values->fresh, values->nest->at);
  NF_EACH(value, values->nest->values) {
    const nf_buffer *buffer = value->value.buffer;
    const char *name = TEXT("%s_fetched", value->name);
    if (is_carried(value)) {
      nf_let(b->ir, nf_vector_type(b, nf_item_type(buffer)), name, nf_held_place(b, buffer->name));
    } else if (is_drawn(b, value->value.node)) {
      nf_draw draw = nf_draw_of(b, value->value.node);
      nf_let(b->ir, "auto", name,
             EXPR("nf_draw($, $, $, $)", draw.p, element_number(b, nf_run_index(b, EXPR("first"))),
                  draw.offset, draw.seed));
    }
  }
}

// Whether a value to keep is put together from its lanes.
static bool is_staged(const nf_loop_builder *b, const nf_value *keep) {
  return keep->node->op != NF_DRAW || !draws_at_once(b);
}

static void use_lane(nf_loop_builder *b, const nf_nest *nest) {
  const nf_pass *pass = nest->pass;
  nf_add_lane_terms(b, nest);
  NF_EACH(keep, pass->keeps) {
    const char *name = nf_name_of(b, keep->node);
    if (!keep->buffer->kept) {
      nf_if(b->ir, nf_is_ragged(b) ? EXPR("lane < count") : NULL);
      nf_set(b->ir, nf_item_at(b, keep->buffer, nest->at), "=", EXPR("%s", name));
      nf_end(b->ir);
    } else if (is_staged(b, keep)) {
      nf_set(b->ir, EXPR("%s_carried[lane]", name), "=", EXPR("%s", name));
    }
  }
  NF_EACH(store, pass->stores)
    if (nf_part_of_store(b->program, pass, *store) == NF_TAIL)
      nf_set(b->ir, EXPR("%s_staged[lane]", b->slots[store->slot].name), "=",
             EXPR("%s", nf_name_of(b, store->value)));
  NF_EACH(value, nest->values)
    if (value->value.later_loops && value->value.loop == NF_TAIL)
      nf_set(b->ir, EXPR("%s_batch[lane]", value->name), "=", EXPR("%s", value->name));
}

static void build_vector(nf_loop_builder *b, const lane_values *values) {
  const nf_nest *nest = values->nest;
  const nf_pass *pass = nest->pass;
  nf_if(b->ir, EXPR("active && count > 0"));
  fetch_vectors(b, values);
  NF_EACH(keep, pass->keeps)
    if (keep->buffer->kept)
      nf_array(b->ir, "vec", TEXT("%s_carried", nf_name_of(b, keep->node)), EXPR("WIDTH"));
  NF_EACH(store, pass->stores)
    nf_array(b->ir, "vec", TEXT("%s_staged", b->slots[store->slot].name), EXPR("WIDTH"));
  NF_EACH(value, nest->values) nf_array(b->ir, "vec", TEXT("%s_batch", value->name), EXPR("WIDTH"));
  nf_start_vector_totals(b, nest);

  open_lanes(b);
  NF_EACH(value, values->kept)
    nf_let(b->ir, (*value)->type, (*value)->name, EXPR("%s_steady[lane]", (*value)->name));
  declare_lanes(b, values->fresh, nest->at);
  use_lane(b, nest);
  nf_end(b->ir);

  nf_end_vector_totals(b, nest);
  if (pass->blocks) nf_build_cuda_scales(b, nest);
  NF_EACH(keep, pass->keeps) {
    const char *name = nf_name_of(b, keep->node), *format = keep->buffer->format;
    if (keep->buffer->kept)
      nf_set(b->ir, nf_held_place(b, keep->buffer->name), "=",
             is_staged(b, keep) ? EXPR("nf_vector_%s(%s_carried)", format, name)
                                : EXPR("%s_fetched", name));
  }
  NF_EACH(store, pass->stores)
    if (!nf_holds_scales(&b->slots[store->slot])) nf_store_vector(b, *store);
  nf_end(b->ir);
}

// ---- Lines

// Threads with no line left go through the motions, because a shuffle needs its whole warp.
static void find_line(nf_loop_builder *b, bool batched) {
  bool alone = b->partition->block[1] == 1, certain = b->all_active || (alone && !batched);
  const nf_expr *line = EXPR(b->launch->walks        ? "step + item"
                             : b->launch->steps == 1 ? "0"
                                                     : "step");
  if (!alone) line = EXPR("$ * BLOCK_Y + <int>threadIdx.y", line);
  nf_let(b->ir, "bool", "active", EXPR(certain ? "true" : "$ < lines", line));
  nf_let(b->ir, "auto", "line", EXPR("$ ? $ : 0", certain ? NULL : EXPR("active"), line));
  nf_split_index(b, EXPR("line"), b->program->block.line_axes, false, NF_OF_TILE);
}

static void count_lines(nf_loop_builder *b) {
  nf_axes axes = b->program->block.line_axes;
  nf_let(b->ir, nf_counter_type(b, axes), "lines", nf_narrow_count(b, axes, false, NF_OF_TILE));
}

void nf_find_own_line(nf_loop_builder *b) {
  count_lines(b);
  find_line(b, false);
}

static void locate_line(nf_loop_builder *b, const nf_nest *nest) {
  find_line(b, b->launch->walks && nest->pass->unroll > 1);
  nf_slot_list slots = {0};
  NF_EACH(store, nest->pass->stores) NF_APPEND(b->arena, slots, store->slot);
  nf_add_inputs(b, nest->pass, &slots);
  NF_EACH(slot, slots) nf_point_at_line(b, *slot, nest->at);
}

void nf_build_preload(nf_loop_builder *b) {
  nf_open(b->ir, (nf_statement){NF_SCOPE, .comment = "Issue every load before any is needed"});
  nf_declare_column(b);
  nf_find_own_line(b);
  nf_slot_list slots = {0};
  for (uint64_t rest = b->launch->held; rest; rest &= rest - 1)
    NF_APPEND(b->arena, slots, __builtin_ctzll(rest));
  nf_preload(b, slots);
  nf_end(b->ir);
}

// Declares the values that are the same all along a line, and that do or do not differ between
// lines.
static void declare_uniform(nf_loop_builder *b, const nf_nest *nest, bool by_line) {
  NF_EACH(value, nest->values)
    if (!(value->axes & b->run) && by_line == !!(value->axes & b->program->block.line_axes))
      nf_let(b->ir, value->type, value->name, nf_uniform(b, value, nest->at));
}

static void open_line(nf_loop_builder *b, const nf_nest *nest) {
  locate_line(b, nest);
  declare_uniform(b, nest, true);
  nf_start_line_totals(b, nest);
}

// A block that takes many lines in turn has few others beside it to hide the wait for memory. So
// the first pass asks for what the whole launch will read `ahead` positions later.
static void prefetch(nf_loop_builder *b, const nf_nest *nest, const nf_expr *ahead) {
  const nf_pass *first = NULL;
  NF_EACH(pass, b->launch->passes)
    if (!first && (*pass)->domain == b->full) first = *pass;
  if (nest->pass != first || !b->channels_last || !b->partition->fixed) return;
  nf_slot_list slots = {0};
  NF_EACH(pass, b->launch->passes) nf_add_streams(b, *pass, &slots);
  nf_if(b->ir, EXPR("active && count > 0 && position + $ < $", ahead,
                    nf_stop(b, NF_POSITIONS, NF_OF_CHUNK)));
  NF_EACH(slot, slots) {
    nf_if(b->ir, nf_given(b, *slot));
    nf_point_at_line(b, *slot, nest->at);
    nf_add(b->ir, (nf_statement){NF_PREFETCH,
                                 .value = EXPR("&(%s_at + $ * $)[onward]", b->slots[*slot].name,
                                               ahead, nf_stride(b, *slot, NF_POSITIONS))});
    nf_end(b->ir);
  }
  nf_end(b->ir);
}

// Where no sum, draw or later pass depends on which elements share a vector, the vectors of a long
// line shift to where its first output is aligned. So do the ends of its tiles.
static bool is_shifted(const nf_loop_builder *b, const nf_pass *pass) {
  bool shifted = !b->aligned && b->run == NF_POSITIONS && !b->launch->walks && !pass->terms.count;
  NF_EACH(other, b->launch->passes) shifted &= *other == pass || (*other)->domain != b->full;
  NF_EACH(value, pass->values)
    shifted &= !(value->node->axes & b->run && (value->buffer || value->node->op == NF_DRAW));
  return shifted;
}

static void locate_item(nf_loop_builder *b, const nf_nest *nest) {
  nf_locate_vector(b, EXPR("base + item"), is_shifted(b, nest->pass));
}

static void build_batches_of_vectors(nf_loop_builder *b, const lane_values *values) {
  const nf_nest *nest = values->nest;
  const nf_block *block = &b->program->block;
  bool shifted = is_shifted(b, nest->pass);
  open_line(b, nest);
  if (shifted) {
    nf_let(b->ir, "int", "skew",
           EXPR("nf_skew(%s_at)", b->slots[nest->pass->stores.items->slot].name));
    nf_let(b->ir, "int", "reach", EXPR("start + length == positions ? length : length - skew"));
  }
  const nf_expr *end =
      shifted ? EXPR("reach + skew") : nf_narrow_count(b, b->run, true, NF_OF_TILE);
  nf_loop(b->ir, block->unrollable && nest->pass->unroll && !shifted ? NF_UNROLLED : NF_ROLLED,
          nf_counter_type(b, b->run), "base", EXPR("0"), NULL, EXPR("BATCH"))
      ->condition =
      EXPR(block->items && !shifted ? "base < ITEMS" : "base * BLOCK_X * WIDTH < $", end);
  nf_load_batch(b, nest, locate_item);
  nf_unrolled(b, "item", "BATCH");
  locate_item(b, nest);
  prefetch(b, nest, EXPR("TILE"));
  build_vector(b, values);
  nf_end(b->ir);
  nf_end(b->ir);
  nf_end_line_totals(b, nest);
}

static void build_batch_of_lines(nf_loop_builder *b, const lane_values *values) {
  const nf_nest *nest = values->nest;
  nf_load_batch(b, nest, locate_line);
  nf_unrolled(b, "item", "BATCH");
  open_line(b, nest);
  if (nest->pass->unroll <= 1) prefetch(b, nest, EXPR("4 * BLOCK_Y"));
  build_vector(b, values);
  nf_end_line_totals(b, nest);
  nf_end(b->ir);
}

void nf_build_cuda_nest(nf_loop_builder *b, const nf_nest *nest) {
  lane_values values = sort_values(b, nest);
  bool walks = b->launch->walks;
  nf_declare_column(b);
  declare_uniform(b, nest, false);
  if (walks) nf_locate_vector(b, EXPR("0"), false);
  find_steady(b, &values);
  nf_variable(b->ir, "constexpr int", "BATCH",
              EXPR("%d", nest->pass->unroll ? nest->pass->unroll : 1));
  count_lines(b);
  // With one line for each thread there is no loop, so the line's totals stay in scope.
  if (b->launch->steps == 1)
    nf_if(b->ir, NULL);
  else
    nf_loop(b->ir, NF_ROLLED, nf_counter_type(b, b->program->block.line_axes), "step", EXPR("0"),
            NULL, walks ? EXPR("BATCH") : NULL)
        ->condition = EXPR("step * BLOCK_Y < lines");
  if (b->launch->steps != 1) nf_make_room_in_lanes(b, nest, EXPR(walks ? "BATCH" : "1"));
  (walks ? build_batch_of_lines : build_batches_of_vectors)(b, &values);
  nf_end(b->ir);
  nf_empty_lane_totals(b, nest, NF_PER_TILE);
}
