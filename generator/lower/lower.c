// Lowering: places each reduction in the earliest launch and pass that can compute its terms, and
// every full-size store in the last pass of all, or the last that reads an input. Within that pass
// an element is read before it is written, which is what makes running in place safe.
#include "generator/lower/cpu/arrange.h"
#include "generator/lower/cuda/block.h"
#include "generator/lower/cuda/place.h"
#include "pass.h"
#include "spell.h"

// When a value can first be computed.
typedef struct {
  int launch, pass;
} moment;

typedef struct {
  nf_program *program;
  nf_graph *graph;
  nf_arena *arena;
  bool *live;
  moment *ready;         // by node
  nf_reduction **source; // by node: the reduction that gives it
  NF_LIST(nf_reduction *) reductions;
  NF_LIST(nf_store) stores; // those that a launch makes
} lowering;

// ---- The partition

static void survey_slots(lowering *l) {
  nf_program *program = l->program;
  const nf_computation *computation = &program->computation;
  for (int id = 0; id < l->graph->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    if (node->op == NF_LOAD) program->reads |= UINT64_C(1) << node->slot;
    if (node->op == NF_DRAW)
      program->reads |= UINT64_C(1) << nf_slot_named(computation, "seed") |
                        UINT64_C(1) << nf_slot_named(computation, "offset");
  }
  for (int i = 0; i < computation->store_count; i++)
    program->writes |= UINT64_C(1) << computation->stores[i].slot;
}

static void choose_partition(lowering *l) {
  nf_program *program = l->program;
  const nf_computation *computation = &program->computation;
  const nf_node *norm = computation->kernel->norm;
  nf_partition *partition = &program->partition;
  *partition = (nf_partition){.max_chunks = program->schedule.chunks,
                              .min_chunk = 1 << 15,
                              .tile = program->schedule.tile,
                              .stream = program->schedule.stream};
  if (program->strategy != NF_PLANES) partition->whole = NF_CHANNELS;
  if (norm && norm->over & NF_POSITIONS)
    partition->single = computation->full & ~norm->over & ~partition->whole;
  // A chunk's partial sums are a row of f64, which a chunk of few rows could not pay for.
  partition->min_lines = program->strategy == NF_PLANES ? 0 : program->strategy == NF_ROWS ? 4 : 32;
  partition->flat = program->strategy == NF_PIXELS;
  partition->rows_alike = program->strategy == NF_ROWS;
  for (int id = 0; id < l->graph->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    if (!(node->axes & NF_SAMPLES) != !(node->axes & NF_POSITIONS)) partition->rows_alike = false;
    if (node->axes == computation->full || node->over) partition->cost += nf_cost_of(node);
  }
  partition->cost += 2 * computation->store_count;
  if (nf_is_cuda(program)) nf_shape_block(program);
}

// ---- Reductions

static moment later(moment a, moment b) {
  return a.launch > b.launch || (a.launch == b.launch && a.pass > b.pass) ? a : b;
}

static moment ready_after(const nf_reduction *reduction) {
  if (reduction->split) return (moment){reduction->launch + 1, 0};
  return (moment){reduction->launch, reduction->pass + 1};
}

static nf_reduction *reduction_for(lowering *l, const nf_node *node, moment terms_ready) {
  nf_reduction_kind kind = NF_SUMS;
  while (nf_reducers[kind].op != node->op)
    if (kind++ == NF_MOMENTS) nf_fail(l->arena, "'%s' has no reducer", nf_ops[node->op].name);
  for (int i = 0; kind == NF_MOMENTS && i < l->reductions.count; i++)
    if (l->reductions.items[i]->kind == NF_MOMENTS)
      return l->reductions.items[i]; // of the one norm

  nf_program *program = l->program;
  nf_reduction *reduction = NF_NEW(l->arena, nf_reduction, 1);
  *reduction = (nf_reduction){
      .kind = kind, .node = node, .launch = terms_ready.launch, .pass = terms_ready.pass};
  reduction->name =
      nf_unique_name(l->arena, &program->names,
                     nf_format(l->arena, "%s_acc", kind == NF_MOMENTS ? "norm" : node->name));
  reduction->split = (node->over & ~program->partition.whole) != 0;
  reduction->along = (nf_run_axes(program) & ~node->over) == 0;
  // Each lane has a cell of its own where it needs a frame, or where a thread must own it.
  bool by_lane = !reduction->along && (kind == NF_MOMENTS || nf_is_cuda(program));
  reduction->cell_axes = node->axes | (by_lane ? nf_run_axes(program) : 0);
  reduction->fan = 1;
  if (nf_is_cuda(program)) nf_choose_scope(program, reduction);
  if (reduction->split) {
    reduction->partial =
        kind == NF_MOMENTS
            ? nf_new_buffer(program, NULL, "norm", "partial", NF_ITEM_MOMENTS, node->axes, 1)
            : nf_new_buffer(program, NULL, node->name, "partial", NF_ITEM_DOUBLE,
                            reduction->cell_axes, reduction->fan);
    program->partition.fixed = true;
  }
  NF_APPEND(l->arena, l->reductions, reduction);
  return reduction;
}

