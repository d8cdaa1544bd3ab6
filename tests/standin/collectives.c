// Shuffles, votes and barriers, and the checks that every thread which should take part does.
//
// Threads must meet at one and the same instruction. A warp's collectives pass over lanes that
// have exited, as the ISA says; a block's barrier needs every thread, which is stricter.
#include "machine.h"

#define DIVERGENT(where, ...) fault(where, NF_CU_ERROR_LAUNCH_FAILED, "divergent " __VA_ARGS__)

static uint32_t source_of(const warp *w, const instruction *op, int index, uint32_t lane) {
  return (uint32_t)w->slots[op->sources[index].slot][lane];
}

static void hold(warp *w, uint32_t lanes) {
  w->waiting |= lanes;
  EACH_LANE(lane, lanes) w->next[lane]--;
}

// ---- Within a warp. The member mask is always the last source.

static uint32_t mask_of(const warp *w, const instruction *op, uint32_t lane) {
  return source_of(w, op, op->source_count - 1, lane);
}

// Takes from `*arrived` the next set of lanes that share a mask and are all here. Lanes whose
// partners are elsewhere are held. Returns zero when none are left.
static uint32_t next_team(warp *w, const instruction *op, uint32_t *arrived) {
  while (*arrived) {
    site where = {w, op, first_lane(*arrived)};
    uint32_t mask = mask_of(w, op, where.lane), team = mask & *arrived;
    if (!(mask >> where.lane & 1)) DIVERGENT(where, "warp: the lane is not in its mask %08x", mask);
    EACH_LANE(lane, team) {
      if (mask_of(w, op, lane) == mask) continue;
      DIVERGENT(where, "warp: the mask is %08x, but lane %u has %08x", mask, lane,
                mask_of(w, op, lane));
    }
    *arrived &= ~team;
    w->waiting &= ~team;
    if (team == (mask & w->alive)) return team;
    hold(w, team);
  }
  return 0;
}

typedef enum { UP, DOWN, BUTTERFLY, INDEX } shuffle_mode;

// Returns -1 when the source is out of range, and the lane keeps its own value.
static int shuffle_source(shuffle_mode mode, int lane, uint32_t selector, uint32_t control) {
  int step = (int)(selector & 31), segment = (int)(control >> 8 & 31);
  int first = lane & segment, bound = first | ((int)(control & 31) & ~segment);
  if (mode == UP) return lane - step >= bound ? lane - step : -1;
  int source = mode == DOWN        ? lane + step
               : mode == BUTTERFLY ? lane ^ step
                                   : first | (step & ~segment);
  return source <= bound ? source : -1;
}

static void shuffle(warp *w, const instruction *op, uint32_t arrived, shuffle_mode mode) {
  uint64_t values[LANES], in_range[LANES];
  for (uint32_t team; (team = next_team(w, op, &arrived));) {
    EACH_LANE(lane, team) {
      int source =
          shuffle_source(mode, (int)lane, source_of(w, op, 1, lane), source_of(w, op, 2, lane));
      if (source >= 0 && !(team >> source & 1))
        DIVERGENT(((site){w, op, lane}), "shuffle: it reads lane %d, which %s", source,
                  w->alive >> source & 1 ? "is not in the mask" : "has exited or does not exist");
      values[lane] = source_of(w, op, 0, source < 0 ? lane : (uint32_t)source);
      in_range[lane] = source >= 0;
    }
    write_lanes(w, op->results[0], values, team);
    if (op->result_count > 1) write_lanes(w, op->results[1], in_range, team);
  }
}

typedef enum { ALL, ANY, UNIFORM, BALLOT } vote_mode;

static void give_lanes(warp *w, const instruction *op, uint32_t lanes, uint64_t value) {
  EACH_LANE(lane, lanes) w->slots[op->results[0].slot][lane] = value;
}

static void vote(warp *w, const instruction *op, uint32_t arrived, vote_mode mode) {
  for (uint32_t team; (team = next_team(w, op, &arrived));) {
    uint32_t ayes = true_lanes(w, op->sources[0]) & team;
    uint32_t outcomes[] = {[ALL] = ayes == team,
                           [ANY] = ayes != 0,
                           [UNIFORM] = ayes == team || !ayes,
                           [BALLOT] = ayes};
    give_lanes(w, op, team, outcomes[mode]);
  }
}

