#include "reductions.h"

#include "generator/lower/cuda/block.h"

static const char *unique(nf_program *program, const char *name) {
  return nf_unique_name(program->computation.graph->arena, &program->names, name);
}

static const char *owner_of(const nf_reduction *reduction) {
  return reduction->kind == NF_MOMENTS ? "norm" : reduction->node->name;
}

// Each lane has a cell of its own where it needs a frame, or where a thread must own it.
static nf_axes lane_axes(const nf_program *program, const nf_reduction *reduction) {
  if (reduction->along || reduction->small) return 0;
  if (nf_is_cuda(program)) return nf_run_axes(program);
  return reduction->kind == NF_MOMENTS ? nf_vector_axis(program) : 0;
}

static void name_totals(nf_program *program, nf_reduction *reduction) {
  nf_arena *arena = program->computation.graph->arena;
  reduction->name = reduction->totals[0] =
      unique(program, nf_format(arena, "%s_acc", owner_of(reduction)));
  if (reduction->kind != NF_MOMENTS) return;
  reduction->totals[0] = unique(program, "sum");
  reduction->totals[1] = unique(program, "squares");
}

nf_reduction *nf_new_reduction(nf_program *program, const nf_node *node, const bool *wanted) {
  const nf_graph *graph = program->computation.graph;
  nf_reduction *reduction = NF_NEW(graph->arena, nf_reduction, 1);
  *reduction = (nf_reduction){.node = node, .fan = 1, .split = nf_is_split(program, node)};
  while (nf_reducers[reduction->kind].op != node->op)
    if (reduction->kind++ == NF_MOMENTS)
      nf_fail(graph->arena, "'%s' has no reducer", nf_ops[node->op].name);
  name_totals(program, reduction);
  NF_APPEND(graph->arena, reduction->values, node);
  for (int id = node->id + 1; id < graph->count; id++)
    if (nf_share_moments(node, graph->nodes[id]) && wanted[id])
      NF_APPEND(graph->arena, reduction->values, graph->nodes[id]);

  reduction->small = nf_domain_of(node) != program->computation.full;
  reduction->along = !reduction->small && (nf_run_axes(program) & ~node->over) == 0;
  reduction->cell_axes = node->axes | lane_axes(program, reduction);
  if (nf_is_cuda(program)) nf_choose_scope(program, reduction);
  if (!reduction->split) return reduction;
  const char *owner = owner_of(reduction);
  reduction->partial =
      reduction->kind == NF_MOMENTS
          ? nf_new_buffer(program, NULL, owner, "partial", NF_ITEM_MOMENTS, node->axes, 1)
          : nf_new_buffer(program, NULL, owner, "partial", NF_ITEM_DOUBLE, reduction->cell_axes,
                          reduction->fan);
  program->partition.fixed = true;
  return reduction;
}

// ---- Buffers

// A CUDA tile has so few lines that some lane's own mean would nearly always look large, and have
// the tile read again. So there the lanes of a group share a frame.
static nf_axes frame_axes(const nf_program *program, const nf_reduction *moments) {
  return nf_is_cuda(program) ? moments->node->axes : moments->cell_axes;
}

static nf_buffer *new_floats(nf_program *program, nf_launch *launch, const nf_reduction *reduction,
                             const char *owner, const char *role, nf_axes axes) {
  return reduction->by_line ? nf_new_register(program, owner, role)
                            : nf_new_buffer(program, launch, owner, role, NF_ITEM_FLOAT, axes, 1);
}

static uint64_t slots_under(nf_arena *arena, const nf_graph *graph, const nf_node *node) {
  bool *under = NF_NEW(arena, bool, graph->count);
  uint64_t slots = 0;
  nf_mark(node, under);
  for (int id = 0; id <= node->id; id++)
    if (under[id] && graph->nodes[id]->op == NF_LOAD)
      slots |= UINT64_C(1) << graph->nodes[id]->slot;
  return slots;
}

// Null if it is stored, or has several.
static const nf_node *only_user(const nf_definition *kernel, const nf_node *value) {
  const nf_node *user = NULL;
  int uses = 0;
  for (int i = 0; i < kernel->store_count; i++) uses += kernel->stores[i].value == value;
  for (int id = value->id; id < kernel->graph->count; id++)
    for (int i = 0; i < 3; i++)
      if (kernel->graph->nodes[id]->args[i] == value) uses++, user = kernel->graph->nodes[id];
  return uses == 1 ? user : NULL;
}

// The slots of the factor that each norm's result meets first. They are found in the kernel's own
// graph, so that an absent weight cannot pass its part on to the next factor and change a sum.
static uint64_t weight_slots(nf_arena *arena, const nf_definition *kernel) {
  uint64_t slots = 0;
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *value = kernel->graph->nodes[id];
    if (value->op != NF_NORMALIZE) continue;
    const nf_node *user = only_user(kernel, value);
    while (user && user->op == NF_ROUND) value = user, user = only_user(kernel, value);
    if (user && user->op == NF_MUL)
      slots |= slots_under(arena, kernel->graph, user->args[user->args[0] == value]);
  }
  return slots;
}

