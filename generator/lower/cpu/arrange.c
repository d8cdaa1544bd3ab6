#include "arrange.h"

#include "generator/lower/parts.h"

// In rough instructions: the least work after and before long chains that pays for a loop of its
// own.
enum { LEAST_TAIL = 8, LEAST_HEAD = 5 };

// A pass with blocks takes so many elements at a time, which any block divides.
enum { BLOCK_STRETCH = 256 };

// ---- Storing early

static bool reads_inputs(const nf_program *program, const nf_pass *pass) {
  for (int i = 0; i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    if (value.node->op == NF_LOAD && !value.buffer && value.node->axes == program->computation.full)
      return true;
  }
  return false;
}

static bool computes_from(const nf_pass *pass, const nf_node *node) {
  for (int i = 0; i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    for (int arg = 0; !value.buffer && arg < nf_ops[value.node->op].arity; arg++)
      if (value.node->args[arg] == node) return true;
  }
  return false;
}

// If only the first pass reads the inputs, it also stores the outputs that it keeps for the last
// pass's arithmetic, which spreads the writes over a tile's time.
static void store_early(nf_pass_builder *builder) {
  const nf_program *program = builder->program;
  const nf_launch *launch = builder->launch;
  nf_pass *reader = NULL, *writer = NULL;
  for (int i = 0; i < launch->passes.count; i++) {
    nf_pass *pass = launch->passes.items[i];
    NF_EACH(retry, pass->retries)
      if (reads_inputs(program, *retry)) return;
    if (reader && reads_inputs(program, pass)) return;
    if (reads_inputs(program, pass)) reader = pass;
    if (pass->domain == program->computation.full) writer = pass;
  }
  if (!reader || !writer || reader == writer) return;
  for (int i = 0; i < writer->stores.count && writer->stores.count > 1;) {
    const nf_node *value = writer->stores.items[i].value;
    if (launch->home[value->id] && builder->computed_in[value->id] == reader &&
        computes_from(writer, value))
      nf_move_store(program->computation.graph->arena, writer, i, reader);
    else
      i++;
  }
}

// ---- Cutting a vector loop before and after its long chains

static void cut_loop(const nf_program *program, nf_pass *pass) {
  nf_loop_part places[] = {NF_TAIL, NF_TAIL};
  int costs[NF_LOOPS] = {0};
  nf_place_parts(program, pass, places, costs);
  if (!costs[NF_CHAINS] || program->schedule.batch <= 1) return;
  int after = pass->cost - costs[NF_HEAD] - costs[NF_CHAINS] - costs[NF_SCALES] - costs[NF_SCALED];
  if (after >= LEAST_TAIL && !pass->blocks) places[NF_CHAINS] = NF_CHAINS;
  places[NF_HEAD] = costs[NF_HEAD] >= LEAST_HEAD ? NF_HEAD : places[NF_CHAINS];
  if (places[NF_HEAD] == NF_TAIL) return;
  nf_place_parts(program, pass, places, costs);
  pass->batch = program->schedule.batch;
}

// ---- Bands

// A loop that is cut needs many turns to overlap its chains, and a band may have only two.
static bool suits_band(const nf_program *program, const nf_pass *pass) {
  if (program->strategy != NF_PIXELS && program->strategy != NF_COLUMNS) return false;
  nf_axes lines = program->strategy == NF_PIXELS ? NF_POSITIONS : NF_MEMBERS;
  bool suits = !pass->batch && pass->terms.count && !pass->stores.count && !pass->draws.count &&
               pass->flat == program->partition.flat;
  NF_EACH(term, pass->terms)
    suits &= !term->reduction->along && !(term->reduction->cell_axes & lines);
  NF_EACH(value, pass->values)
    suits &= value->node->op != NF_SWAP && !nf_is_per_pair(&program->computation, value->node);
  return suits;
}

void nf_arrange_launch(nf_pass_builder *builder) {
  const nf_program *program = builder->program;
  store_early(builder);
  for (int i = 0; i < builder->launch->passes.count; i++) {
    nf_pass *pass = builder->launch->passes.items[i];
    if (pass->domain != program->computation.full) continue;
    cut_loop(program, pass);
    if (suits_band(program, pass)) pass->band = program->schedule.band;
    NF_EACH(retry, pass->retries)
      if (suits_band(program, *retry)) (*retry)->band = program->schedule.band;
    if (pass->blocks) pass->batch = BLOCK_STRETCH / program->computation.target->lanes;
    // Two vectors of halfwords fill a line, which several streams need.
    if (pass->stores.count > 1 && program->schedule.stream && pass->unroll == 1) pass->unroll = 2;
  }
}
