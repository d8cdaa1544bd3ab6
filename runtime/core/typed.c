// What a library's typed functions call: see library.h. Planning takes several times as long as a
// short row does, so recent plans are remembered. No call waits for another: one that finds its
// place in use plans on the stack.
#include "library.h"
#include "planned.h"
#include "runtime/os/error.h"

// The optional tensors that are null. An input whose gradient is wanted was there in forward, even
// if the caller has not kept it.
static uint64_t null_slots(const nf_signature *kernel, const nf_arg *args) {
  uint64_t nulls = 0, differentiated = 0;
  for (int index = 0; index < kernel->slot_count; index++) {
    const nf_slot *slot = &kernel->slots[index];
    if (slot->optional && !args[index].in) nulls |= UINT64_C(1) << index;
    if (slot->role == NF_INPUT_GRADIENT && args[index].in)
      differentiated |= UINT64_C(1) << slot->primal;
  }
  return nulls & ~differentiated;
}

static nf_status plan_without(nf_plan *plan, nf_kernel *kernel, nf_problem problem, uint64_t absent,
                              nf_error *error) {
  nf_tensor_use uses[NF_MAX_SLOTS];
  problem.tensors = uses;
  for (; absent; absent &= absent - 1)
    uses[problem.tensor_count++] =
        (nf_tensor_use){kernel->signature->slots[__builtin_ctzll(absent)].name, NF_ABSENT, NULL};
  return nf_plan_init(plan, kernel, &problem, error);
}

// All that a plan depends on.
typedef struct {
  nf_library_kernel *kernel;
  nf_direction direction;
  int threads;
  int64_t samples, positions, channels;
  uint64_t nulls;
} typed_call;

// A null output of forward counts as absent in backward only if the plan would read it, since the
// specialised modules are for problems with nothing absent.
static nf_status plan_call(nf_plan *plan, const typed_call *wanted, nf_error *error) {
  const nf_signature *signature = wanted->kernel->base.signature;
  const nf_problem problem = {wanted->direction, wanted->samples, wanted->positions,
                              wanted->channels, wanted->threads};
  uint64_t absent = wanted->nulls, missed;
  for (int index = 0; problem.direction == NF_BACKWARD && index < signature->slot_count; index++)
    if (signature->slots[index].role == NF_OUTPUT) absent &= ~(UINT64_C(1) << index);
  do {
    nf_status status = plan_without(plan, &wanted->kernel->base, problem, absent, error);
    if (status) return status;
    missed = nf_planned_of(plan)->module->reads & wanted->nulls & ~absent;
    absent |= missed;
  } while (missed);
  return NF_OK;
}

// ---- Remembered plans

enum { MEMO_SETS = 32, MEMO_WAYS = 4 };

typedef struct {
  _Alignas(64) atomic_bool in_use; // whoever sets it owns the rest
  typed_call call;                 // with no kernel unless there is a plan
  nf_plan plan;
} plan_memo;

// A tag only says where to look.
typedef struct {
  _Alignas(64) _Atomic uint32_t tags[MEMO_WAYS];
  atomic_uint misses;
} memo_set;

// Threads have stacks of their own, and so mostly get places of their own.
static uint32_t tag_of(const typed_call *wanted) {
  uint64_t sum =
      (uintptr_t)wanted->kernel + wanted->direction + ((uintptr_t)wanted >> 16) * 0x10001;
  sum += (uint64_t)wanted->samples * 0x9e3779b1 + (uint64_t)wanted->positions * 0x85ebca77 +
         (uint64_t)wanted->channels * 0xc2b2ae3d + (uint64_t)wanted->threads * 0x27d4eb2f +
         wanted->nulls * 0x165667b1;
  return (uint32_t)(sum * 0x9e3779b97f4a7c15 >> 32);
}

// Null if its place is in use. It may hold the plan of another call.
static plan_memo *take_memo(const typed_call *wanted) {
  static memo_set sets[MEMO_SETS];
  static plan_memo memos[MEMO_SETS][MEMO_WAYS];
  uint32_t tag = tag_of(wanted), index = tag / (UINT32_MAX / MEMO_SETS + 1), way = 0;
  memo_set *set = &sets[index];
  while (way < MEMO_WAYS && set->tags[way] != tag) way++;
  if (way == MEMO_WAYS) {
    way = set->misses++ % MEMO_WAYS;
    set->tags[way] = tag;
  }
  plan_memo *memo = &memos[index][way];
  return atomic_exchange(&memo->in_use, true) ? NULL : memo;
}

static bool is_same_call(const typed_call *a, const typed_call *b) {
  return a->kernel == b->kernel && a->direction == b->direction && a->threads == b->threads &&
         a->samples == b->samples && a->positions == b->positions && a->channels == b->channels &&
         a->nulls == b->nulls;
}

nf_status nf_library_call(nf_library_kernel *kernel, const nf_problem *problem, const nf_arg *args,
                          const nf_execution *execution, nf_error *error) {
  const nf_signature *signature = kernel->base.signature;
  if (execution && execution->stream)
    return NF_REFUSE(error,
                     "the typed functions run on the CPU, but the execution has a stream: for a "
                     "GPU, plan kernel '%s' with nf_plan_init",
                     signature->name);
  const typed_call wanted = {kernel,
                             problem->direction,
                             problem->threads,
                             problem->samples,
                             problem->positions,
                             problem->channels,
                             null_slots(signature, args)};
  plan_memo *memo = take_memo(&wanted);
  nf_plan own, *plan = memo ? &memo->plan : &own;
  nf_status status = NF_OK;
  if (!memo || !is_same_call(&memo->call, &wanted)) {
    status = plan_call(plan, &wanted, error);
    if (memo) memo->call = status ? (typed_call){0} : wanted;
  }
  if (!status) status = nf_run(plan, args, execution, error);
  if (memo) atomic_store_explicit(&memo->in_use, false, memory_order_release);
  return status;
}