static void place_reductions(lowering *l) {
  l->ready = NF_NEW(l->arena, moment, l->graph->count);
  l->source = NF_NEW(l->arena, nf_reduction *, l->graph->count);
  for (int id = 0; id < l->graph->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    for (int i = 0; i < nf_ops[node->op].arity; i++)
      l->ready[id] = later(l->ready[id], l->ready[node->args[i]->id]);
    if (!nf_is_reduction(node)) continue;
    nf_reduction *reduction = l->source[id] = reduction_for(l, node, l->ready[id]);
    NF_APPEND(l->arena, reduction->values, node);
    l->ready[id] = ready_after(reduction);
  }
}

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

static void give_accumulators(nf_program *program, nf_launch *launch, nf_reduction *reduction) {
  static const char *const roles[][2] = {
      {"cells", "lanes"}, {"sums", "sum_lanes"}, {"squares", "square_lanes"}};
  bool moments = reduction->kind == NF_MOMENTS;
  const char *owner = moments ? "norm" : reduction->node->name;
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
    if (!reduction->along && !nf_is_cuda(program))
      reduction->lanes[i] = nf_new_buffer(program, launch, owner, role[1], NF_ITEM_FLOAT, line, 1);
  }
  for (int i = 0; moments && i <= reduction->node->about_mean; i++)
    reduction->frame[i] = new_floats(program, launch, reduction, "frame", i ? "centres" : "units",
                                     frame_axes(program, reduction));
}

static void give_results(nf_program *program, nf_launch *launch, const nf_reduction *reduction) {
  for (int i = 0; i < reduction->values.count; i++) {
    const nf_node *value = reduction->values.items[i];
    launch->home[value->id] =
        new_floats(program, launch, reduction, value->name, "of", value->axes);
  }
}

static nf_term term_of(nf_reduction *reduction) {
  const nf_node *term = reduction->node->args[0];
  if (reduction->kind == NF_SUMS && term->op == NF_MUL)
    return (nf_term){reduction, {term->args[0], term->args[1]}};
  return (nf_term){reduction, {term}};
}

// Another order of lanes pays when bf16 is the only wide format. It is safe when a buffer's whole
// vectors are always the same elements, and nothing takes them apart.
static bool suits_paired_lanes(const lowering *l) {
  const nf_program *program = l->program;
  const nf_computation *computation = &program->computation;
  const nf_signature *signature = &computation->kernel->signature;
  if (!computation->target->pairs_lanes || program->strategy != NF_ROWS) return false;
  int64_t members = computation->variant.channels / signature->groups;
  if (signature->groups > 1 && (!members || members % computation->target->lanes)) return false;
  for (int i = 0; i < signature->slot_count; i++) {
    const nf_slot *slot = &computation->slots[i];
    bool used = (program->reads | program->writes) >> i & 1;
    if (used && slot->axes == computation->full && (slot->dtype == NF_F32 || slot->dtype == NF_F16))
      return false;
  }
  for (int i = 0; i < l->reductions.count; i++) {
    const nf_reduction *reduction = l->reductions.items[i];
    if (!reduction->along && !(reduction->split && reduction->cell_axes & NF_MEMBERS)) return false;
  }
  return true;
}

// ---- Launches

enum { RETRY_NODES = 3 }; // what add_retry adds to the graph

