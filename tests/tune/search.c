// The search alone, on a made-up machine: nothing is compiled and no real time passes.
#include "runtime/tune/search.h"

#include "fixture.h"
#include "generator/graph/specialise.h"

TestSuite(search, .init = enter_folder, .fini = leave_folder);

typedef struct {
  double (*cost)(const nf_schedule *schedule);
  double budget, noise, build_seconds, stop_at;
  uint64_t state;
  double now;
  int crowned;
  double share_of_floor;
  nf_search search;
} machine;

static double uniform(machine *m) {
  m->state = m->state * 6364136223846793005U + 1442695040888963407U;
  return (double)(m->state >> 11) * 0x1p-53;
}

static double now(void *data) { return ((machine *)data)->now; }
static bool goes_on(void *data) {
  return !((machine *)data)->stop_at || now(data) < ((machine *)data)->stop_at;
}
static void crown(void *data) { ((machine *)data)->crowned++; }

static double share_of_floor(void *data) { return ((machine *)data)->share_of_floor; }

static void prepare(void *data, int first, int count, double deadline) {
  machine *m = data;
  for (int i = first; i < first + count && m->now + m->build_seconds <= deadline && goes_on(m);
       i++) {
    m->now += m->build_seconds;
    m->search.candidates[i].ready = true;
  }
}

// The machine slows down steadily, and one sample in ten is disturbed.
static double sample(void *data, int index) {
  machine *m = data;
  cr_assert(m->search.candidates[index].ready);
  m->now += 2e-3;
  double noise = uniform(m) * m->noise;
  if (uniform(m) < 0.1) noise *= 10;
  return m->cost(&m->search.candidates[index].schedule) * (1 + m->now / 20) * (1 + noise);
}

static void run_search(nf_arena *arena, void *data) {
  machine *m = data;
  m->search = (nf_search){nf_specialise(arena, nf_definition_of(kernel), (nf_variant){0, 64}),
                          m->search.incumbent,
                          m->budget,
                          m,
                          now,
                          goes_on,
                          prepare,
                          sample,
                          crown,
                          share_of_floor};
  nf_search_run(&m->search);
}

static void run(machine *m) {
  if (!spec) open_spec("kernel 'k' { layer_norm() }", (nf_jit_options){0});
  nf_arena *arena = nf_arena_new();
  cr_assert(nf_protect(arena, run_search, m), "%s", nf_failure(arena));
  nf_arena_free(arena);
  cr_assert_leq(m->now, m->budget);
}

static double flat(const nf_schedule *schedule) { return schedule->tile > 0; }
static double slight(const nf_schedule *schedule) { return schedule->unroll == 1 ? 0.99 : 1; }

// The prefetch helps only beside the tile.
static double hilly(const nf_schedule *schedule) {
  return (schedule->tile == 4 ? 0.8 : 1) * (schedule->unroll == 4 ? 0.85 : 1) *
         (schedule->prefetch != 2 ? 1
          : schedule->tile == 4   ? 0.85
                                  : 1.1);
}

Test(search, combines_what_helps_and_varies_the_winner) {
  for (uint64_t seed = 0; seed < 20; seed++) {
    machine m = {hilly, 20, 0.05, 0.05, .state = seed};
    run(&m);
    const nf_candidate *winner = &m.search.winner;
    cr_assert(winner->schedule.tile == 4 && winner->schedule.unroll == 4 &&
              winner->schedule.prefetch == 2);
    cr_expect_float_eq(winner->ratio, hilly(&winner->schedule), 0.02);
  }
}

Test(search, stops_at_once_at_the_floor) {
  machine there = {hilly, 20, 0.05, 0.05, .share_of_floor = 0.98}, short_of_it = there;
  run(&there);
  cr_expect(there.search.concluded && there.search.count == 1 && there.now < 0.1);
  short_of_it.share_of_floor = 0.9;
  run(&short_of_it);
  cr_expect(short_of_it.crowned);
  nf_schedule earlier = short_of_it.search.winner.schedule;
  machine tuned = {hilly, 20, 0.05, 0.05, .share_of_floor = 0.98, .search.incumbent = &earlier};
  run(&tuned);
  cr_expect(tuned.crowned, "an earlier winner was given up unheard");
}

Test(search, noise_wins_nothing) {
  int wins = 0;
  for (uint64_t seed = 0; seed < 200; seed++) {
    machine m = {flat, 10, 0.5, 0.1, .state = seed};
    run(&m);
    wins += m.crowned;
    cr_assert(m.search.concluded);
  }
  cr_expect_leq(wins, 2, "%d of 200 searches crowned a candidate that was no faster", wins);
  machine quiet = {slight, 10, 0, 0.1};
  run(&quiet);
  cr_expect(!quiet.crowned && quiet.search.concluded);
}

Test(search, keeps_to_any_budget) {
  for (int step = 1; step <= 200; step++) {
    machine m = {hilly, 0.02 * step, 0.05, 0.3};
    run(&m);
    if (m.budget < m.build_seconds) cr_assert(!m.search.concluded && !m.crowned);
    if (m.budget > 1) cr_assert(m.crowned);
  }
}

Test(search, an_interruption_keeps_the_winner_and_concludes_nothing) {
  machine m = {hilly, 20, 0.05, 0.1, .stop_at = 3};
  run(&m);
  cr_expect(m.crowned && !m.search.concluded && m.now < 3.11);
}

static double odd_tile(const nf_schedule *schedule) { return schedule->tile == 7 ? 0.5 : 1; }

Test(search, an_earlier_winner_runs_first) {
  machine first = {odd_tile, 1, 0.05, 0.3};
  run(&first);
  nf_schedule earlier = first.search.candidates[0].schedule;
  earlier.tile = 7;
  machine again = {odd_tile, 1, 0.05, 0.3, .search.incumbent = &earlier};
  run(&again);
  cr_expect(!first.crowned && again.search.winner.schedule.tile == 7);
}
