// The checks behind hold_to_contract, and the report of a case that fails one.
#include "hold.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/core/kernel.h"
#include "runtime/tune/verify.h"
#include "tests/standin/standin.h"

#define REQUIRE(condition, format, ...)                                                            \
  cr_assert(condition, format "\n%s", __VA_ARGS__, current_case())

static const char *const direction_names[] = {"forward", "backward"};

// ---- Reports. Criterion gives each test a process, so these statics belong to one case.

static char report[8192];
static struct sigaction earlier_handlers[NSIG];

const char *current_case(void) { return report; }

static void report_crash(int signal) {
  if (write(STDERR_FILENO, report, strlen(report)) < 0) _exit(1);
  sigaction(signal, &earlier_handlers[signal], NULL); // the fault recurs, and goes there
}

static void describe(const subject *s, int schedule, const nf_trial_options *o) {
  int used = snprintf(report, sizeof report, "%s\n%starget %s%s%s, schedule '%s'\n", s->origin,
                      s->text, s->target, s->general ? " for any width" : "",
                      s->flexible ? " for any flags" : "", s->schedules[schedule]);
  if (!o) return;
  snprintf(report + used, sizeof report - (size_t)used,
           "samples %" PRId64 ", positions %" PRId64 ", channels %" PRId64 ", gap %" PRId64
           ", threads %d, drift %g, data seed %" PRIu64 ", absent %#" PRIx64
           ", accumulate %#" PRIx64 "%s\n",
           o->samples, o->positions, o->channels, o->gap, o->threads, o->drift, o->seed, o->absent,
           o->accumulate, o->end_at_guard ? ", ending at the guard" : "");
}

// ---- Subjects

static nf_kernel specialising; // for its `find`
static const subject *opened;

static nf_status find_general(nf_kernel *kernel, const nf_request *request,
                              const nf_module **module, nf_error *error) {
  nf_request general = *request;
  if (opened->general) general.variant.channels = 0;
  for (int slot = 0; opened->flexible && slot < kernel->signature->slot_count; slot++)
    general.variant.flexible |= (uint64_t)kernel->signature->slots[slot].optional << slot;
  if (opened->flexible) general.variant.absent = general.variant.accumulate = 0;
  return specialising.find(kernel, &general, module, error);
}

void open_subject(subject *s) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (size_t i = 0; !*report && i < sizeof faults / sizeof *faults; i++)
    sigaction(faults[i], &(struct sigaction){.sa_handler = report_crash},
              &earlier_handlers[faults[i]]);
  for (int i = 0; i < 2; i++) {
    describe(s, i, NULL);
    nf_error error;
    nf_jit_options options = {.target = s->target, .schedule = s->schedules[i]};
    nf_status status = nf_spec_parse(&s->specs[i], s->text, "drawn.lua", &options, &error);
    REQUIRE(status == NF_OK, "%s", error.message);
    s->kernels[i] = nf_spec_kernel_at(s->specs[i], 0);
    specialising = *s->kernels[i];
    s->kernels[i]->find = find_general;
  }
  opened = s;
}

void close_subject(subject *s) {
  for (int i = 0; i < 2; i++) nf_spec_close(s->specs[i]);
}

// ---- Running

static const nf_slot *slots_of(const nf_trial *trial) { return trial->kernel->signature->slots; }

// The pages between a tensor's guards.
static char *pages_of(const nf_region *region, size_t *bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  *bytes = region->mapped_bytes - 2 * page;
  return region->mapping + page;
}

static void protect_all_but_outputs(const nf_trial *trial, nf_direction direction, int protection) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    if (!trial->regions[slot].mapping || nf_plan_writes(&trial->plans[direction], slot)) continue;
    size_t bytes;
    char *pages = pages_of(&trial->regions[slot], &bytes);
    if (bytes && mprotect(pages, bytes, protection) != 0) cr_assert_fail("mprotect failed");
  }
}

// A GPU has no read-only pages, but the stand-in counts stores.
static void require_no_other_stores(const nf_standin *standin, const nf_trial *trial,
                                    nf_direction direction) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    nf_standin_traffic traffic;
    if (!trial->regions[slot].bytes || nf_plan_writes(&trial->plans[direction], slot)) continue;
    REQUIRE(standin->traffic(trial->regions[slot].device_copy, &traffic) && !traffic.stores.sectors,
            "%s wrote to %s", direction_names[direction], slots_of(trial)[slot].name);
  }
}

static void run(nf_trial *trial, nf_direction direction) {
  nf_error error;
  const nf_standin *standin = trial->gpu.simulated ? nf_standin_of(trial->gpu.driver) : NULL;
  if (standin) standin->reset();
  protect_all_but_outputs(trial, direction, PROT_READ);
  REQUIRE(nf_trial_run(trial, direction, &error) == NF_OK, "%s", error.message);
  protect_all_but_outputs(trial, direction, PROT_READ | PROT_WRITE);
  if (standin) require_no_other_stores(standin, trial, direction);
}