static void add_retry(nf_pass_builder *builder, nf_pass *pass, nf_reduction *moments) {
  nf_graph *graph = builder->program->computation.graph;
  nf_node framed = {.op = moments->frame[1] ? NF_FMS : NF_MUL,
                    .args = {moments->node->args[0]},
                    .name = "framed"};
  for (int i = 0; i < 2 && moments->frame[i]; i++) {
    nf_node load = {.op = NF_LOAD,
                    .axes = frame_axes(builder->program, moments),
                    .slot = NF_MAX_SLOTS + i,
                    .name = i ? "frame_centre" : "frame_unit"};
    framed.args[1 + i] = nf_make(graph, load);
    builder->launch->home[framed.args[1 + i]->id] = moments->frame[i];
  }
  pass->retry = nf_new_pass(builder->program, "retry", pass->domain);
  pass->retry->flat = pass->flat;
  NF_APPEND(graph->arena, pass->retry->terms, ((nf_term){moments, {nf_make(graph, framed)}}));
  nf_fill_pass_plainly(builder, pass->retry);
}

// Has a launch gather the split reductions that a node depends on.
static void gather_for(lowering *l, nf_launch *launch, const nf_node *node, bool *seen) {
  if (seen[node->id]) return;
  seen[node->id] = true;
  const nf_reduction *reduction = l->source[node->id];
  if (!reduction) {
    for (int i = 0; i < nf_ops[node->op].arity; i++) gather_for(l, launch, node->args[i], seen);
  } else if (reduction->split && !launch->home[node->id]) {
    give_results(l->program, launch, reduction);
    NF_APPEND(l->arena, launch->gathers, reduction);
    if (l->program->partition.single & ~node->axes) launch->chained = false;
  }
}

static void add_full_pass(lowering *l, nf_pass_builder *builder, moment now, bool last) {
  nf_program *program = l->program;
  nf_pass *pass = nf_new_pass(program, last ? "results" : "sums", program->computation.full);
  pass->flat = program->partition.flat;
  bool *seen = NF_NEW(l->arena, bool, l->graph->count);
  for (int i = 0; i < l->reductions.count; i++) {
    nf_reduction *reduction = l->reductions.items[i];
    if (reduction->launch != now.launch || reduction->pass != now.pass) continue;
    give_accumulators(program, builder->launch, reduction);
    if (reduction->split)
      NF_APPEND(l->arena, builder->launch->splits, reduction);
    else
      give_results(program, builder->launch, reduction);
    gather_for(l, builder->launch, reduction->node->args[0], seen);
    NF_APPEND(l->arena, pass->terms, term_of(reduction));
  }
  for (int i = 0; last && i < l->stores.count; i++) {
    nf_store store = l->stores.items[i];
    gather_for(l, builder->launch, store.value, seen);
    if (program->computation.slots[store.slot].axes == pass->domain)
      NF_APPEND(l->arena, pass->stores, store);
  }
  if (!pass->terms.count && !pass->stores.count) return;
  nf_fill_pass(builder, pass);
  NF_APPEND(l->arena, builder->launch->passes, pass);
}

static void add_small_stores(lowering *l, nf_pass_builder *builder) {
  for (int i = 0; i < l->stores.count; i++) {
    nf_store store = l->stores.items[i];
    const nf_slot *slot = &l->program->computation.slots[store.slot];
    if (slot->axes == l->program->computation.full) continue;
    nf_pass *pass = nf_new_pass(l->program, slot->name, slot->axes);
    NF_APPEND(l->arena, pass->stores, store);
    nf_fill_pass_plainly(builder, pass);
    NF_APPEND(l->arena, builder->launch->passes, pass);
  }
}

