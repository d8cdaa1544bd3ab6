#include "launch.h"

#include "prefetch.h"
#include "reduce.h"
#include "totals.h"
#include "vector.h"

// A masked load may form the address of a vector's second half, so a ragged array has room for
// that. A lone cell starts at 0, since GCC cannot see that the loop which clears it always runs.
static void declare_on_stack(nf_loop_builder *b, const nf_buffer *buffer) {
  bool ragged =
      buffer->shape.axes & b->vector && b->channels_last && b->channels / b->groups % b->lanes;
  int64_t items = buffer->items + (ragged ? b->lanes / 2 : 0);
  const char *type = TEXT("%s%s", buffer->items >= 16 ? "_Alignas(64) " : "", nf_item_type(buffer));
  nf_array(b->ir, type, buffer->name, EXPR("%l", items))->value = items == 1 ? EXPR("{0}") : NULL;
}

// At p = 0 nothing is drawn, and all that is read must be 0.
static void clear_draws(nf_loop_builder *b, const nf_pass *pass) {
  NF_EACH(bits, pass->draws) {
    nf_if(b->ir, EXPR("$ == 0", nf_draw_of(b, bits->node).p));
    nf_do(b->ir, EXPR("nf_zero(%s, $ * sizeof(uint16_t))", bits->buffer->name, nf_line_room(b)));
    nf_end(b->ir);
  }
  NF_EACH(retry, pass->retries) clear_draws(b, *retry);
}

static void prepare_pass(nf_loop_builder *b, const nf_nest *nest) {
  nf_prepare_lanes(b, nest);
  clear_draws(b, nest->pass);
  NF_EACH(buffer, b->program->workspace)
    nf_variable(b->ir, "float *", TEXT("%s_next%d", (*buffer)->name, nest->number),
                EXPR("%s", (*buffer)->name));
  NF_EACH(store, nest->pass->stores) {
    const char *name = b->slots[store->slot].name;
    nf_variable(b->ir, "nf_stage_room", TEXT("%s_stage", name), NULL);
    nf_variable(b->ir, "nf_writer", TEXT("%s_writer", name),
                EXPR("{%s_stage.bytes, 0, 0, 0}", name));
  }
}

static void end_streams(nf_loop_builder *b) {
  bool streams = false;
  nf_if(b->ir, EXPR("geometry->stream"));
  NF_EACH(pass, b->launch->passes)
    NF_EACH(store, (*pass)->stores) {
      streams |= nf_may_stream(b, *store);
      if (nf_has_writer(b, *store))
        nf_do(b->ir, EXPR("nf_drain(&%s_writer, 0)", b->slots[store->slot].name));
    }
  if (streams) nf_do(b->ir, EXPR("nf_stream_fence()"));
  nf_end(b->ir);
}

static void open_chunks(nf_loop_builder *b) {
  nf_axes single = b->partition->single, set = single & NF_CHANNELS;
  const nf_expr *axes = nf_axes_constant(b, single);
  if (set) nf_variable(b->ir, "nf_chunk", "chunk", EXPR("{{0}, {0}, {0}}"));
  nf_loop(b->ir, NF_BLOCKS, "int64_t", "index", EXPR("work->first"), EXPR("work->last"), NULL)
      ->comment = "This task's chunks";
  if (set)
    nf_do(b->ir, EXPR("nf_move_to_chunk(&chunk, work, LAYOUT, $, %s, index)", axes,
                      set & NF_MEMBERS ? "NF_MEMBER" : "NF_GROUP"));
  else
    nf_let(b->ir, "nf_chunk", "chunk", EXPR("nf_chunk_at(geometry, LAYOUT, $, index)", axes));
}

static void build_launch(nf_loop_builder *b) {
  static const nf_level_builders cpu = {nf_build_cpu_gather, nf_build_cpu_pass};
  const nf_statement *function = b->ir->open;
  nf_nests nests = nf_nests_of(b);
  NF_EACH(buffer, b->launch->buffers)
    if ((*buffer)->space == NF_PRIVATE) declare_on_stack(b, *buffer);
  NF_EACH(nest, nests) prepare_pass(b, *nest);

  nf_build_level(b, nests, NF_PER_TASK, cpu);
  open_chunks(b);
  NF_EACH(reduction, b->launch->splits) nf_clear_cpu_partial(b, *reduction);
  if (b->partition->single & NF_MEMBERS)
    nf_if(b->ir,
          EXPR("$ < $", nf_first(b, NF_MEMBERS, NF_OF_CHUNK), nf_stop(b, NF_MEMBERS, NF_OF_CHUNK)));
  nf_build_level(b, nests, NF_PER_CHUNK, cpu);
  nf_loop_over(b, NF_SAMPLES, NF_OF_CHUNK);
  nf_build_level(b, nests, NF_PER_SAMPLE, cpu);
  nf_start_readers(b);
  const nf_expr *end = nf_stop(b, NF_POSITIONS, NF_OF_CHUNK);
  nf_loop(b->ir, NF_SERIAL, "int64_t", "start", nf_first(b, NF_POSITIONS, NF_OF_CHUNK), end,
          EXPR("TILE"));
  nf_let(b->ir, "int64_t", "stop",
         b->partition->tile == 1 ? EXPR("start + 1") : EXPR("nf_least(start + TILE, $)", end));
  nf_build_level(b, nests, NF_PER_TILE, cpu);
  nf_end_within(b->ir, function);
  end_streams(b);
}

void nf_build_cpu_function(nf_loop_builder *b, bool finishing) {
  nf_let(b->ir, "const nf_geometry *", "geometry", EXPR("work->geometry"));
  nf_declare_arguments(b);
  if (!finishing) build_launch(b);
  NF_EACH(finish, b->program->finishes)
    if (finishing) nf_build_cpu_finish(b, finish);
}
