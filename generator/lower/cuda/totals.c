#include "totals.h"

#include "block.h"

// How many lines a lane may take in f32.
enum { MOST_LINES = 64, MOST_LINES_OF_MOMENTS = 16 };

static nf_level level_of(const nf_reduction *reduction) {
  return !reduction->staged                   ? NF_PER_TILE
         : reduction->node->axes & NF_SAMPLES ? NF_PER_SAMPLE
                                              : NF_PER_CHUNK;
}

static bool lasts_for_chunk(const nf_loop_builder *b, const nf_reduction *reduction) {
  return level_of(reduction) == NF_PER_CHUNK ||
         (level_of(reduction) == NF_PER_SAMPLE && b->partition->single & NF_SAMPLES);
}

// 0 if its level has no more lines than it may take.
static int limit_of(const nf_loop_builder *b, const nf_reduction *reduction) {
  int limit = reduction->kind == NF_MOMENTS ? MOST_LINES_OF_MOMENTS : MOST_LINES;
  bool fits = level_of(reduction) == NF_PER_TILE && b->launch->steps && b->launch->steps <= limit;
  return fits || nf_reducers[reduction->kind].exact ? 0 : limit;
}

// Each line may have cells to itself. And lanes that last as long as their cells reach all of them,
// so that emptying them for the first time can stand for clearing.
bool nf_needs_clearing(const nf_loop_builder *b, const nf_reduction *reduction,
                       const nf_buffer *cells) {
  if (reduction->along)
    return cells->shape.shared || b->program->block.line_axes & ~reduction->cell_axes;
  return !reduction->has_lanes ||
         (!lasts_for_chunk(b, reduction) && (cells->shape.shared || limit_of(b, reduction)));
}

static const nf_expr *own_cell(const nf_loop_builder *b, const nf_total *total, nf_at at) {
  int warps = total->reduction->along ? (b->partition->block[0] + NF_WARP - 1) / NF_WARP : 1;
  return nf_copy_at(b, total->cells, at,
                    EXPR("$ + $",
                         total->cells->shape.fan > warps ? EXPR("threadIdx.y * %d", warps) : NULL,
                         warps > 1 ? EXPR("threadIdx.x / WARP") : NULL));
}

// Under a condition, if there is one.
static void put_in_own_cell(nf_loop_builder *b, const nf_total *total, nf_at at,
                            const nf_expr *condition, const nf_expr *value) {
  nf_if(b->ir, condition);
  if (nf_needs_clearing(b, total->reduction, total->cells))
    nf_accumulate(b->ir, total->kind, NF_IN_ONE, own_cell(b, total, at), value);
  else
    nf_set(b->ir, own_cell(b, total, at), "=", value);
  nf_end(b->ir);
}

// ---- Along a line

void nf_start_line_totals(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    bool narrow = nf_line_total_of(b->program, total->reduction) == NF_ITEM_FLOAT;
    if (total->reduction->along)
      nf_variable(b->ir, narrow ? "float" : "double", TEXT("%s_total", total->name),
                  nf_identity(b, total->kind));
  }
}

void nf_start_vector_totals(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals)
    if (total->reduction->along)
      nf_variable(b->ir, "vec", total->name, nf_identity(b, total->kind));
}

void nf_add_lane_terms(nf_loop_builder *b, const nf_nest *nest) {
  const nf_expr *within = nf_is_ragged(b) ? EXPR("lane < count") : NULL;
  NF_EACH(total, nest->totals) {
    if (total->reduction->along) {
      nf_if(b->ir, within);
      nf_add_term(b, total, EXPR("%s", total->name));
      nf_end(b->ir);
    } else if (total->reduction->has_lanes) {
      nf_add_term(b, total,
                  EXPR("%s_lanes[$][lane]", total->cells->name,
                       EXPR(b->launch->walks ? "0" : "base + item")));
    } else {
      put_in_own_cell(b, total, nest->at, within,
                      nf_with_term(b, total, nf_identity(b, total->kind)));
    }
  }
}

void nf_end_vector_totals(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals)
    if (total->reduction->along)
      nf_accumulate(b->ir, total->kind, nf_reducers[total->kind].exact ? NF_IN_LANES : NF_IN_ONE,
                    EXPR("%s_total", total->name), EXPR("%s", total->name));
}

