// Lowering: decides in which launch and pass each reduction, swap and store happens.
//
// A split reduction goes in the earliest launch that can compute its terms. Any other, like a swap,
// is repeated in each launch that needs it, in the earliest pass. Every full-size store goes in the
// last pass that reads an input, or in a later one. Within that pass an element is read before it
// is written, which is what makes running in place safe.
#include "generator/lower/cpu/arrange.h"
#include "generator/lower/cuda/block.h"
#include "generator/lower/cuda/place.h"
#include "reductions.h"
#include "spell.h"

// The first launch that can compute a value, and the first pass that can in any such launch.
typedef struct {
  int launch, pass;
} moment;

typedef struct {
  nf_program *program;
  nf_graph *graph;
  nf_arena *arena;
  int count; // of the graph's nodes, before retries add theirs
  bool *live;
  moment *ready;            // by node
  nf_reduction **splits;    // by node: the split reduction that gives it
  bool *is_finish;          // by node
  NF_LIST(nf_store) stores; // those that a launch makes
  moment end;               // of the last pass
  int storing;              // the launch that makes the full-size stores
} lowering;

// ---- The partition

static bool tells_rows_apart(nf_axes axes) {
  return !(axes & NF_SAMPLES) != !(axes & NF_POSITIONS);
}

static void choose_partition(lowering *l) {
  nf_program *program = l->program;
  const nf_computation *computation = &program->computation;
  nf_reach reach = nf_reach_of(computation);
  nf_partition *partition = &program->partition;
  *partition = (nf_partition){.max_chunks = program->schedule.chunks,
                              .min_chunk = 1 << 15,
                              .tile = program->schedule.tile,
                              .stream = program->schedule.stream};
  if (program->strategy != NF_PLANES) partition->whole = NF_CHANNELS;
  if (reach.across_rows) partition->single = reach.kept & ~partition->whole & ~NF_POSITIONS;
  // A chunk's partial sums are a row of f64, which a chunk of few rows could not pay for.
  partition->min_lines = program->strategy == NF_PLANES ? 0 : program->strategy == NF_ROWS ? 4 : 32;
  partition->flat = program->strategy == NF_PIXELS;
  partition->rows_alike = nf_vector_axis(program) != NF_POSITIONS && !partition->single;
  for (int id = 0; id < l->graph->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    if (tells_rows_apart(node->axes) || tells_rows_apart(node->counted))
      partition->rows_alike = false;
    if (node->axes == computation->full || node->over) partition->cost += nf_cost_of(node);
  }
  partition->cost += 2 * computation->store_count;
  if (nf_is_cuda(program)) nf_shape_block(program);
}

// Another order of lanes pays when bf16 is the only wide format. It is safe when a buffer's whole
// vectors are always the same elements, and nothing takes them apart.
static bool suits_paired_lanes(const lowering *l) {
  const nf_program *program = l->program;
  const nf_computation *computation = &program->computation;
  const nf_signature *signature = &computation->kernel->signature;
  if (!computation->target->pairs_lanes || program->strategy != NF_ROWS) return false;
  int64_t members = computation->variant.channels / signature->groups;
  int lanes = computation->target->lanes;
  if (signature->groups > 1 && (!members || members % lanes)) return false;
  for (int i = 0; i < signature->slot_count; i++) {
    const nf_slot *slot = &computation->slots[i];
    bool used = (program->reads | program->writes) >> i & 1 && !nf_holds_scales(slot);
    if (used && slot->axes == computation->full && (slot->dtype == NF_F32 || slot->dtype == NF_F16))
      return false;
  }
  for (int id = 0; id < l->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    if (node->op == NF_SWAP && !nf_swaps_whole_vectors(node, members, lanes)) return false;
    // Results, and the terms of a small reduction, go through buffers an element at a time.
    bool by_member = node->over && !(node->over & NF_MEMBERS) && node->axes & NF_MEMBERS;
    bool is_small = node->over && nf_domain_of(node) != computation->full;
    if (is_small || (by_member && !l->is_finish[id])) return false;
  }
  return true;
}

// ---- When values are ready

static moment later(moment a, moment b) {
  return (moment){a.launch > b.launch ? a.launch : b.launch, a.pass > b.pass ? a.pass : b.pass};
}

static moment arguments_ready(const lowering *l, const nf_node *node) {
  moment ready = {0, 0};
  for (int i = 0; i < nf_ops[node->op].arity; i++)
    ready = later(ready, l->ready[node->args[i]->id]);
  return ready;
}

