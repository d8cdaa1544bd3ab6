#include "launch.h"

#include "exchange.h"
#include "fold.h"
#include "lines.h"
#include "reduce.h"
#include "totals.h"

enum { MOST_UNBOUNDED_THREADS = 256 };

static void point_at_shared_memory(nf_loop_builder *b, const char *type, const char *name,
                                   int offset) {
  nf_let(b->ir, TEXT("%s *", type), name, EXPR("<%s *>(shared_memory + %d)", type, offset))->space =
      NF_SHARED_MEMORY;
}

// Only a chunk that leaves partial results has several tiles, or several indices of an outer axis.
static nf_axes axes_with_one_turn(const nf_loop_builder *b) {
  return b->partition->fixed ? b->partition->single : nf_outer_axes(b) | NF_POSITIONS;
}

// In the aligned form no extent is 0, so a loop of one turn is just a scope.
static void open_loop(nf_loop_builder *b, nf_axes axis) {
  bool tiles = axis == NF_POSITIONS, once = axis & axes_with_one_turn(b);
  const char *name = tiles ? "start" : nf_axis_name(b, axis);
  const nf_expr *first = nf_first(b, axis, NF_OF_CHUNK);
  if (once && b->aligned) {
    nf_if(b->ir, NULL);
    nf_let(b->ir, "int", name, first);
    return;
  }
  nf_loop(b->ir, NF_ROLLED, nf_index_type(b), name, first, nf_stop(b, axis, NF_OF_CHUNK),
          tiles ? EXPR("TILE") : NULL)
      ->once = once;
}

static void open_outer_loops(nf_loop_builder *b, nf_axes axes) {
  nf_axes axis = nf_outermost(b, axes, false);
  if (!axis) return;
  open_outer_loops(b, axes & ~axis);
  open_loop(b, axis);
}

static void open_chunk(nf_loop_builder *b) {
  if (b->aligned)
    nf_let(b->ir, "int", "index", EXPR("blockIdx.x"))->comment = "This block's chunk";
  else
    nf_loop(b->ir, NF_BLOCKS, "int64_t", "index", EXPR("blockIdx.x"), EXPR("geometry->chunks"),
            EXPR("gridDim.x"))
        ->comment = "This block's chunks";
  nf_axes cut = b->full & ~b->partition->whole;
  if (nf_has_one_tile(b) && b->partition->rows_alike) cut &= ~NF_SAMPLES;
  nf_let(b->ir, "nf_chunk", "chunk",
         EXPR("nf_chunk_at(geometry, %s, $, $, $, %d, index)", b->channels_last ? "true" : "false",
              nf_axes_constant(b, cut),
              nf_axes_constant(b, axes_with_one_turn(b) & nf_outer_axes(b) & cut),
              nf_axes_constant(b, b->partition->fixed ? cut & ~b->partition->single : 0),
              b->partition->fixed ? 0 : b->program->block.quantum));
}

static void open_tile(nf_loop_builder *b) {
  open_loop(b, NF_POSITIONS);
  const nf_expr *left = EXPR("$ - start", nf_stop(b, NF_POSITIONS, NF_OF_CHUNK));
  nf_let(b->ir, "int", "length",
         EXPR(b->partition->tile == 1 ? "1"
              : !b->partition->fixed  ? "<int>$"
              : b->aligned            ? "min($, TILE)"
                                      : "<int>nf_least($, TILE)",
              left));
  b->all_active = b->partition->block[1] > 1 && nf_lines_are_apart(b);
  if (!b->all_active) return;
  nf_if(b->ir, EXPR("threadIdx.y >= $",
                    nf_narrow_count(b, b->program->block.line_axes, false, NF_OF_TILE)));
  nf_add(b->ir, (nf_statement){NF_RETURN});
  nf_end(b->ir);
}

static void end_level(nf_loop_builder *b, nf_nests nests, nf_level level) {
  nf_end(b->ir);
  NF_EACH(nest, nests) nf_empty_lane_totals(b, *nest, level);
}

static void build_launch(nf_loop_builder *b) {
  static const nf_level_builders cuda = {nf_build_cuda_gather, nf_build_cuda_pass};
  const nf_statement *function = b->ir->open;
  nf_nests nests = nf_nests_of(b);
  NF_EACH(buffer, b->launch->buffers)
    if ((*buffer)->space == NF_SHARED_MEMORY)
      point_at_shared_memory(b, nf_item_type(*buffer), (*buffer)->name, (*buffer)->shared_offset);
  point_at_shared_memory(b, "float", "staging", b->launch->staging_offset);
  nf_let(b->ir, "int", "thread", EXPR("threadIdx.y * BLOCK_X + threadIdx.x"));
  NF_EACH(nest, nests) nf_declare_lane_totals(b, *nest);
  nf_declare_line_results(b);
  nf_declare_held(b);

  open_chunk(b);
  nf_open_cuda_partials(b);
  open_outer_loops(b, b->partition->single & b->full & ~NF_SAMPLES);
  nf_build_level(b, nests, NF_PER_CHUNK, cuda);
  open_loop(b, NF_SAMPLES);
  nf_build_level(b, nests, NF_PER_SAMPLE, cuda);
  open_tile(b);
  // With one line in a tile, this is when the fewest registers are taken.
  NF_EACH(nest, nests)
    if (b->launch->steps == 1) nf_make_room_in_lanes(b, *nest, EXPR("1"));
  if (b->launch->preloads) nf_build_preload(b);
  nf_build_level(b, nests, NF_PER_TILE, cuda);
  end_level(b, nests, NF_PER_SAMPLE);
  end_level(b, nests, NF_PER_CHUNK);
  nf_end_within(b->ir, function);
}

const nf_expr *nf_build_cuda_kernel(nf_loop_builder *b, bool finishing) {
  nf_let(b->ir, "const nf_work *", "work", EXPR("&argument"));
  nf_let(b->ir, "const nf_geometry *", "geometry", EXPR("work"));
  nf_declare_arguments(b);
  (finishing ? nf_build_fold : build_launch)(b);
  if (finishing) return EXPR("__launch_bounds__(FOLD_X * FOLD_Y, 1)");
  // Told the size of a block, ptxas will spill to fit one more of them on a multiprocessor. So it
  // is told only when a block could run out of registers, and backward, which needs most, asks for
  // one.
  if (b->partition->block[0] * b->partition->block[1] <= MOST_UNBOUNDED_THREADS) return NULL;
  return EXPR("__launch_bounds__(THREADS, $)",
              b->program->computation.variant.direction == NF_BACKWARD ? EXPR("1") : NULL);
}