void nf_end_line_totals(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    if (!total->reduction->along) continue;
    const nf_expr *running = EXPR("%s_total", total->name);
    // Dividing first keeps a mean finite where the sum is not.
    const nf_reduction *reduction = total->reduction;
    if (reduction->by_line && reduction->kind == NF_SUMS && reduction->node->divisor != NF_BY_ONE)
      nf_set(b->ir, running, "*=",
             EXPR("<%s>nf_reciprocal($)", nf_item_type(total->cells), nf_divisor_of(b, reduction)));
    nf_add(b->ir, (nf_statement){NF_SHUFFLE, running, .reducer = &nf_reducers[total->kind]});
    if (!total->reduction->by_line)
      put_in_own_cell(b, total, nest->at, EXPR("active && threadIdx.x % WARP == 0"), running);
  }
}

// ---- Across lines

void nf_declare_lane_totals(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    const char *name = total->cells->name;
    if (total->lanes)
      nf_let(b->ir, "nf_lanes_in_memory", TEXT("%s_lanes", name),
             EXPR("{%s, thread, ITEMS, $}", total->lanes->name, nf_identity(b, total->kind)));
    else
      nf_variable(b->ir, "nf_lanes_in_registers<ITEMS>", TEXT("%s_lanes", name),
                  EXPR("{$}", nf_identity(b, total->kind)));
    nf_variable(b->ir, "bool", TEXT("%s_started", name), EXPR("false"));
    nf_variable(b->ir, "int", TEXT("%s_lines", name), EXPR("0"));
  }
}

static void empty_into_own_cells(nf_loop_builder *b, const nf_total *total, nf_at at) {
  nf_locate_vector(b, EXPR("item"), false);
  nf_unrolled(b, "lane", "WIDTH");
  nf_let(b->ir, "auto", nf_axis_name(b, b->run), nf_run_index(b, EXPR("first + lane")));
  put_in_own_cell(b, total, at, EXPR("lane < count"), EXPR("emptied[lane]"));
  nf_end(b->ir);
}

// A block of one line has nothing to add up, so each thread stores its vectors as they are.
static void empty_as_vector(nf_loop_builder *b, const nf_total *total, nf_at at, bool last) {
  nf_declare_column(b);
  nf_locate_vector(b, EXPR("item"), false);
  nf_let(b->ir, "auto", nf_axis_name(b, b->run), EXPR("first"));
  const nf_expr *cell = nf_item_at(b, total->cells, at), *count = EXPR("count");
  nf_if(b->ir, EXPR("count > 0"));
  nf_let(b->ir, "auto", "before",
         nf_access(b->arena, nf_vector_form(b), "f32", cell,
                   lasts_for_chunk(b, total->reduction)
                       ? EXPR("%s_started ? count : 0", total->cells->name)
                       : count,
                   NULL));
  nf_unrolled(b, "lane", "WIDTH");
  nf_let(b->ir, "vec", "after", EXPR("v_add(v_lane_f32(before, lane), emptied[lane])"));
  if (!last)
    nf_set(b->ir, EXPR("%s_lanes[item][lane]", total->cells->name), "=",
           EXPR("nf_left_over(emptied[lane], after - v_lane_f32(before, lane))"));
  nf_set(b->ir, EXPR("emptied[lane]"), "=", EXPR("after"));
  nf_end(b->ir);
  nf_add(b->ir, (nf_statement){NF_STORE,
                               nf_access(b->arena, nf_vector_form(b), "f32", cell,
                                         b->aligned ? NULL : count, NULL),
                               EXPR("nf_vector_f32(emptied)")});
  nf_end(b->ir);
}