// The small passes that go with a full one come before it.
static void time_values(lowering *l) {
  l->ready = NF_NEW(l->arena, moment, l->count);
  l->splits = NF_NEW(l->arena, nf_reduction *, l->count);
  for (int id = 0; id < l->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (!l->live[id]) continue;
    l->ready[id] = arguments_ready(l, node);
    if (!nf_is_split(l->program, node)) {
      l->ready[id].pass +=
          node->op == NF_SWAP || (node->over && nf_domain_of(node) == l->program->computation.full);
      continue;
    }
    l->ready[id] = (moment){l->ready[id].launch + 1, 0};
    if (l->splits[id]) continue;
    nf_reduction *reduction = nf_new_reduction(l->program, node, l->live);
    NF_EACH(value, reduction->values) l->splits[(*value)->id] = reduction;
  }
}

// A plain split sum that is only stored needs no later launch.
static bool *find_finishes(const lowering *l) {
  const nf_computation *computation = &l->program->computation;
  bool *is_finish = NF_NEW(l->arena, bool, l->count);
  for (int id = 0; id < l->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    is_finish[id] = l->splits[id] && node->op == NF_SUM && node->divisor == NF_BY_ONE;
    for (int i = 0; l->live[id] && i < nf_ops[node->op].arity; i++)
      is_finish[node->args[i]->id] = false;
  }
  for (int i = 0; i < computation->store_count; i++) {
    nf_store store = computation->stores[i];
    is_finish[store.value->id] &= computation->slots[store.slot].axes == store.value->axes;
  }
  return is_finish;
}

// If the last launch would only finish some sums, the one before makes the full-size stores, as it
// takes their terms. A retry would find those stores in the place of its inputs.
static bool stores_sooner(const lowering *l) {
  const nf_computation *computation = &l->program->computation;
  bool may = l->end.launch > 0 && !nf_uses(computation->kernel, NF_BLOCK_ABSMAX);
  NF_EACH(store, l->stores)
    if (computation->slots[store->slot].axes == computation->full)
      may &= l->ready[store->value->id].launch < l->end.launch;
  for (int id = 0; id < l->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    const nf_reduction *split = l->splits[id];
    if (!l->live[id] || (!node->over && node->op != NF_SWAP)) continue;
    may &= split && !split->small &&
           l->ready[id].launch + (split->kind == NF_MOMENTS) <= l->end.launch;
  }
  return may;
}

// Sets the finishing sums apart from the other stores, and finds the last launch and pass.
static void sort_stores(lowering *l) {
  const nf_computation *computation = &l->program->computation;
  for (int i = 0; i < computation->store_count; i++) {
    nf_store store = computation->stores[i];
    moment ready = l->ready[store.value->id];
    if (l->is_finish[store.value->id]) {
      NF_APPEND(l->arena, l->program->finishes, ((nf_finish){store, l->splits[store.value->id]}));
      ready.launch--;
    } else {
      NF_APPEND(l->arena, l->stores, store);
    }
    l->end = later(l->end, ready);
  }
  l->storing = l->end.launch - stores_sooner(l);
  if (2 * (l->end.launch + 1) > NF_MAX_PHASES)
    nf_fail(l->arena, "the kernel is too large: its nested reductions need more than %d trips",
            NF_MAX_PHASES / 2);
}

// ---- One launch

typedef struct {
  nf_pass_builder builder;
  int index;
  bool *needed;                       // by node
  NF_LIST(nf_reduction *) reductions; // whose terms it takes
  nf_nodes swaps;
  int last_pass;
} launching;

static void need(lowering *l, launching *now, const nf_node *node) {
  if (now->needed[node->id]) return;
  now->needed[node->id] = true;
  nf_launch *launch = now->builder.launch;
  const nf_reduction *split = l->splits[node->id];
  for (int i = 0; !split && i < nf_ops[node->op].arity; i++) need(l, now, node->args[i]);
  if (!split || launch->home[node->id]) return;
  nf_give_results(l->program, launch, split);
  NF_APPEND(l->arena, launch->gathers, split);
  if (l->program->partition.single & ~node->axes) launch->chained = false;
}

static bool starts_split(const lowering *l, const launching *now, const nf_node *node) {
  const nf_reduction *split = l->splits[node->id];
  return split && split->node == node && l->ready[node->id].launch == now->index + 1;
}

