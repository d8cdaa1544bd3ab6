// The search for a faster schedule: what to try, when to stop, and what counts as a win. It builds
// and measures nothing itself, and has no clock of its own.
#ifndef NF_TUNE_SEARCH_H
#define NF_TUNE_SEARCH_H

#include "generator/lower/schedule.h"

enum { NF_MAX_CANDIDATES = 128, NF_BATCH = 6 };

typedef struct {
  nf_schedule schedule;
  bool ready;   // built, verified, and unlike any other
  bool dropped; // for a fault of its own. With neither, there was no time for it
  int rounds;   // of its latest race; 0 if it was never timed
  double ratio; // its time over the default's: the median of those rounds
  double bound; // what the true ratio is below, with 99.9% confidence
  double default_seconds;
} nf_candidate;

typedef struct nf_search nf_search;
struct nf_search {
  const nf_computation *computation;
  const nf_schedule *incumbent; // an earlier winner, which is tried first; or null
  double deadline;

  void *data;
  double (*now)(void *data);
  bool (*goes_on)(void *data);
  // Makes ready those of `count` candidates from `first` that it can by the deadline.
  void (*prepare)(void *data, int first, int count, double deadline);
  double (*sample)(void *data, int candidate); // seconds
  void (*on_new_winner)(void *data);           // `winner` has changed
  double (*share_of_floor)(void *data);        // the default's floor over its time; may be null

  // Candidate 0 is the default, which is ready from the start.
  nf_candidate candidates[NF_MAX_CANDIDATES];
  int count;
  nf_candidate winner; // as it was confirmed; until then its `rounds` are 0
  int winner_index;
  bool concluded; // it was not stopped, and found the default at its floor or gave the best a fair
                  // race
};

// Allocates in the computation's arena, under nf_protect.
void nf_search_run(nf_search *search);

#endif