// Through shared memory, with a line for each y, so that those are added up and a warp writes
// adjacent cells.
static void empty_into_workspace(nf_loop_builder *b, const nf_total *total, nf_at at, bool last) {
  const char *name = total->cells->name;
  const nf_expr *cell = nf_item_at(b, total->cells, at);
  nf_barrier(b);
  nf_set(b->ir, EXPR("(<%s *>staging)[thread]", nf_vector_type(b, "float")), "=",
         EXPR("nf_vector_f32(emptied)"));
  nf_barrier(b);
  nf_loop(b->ir, NF_THREADS, "int", "i", EXPR("thread"), EXPR("BLOCK_X * WIDTH"), EXPR("THREADS"));
  nf_let(b->ir, "int", nf_axis_name(b, b->run), EXPR("item * BLOCK_X * WIDTH + i"));
  nf_break_if(b->ir,
              EXPR("$ >= $", nf_index(b, b->run), nf_narrow_count(b, b->run, true, NF_OF_TILE)));
  nf_variable(b->ir, "double", "total",
              lasts_for_chunk(b, total->reduction)
                  ? EXPR("%s_started ? $ : $", name, cell, nf_identity(b, total->kind))
                  : cell);
  nf_loop(b->ir, NF_SERIAL, "int", "y", EXPR("0"), EXPR("BLOCK_Y"), NULL);
  nf_accumulate(b->ir, total->kind, NF_IN_ONE, EXPR("total"),
                EXPR("staging[y * BLOCK_X * WIDTH + i]"));
  nf_end(b->ir);
  nf_set(b->ir, cell, "=", EXPR("total"));
  bool takes_back = !last && total->cells->item == NF_ITEM_FLOAT;
  if (takes_back)
    nf_set(b->ir, EXPR("staging[i]"), "=", EXPR("nf_left_over(total, <double><float>total)"));
  nf_end(b->ir);
  if (!takes_back) return;
  nf_barrier(b);
  nf_if(b->ir, EXPR("threadIdx.y == 0"));
  nf_unrolled(b, "lane", "WIDTH");
  nf_set(b->ir, EXPR("%s_lanes[item][lane]", name), "=", EXPR("staging[thread * WIDTH + lane]"));
  nf_end(b->ir);
  nf_end(b->ir);
}

// What an f32 cell loses to rounding stays in the lanes, so that its error does not grow with the
// number of lines.
static void empty(nf_loop_builder *b, const nf_total *total, nf_at at, bool last) {
  const char *name = total->cells->name;
  const nf_expr *lane = EXPR("%s_lanes[item][lane]", name);
  nf_loop(b->ir, total->lanes ? NF_ROLLED : NF_UNROLLED, "int", "item", EXPR("0"), EXPR("ITEMS"),
          NULL);
  nf_array(b->ir, "vec", "emptied", EXPR("WIDTH"));
  nf_unrolled(b, "lane", "WIDTH");
  nf_set(b->ir, EXPR("emptied[lane]"), "=", lane);
  nf_set(b->ir, lane, "=", nf_identity(b, total->kind));
  nf_end(b->ir);
  if (!total->reduction->staged)
    empty_into_own_cells(b, total, at);
  else if (b->partition->block[1] == 1 && total->cells->item == NF_ITEM_FLOAT)
    empty_as_vector(b, total, at, last);
  else
    empty_into_workspace(b, total, at, last);
  nf_end(b->ir);
  if (lasts_for_chunk(b, total->reduction))
    nf_set(b->ir, EXPR("%s_started", name), "=", EXPR(last ? "false" : "true"));
  if (limit_of(b, total->reduction)) nf_set(b->ir, EXPR("%s_lines", name), "=", EXPR("0"));
}

void nf_make_room_in_lanes(nf_loop_builder *b, const nf_nest *nest, const nf_expr *lines) {
  NF_EACH(total, nest->totals) {
    if (!total->reduction->has_lanes || !limit_of(b, total->reduction)) continue;
    const nf_expr *taken = EXPR("%s_lines", total->cells->name);
    nf_if(b->ir, EXPR("NF_UNLIKELY($ >= %d)", taken, limit_of(b, total->reduction)));
    empty(b, total, nest->at, false);
    nf_end(b->ir);
    nf_set(b->ir, taken, "+=", lines);
  }
}

void nf_empty_lane_totals(nf_loop_builder *b, const nf_nest *nest, nf_level level) {
  NF_EACH(total, nest->totals)
    if (total->reduction->has_lanes && level_of(total->reduction) == level)
      empty(b, total, nest->at, true);
}
