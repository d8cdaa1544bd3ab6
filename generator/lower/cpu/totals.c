#include "totals.h"

enum { MAX_SEGMENTED_TILE = 16 };

const nf_expr *nf_line_room(const nf_loop_builder *b) {
  return nf_count(b, nf_line_axis(b), NF_OF_BUFFER);
}

const nf_expr *nf_buffer_access(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at,
                                bool part) {
  const char *format = buffer->item == NF_ITEM_HALFWORD ? "u16" : part ? "f32" : "lanes";
  return nf_access(b->arena, part ? NF_PART : NF_VECTOR, format, nf_item_at(b, buffer, at),
                   part ? EXPR("part") : NULL, NULL);
}

bool nf_fills_cells(const nf_loop_builder *b, const nf_nest *nest, const nf_total *total) {
  nf_axes outer = nest->pass->domain & ~(NF_SAMPLES | b->partition->single | b->run);
  return total->reduction->along && !total->cells->shape.shared &&
         !(outer & ~total->reduction->cell_axes);
}

bool nf_is_segmented(const nf_loop_builder *b, const nf_nest *nest) {
  int segment = b->program->schedule.segment, tile = b->partition->tile;
  bool wide = b->program->strategy == NF_ROWS && !b->grouped && segment > 0 &&
              b->channels >= 2 * (int64_t)segment;
  if (!wide || b->channels % b->lanes || nest->pass->draws.count || nest->pass->stores.count)
    return false;
  bool across = false;
  NF_EACH(total, nest->totals) {
    if (total->reduction->kind != NF_SUMS ||
        (total->reduction->along && !nf_fills_cells(b, nest, total)))
      return false;
    across |= !total->reduction->along;
  }
  return across && tile > 1 && tile <= MAX_SEGMENTED_TILE;
}

static bool starts_at_zero(const nf_total *total) {
  return *nf_reducers[total->kind].identity == '0';
}

// ---- Along a run

static bool is_blocked(const nf_total *total) {
  return total->reduction->along && !nf_reducers[total->kind].exact;
}

bool nf_sums_in_blocks(const nf_nest *nest) {
  NF_EACH(total, nest->totals)
    if (is_blocked(total)) return true;
  return false;
}

// Squares on their own would wait for each other, in the lightest of all loops.
static bool takes_turns(const nf_total *total) { return !total->reduction->cells[0]; }

void nf_start_run(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    if (!total->reduction->along || total->is_shared) continue;
    const nf_expr *start =
        nf_is_segmented(b, nest)
            ? EXPR("segment ? %s_carry[position - start] : w_zero()", total->name)
            : EXPR("w_zero()");
    if (is_blocked(total))
      nf_variable(b->ir, "wide", TEXT("%s_total", total->name), start);
    else
      nf_variable(b->ir, "vec", total->name, EXPR("v_splat($)", nf_identity(b, total->kind)));
  }
}

void nf_start_block(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    if (!is_blocked(total) || total->is_shared) continue;
    nf_variable(b->ir, "vec", total->name, EXPR("v_splat(0)"));
    nf_variable(b->ir, "vec", TEXT("%s_other", total->name), EXPR("v_splat(0)"));
  }
}

void nf_add_terms(nf_loop_builder *b, const nf_nest *nest, bool part) {
  NF_EACH(total, nest->totals) {
    const nf_expr *running = EXPR("%s", total->name);
    if (total->is_shared) continue;
    if (nest->pass->band) {
      nf_add_term(b, total, running);
      continue;
    }
    if (!total->reduction->along) {
      const nf_expr *lanes = nf_buffer_access(b, total->lanes, nest->at, part);
      nf_add(b->ir, (nf_statement){NF_STORE, lanes, nf_with_term(b, total, lanes)});
    } else if (part) {
      nf_accumulate(b->ir, total->kind, NF_IN_LANES, running,
                    starts_at_zero(total) ? EXPR("v_first($, part)", nf_term_of(b, total))
                                          : EXPR("v_where(v_lanes_below(part), $, $)",
                                                 nf_term_of(b, total), running));
    } else if (takes_turns(total)) {
      nf_set(b->ir, running, "=",
             EXPR("nf_take_turns($, &%s_other)", nf_with_term(b, total, running), total->name));
    } else {
      nf_add_term(b, total, running);
    }
  }
}

void nf_end_block(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals)
    if (is_blocked(total) && !total->is_shared)
      nf_accumulate(
          b->ir, total->kind, NF_IN_WIDE_LANES, EXPR("%s_total", total->name),
          EXPR(takes_turns(total) ? "v_add(%s, %s_other)" : "%s", total->name, total->name));
}

void nf_end_run(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    if (!total->reduction->along) continue;
    const nf_expr *running = EXPR(is_blocked(total) ? "%s_total" : "%s", total->name);
    if (nf_is_segmented(b, nest))
      nf_set(b->ir, EXPR("%s_carry[position - start]", total->name), "=", running);
    const nf_expr *cell = nf_item_at(b, total->cells, nest->at);
    const nf_expr *result = EXPR("%s($)", nf_reducers[total->kind].over_lanes, running);
    if (total->weight) result = EXPR("v_lane0($) * $", total->weight, result);
    if (nf_fills_cells(b, nest, total))
      nf_set(b->ir, cell, "=", result);
    else
      nf_accumulate(b->ir, total->kind, NF_IN_ONE, cell, result);
  }
}

// ---- Across lines

