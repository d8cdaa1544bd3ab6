#include "launch.h"

#include "fold.h"
#include "reduce.h"
#include "totals.h"

enum { MOST_UNBOUNDED_THREADS = 256 };

static void point_at_shared_memory(nf_loop_builder *b, const char *type, const char *name,
                                   int offset) {
  nf_let(b->ir, TEXT("%s *", type), name, EXPR("<%s *>(shared_memory + %d)", type, offset))->space =
      NF_SHARED_MEMORY;
}

// The sample's loop is the innermost.
static void open_outer_loops(nf_loop_builder *b, nf_axes axes) {
  nf_axes axis = nf_outermost(b, axes, false);
  if (!axis) return;
  open_outer_loops(b, axes & ~axis);
  nf_statement *loop = nf_loop_over(b, axis, NF_OF_CHUNK);
  loop->loop = NF_ROLLED;
  loop->once = axis & b->partition->single;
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
  nf_declare_vectors(b, nests);

  nf_loop(b->ir, NF_BLOCKS, "int64_t", "index", EXPR("blockIdx.x"), EXPR("geometry->chunks"),
          EXPR("gridDim.x"))
      ->comment = "This block's chunks";
  nf_let(b->ir, "nf_chunk", "chunk",
         EXPR("nf_chunk_at(geometry, %s, $, index)", b->channels_last ? "true" : "false",
              nf_axes_constant(b, b->full & ~b->partition->whole)));
  nf_open_cuda_partials(b);
  open_outer_loops(b, nf_outer_axes(b) & b->full);
  nf_build_level(b, nests, NF_PER_SAMPLE, cuda);
  const nf_expr *end = nf_stop(b, NF_POSITIONS, NF_OF_CHUNK);
  nf_loop(b->ir, NF_ROLLED, "int64_t", "start", nf_first(b, NF_POSITIONS, NF_OF_CHUNK), end,
          EXPR("TILE"));
  nf_let(b->ir, "int", "length",
         EXPR(b->partition->tile == 1 ? "1" : "<int>nf_least($ - start, TILE)", end));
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
  if (finishing) return EXPR("__launch_bounds__(FOLD_WARPS * WARP, 1)");
  // Told the size of a block, ptxas will spill to fit one more of them on a multiprocessor. So it
  // is told only when a block could run out of registers, and backward, which needs most, asks for
  // one.
  if (b->partition->block[0] * b->partition->block[1] <= MOST_UNBOUNDED_THREADS) return NULL;
  return EXPR("__launch_bounds__(THREADS, $)",
              b->program->computation.variant.direction == NF_BACKWARD ? EXPR("1") : NULL);
}
