#include "schedule.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TRIES = 12, SEGMENT_QUANTUM = 512 };

static const char *const stream_names[] = {"never", "auto", "always"};
static const char *const fetch_names[] = {"reader", "tiles", "both"};
static const char *const hold_names[] = {"nowhere", "shared", "registers"};

enum { CPU = 1 << NF_CPU, CUDA = 1 << NF_CUDA };

typedef struct {
  const char *name;
  size_t offset;
  int low, high;
  const char *const *value_names;
  int tries[MAX_TRIES]; // ends with -1
  unsigned devices;
} choice;

#define CHOICE(field) #field, offsetof(nf_schedule, field)
static const choice choices[] = {
    {CHOICE(tile), 1, 1 << 16, NULL, {4, 2, 1, 8, 16, 64, 1024, 128, 512, 256, 32, -1}, CPU},
    {CHOICE(unroll), 1, 8, NULL, {1, 2, 4, -1}, CPU},
    {CHOICE(batch), 0, 16, NULL, {0, 4, 8, 16, -1}, CPU},
    {CHOICE(prefetch), 0, 16, NULL, {0, 1, 2, 4, -1}, CPU},
    {CHOICE(fetch), 0, 2, fetch_names, {0, 1, 2, -1}, CPU},
    {CHOICE(segment), 0, 1 << 16, NULL, {0, 512, 1024, 2048, -1}, CPU},
    {CHOICE(band), 0, 64, NULL, {0, 4, 8, 16, -1}, CPU},
    {CHOICE(stream), 0, 2, stream_names, {0, 1, 2, -1}, CPU},
    {CHOICE(keep), 0, 1 << 16, NULL, {1, 1000, 4, 16, -1}, CPU},
    {CHOICE(items), 1, 16, NULL, {1, 2, 4, 8, -1}, CUDA},
    {CHOICE(rows), 0, 64, NULL, {2, 8, 1, 4, 16, 32, -1}, CUDA},
    {CHOICE(hold), 0, 2, hold_names, {0, 1, 2, -1}, CUDA},
    {CHOICE(chunks), 1, 4096, NULL, {16, 256, 64, 1, 1024, -1}, CPU | CUDA},
};
enum { CHOICE_COUNT = sizeof choices / sizeof *choices };

static int *field(nf_schedule *schedule, const choice *which) {
  return (int *)((char *)schedule + which->offset);
}

static int value_of(nf_schedule schedule, const choice *which) { return *field(&schedule, which); }

const char *nf_fetch_name(nf_fetch fetch) { return fetch_names[fetch]; }

nf_reach nf_reach_of(const nf_computation *computation) {
  const nf_graph *graph = computation->kernel->graph;
  nf_reach reach = {.kept = computation->full};
  for (int id = 0; id < graph->count; id++) {
    const nf_node *node = graph->nodes[id];
    if (node->op != NF_SWAP && !(node->over & computation->full)) continue;
    bool across = node->over & (NF_SAMPLES | NF_POSITIONS);
    *(across ? &reach.across_rows : &reach.within_rows) = true;
    if (across) reach.kept &= node->axes & ~node->over;
    reach.has_positions |= (node->axes & ~node->over & NF_POSITIONS) != 0;
  }
  return reach;
}

nf_strategy nf_strategy_of(const nf_computation *computation) {
  nf_reach reach = nf_reach_of(computation);
  if (computation->kernel->signature.layout == NF_CHANNELS_LAST)
    return reach.across_rows ? NF_PIXELS : NF_ROWS;
  return reach.within_rows ? NF_COLUMNS : NF_PLANES;
}

static bool has_several_passes(const nf_computation *computation) {
  nf_reach reach = nf_reach_of(computation);
  return reach.within_rows || reach.across_rows;
}

static int clamp(int64_t value, int low, int high) {
  return value < low ? low : value > high ? high : (int)value;
}

// AVX-512 gets through a row soon enough to wait for memory, whatever it computes.
static bool outruns_memory(const nf_computation *computation) {
  return computation->target->features & NF_CPU_AVX512 && nf_strategy_of(computation) == NF_ROWS;
}

// Only `rows` may go by the width: elsewhere the tile sets the order of sums, which must be the
// same in a general kernel.
static int default_tile(const nf_computation *computation) {
  int64_t channels = computation->variant.channels ? computation->variant.channels : 1024;
  switch (nf_strategy_of(computation)) {
  case NF_ROWS:
    // Wide rows in backward share their trips to the parameters' running totals.
    if (computation->variant.direction == NF_BACKWARD && channels >= 2048 && channels <= 8192 &&
        !outruns_memory(computation))
      return 2;
    return clamp(3072 / channels, 1, 16); // enough to hide the latency of the statistics
  case NF_COLUMNS:
  case NF_PIXELS: return 256;
  default: return 8192;
  }
}