static nf_pass_builder add_launch(lowering *l, int index, moment end, nf_pass **relayable) {
  nf_launch *launch = NF_NEW(l->arena, nf_launch, 1);
  int nodes = l->graph->count + RETRY_NODES;
  launch->home = NF_NEW(l->arena, const nf_buffer *, nodes);
  launch->chained = index > 0;
  nf_pass_builder builder = {l->program, launch, NF_NEW(l->arena, const nf_buffer *, nodes),
                             NF_NEW(l->arena, nf_pass *, nodes), relayable};
  int last_pass = index == end.launch ? end.pass : 0;
  for (int i = 0; i < l->reductions.count; i++)
    if (l->reductions.items[i]->launch == index && l->reductions.items[i]->pass > last_pass)
      last_pass = l->reductions.items[i]->pass;
  for (int pass = 0; pass <= last_pass; pass++)
    add_full_pass(l, &builder, (moment){index, pass}, index == end.launch && pass == last_pass);
  if (index == end.launch) add_small_stores(l, &builder);

  // Last, so that it reads what the later passes have had kept.
  for (int i = 0; i < launch->passes.count; i++) {
    nf_pass *pass = launch->passes.items[i];
    for (int j = 0; j < pass->terms.count; j++)
      if (pass->terms.items[j].reduction->kind == NF_MOMENTS)
        add_retry(&builder, pass, pass->terms.items[j].reduction);
  }
  if (nf_is_cuda(l->program)) nf_place_held_values(l->program, launch);
  NF_APPEND(l->arena, l->program->launches, launch);
  return builder;
}

// Only in a program of two launches is a task sure to take the same chunks in both.
static void add_launches(lowering *l, moment end) {
  nf_pass_builder *builders = NF_NEW(l->arena, nf_pass_builder, end.launch + 1);
  for (int i = 0; i <= end.launch; i++)
    builders[i] = add_launch(l, i, end, i == 1 && end.launch == 1 ? builders[0].computed_in : NULL);
  for (int i = 0; i <= end.launch && !nf_is_cuda(l->program); i++) nf_arrange_launch(&builders[i]);
}

static void list_entries(lowering *l) {
  nf_program *program = l->program;
  bool cuda = nf_is_cuda(program), numbered = cuda || program->launches.count > 1;
  for (int i = 0; i < program->launches.count; i++) {
    const nf_launch *launch = program->launches.items[i];
    nf_entry run = {numbered ? nf_format(l->arena, "launch%d", i + 1) : "launch", launch, false};
    NF_APPEND(l->arena, program->entries, run);
    if (!cuda || !launch->splits.count) continue;
    nf_entry fold = {nf_format(l->arena, "fold%d", i + 1), launch, true};
    NF_APPEND(l->arena, program->entries, fold);
  }
  if (!cuda && program->finishes.count)
    NF_APPEND(l->arena, program->entries, ((nf_entry){"finish", NULL, true}));
}

// Sets the finishing sums apart from the other stores; returns when the last pass runs.
static moment sort_stores(lowering *l) {
  const nf_computation *computation = &l->program->computation;
  moment end = {0, 0};
  for (int i = 0; i < computation->store_count; i++) {
    nf_store store = computation->stores[i];
    const nf_reduction *reduction = l->source[store.value->id];
    if (reduction && reduction->kind == NF_SUMS && reduction->split) {
      NF_APPEND(l->arena, l->program->finishes, ((nf_finish){store, reduction}));
      end = later(end, (moment){reduction->launch, reduction->pass});
    } else {
      NF_APPEND(l->arena, l->stores, store);
      end = later(end, l->ready[store.value->id]);
    }
  }
  // What is not split does not outlive its launch. In a program of several, only stores use it.
  for (int i = 0; i < l->reductions.count; i++)
    if (!l->reductions.items[i]->split) l->reductions.items[i]->launch = end.launch;
  return end;
}

nf_program *nf_lower(const nf_computation *computation, const nf_schedule *schedule) {
  nf_arena *arena = computation->graph->arena;
  const char *fault = nf_schedule_fault(computation, schedule);
  if (fault)
    nf_fail(arena, "the schedule does not suit kernel '%s': %s",
            computation->kernel->signature.name, fault);

  lowering l = {.program = NF_NEW(arena, nf_program, 1), .arena = arena};
  l.program->schedule = *schedule;
  l.program->strategy = nf_strategy_of(computation);
  nf_spell_out(l.program, computation);
  l.graph = l.program->computation.graph;
  l.live = nf_live_nodes(&l.program->computation);
  survey_slots(&l);
  choose_partition(&l);
  place_reductions(&l);
  moment end = sort_stores(&l);
  l.program->paired = suits_paired_lanes(&l);
  if (computation->store_count) add_launches(&l, end);
  list_entries(&l);
  return l.program;
}