static bool is_given(const launching *now, const nf_node *node) {
  NF_EACH(reduction, now->reductions)
    if (nf_share_moments((*reduction)->node, node)) return true;
  return false;
}

static void list_work(lowering *l, launching *now) {
  bool last = now->index == l->end.launch;
  for (int id = 0; id < l->count; id++)
    if (starts_split(l, now, l->graph->nodes[id])) need(l, now, l->graph->nodes[id]->args[0]);
  NF_EACH(store, l->stores) {
    const nf_computation *computation = &l->program->computation;
    bool is_full = computation->slots[store->slot].axes == computation->full;
    if (is_full ? now->index == l->storing : last) need(l, now, store->value);
  }

  now->last_pass = last ? l->end.pass : 0;
  // A loop over blocks has no room for terms.
  bool stores_apart = last && nf_uses(l->program->computation.kernel, NF_BLOCK_ABSMAX);
  for (int id = 0; id < l->count; id++) {
    const nf_node *node = l->graph->nodes[id];
    if (starts_split(l, now, node)) {
      NF_APPEND(l->arena, now->reductions, l->splits[id]);
      int pass = arguments_ready(l, node).pass + (stores_apart && !l->splits[id]->small);
      if (pass > now->last_pass) now->last_pass = pass;
    } else if (now->needed[id] && node->op == NF_SWAP) {
      NF_APPEND(l->arena, now->swaps, node);
    } else if (now->needed[id] && node->over && !l->splits[id] && !is_given(now, node)) {
      NF_APPEND(l->arena, now->reductions, nf_new_reduction(l->program, node, now->needed));
    }
  }
}

static void add_term(lowering *l, launching *now, nf_pass *pass, nf_reduction *reduction) {
  nf_launch *launch = now->builder.launch;
  nf_term term = nf_give_accumulators(l->program, launch, reduction);
  NF_APPEND(l->arena, pass->terms, term);
  if (reduction->split)
    NF_APPEND(l->arena, launch->splits, reduction);
  else
    nf_give_results(l->program, launch, reduction);
}

// What must happen once is done at the first index of each axis that a small pass lacks, and that a
// loop around it has.
static void add_small_pass(lowering *l, launching *now, nf_pass *pass, bool once) {
  nf_program *program = l->program;
  nf_axes around =
      (program->partition.single & ~NF_SAMPLES) | (pass->domain & NF_POSITIONS ? NF_SAMPLES : 0);
  if (once) program->limits.nonempty |= around & ~pass->domain;
  nf_fill_pass_plainly(&now->builder, pass);
  NF_APPEND(l->arena, now->builder.launch->passes, pass);
}

static void add_small_reductions(lowering *l, launching *now, int index) {
  NF_EACH(each, now->reductions) {
    if (!(*each)->small || arguments_ready(l, (*each)->node).pass != index) continue;
    nf_pass *pass = nf_new_pass(l->program, "sums", nf_domain_of((*each)->node));
    add_term(l, now, pass, *each);
    add_small_pass(l, now, pass, (*each)->split);
  }
}

static void add_small_stores(lowering *l, launching *now) {
  NF_EACH(store, l->stores) {
    const nf_slot *slot = &l->program->computation.slots[store->slot];
    if (slot->axes == l->program->computation.full) continue;
    nf_pass *pass = nf_new_pass(l->program, slot->name, slot->axes);
    NF_APPEND(l->arena, pass->stores, *store);
    add_small_pass(l, now, pass, true);
  }
}

// The pass writes a swap's argument to a buffer, and later ones read that at each member's partner.
static void add_swap(lowering *l, launching *now, nf_pass *pass, const nf_node *swap) {
  nf_buffer *buffer = nf_new_buffer(l->program, now->builder.launch, swap->name, "from",
                                    NF_ITEM_FLOAT, pass->domain, 1);
  NF_APPEND(l->arena, pass->keeps, ((nf_value){swap->args[0], buffer}));
  nf_buffer *view = NF_NEW(l->arena, nf_buffer, 1);
  *view = *buffer;
  view->swap = swap;
  now->builder.launch->home[swap->id] = view;
}