// Totals across lines take a register for each element of a thread's vectors. In pixels, so do the
// statistics and the parameters.
static int default_items(const nf_computation *computation) {
  nf_strategy strategy = nf_strategy_of(computation);
  if (strategy == NF_PIXELS) return 1;
  return strategy == NF_ROWS && computation->variant.direction == NF_BACKWARD ? 2 : 4;
}

// Rough instructions for each byte of the full-size tensors.
static double intensity_of(const nf_computation *computation) {
  const nf_graph *graph = computation->graph;
  const bool *live = nf_live_nodes(computation);
  double cost = 0, bytes = 0;
  for (int i = 0; i < computation->store_count; i++) {
    const nf_slot *slot = &computation->slots[computation->stores[i].slot];
    if (slot->axes != computation->full || nf_holds_scales(slot)) continue;
    cost += slot->dtype == NF_F32 ? 1 : 4;
    bytes += nf_dtype_bytes(slot->dtype);
  }
  for (int id = 0; id < graph->count; id++) {
    const nf_node *node = graph->nodes[id];
    if (!live[id] || (node->axes != computation->full && !node->over)) continue;
    cost += nf_cost_of(node);
    if (node->op == NF_LOAD) bytes += nf_dtype_bytes(node->dtype);
  }
  return cost / (bytes ? bytes : 1);
}

// A reader and streaming stores spend instructions to keep memory busy, so they pay only where
// memory is the limit. A kernel that is bound by arithmetic is best left to the processor.
#define MOST_INTENSITY_FOR_READER 1.25
#define MOST_INTENSITY_FOR_STREAMING 3.5
#define MOST_INTENSITY_FOR_PREFETCHING 5.25

// Asking for the next tile beats a reader for narrow rows that are no further than the last cache.
static nf_fetch default_fetch(const nf_computation *computation, double intensity) {
  if (computation->kernel->signature.layout != NF_CHANNELS_LAST) return NF_FETCH_BOTH;
  if (intensity > MOST_INTENSITY_FOR_READER || outruns_memory(computation)) return NF_FETCH_TILES;
  bool wide_rows = nf_strategy_of(computation) == NF_ROWS && computation->variant.channels > 1024;
  return wide_rows ? NF_FETCH_READER : NF_FETCH_BOTH;
}

// A single pass over f32 waits for memory too, and cutting it would make its loads and stores take
// turns. With AVX-512 a turn is half as many instructions, so the processor overlaps enough of them
// unless conversions make it long, and a backward pass with sums loses more to the buffers.
static int default_batch(const nf_computation *computation) {
  bool converts = computation->slots[0].dtype != NF_F32, several = has_several_passes(computation);
  if (computation->target->features & NF_CPU_AVX512)
    return converts && !(several && computation->variant.direction == NF_BACKWARD) ? 16 : 0;
  return several || converts ? 16 : 0;
}

nf_schedule nf_default_schedule(const nf_computation *computation) {
  nf_device device = computation->target->device;
  double intensity = intensity_of(computation);
  bool is_backward = computation->variant.direction == NF_BACKWARD;
  bool streams = intensity <= MOST_INTENSITY_FOR_STREAMING;
  // A single pass seldom leaves memory idle. The many short runs of columns always need the help.
  bool prefetches =
      streams || outruns_memory(computation) || nf_strategy_of(computation) == NF_COLUMNS ||
      (has_several_passes(computation) && intensity <= MOST_INTENSITY_FOR_PREFETCHING);
  return (nf_schedule){.tile = default_tile(computation),
                       .unroll = 2,
                       .batch = default_batch(computation),
                       .prefetch = prefetches,
                       .fetch = default_fetch(computation, intensity),
                       .segment = 1024,
                       .band = 16,
                       .stream = streams || outruns_memory(computation),
                       .keep = is_backward && outruns_memory(computation) ? 6 : 4,
                       .chunks = device == NF_CUDA ? 512 : 64,
                       .items = default_items(computation),
                       .hold = NF_HOLD_REGISTERS,
                       .device = device};
}

static bool sums_over(const nf_computation *computation, nf_axes axes) {
  for (int id = 0; id < computation->graph->count; id++)
    if (computation->graph->nodes[id]->over & axes) return true;
  return false;
}

bool nf_has_sums(const nf_computation *computation) { return sums_over(computation, NF_ALL_AXES); }

bool nf_schedule_reorders(const nf_computation *computation, const nf_schedule *schedule) {
  nf_schedule usual = nf_default_schedule(computation);
  if (usual.device == NF_CUDA && schedule->items != usual.items) return nf_has_sums(computation);
  bool retiled = usual.device == NF_CUDA
                     ? schedule->rows != usual.rows
                     : schedule->tile != usual.tile && nf_strategy_of(computation) != NF_ROWS;
  return (retiled || schedule->chunks != usual.chunks) &&
         sums_over(computation, NF_SAMPLES | NF_POSITIONS);
}

