// See search.h. Candidates come in batches: single changes, then combinations of those that helped,
// then changes to the winner. A short race ranks each batch. The best of many noisy times is
// biased, so it wins only by a second race, on fresh samples.
#include "search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "timing.h"

enum { FINALISTS = 3, MAX_RUNNERS = NF_BATCH + 2, MAX_ROUNDS = 101 };

typedef struct {
  int fewest, most; // rounds
  double share;     // of the budget, past the fewest
} race_length;

static const race_length ranking = {3, 11, 0.02}, reranking = {3, 31, 0.04};
// Eleven rounds are the fewest in which never losing has a chance below 0.1%.
static const race_length confirming = {11, MAX_ROUNDS, 0.05};

// A smaller gain is within what the placement of code and data changes from process to process.
#define LEAST_GAIN 0.02
#define LEAST_SURE_GAIN 0.01

// Within this of its floor, a kernel has nothing to gain that a race could confirm.
#define SHARE_AT_FLOOR 0.96
enum { SAMPLES_FOR_FLOOR = 120 }; // what finding the floor costs

typedef struct {
  nf_search *search;
  double start, budget;
  double sample_cost; // the time that taking one sample takes
  bool unsettled;     // the last challenger did not get its race
  const nf_schedule *singles;
  int single_count;
} searcher;

static double now(const searcher *s) { return s->search->now(s->search->data); }
static bool goes_on(const searcher *s) { return s->search->goes_on(s->search->data); }

// ---- Races

// The sign test: no more than this many of the rounds lie above the true median's upper bound. It
// assumes nothing of the noise but that rounds are independent.
static int allowed_losses(int rounds) { return (int)floor((rounds - 3.1 * sqrt(rounds)) / 2); }

static void score(nf_candidate *candidate, const double *times, const double *usual, int rounds) {
  double ratios[MAX_ROUNDS], sorted[MAX_ROUNDS];
  for (int round = 0; round < rounds; round++) ratios[round] = times[round] / usual[round];
  memcpy(sorted, usual, (size_t)rounds * sizeof *sorted);
  candidate->rounds = rounds;
  candidate->default_seconds = nf_median(sorted, rounds);
  candidate->ratio = nf_median(ratios, rounds);
  int losses = allowed_losses(rounds);
  candidate->bound = losses < 0 ? INFINITY : ratios[rounds - 1 - losses];
}

// Runner 0 is the default. Times are compared within a round, which cancels slow drift, and the
// order turns around each round. False if the fewest rounds did not fit.
static bool race(searcher *s, const int *runners, int count, race_length length) {
  nf_search *search = s->search;
  double times[MAX_RUNNERS][MAX_ROUNDS], start = now(s);
  if (start + length.fewest * count * s->sample_cost > search->deadline) return false;
  int rounds = 0;
  while (rounds < length.most && goes_on(s) &&
         now(s) + count * s->sample_cost <= search->deadline &&
         (rounds < length.fewest || now(s) < start + length.share * s->budget)) {
    for (int turn = 0; turn < count; turn++) {
      int i = rounds % 2 ? count - 1 - turn : turn;
      times[i][rounds] = search->sample(search->data, runners[i]);
    }
    s->sample_cost = (now(s) - start) / (++rounds * count);
  }
  if (rounds < length.fewest) return false;
  for (int i = 0; i < count; i++)
    score(&search->candidates[runners[i]], times[i], times[0], rounds);
  return true;
}

static double ratio_to_beat(const nf_search *search) {
  return search->winner_index ? search->candidates[search->winner_index].ratio - LEAST_SURE_GAIN
                              : 1 - LEAST_GAIN;
}

// Confirms the fastest of the runners, if it looked better than the winner.
static void challenge(searcher *s, const int *runners, int count) {
  nf_search *search = s->search;
  int best = 0;
  for (int i = 1; i < count; i++)
    if (search->candidates[runners[i]].ratio < search->candidates[best].ratio) best = runners[i];
  const nf_candidate *challenger = &search->candidates[best];
  bool settled =
      challenger->ratio > ratio_to_beat(search) ||
      race(s, (int[]){0, best, search->winner_index}, search->winner_index ? 3 : 2, confirming);
  s->unsettled = !settled;
  if (!settled || challenger->ratio > fmin(ratio_to_beat(search), 1 - LEAST_GAIN) ||
      challenger->bound > 1 - LEAST_SURE_GAIN)
    return;
  search->winner = *challenger;
  search->winner_index = best;
  search->on_new_winner(search->data);
}

// `runners` has room for the winner, which joins them.
static void rank_and_challenge(searcher *s, int *runners, int count, race_length length) {
  if (count == 1) return;
  if (s->search->winner_index) runners[count++] = s->search->winner_index;
  if (race(s, runners, count, length)) challenge(s, runners, count);
}

// ---- Batches

static int index_of(const nf_search *search, const nf_schedule *schedule) {
  for (int i = 0; i < search->count; i++)
    if (memcmp(&search->candidates[i].schedule, schedule, sizeof *schedule) == 0) return i;
  return -1;
}

// What a batch costs once it is built: checking, ranking and confirming.
static double racing_seconds(const searcher *s, int count) {
  return ((ranking.fewest + 2) * (count + 2) + 3 * confirming.fewest) * s->sample_cost;
}

