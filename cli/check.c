// normforge check.
#include <inttypes.h>
#include <stdio.h>

#include "cli.h"
#include "runtime/tune/verify.h"

// Enough that both the plain and the centred sums of a norm are tried.
#define DRIFT 3.0

static void print_fault(const nf_trial *trial, const nf_verdict *verdict, const char *name) {
  const int64_t *at = verdict->index;
  printf("     %s: %" PRId64 " of %" PRId64 " wrong; at sample %" PRId64 ", position %" PRId64
         ", channel %" PRId64 " it is %.9g, not %.9g +- %.2g\n",
         name, verdict->wrong, verdict->elements, at[NF_SAMPLE], at[NF_POSITION],
         at[NF_GROUP] * trial->data.extent[NF_MEMBER] + at[NF_MEMBER], verdict->got,
         verdict->wanted.value, verdict->wanted.bound);
}

static int check_trial(const chosen_kernel *chosen, nf_trial *trial, const char *shape) {
  const nf_signature *kernel = &chosen->definition->signature;
  int result = SUCCEEDED;
  for (int direction = NF_FORWARD; direction <= kernel->backward; direction++) {
    nf_verdict verdicts[NF_MAX_SLOTS];
    nf_error error;
    int count;
    if (nf_trial_run(trial, direction, &error) ||
        nf_trial_verify(trial, direction, verdicts, &count, &error))
      return fail("%s at %s: %s", kernel->name, shape, error.message);
    bool wrong = false;
    for (int i = 0; i < count; i++) wrong |= verdicts[i].wrong > 0;
    printf("%-4s %-26s %-16s %-11s %-8s", wrong ? "FAIL" : "ok", kernel->name, shape,
           target_of(chosen, trial, direction), nf_direction_words[direction]);
    for (int i = 0; i < count; i++)
      printf("  %s %.0e", kernel->slots[verdicts[i].slot].name, verdicts[i].error);
    putchar('\n');
    for (const nf_verdict *verdict = verdicts; verdict < verdicts + count; verdict++) {
      const char *name = kernel->slots[verdict->slot].name;
      if (verdict->wrong) print_fault(trial, verdict, name);
      if (verdict->unbounded * 100 > verdict->elements)
        printf("     %s: %" PRId64 " of %" PRId64
               " not checked, as f32 overflows or divides by noise there\n",
               name, verdict->unbounded, verdict->elements);
    }
    fflush(stdout);
    if (wrong) result = FAILED;
  }
  return result;
}

static int check_kernel(const chosen_kernel *chosen) {
  return for_each_trial(chosen, DRIFT, check_trial);
}

int command_check(const options *given) { return for_each_kernel(given, check_kernel, NULL); }
