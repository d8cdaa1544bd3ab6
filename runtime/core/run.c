// The call itself. All that can be decided ahead is in the plan.
#include <normforge/fields.h>
#include <string.h>

#include "planned.h"
#include "runtime/cuda/gpu.h"
#include "runtime/os/error.h"

typedef struct {
  const nf_planned *plan;
  const nf_stage *stage;
  const nf_arg *args;
  char *workspace;
  nf_arg changed[NF_MAX_SLOTS]; // a copy of the arguments, if a scalar is not run as it is given
} call;

nf_status nf_check_execution(const nf_execution *execution, nf_error *error) {
  if (execution && execution->flags & ~(uint64_t)NF_POINTERS_ON_DEVICE)
    return NF_REFUSE(error, "nf_execution.flags must be 0 or NF_POINTERS_ON_DEVICE");
  return NF_CHECK_RESERVED(execution, nf_execution, error);
}

static inline nf_status prepare(call *c, const nf_plan *public_plan, const nf_arg *args,
                                const nf_execution *execution, nf_error *error) {
  const nf_planned *plan = nf_planned_of(public_plan);
  if (!plan || !plan->module || !args)
    return NF_REFUSE(error, "a run needs a plan from nf_plan_init, and arguments");
  if (nf_check_execution(execution, error)) return NF_ERROR_ARGUMENT;
  const nf_slot *slots = plan->module->signature.slots;
  for (uint64_t rest = plan->tensors; rest; rest &= rest - 1) {
    int slot = __builtin_ctzll(rest);
    if (!args[slot].in && plan->required >> slot & 1)
      return NF_REFUSE(error, "'%s' is null%s", slots[slot].name,
                       slots[slot].optional ? ", but the plan does not have it as NF_ABSENT" : "");
    int bytes = plan->element_bytes[slot];
    if ((uintptr_t)args[slot].in & (uintptr_t)(bytes - 1))
      return NF_REFUSE(error, "'%s' is not aligned to its elements of %d bytes", slots[slot].name,
                       bytes);
  }
  c->plan = plan, c->stage = plan->stages, c->args = args, c->workspace = NULL;
  for (uint64_t rest = plan->ranged; rest; rest &= rest - 1) {
    int slot = __builtin_ctzll(rest);
    if (!(args[slot].f32 >= slots[slot].low && args[slot].f32 <= slots[slot].high))
      return NF_REFUSE(error, "'%s' must be from %g to %g, not %g", slots[slot].name,
                       slots[slot].low, slots[slot].high, args[slot].f32);
    float value = nf_scalar_as_run(&slots[slot], args[slot].f32);
    if (value == args[slot].f32) continue;
    if (c->args == args)
      c->args = memcpy(c->changed, args, (size_t)plan->module->signature.slot_count * sizeof *args);
    c->changed[slot].f32 = value;
  }
  if (!plan->workspace_bytes) return NF_OK;
  size_t given = execution && execution->workspace ? execution->workspace_bytes : 0;
  if (given < plan->workspace_bytes)
    return NF_REFUSE(error, "the plan needs %zu bytes of workspace, but has %zu",
                     plan->workspace_bytes, given);
  c->workspace =
      (char *)execution->workspace + -(uintptr_t)execution->workspace % NF_WORKSPACE_ALIGNMENT;
  return NF_OK;
}

// ---- CUDA. A launch allocates nothing and waits for nothing, so a stream may be capturing.

static nf_status check_pointers(const nf_planned *plan, const nf_gpu *gpu, const nf_arg *args,
                                const char *workspace, nf_cu_stream stream, nf_error *error) {
  for (uint64_t rest = plan->tensors; rest; rest &= rest - 1) {
    int index = __builtin_ctzll(rest);
    const nf_slot *slot = &plan->module->signature.slots[index];
    if (!args[index].in || !nf_product(plan->geometry.extent, slot->axes)) continue;
    nf_status status = nf_gpu_check_pointer(gpu, stream, args[index].in, slot->name, error);
    if (status) return status;
  }
  return workspace ? nf_gpu_check_pointer(gpu, stream, workspace, NULL, error) : NF_OK;
}

// The kernels' one argument, at its largest.
typedef struct {
  uint64_t words[sizeof(nf_geometry) / sizeof(uint64_t) + 2 + NF_MAX_SLOTS];
} cuda_argument;

_Static_assert(sizeof(cuda_argument) <= 4096, "drivers before CUDA 12.1 take no more");

static inline void put(void *argument, size_t *at, const void *value, size_t size,
                       size_t alignment) {
  *at += -*at % alignment;
  memcpy((char *)argument + *at, value, size);
  *at += size;
}

static void lay_out_argument(cuda_argument *argument, const nf_planned *plan, const nf_arg *args,
                             char *workspace) {
  const nf_work *work = &(nf_work){&plan->geometry, args, workspace,
                                   workspace ? workspace + plan->geometry.shared_bytes : NULL};
  const int SLOTS = plan->module->signature.slot_count;
  const int BUFFERS = plan->module->buffer_count ? plan->module->buffer_count : 1;
  size_t at = 0;
#define PUT(type, name, extents, value)                                                            \
  put(argument, &at, value, sizeof(type extents), _Alignof(type));
  NF_CUDA_ARGUMENT(PUT)
#undef PUT
}

