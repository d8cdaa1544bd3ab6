// See hangs.h.
#include "hangs.h"

#include <string.h>

#include "runtime/core/lock.h"

// Each took minutes to learn of, so there are never many. The oldest gives way.
enum { MOST_HANGS = 64 };

typedef struct {
  nf_cache_key subject;
  double until;
} hang;

static nf_lock lock;
static hang hangs[MOST_HANGS];
static unsigned noted;

static hang *find(nf_cache_key subject) {
  for (hang *each = hangs; each < hangs + MOST_HANGS; each++)
    if (memcmp(&each->subject, &subject, sizeof subject) == 0) return each;
  return NULL;
}

void nf_note_hang(nf_cache_key subject, double until) {
  nf_lock_take(&lock);
  hang *place = find(subject);
  if (!place) place = &hangs[noted++ % MOST_HANGS];
  *place = (hang){subject, until};
  nf_lock_release(&lock);
}

double nf_hang_of(nf_cache_key subject) {
  nf_lock_take(&lock);
  const hang *found = find(subject);
  double until = found ? found->until : 0;
  nf_lock_release(&lock);
  return until;
}
