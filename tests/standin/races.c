// Finds races and reads of unwritten shared memory, from a history of each byte.
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#define HAZARD(where, ...) fault(where, NF_CU_ERROR_LAUNCH_FAILED, __VA_ARGS__)

static uint32_t thread_of(site where) { return where.warp->first_thread + where.lane; }

// ---- Shared memory. Only barriers order accesses: a shuffle or a vote does not.

// Each lane learns what any of the others had seen.
void order_lanes(warp *w, uint32_t lanes) {
  uint64_t seen[LANES] = {0}, now = ++w->machine->time;
  EACH_LANE(lane, lanes) seen[lane] = now;
  EACH_LANE(other, ~lanes) {
    EACH_LANE(lane, lanes) {
      if (w->synchronised[lane][other] > seen[other]) seen[other] = w->synchronised[lane][other];
    }
  }
  EACH_LANE(lane, lanes) memcpy(w->synchronised[lane], seen, sizeof seen);
}

static bool has_seen(site where, uint32_t thread, uint64_t time) {
  const warp *w = where.warp;
  if (time < w->machine->barrier_time || thread == thread_of(where)) return true;
  uint32_t lane = thread - w->first_thread;
  return lane < LANES && time < w->synchronised[where.lane][lane];
}

static uint32_t unseen_readers(site where, const shared_history *byte) {
  uint32_t unseen = 0;
  EACH_LANE(lane, byte->reader_lanes) {
    if (!has_seen(where, byte->reader_warp + lane, byte->read_time)) unseen |= 1u << lane;
  }
  return unseen;
}

// A read that this one is ordered after can be forgotten. Of readers in other warps one is enough,
// since only a block's barrier orders them.
static void note_read(site where, shared_history *byte) {
  const machine *m = where.warp->machine;
  if (byte->read_time < m->barrier_time) {
    byte->reader_lanes = 0;
    byte->other_reader = -1;
  } else if (byte->reader_warp != where.warp->first_thread) {
    byte->other_reader = (int16_t)(byte->reader_warp + first_lane(byte->reader_lanes));
    byte->reader_lanes = 0;
  } else if (byte->read_time != m->time) {
    byte->reader_lanes = unseen_readers(where, byte);
  }
  byte->reader_warp = (uint16_t)where.warp->first_thread;
  byte->reader_lanes |= 1u << where.lane;
  byte->read_time = m->time;
}

static void note_write(site where, shared_history *byte) {
  const machine *m = where.warp->machine;
  if (byte->read_time >= m->barrier_time) {
    uint32_t unseen = unseen_readers(where, byte);
    int reader = unseen ? (int)(byte->reader_warp + first_lane(unseen)) : byte->other_reader;
    if (reader >= 0) HAZARD(where, "shared race: store after a load by thread %d", reader);
  }
  *byte = (shared_history){.write_time = m->time, .writer = (uint16_t)thread_of(where)};
}

void check_shared(site where, shared_history *history, uint32_t size, bool store) {
  for (shared_history *byte = history; byte < history + size; byte++) {
    if (!store && byte->write_time < where.warp->machine->block_time)
      HAZARD(where, "load of unwritten shared memory");
    if (!has_seen(where, byte->writer, byte->write_time))
      HAZARD(where, "shared race: %s after a store by thread %d", store ? "store" : "load",
             byte->writer);
    if (store)
      note_write(where, byte);
    else
      note_read(where, byte);
  }
}

// ---- Global memory. Threads are numbered from one in the order that their blocks run. A byte's
// history is twice the number of its first reader, or twice that of its writer plus one.

static void check_global_load(site where, uint32_t *byte, uint32_t own, uint32_t block_start) {
  if (*byte & 1 && *byte < block_start)
    HAZARD(where, "global race: load of a byte that another block stored");
  if (*byte & 1 && where.op->flags & NON_COHERENT)
    HAZARD(where, "global race: ld.global.nc of a byte that this launch stored");
  if (!*byte) *byte = own;
}

static void check_global_store(site where, uint32_t *byte, uint32_t own, uint32_t block_start) {
  if (*byte && *byte < block_start)
    HAZARD(where, "global race: store to a byte that another block %s",
           *byte & 1 ? "stored" : "loaded");
  if (*byte & 1 && *byte != own + 1)
    HAZARD(where, "global race: store to a byte that thread %u stored", (*byte - block_start) / 2);
  *byte = own + 1;
}

// Sparse allocations, and threads beyond the first 2^30 of a launch, are not watched.
void check_global(site where, allocation *memory, uint64_t offset, uint32_t size, bool store) {
  machine *m = where.warp->machine;
  if (memory->size > LARGEST_DENSE || m->earlier_threads >> 30) return;
  if (!memory->history) {
    memory->history = allocate_zeroed(memory->size * sizeof *memory->history);
    memory->next_watched = m->watched;
    m->watched = memory;
  }
  uint32_t block_start = 2 * (uint32_t)(m->earlier_threads + 1);
  uint32_t own = block_start + 2 * thread_of(where), *history = memory->history + offset;
  if (store)
    for (uint32_t i = 0; i < size; i++) check_global_store(where, &history[i], own, block_start);
  else
    for (uint32_t i = 0; i < size; i++) check_global_load(where, &history[i], own, block_start);
}

void forget_global_history(machine *m) {
  for (allocation *memory = m->watched; memory; memory = memory->next_watched) {
    free(memory->history);
    memory->history = NULL;
  }
}