#define IN_MODE(name, function, mode)                                                              \
  void name(warp *w, const instruction *op, uint32_t lanes) { function(w, op, lanes, mode); }
IN_MODE(run_shuffle_up, shuffle, UP)
IN_MODE(run_shuffle_down, shuffle, DOWN)
IN_MODE(run_shuffle_butterfly, shuffle, BUTTERFLY)
IN_MODE(run_shuffle_index, shuffle, INDEX)
IN_MODE(run_vote_all, vote, ALL)
IN_MODE(run_vote_any, vote, ANY)
IN_MODE(run_vote_uniform, vote, UNIFORM)
IN_MODE(run_ballot, vote, BALLOT)

void run_warp_barrier(warp *w, const instruction *op, uint32_t lanes) {
  for (uint32_t team; (team = next_team(w, op, &lanes));) order_lanes(w, team);
}

// ---- Within a block. Each kind of barrier only waits; pass_barrier tells them apart.

static void arrive(warp *w, const instruction *op, uint32_t lanes, barrier_kind kind) {
  (void)op;
  w->machine->barrier = kind;
  hold(w, lanes);
}

IN_MODE(run_barrier, arrive, PLAIN_BARRIER)
IN_MODE(run_barrier_and, arrive, AND_BARRIER)
IN_MODE(run_barrier_or, arrive, OR_BARRIER)
IN_MODE(run_barrier_count, arrive, COUNTING_BARRIER)

static site waiting_site(warp *w, uint32_t lane) {
  return (site){w, &w->machine->launch->kernel->code[w->next[lane]], lane};
}

static bool is_barrier(const instruction *op) {
  handler *run = op->form->run;
  return run == run_barrier || run == run_barrier_and || run == run_barrier_or ||
         run == run_barrier_count;
}

static void check_warp_is_not_stuck(warp *w) {
  EACH_LANE(lane, w->alive) {
    site where = waiting_site(w, lane);
    if (is_barrier(where.op)) continue;
    EACH_LANE(other, mask_of(w, where.op, lane) & w->alive) {
      if (w->next[other] == w->next[lane]) continue;
      DIVERGENT(where, "warp: lane %u is in the mask %08x, but waits at PTX line %d", other,
                mask_of(w, where.op, lane), waiting_site(w, other).op->line);
    }
    DIVERGENT(where, "warp: lanes in the mask %08x never arrive", mask_of(w, where.op, lane));
  }
}

static void check_warp_is_at(site barrier, warp *w) {
  uint32_t number = source_of(barrier.warp, barrier.op, 0, barrier.lane);
  EACH_LANE(lane, w->present) {
    uint32_t thread = w->first_thread + lane;
    if (!(w->alive >> lane & 1)) DIVERGENT(barrier, "barrier: thread %u has exited", thread);
    const instruction *op = waiting_site(w, lane).op;
    if (op != barrier.op || source_of(w, op, 0, lane) != number)
      DIVERGENT(barrier, "barrier: thread %u waits at another, at PTX line %d", thread, op->line);
  }
}

static void reduce_block(machine *m, const instruction *op) {
  warp *end = m->warps + m->warp_count;
  uint32_t ayes = 0;
  for (warp *w = m->warps; w < end; w++)
    ayes += (uint32_t)__builtin_popcount(true_lanes(w, op->sources[1]) & w->present);
  uint32_t outcomes[] = {
      [AND_BARRIER] = ayes == m->thread_count, [OR_BARRIER] = ayes != 0, [COUNTING_BARRIER] = ayes};
  for (warp *w = m->warps; w < end; w++) give_lanes(w, op, w->present, outcomes[m->barrier]);
}

bool pass_barrier(machine *m) {
  warp *first = m->warps, *end = m->warps + m->warp_count;
  while (first < end && !first->alive) first++;
  if (first == end) return false;
  site barrier = waiting_site(first, first_lane(first->alive));
  for (warp *w = m->warps; w < end; w++) check_warp_is_not_stuck(w);
  for (warp *w = m->warps; w < end; w++) check_warp_is_at(barrier, w);
  if (m->barrier != PLAIN_BARRIER) reduce_block(m, barrier.op);
  for (warp *w = m->warps; w < end; w++) {
    w->waiting = 0;
    EVERY_LANE(lane) w->next[lane]++;
  }
  m->barrier_time = ++m->time;
  return true;
}