// y over x, or grad_x over grad_y, where their types allow it.
static void run_in_place(nf_trial *trial, nf_direction direction) {
  int in = nf_kernel_slot(trial->kernel, direction == NF_FORWARD ? "x" : "grad_y");
  int out = nf_kernel_slot(trial->kernel, direction == NF_FORWARD ? "y" : "grad_x");
  uint64_t unusual = trial->options.absent | trial->options.accumulate;
  const nf_slot *slots = slots_of(trial);
  if (slots[in].dtype == slots[out].dtype && slots[in].packing == slots[out].packing &&
      !((unusual >> in | unusual >> out) & 1)) {
    memcpy(trial->regions[out].data, trial->regions[in].data, trial->regions[in].bytes);
    trial->data.args[in].in = trial->regions[out].data;
  }
  run(trial, direction);
  trial->data.args[in].in = trial->regions[in].data;
}

static void last_task_first(void *pool, int count, nf_task *task, void *data) {
  (void)pool;
  while (count--) task(data, count);
}

static nf_trial *open_trial(const subject *s, int schedule, const nf_trial_options *options) {
  describe(s, schedule, options);
  nf_trial *trial;
  nf_error error;
  REQUIRE(nf_trial_open(&trial, s->kernels[schedule], options, &error) == NF_OK, "%s",
          error.message);
  return trial;
}

// ---- Checking

static void require_right_values(subject *s, const nf_trial *trial, nf_direction direction) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  nf_error error;
  int count;
  REQUIRE(nf_trial_verify(trial, direction, verdicts, &count, &error) == NF_OK, "%s",
          error.message);
  for (const nf_verdict *v = verdicts; v < verdicts + count; v++) {
    REQUIRE(!v->wrong,
            "%s has %" PRId64 " of %" PRId64 " wrong; at sample %" PRId64 ", position %" PRId64
            ", group %" PRId64 ", member %" PRId64 " it is %.9g, not %.9g +- %.3g",
            slots_of(trial)[v->slot].name, v->wrong, v->elements, v->index[0], v->index[1],
            v->index[2], v->index[3], v->got, v->wanted.value, v->wanted.bound);
    s->elements += v->elements;
    s->unbounded += v->unbounded;
  }
}

// Sets each element of a tensor back to bytes of 0xff.
static void blank(const nf_trial *trial, int slot, char *at, int depth) {
  const nf_slot *tensor = &slots_of(trial)[slot];
  int64_t size = trial->options.accumulate >> slot & 1 ? 4 : nf_dtype_bytes(tensor->dtype);
  nf_axis axis = nf_axis_at(trial->kernel->signature->layout, depth);
  int64_t count = nf_trial_extent(trial, slot, axis), step = trial->data.stride[slot][axis] * size;
  if (tensor->packing & NF_SWIZZLED) {
    memset(at, 0xff, trial->regions[slot].bytes);
    return;
  }
  for (int64_t i = 0; i < count; i++)
    if (depth == NF_AXIS_COUNT - 1)
      memset(at + i * step, 0xff, (size_t)size);
    else
      blank(trial, slot, at + i * step, depth + 1);
}

// Destroys the trial's tensors.
static void require_untouched_gaps(const nf_trial *trial) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    const nf_region *region = &trial->regions[slot];
    if (!region->bytes) continue;
    blank(trial, slot, region->data, 0);
    size_t bytes;
    const char *pages = pages_of(region, &bytes);
    REQUIRE(pages[0] == (char)0xff && memcmp(pages, pages + 1, bytes - 1) == 0,
            "a gap or the margin of %s was written", slots_of(trial)[slot].name);
  }
}

static void require_same_bits(const nf_trial *first, const nf_trial *trial,
                              nf_direction direction) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    const nf_region *a = &first->regions[slot], *b = &trial->regions[slot];
    if (!nf_plan_writes(&trial->plans[direction], slot)) continue;
    REQUIRE(memcmp(a->data, b->data, a->bytes) == 0,
            "%s: %s has other bits than with the first schedule and %d threads",
            direction_names[direction], slots_of(trial)[slot].name, first->options.threads);
  }
}

// A few results are found at the first sample or channel, and then a plan must have one.
static bool is_refused_as_empty(const subject *s, const nf_trial_options *options) {
  if (options->samples && options->channels) return false;
  nf_trial *trial;
  nf_error error;
  nf_status status = nf_trial_open(&trial, s->kernels[0], options, &error);
  nf_trial_close(trial);
  return status == NF_ERROR_ARGUMENT && strstr(error.message, "cannot reduce over no");
}

void hold_to_contract(subject *s, nf_trial_options options) {
  if (is_refused_as_empty(s, &options)) return;
  nf_direction last = s->kernels[0]->signature->backward ? NF_BACKWARD : NF_FORWARD;
  nf_trial *first = open_trial(s, 0, &options);
  for (nf_direction direction = NF_FORWARD; direction <= last; direction++) {
    run(first, direction);
    require_right_values(s, first, direction);
  }

  options.parallel_for = last_task_first;
  for (int schedule = 0; schedule < 2; schedule++) {
    options.threads = options.threads % 7 + 2;
    options.end_at_guard = !options.end_at_guard;
    nf_trial *again = open_trial(s, schedule, &options);
    for (nf_direction direction = NF_FORWARD; direction <= last; direction++) {
      (schedule ? run : run_in_place)(again, direction);
      if (schedule && !nf_definition_of(again->kernel)->invariant)
        require_right_values(s, again, direction);
      else
        require_same_bits(first, again, direction);
    }
    require_untouched_gaps(again);
    nf_trial_close(again);
  }

  describe(s, 0, &first->options);
  require_untouched_gaps(first);
  nf_trial_close(first);
}