static bool is_aligned(const nf_planned *plan, const nf_arg *args) {
  uintptr_t addresses = 0;
  for (uint64_t rest = plan->vectors; rest; rest &= rest - 1)
    addresses |= (uintptr_t)args[__builtin_ctzll(rest)].in;
  return plan->may_align && addresses % 16 == 0;
}

static int launch_stages(const nf_planned *plan, const nf_gpu_module *loaded, bool aligned,
                         cuda_argument *argument, nf_cu_stream stream) {
  int result = NF_CU_SUCCESS;
  for (int i = 0; !result && i < plan->stage_count; i++) {
    const nf_stage *stage = &plan->stages[i];
    const nf_phase *phase = &loaded->module.phases[stage->first_phase];
    if (!stage->tasks) continue;
    result = loaded->gpu.driver->LaunchKernel(
        loaded->functions[aligned][stage->first_phase], (unsigned)stage->tasks, 1, 1,
        (unsigned)phase->block[0], (unsigned)phase->block[1], 1, (unsigned)phase->shared_bytes,
        stream, (void *[]){argument}, NULL);
  }
  return result;
}

nf_status nf_gpu_launch(const nf_planned *plan, const nf_arg *args, char *workspace,
                        const nf_execution *execution, nf_error *error) {
  const nf_gpu_module *loaded = (const nf_gpu_module *)plan->module;
  const nf_gpu *gpu = &loaded->gpu;
  nf_cu_stream stream = execution ? execution->stream : NULL;
  bool pushed, checks = !execution || !(execution->flags & NF_POINTERS_ON_DEVICE);
  nf_status status = nf_gpu_enter(gpu, &pushed, error);
  if (!status && checks) status = check_pointers(plan, gpu, args, workspace, stream, error);
  if (!status) {
    cuda_argument argument;
    lay_out_argument(&argument, plan, args, workspace);
    status =
        nf_gpu_status(gpu, launch_stages(plan, loaded, is_aligned(plan, args), &argument, stream),
                      "launching a kernel", error);
  }
  nf_gpu_leave(gpu, pushed);
  return status;
}

// ---- The CPU

static int64_t share(const nf_stage *stage, int task) {
  int64_t spare = stage->items % stage->tasks;
  return stage->items / stage->tasks * task + (task < spare ? task : spare);
}

static inline void run_task(void *data, int task) {
  const call *c = data;
  const nf_stage *stage = c->stage;
  const nf_geometry *geometry = &c->plan->geometry;
  const nf_phase *phases = c->plan->module->phases + stage->first_phase;
  nf_work work = {geometry, c->args, c->workspace, NULL, 0, 0, stage->items * stage->item_size};
  if (c->workspace)
    work.scratch = c->workspace + geometry->shared_bytes + task * geometry->private_bytes;
  int64_t end = stage->tasks == 1 ? stage->items : share(stage, task + 1);
  for (int64_t item = task ? share(stage, task) : 0; item < end; item += stage->batch) {
    work.first = item * stage->item_size;
    work.last = (end - item < stage->batch ? end : item + stage->batch) * stage->item_size;
    for (int phase = 0; phase < stage->phase_count; phase++) phases[phase].run(&work);
  }
}

// ----

nf_status nf_run(const nf_plan *plan, const nf_arg *args, const nf_execution *execution,
                 nf_error *error) {
  call c;
  nf_status status = prepare(&c, plan, args, execution, error);
  if (status) return status;
  if (c.plan->module->device == NF_CUDA)
    return nf_gpu_launch(c.plan, c.args, c.workspace, execution, error);
  for (; c.stage < c.plan->stages + c.plan->stage_count; c.stage++) {
    if (c.stage->tasks > 1 && execution && execution->parallel_for)
      execution->parallel_for(execution->pool, c.stage->tasks, run_task, &c);
    else
      for (int task = 0; task < c.stage->tasks; task++) run_task(&c, task);
  }
  return NF_OK;
}

nf_status nf_run_phase(const nf_plan *plan, const nf_arg *args, const nf_execution *execution,
                       int phase, int index, int count, nf_error *error) {
  call c;
  nf_status status = prepare(&c, plan, args, execution, error);
  if (status) return status;
  if (c.plan->module->device == NF_CUDA)
    return NF_REFUSE(
        error, "nf_run_phase shares work among CPU threads; run a plan for a GPU with nf_run");
  if (phase < 0 || phase >= c.plan->stage_count)
    return NF_REFUSE(error, "there is no phase %d: the plan has %d", phase, c.plan->stage_count);
  if (index < 0 || index >= count)
    return NF_REFUSE(error, "there is no thread %d among %d", index, count);
  c.stage += phase;
  for (int64_t task = index; task < c.stage->tasks; task += count) run_task(&c, (int)task);
  return NF_OK;
}