// The condition on which the next line has other cells, or none follows. Null means always.
static const nf_expr *is_last_line(const nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_axes outer[] = {b->channels_last ? NF_POSITIONS : NF_MEMBERS,
                           b->channels_last ? NF_SAMPLES : NF_GROUPS};
  nf_range range = reduction->split && reduction->kind != NF_MOMENTS ? NF_OF_CHUNK : NF_OF_TILE;
  const nf_expr *last = NULL;
  nf_axes ends = reduction->cell_axes | ~b->full | (range == NF_OF_TILE ? NF_SAMPLES : 0);
  for (int i = 0; i < 2 && !(ends & outer[i]); i++)
    last = EXPR("$ && $ + 1 == $", last, nf_index(b, outer[i]), nf_stop(b, outer[i], range));
  return last;
}

// The variable that counts a reduction's lines since its last flush, or null if it needs none.
static const nf_expr *line_counter(const nf_loop_builder *b, const nf_reduction *reduction) {
  bool counts =
      !reduction->along && !nf_reducers[reduction->kind].exact && is_last_line(b, reduction);
  return counts ? EXPR("%s_lines", reduction->name) : NULL;
}

// Lanes start empty, and each flush leaves them so.
void nf_prepare_lanes(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals)
    if (total->lanes)
      nf_do(b->ir, starts_at_zero(total)
                       ? EXPR("nf_zero(%s, $ * sizeof(float))", total->lanes->name, nf_line_room(b))
                       : EXPR("nf_fill(%s, $, $)", total->lanes->name, nf_line_room(b),
                              nf_identity(b, total->kind)));
  NF_EACH(term, nest->pass->terms)
    nf_variable(b->ir, "int", TEXT("%s_lines", term->reduction->name), EXPR("0"));
}

void nf_open_segments(nf_loop_builder *b, const nf_nest *nest) {
  if (!nf_is_segmented(b, nest)) return;
  int segment = b->program->schedule.segment;
  NF_EACH(total, nest->totals) {
    nf_array(b->ir, "wide", TEXT("%s_carry", total->name), EXPR("TILE"));
    nf_let(b->ir, "int", TEXT("%s_earlier", total->name), line_counter(b, total->reduction));
  }
  nf_loop(b->ir, NF_SERIAL, "int64_t", "segment", EXPR("0"), EXPR("CHANNELS"), EXPR("%d", segment));
  nf_let(b->ir, "int64_t", "segment_end", EXPR("nf_least(segment + %d, CHANNELS)", segment));
  NF_EACH(total, nest->totals) {
    const nf_expr *counter = line_counter(b, total->reduction);
    if (counter) nf_set(b->ir, counter, "=", EXPR("%s_earlier", total->name));
  }
}

static void flush(nf_loop_builder *b, const nf_nest *nest, const nf_total *total) {
  nf_axes line = nf_line_axis(b), kept = total->reduction->cell_axes & line;
  const char *function = nf_reducers[total->kind].flush, *lanes = total->lanes->name;
  const nf_expr *cells = EXPR("&$", nf_item_at(b, total->cells, (nf_at){b->channels_last, line}));
  if (nf_is_segmented(b, nest)) {
    nf_do(b->ir,
          EXPR("%s($ + segment, %s + segment, segment_end - segment)", function, cells, lanes));
  } else if (kept == line) {
    nf_do(b->ir, EXPR("%s($, %s, $)", function, cells, lanes, nf_count(b, line, NF_OF_TILE)));
  } else {
    nf_at group = {.skip = NF_MEMBERS};
    nf_loop_over(b, NF_GROUPS, NF_OF_TILE);
    nf_do(b->ir,
          EXPR("%s(&$, &$, $)", kept & NF_MEMBERS ? function : nf_reducers[total->kind].flush_total,
               nf_item_at(b, total->cells, group), nf_item_at(b, total->lanes, group),
               nf_count(b, NF_MEMBERS, NF_OF_PROBLEM)));
    nf_end(b->ir);
  }
}

static const char *line_limit(const nf_reduction *reduction) {
  return reduction->kind == NF_MOMENTS ? "NF_MOMENT_LINES" : "NF_SUM_LINES";
}

const nf_expr *nf_lines_until_flush(const nf_loop_builder *b, const nf_nest *nest,
                                    const nf_expr *most) {
  NF_EACH(term, nest->pass->terms) {
    const nf_expr *counter = line_counter(b, term->reduction);
    if (counter) most = EXPR("nf_least($, %s - $)", most, line_limit(term->reduction), counter);
  }
  return most;
}

void nf_take_lanes(nf_loop_builder *b, const nf_nest *nest, bool part) {
  NF_EACH(total, nest->totals)
    nf_variable(b->ir, "vec", total->name, nf_buffer_access(b, total->lanes, nest->at, part));
}

void nf_return_lanes(nf_loop_builder *b, const nf_nest *nest, bool part) {
  NF_EACH(total, nest->totals)
    nf_add(b->ir, (nf_statement){NF_STORE, nf_buffer_access(b, total->lanes, nest->at, part),
                                 EXPR("%s", total->name)});
}

void nf_end_lines(nf_loop_builder *b, const nf_nest *nest, const nf_expr *lines) {
  NF_EACH(term, nest->pass->terms) {
    const nf_reduction *reduction = term->reduction;
    if (reduction->along) continue;
    const nf_expr *counter = line_counter(b, reduction);
    if (counter) nf_set(b->ir, counter, "+=", lines);
    nf_if(b->ir, EXPR("$ || $", counter ? EXPR("$ == %s", counter, line_limit(reduction)) : NULL,
                      is_last_line(b, reduction)));
    if (counter) nf_set(b->ir, counter, "=", EXPR("0"));
    NF_EACH(total, nest->totals)
      if (total->reduction == reduction) flush(b, nest, total);
    nf_end(b->ir);
  }
}
