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

static void check_readers(site where, const shared_history *byte) {
  const machine *m = where.warp->machine;
  if (byte->read_time >= m->barrier_time) {
    uint32_t unseen = unseen_readers(where, byte);
    int reader = unseen ? (int)(byte->reader_warp + first_lane(unseen)) : byte->other_reader;
    if (reader >= 0) HAZARD(where, "shared race: store after a load by thread %d", reader);
  }
}

static void note_write(site where, shared_history *byte) {
  const machine *m = where.warp->machine;
  check_readers(where, byte);
  *byte = (shared_history){.write_time = m->time, .writer = (uint16_t)thread_of(where)};
}

static bool has_others_atomics(site where, const shared_history *byte) {
  return byte->atomic_time >= where.warp->machine->barrier_time &&
         byte->updater != (int)thread_of(where);
}

void check_shared(site where, shared_history *history, uint32_t size, bool store) {
  for (shared_history *byte = history; byte < history + size; byte++) {
    if (!store && byte->write_time < where.warp->machine->block_time)
      HAZARD(where, "load of unwritten shared memory");
    if (!has_seen(where, byte->writer, byte->write_time))
      HAZARD(where, "shared race: %s after a store by thread %d", store ? "store" : "load",
             byte->writer);
    if (has_others_atomics(where, byte))
      HAZARD(where, "shared race: %s after another thread's atomic", store ? "store" : "load");
    if (store)
      note_write(where, byte);
    else
      note_read(where, byte);
  }
}

// Atomics race with loads and stores, but not with each other. Only a block's barrier orders them.
void check_shared_atomic(site where, shared_history *history, uint32_t size) {
  const machine *m = where.warp->machine;
  for (shared_history *byte = history; byte < history + size; byte++) {
    if (byte->write_time < m->block_time) HAZARD(where, "atomic on unwritten shared memory");
    if (!has_seen(where, byte->writer, byte->write_time))
      HAZARD(where, "shared race: atomic after a store by thread %d", byte->writer);
    check_readers(where, byte);
    byte->updater = (int16_t)(has_others_atomics(where, byte) ? -1 : (int)thread_of(where));
    byte->atomic_time = m->time;
  }
}

// ---- Global memory. A byte's history is its latest store or else its first load, as the time, the
// thread, and a low bit that is set for a store.

enum { THREAD_BITS = 10 };

static void check_global_byte(site where, uint64_t *byte, bool store) {
  const machine *m = where.warp->machine;
  uint64_t time = *byte >> (THREAD_BITS + 1);
  uint32_t thread = *byte >> 1 & ((1 << THREAD_BITS) - 1);
  const char *access = store ? "store to" : "load of", *earlier = *byte & 1 ? "stored" : "loaded";
  if (*byte && (store || *byte & 1)) {
    if (time < m->block_time)
      HAZARD(where, "global race: %s a byte that another block %s", access, earlier);
    if (!store && where.op->flags & NON_COHERENT)
      HAZARD(where, "global race: ld.global.nc of a byte that this launch stored");
    if (!has_seen(where, thread, time))
      HAZARD(where, "global race: %s a byte that thread %u %s", access, thread, earlier);
  }
  if (store || !*byte) *byte = (m->time << THREAD_BITS | thread_of(where)) << 1 | store;
}

// Sparse allocations are not watched.
void check_global(site where, allocation *memory, uint64_t offset, uint32_t size, bool store) {
  machine *m = where.warp->machine;
  if (memory->size > LARGEST_DENSE) return;
  if (!memory->history) {
    memory->history = allocate_zeroed(memory->size * sizeof *memory->history);
    memory->next_watched = m->watched;
    m->watched = memory;
  }
  for (uint32_t i = 0; i < size; i++) check_global_byte(where, &memory->history[offset + i], store);
}

void forget_global_history(machine *m) {
  for (allocation *memory = m->watched; memory; memory = memory->next_watched) {
    free(memory->history);
    memory->history = NULL;
  }
}