const char *nf_schedule_fault(const nf_computation *computation, const nf_schedule *schedule) {
  nf_arena *arena = computation->graph->arena;
  for (const choice *which = choices; which < choices + CHOICE_COUNT; which++)
    if (value_of(*schedule, which) < which->low || value_of(*schedule, which) > which->high)
      return nf_format(arena, "%s must be from %d to %d", which->name, which->low, which->high);
  nf_strategy strategy = nf_strategy_of(computation);
  if ((strategy == NF_COLUMNS || strategy == NF_PLANES) && schedule->tile % NF_POSITION_QUANTUM)
    return nf_format(arena, "in channels_first, tile must be a multiple of %d",
                     NF_POSITION_QUANTUM);
  if (schedule->segment % SEGMENT_QUANTUM)
    return nf_format(arena, "segment must be a multiple of %d", SEGMENT_QUANTUM);

  if (computation->kernel->invariant && nf_schedule_reorders(computation, schedule))
    return "it changes the order of a sum, which needs invariant = false in the spec";
  return NULL;
}

// Leaves out what is legal but can only waste a compile.
static bool is_promising(const nf_computation *computation, const nf_schedule *schedule,
                         const nf_schedule *usual) {
  if (schedule->chunks != usual->chunks) return sums_over(computation, NF_SAMPLES | NF_POSITIONS);
  if (schedule->tile == usual->tile || nf_strategy_of(computation) != NF_ROWS) return true;
  return schedule->tile <= 4 ||
         (schedule->tile <= 64 && computation->variant.channels <= 32768 / schedule->tile);
}

nf_schedule *nf_schedule_candidates(const nf_computation *computation, int *count) {
  nf_schedule *list = NF_NEW(computation->graph->arena, nf_schedule, CHOICE_COUNT * MAX_TRIES);
  const nf_schedule usual = nf_default_schedule(computation);
  int tried[CHOICE_COUNT] = {0};
  *count = 0;
  for (int turn = 0; turn < CHOICE_COUNT * MAX_TRIES; turn++) {
    const choice *which = &choices[turn % CHOICE_COUNT];
    int *next = &tried[turn % CHOICE_COUNT];
    while (which->devices >> usual.device & 1 && which->tries[*next] >= 0) {
      nf_schedule changed = usual;
      *field(&changed, which) = which->tries[(*next)++];
      if (value_of(changed, which) == value_of(usual, which) ||
          nf_schedule_fault(computation, &changed) || !is_promising(computation, &changed, &usual))
        continue;
      list[(*count)++] = changed;
      break;
    }
  }
  return list;
}

nf_schedule nf_schedule_combine(nf_schedule base, nf_schedule usual, nf_schedule changed) {
  for (const choice *which = choices; which < choices + CHOICE_COUNT; which++)
    if (value_of(changed, which) != value_of(usual, which))
      *field(&base, which) = value_of(changed, which);
  return base;
}

const char *nf_schedule_changes(nf_arena *arena, const nf_schedule *schedule,
                                const nf_schedule *usual) {
  const char *text = "";
  for (const choice *which = choices; which < choices + CHOICE_COUNT; which++) {
    int value = value_of(*schedule, which);
    if (!(which->devices >> schedule->device & 1) || (usual && value == value_of(*usual, which)))
      continue;
    text =
        nf_format(arena, "%s%s%s=%s", text, *text ? "," : "", which->name,
                  which->value_names ? which->value_names[value] : nf_format(arena, "%d", value));
  }
  return text;
}

const char *nf_schedule_text(nf_arena *arena, const nf_schedule *schedule) {
  return nf_schedule_changes(arena, schedule, NULL);
}

static bool parse_choice(const choice *which, const char *text, nf_schedule *schedule) {
  size_t length = strlen(which->name);
  if (strncmp(text, which->name, length) != 0 || text[length] != '=') return false;
  text += length + 1;
  for (int value = which->low; which->value_names && value <= which->high; value++)
    if (strcmp(text, which->value_names[value]) == 0) return *field(schedule, which) = value, true;
  char *end;
  *field(schedule, which) = clamp(strtoll(text, &end, 10), -1, which->high + 1);
  return !which->value_names && end != text && !*end;
}

void nf_schedule_parse(nf_arena *arena, const char *text, nf_schedule *schedule) {
  const nf_schedule before = *schedule;
  char *rest = NULL;
  for (char *word = strtok_r(nf_format(arena, "%s", text), ", ", &rest); word;
       word = strtok_r(NULL, ", ", &rest)) {
    const choice *which = choices;
    while (which < choices + CHOICE_COUNT && !parse_choice(which, word, schedule)) which++;
    if (which == choices + CHOICE_COUNT)
      nf_fail(arena, "cannot read '%s' in the schedule; one looks like %s", word,
              nf_schedule_text(arena, &before));
  }
}

void nf_schedule_check_text(nf_arena *arena, const char *text) {
  nf_schedule example = {.device = NF_CPU};
  for (const choice *which = choices; which < choices + CHOICE_COUNT; which++)
    *field(&example, which) = which->tries[0];
  nf_schedule_parse(arena, text, &example);
}