// Tries those of the schedules that are new and legal, until `share` of the budget is spent.
static void try_all(searcher *s, const nf_schedule *schedules, int count, double share) {
  nf_search *search = s->search;
  int next = 0;
  while (next < count && search->count < NF_MAX_CANDIDATES && goes_on(s)) {
    int first = search->count, size = NF_BATCH;
    while (size > 1 && racing_seconds(s, size) > (search->deadline - now(s)) * 0.7) size--;
    double deadline = search->deadline - racing_seconds(s, size);
    if (now(s) >= fmin(s->start + share * s->budget, deadline)) break;
    for (; next < count && search->count < first + size && search->count < NF_MAX_CANDIDATES;
         next++)
      if (index_of(search, &schedules[next]) < 0 &&
          !nf_schedule_fault(search->computation, &schedules[next]))
        search->candidates[search->count++] = (nf_candidate){schedules[next]};
    if (search->count == first) break;
    search->prepare(search->data, first, search->count - first, deadline);
    int runners[MAX_RUNNERS] = {0}, ready = 1;
    for (int i = first; i < search->count; i++)
      if (search->candidates[i].ready) runners[ready++] = i;
    rank_and_challenge(s, runners, ready, ranking);
  }
}

// ---- What to try

typedef struct {
  double ratio;
  int index;
} placing;

static int fastest_first(const void *left, const void *right) {
  const placing *a = left, *b = right;
  return a->ratio != b->ratio ? (a->ratio < b->ratio ? -1 : 1) : a->index - b->index;
}

// A change that was not timed alone may yet matter beside another.
static void rank_singles(const searcher *s, placing *order) {
  for (int i = 0; i < s->single_count; i++) {
    int index = index_of(s->search, &s->singles[i]);
    const nf_candidate *tried = index < 0 ? NULL : &s->search->candidates[index];
    order[i] = (placing){tried && tried->rounds ? tried->ratio : 1, i};
  }
  qsort(order, (size_t)s->single_count, sizeof *order, fastest_first);
}

// The best two changes that helped, the best three, and so on. Of two values for one choice, the
// better stays.
static int combine_helpful(const searcher *s, const placing *order, nf_schedule *list) {
  const nf_schedule usual = s->search->candidates[0].schedule;
  nf_schedule sum = usual;
  int count = 0;
  for (; count < s->single_count && order[count].ratio < 1 - LEAST_SURE_GAIN; count++)
    list[count] = sum = nf_schedule_combine(s->singles[order[count].index], usual, sum);
  return count;
}

static int vary_winner(const searcher *s, const placing *order, nf_schedule *list) {
  const nf_search *search = s->search;
  for (int i = 0; i < s->single_count; i++)
    list[i] = nf_schedule_combine(search->winner.schedule, search->candidates[0].schedule,
                                  s->singles[order[i].index]);
  return s->single_count;
}

// A short race may have passed over the best, so those that came closest get a longer one.
static void hold_final(searcher *s) {
  const nf_search *search = s->search;
  placing order[NF_MAX_CANDIDATES];
  int timed = 0, runners[MAX_RUNNERS] = {0}, count = 1;
  for (int i = 1; i < search->count; i++)
    if (search->candidates[i].rounds && i != search->winner_index)
      order[timed++] = (placing){search->candidates[i].ratio, i};
  qsort(order, (size_t)timed, sizeof *order, fastest_first);
  for (int i = 0; i < timed && i < FINALISTS; i++) runners[count++] = order[i].index;
  rank_and_challenge(s, runners, count, reranking);
}

// An earlier winner is never given up unheard.
static bool has_seen_enough(const nf_search *search) {
  int timed = 0, dropped = 0;
  for (int i = 1; i < search->count; i++) {
    timed += search->candidates[i].rounds > 0;
    dropped += search->candidates[i].dropped;
  }
  int incumbent = search->incumbent ? index_of(search, search->incumbent) : 0;
  return (timed || (dropped && dropped == search->count - 1)) && incumbent >= 0 &&
         (search->candidates[incumbent].rounds || search->candidates[incumbent].dropped);
}

static bool starts_at_floor(const searcher *s) {
  const nf_search *search = s->search;
  if (!search->share_of_floor || SAMPLES_FOR_FLOOR * s->sample_cost > 0.2 * s->budget) return false;
  return (!search->incumbent || index_of(search, search->incumbent) == 0) &&
         search->share_of_floor(search->data) >= SHARE_AT_FLOOR;
}

void nf_search_run(nf_search *search) {
  nf_arena *arena = search->computation->graph->arena;
  searcher s = {search, search->now(search->data)};
  s.budget = search->deadline - s.start;
  s.singles = nf_schedule_candidates(search->computation, &s.single_count);
  search->candidates[0] = (nf_candidate){nf_default_schedule(search->computation), true};
  search->count = 1;
  if (!race(&s, (int[]){0}, 1, (race_length){1, 3, 0.01})) return;
  if (starts_at_floor(&s)) {
    search->concluded = goes_on(&s);
    return;
  }

  nf_schedule *list = NF_NEW(arena, nf_schedule, s.single_count + 1);
  placing *order = NF_NEW(arena, placing, s.single_count);
  list[0] = search->incumbent ? *search->incumbent : search->candidates[0].schedule;
  memcpy(list + 1, s.singles, (size_t)s.single_count * sizeof *list);
  try_all(&s, list, s.single_count + 1, 0.65);
  rank_singles(&s, order);
  try_all(&s, list, combine_helpful(&s, order, list), 0.85);
  for (int varied = 0; varied != search->winner_index;) {
    varied = search->winner_index;
    try_all(&s, list, vary_winner(&s, order, list), 0.85);
  }
  try_all(&s, s.singles, s.single_count, 0.85);
  hold_final(&s);
  search->concluded = !s.unsettled && goes_on(&s) && has_seen_enough(search);
}