static bool is_weighted_gradient(const nf_computation *computation, const nf_node *gradient,
                                 const nf_node *weight) {
  const nf_graph *graph = computation->graph;
  uint64_t under = slots_under(graph->arena, graph, gradient), incoming = 0;
  for (int slot = 0; slot < computation->slot_count; slot++)
    if (computation->slots[slot].role == NF_OUTPUT_GRADIENT) incoming |= UINT64_C(1) << slot;
  uint64_t slots = slots_under(graph->arena, graph, weight);
  return under & incoming && !(weight->axes & NF_POSITIONS) && slots &&
         !(slots & ~weight_slots(graph->arena, computation->kernel));
}

// A norm's backward takes means of a gradient times the weight, which is the same along a plane.
// Without that factor they are the sums for the parameters, and the two can share their totals.
static nf_term take_weight_out(const nf_program *program, nf_term term) {
  const nf_reduction *reduction = term.reduction;
  if (nf_is_cuda(program) || program->strategy != NF_PLANES || !reduction->along ||
      reduction->kind != NF_SUMS || reduction->node->divisor == NF_BY_ONE)
    return term;
  for (int i = 0; i < 2 && term.factors[i] && !term.weight; i++) {
    const nf_node *product = term.factors[i];
    while (product->op == NF_ROUND && product->dtype == NF_F32) product = product->args[0];
    if (product->op != NF_MUL) continue;
    int side = product->args[0]->axes & NF_POSITIONS ? 0 : 1;
    const nf_node *gradient = product->args[side], *weight = product->args[1 - side];
    if (is_weighted_gradient(&program->computation, gradient, weight))
      term.factors[i] = gradient, term.weight = weight;
  }
  return term;
}

nf_term nf_give_accumulators(nf_program *program, nf_launch *launch, nf_reduction *reduction) {
  static const char *const roles[][2] = {
      {"cells", "lanes"}, {"sums", "sum_lanes"}, {"squares", "square_lanes"}};
  bool moments = reduction->kind == NF_MOMENTS;
  const char *owner = owner_of(reduction);
  nf_axes line = nf_vector_axis(program) == NF_POSITIONS ? NF_POSITIONS
                                                         : program->computation.full & NF_CHANNELS;
  nf_item cell = reduction->by_line ? nf_line_total_of(program, reduction) : NF_ITEM_DOUBLE;
  nf_axes axes = reduction->by_line ? 0 : reduction->cell_axes;
  for (int i = moments && !reduction->node->about_mean; i <= moments; i++) {
    const char *const *role = roles[moments + i];
    reduction->cells[i] =
        reduction->split && !moments
            ? reduction->partial
            : nf_new_buffer(program, launch, owner, role[0], cell, axes, reduction->fan);
    if (!reduction->along && !reduction->small && !nf_is_cuda(program))
      reduction->lanes[i] = nf_new_buffer(program, launch, owner, role[1], NF_ITEM_FLOAT, line, 1);
  }
  for (int i = 0; moments && i <= reduction->node->about_mean; i++)
    reduction->frame[i] = new_floats(program, launch, reduction, "frame", i ? "centres" : "units",
                                     frame_axes(program, reduction));

  const nf_node *term = reduction->node->args[0];
  bool product = reduction->kind == NF_SUMS && term->op == NF_MUL;
  return take_weight_out(
      program,
      (nf_term){reduction, {product ? term->args[0] : term, product ? term->args[1] : NULL}});
}

void nf_give_results(nf_program *program, nf_launch *launch, const nf_reduction *reduction) {
  NF_EACH(value, reduction->values)
    launch->home[(*value)->id] =
        new_floats(program, launch, reduction, (*value)->name, "of", (*value)->axes);
}

// ---- Retries

// A frame is read as a load from a slot past the real ones, whose home is its buffer.
static void add_retry(nf_pass_builder *builder, nf_pass *pass, nf_reduction *moments) {
  const nf_program *program = builder->program;
  nf_graph *graph = program->computation.graph;
  nf_axes axes = frame_axes(program, moments);
  nf_node framed = {.op = moments->frame[1] ? NF_FMS : NF_MUL,
                    .args = {moments->node->args[0]},
                    .name = "framed"};
  for (int i = 0; i < 2 && moments->frame[i]; i++) {
    nf_node load = {.op = NF_LOAD,
                    .axes = axes,
                    .slot = NF_MAX_SLOTS + 2 * moments->node->saved + i,
                    .name = i ? "frame_centre" : "frame_unit"};
    framed.args[1 + i] = nf_make(graph, load);
    builder->launch->home[framed.args[1 + i]->id] = moments->frame[i];
  }
  nf_pass *retry = nf_new_pass(program, "retry", pass->domain);
  // A CPU's flat loop could not index a frame that has just one of group and member.
  retry->flat = pass->flat && (nf_is_cuda(program) || !(axes & NF_CHANNELS) ||
                               (axes & NF_CHANNELS) == (pass->domain & NF_CHANNELS));
  NF_APPEND(graph->arena, retry->terms, ((nf_term){moments, {nf_make(graph, framed)}}));
  nf_fill_pass_plainly(builder, retry);
  NF_APPEND(graph->arena, pass->retries, retry);
}

void nf_add_retries(nf_pass_builder *builder, nf_pass *pass) {
  NF_EACH(term, pass->terms)
    if (term->reduction->kind == NF_MOMENTS) add_retry(builder, pass, term->reduction);
}
