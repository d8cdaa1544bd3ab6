// How a computation is carried out, apart from what it means. Every legal schedule of an invariant
// kernel gives the same bits.
#ifndef NF_GENERATOR_LOWER_SCHEDULE_H
#define NF_GENERATOR_LOWER_SCHEDULE_H

#include "generator/graph/computation.h"

// What a kernel's own reductions and swaps reach over. Its gradients have no say.
typedef struct {
  bool within_rows, across_rows; // a row is the channels of one position of one sample
  nf_axes kept;                  // by all of those that go across rows
  bool has_positions;            // some result or swap needs room for each position
} nf_reach;

nf_reach nf_reach_of(const nf_computation *computation);

// The shape of the work, which follows from the layout and from that reach.
typedef enum {
  NF_ROWS,    // channels_last: a tile holds whole rows
  NF_COLUMNS, // channels_first, within rows: a tile holds all the channels of some positions
  NF_PIXELS,  // channels_last, across rows: positions are split, and a loop spans the groups
  NF_PLANES,  // channels_first otherwise: channels and positions are split
} nf_strategy;

nf_strategy nf_strategy_of(const nf_computation *computation);

// Where a CUDA block holds the inputs that it reads twice, at best.
typedef enum { NF_HOLD_NOWHERE, NF_HOLD_SHARED, NF_HOLD_REGISTERS } nf_hold;

// How channels_last fetches inputs early: by a reader that runs through all of a tile's passes, by
// the last pass asking for the next tile, or by the latter with the reader for data in memory.
typedef enum { NF_FETCH_READER, NF_FETCH_TILES, NF_FETCH_BOTH } nf_fetch;

const char *nf_fetch_name(nf_fetch fetch);

// A device heeds only its own choices. `chunks` is both's.
typedef struct {
  int tile;     // positions that a pass covers before the next pass starts
  int unroll;   // of the shorter vector loops
  int batch;    // vectors that go through one part of a long loop at a time; 0 for no parts
  int prefetch; // tiles ahead that the last pass fetches; 0 for none
  int fetch;    // an nf_fetch
  int segment;  // channels that a pass with sums across wide rows takes at a time; 0 for all
  int band;     // lines that a pass which only sums across them takes down one vector; 0 for one
  int stream;   // as in nf_partition
  int keep;     // a value that takes more instructions than this to recompute goes in a buffer
  int chunks;   // the most pieces that a sum over positions is split into

  int items; // CUDA: vectors of a line for each thread
  int rows;  // CUDA: lines that a block of channels_last takes side by side; 0 goes by their length
  int hold;  // CUDA: an nf_hold
  nf_device device;
} nf_schedule;

nf_schedule nf_default_schedule(const nf_computation *computation);

// Whether there is any sum, and whether a schedule adds one up in another order than the default.
bool nf_has_sums(const nf_computation *computation);
bool nf_schedule_reorders(const nf_computation *computation, const nf_schedule *schedule);

// Null if the schedule is legal, otherwise why not.
const char *nf_schedule_fault(const nf_computation *computation, const nf_schedule *schedule);

// The legal schedules that are worth a try: the default with one choice changed. The choices
// take turns, so any start of the list is varied.
nf_schedule *nf_schedule_candidates(const nf_computation *computation, int *count);

// `base` with the choices in which `changed` departs from `usual`. It may not be legal.
nf_schedule nf_schedule_combine(nf_schedule base, nf_schedule usual, nf_schedule changed);

// The text form: "tile=4,unroll=2,stream=auto". Parsing changes the choices that the text names.
const char *nf_schedule_text(nf_arena *arena, const nf_schedule *schedule);
void nf_schedule_parse(nf_arena *arena, const char *text, nf_schedule *schedule);

// The text of only those choices that depart from `usual`.
const char *nf_schedule_changes(nf_arena *arena, const nf_schedule *schedule,
                                const nf_schedule *usual);

// Fails if no kernel could read the text.
void nf_schedule_check_text(nf_arena *arena, const char *text);

#endif