static void add_full_pass(lowering *l, launching *now, int index) {
  nf_program *program = l->program;
  nf_launch *launch = now->builder.launch;
  bool last = now->index == l->storing && index == now->last_pass;
  nf_pass *pass = nf_new_pass(program, last ? "results" : "sums", program->computation.full);
  pass->flat = program->partition.flat;
  NF_EACH(each, now->reductions)
    if (!(*each)->small && arguments_ready(l, (*each)->node).pass == index)
      add_term(l, now, pass, *each);
  NF_EACH(swap, now->swaps)
    if (arguments_ready(l, *swap).pass == index) add_swap(l, now, pass, *swap);
  NF_EACH(store, l->stores)
    if (last && program->computation.slots[store->slot].axes == pass->domain)
      NF_APPEND(l->arena, pass->stores, *store);
  if (!pass->terms.count && !pass->keeps.count && !pass->stores.count) return;
  if (!pass->terms.count && !last) pass->purpose = "pairs";
  nf_fill_pass(&now->builder, pass);
  NF_APPEND(l->arena, launch->passes, pass);
  NF_EACH(keep, pass->keeps)
    if (!nf_is_cuda(program) && keep->node->axes == pass->domain && !launch->home[keep->node->id])
      launch->home[keep->node->id] = keep->buffer;
}

// Only in a program of two launches is a task sure to take the same chunks in both, and only if
// they are chained are those few. A retry could not find its place in a relay.
static bool may_relay(const lowering *l, const launching *now) {
  bool may = now->index == 1 && l->end.launch == 1 && l->program->partition.single &&
             now->builder.launch->chained;
  NF_EACH(reduction, now->reductions) may &= (*reduction)->kind != NF_MOMENTS;
  return may;
}

static nf_pass_builder add_launch(lowering *l, int index, nf_pass **computed_before) {
  nf_launch *launch = NF_NEW(l->arena, nf_launch, 1);
  int nodes = l->graph->count + NF_MAX_SLOTS * NF_RETRY_NODES;
  launch->home = NF_NEW(l->arena, const nf_buffer *, nodes);
  launch->chained = index > 0;
  launching now = {{l->program, launch, NF_NEW(l->arena, const nf_buffer *, nodes),
                    NF_NEW(l->arena, nf_pass *, nodes)},
                   index,
                   NF_NEW(l->arena, bool, nodes)};
  list_work(l, &now);
  if (may_relay(l, &now)) now.builder.relayable = computed_before;
  for (int pass = 0; pass <= now.last_pass; pass++) {
    add_small_reductions(l, &now, pass);
    add_full_pass(l, &now, pass);
  }
  if (index == l->end.launch) add_small_stores(l, &now);

  // Last, so that they read what the later passes have had kept.
  for (int i = 0; i < launch->passes.count; i++)
    nf_add_retries(&now.builder, launch->passes.items[i]);
  if (nf_is_cuda(l->program)) nf_place_held_values(l->program, launch);
  NF_APPEND(l->arena, l->program->launches, launch);
  return now.builder;
}

// ---- The program

static void add_launches(lowering *l) {
  nf_pass_builder *builders = NF_NEW(l->arena, nf_pass_builder, l->end.launch + 1);
  for (int i = 0; i <= l->end.launch; i++)
    builders[i] = add_launch(l, i, i ? builders[i - 1].computed_in : NULL);
  for (int i = 0; i <= l->end.launch && !nf_is_cuda(l->program); i++)
    nf_arrange_launch(&builders[i]);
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

nf_program *nf_lower(const nf_computation *computation, const nf_schedule *schedule) {
  nf_arena *arena = computation->graph->arena;
  const char *fault = nf_schedule_fault(computation, schedule);
  if (fault)
    nf_fail(arena, "the schedule does not suit kernel '%s': %s",
            computation->kernel->signature.name, fault);

  nf_program *program = NF_NEW(arena, nf_program, 1);
  program->schedule = *schedule;
  program->strategy = nf_strategy_of(computation);
  program->limits = nf_limits_of(computation->kernel);
  nf_spell_out(program, computation);
  program->reads = nf_slots_read(&program->computation);
  for (int i = 0; i < computation->store_count; i++)
    program->writes |= UINT64_C(1) << computation->owners[computation->stores[i].slot];

  nf_graph *graph = program->computation.graph;
  lowering l = {program, graph, arena, graph->count, nf_live_nodes(&program->computation)};
  choose_partition(&l);
  time_values(&l);
  l.is_finish = find_finishes(&l);
  sort_stores(&l);
  program->paired = suits_paired_lanes(&l);
  if (computation->store_count) add_launches(&l);
  list_entries(&l);
  return program;
}
