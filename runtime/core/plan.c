// Checks a problem against a kernel, gets the module for it, and works out the strides.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"
#include "planned.h"
#include "runtime/os/error.h"
#include "runtime/os/host.h"

static const char *const axis_names[] = {"sample", "position", "group", "channel"};

static nf_status check_extents(const nf_signature *kernel, const nf_problem *problem,
                               nf_error *error) {
  const int64_t extents[] = {problem->samples, problem->positions, problem->channels};
  double elements = 1;
  for (int i = 0; i < 3; i++) {
    if (extents[i] < 0)
      return NF_REFUSE(error, "samples, positions and channels may not be negative");
    elements *= extents[i] ? (double)extents[i] : 1;
  }
  if (!problem->channels) elements *= (double)kernel->groups; // which are an extent even so
  if (elements > 0x1p56)
    return NF_REFUSE(error, "the problem has more elements than memory can hold");
  if (problem->threads < 0) return NF_REFUSE(error, "threads may not be negative");
  if (problem->grain < 0) return NF_REFUSE(error, "grain may not be negative");
  if (problem->device != NF_CPU && problem->device != NF_CUDA)
    return NF_REFUSE(error, "device must be NF_CPU or NF_CUDA");
  if (problem->device == NF_CPU && problem->device_index)
    return NF_REFUSE(error, "device_index is %d, but device is NF_CPU", problem->device_index);
  if (kernel->channels && problem->channels != kernel->channels)
    return NF_REFUSE(error, "kernel '%s' has %" PRId64 " channels, but the problem has %" PRId64,
                     kernel->name, kernel->channels, problem->channels);
  if (problem->channels % kernel->groups)
    return NF_REFUSE(error,
                     "the %" PRId64 " groups of kernel '%s' do not divide %" PRId64 " channels",
                     kernel->groups, kernel->name, problem->channels);
  if (problem->direction != NF_FORWARD && problem->direction != NF_BACKWARD)
    return NF_REFUSE(error, "direction must be NF_FORWARD or NF_BACKWARD");
  if (problem->direction == NF_BACKWARD && !kernel->backward)
    return NF_REFUSE(error, "kernel '%s' has no backward pass; set backward = true in its spec",
                     kernel->name);
  return NF_OK;
}

nf_status nf_check_limits(const nf_signature *kernel, const nf_limits *limits,
                          const nf_request *request, nf_error *error) {
  int64_t members = request->variant.channels / kernel->groups;
  int number;
  const char *fault = nf_width_fault(limits, members, &number);
  if (fault)
    return NF_REFUSE(error, "kernel '%s' cannot have %" PRId64 " channels%s: %s %d", kernel->name,
                     members, kernel->groups > 1 ? " in a group" : "", fault, number);
  const int64_t extent[] = {request->samples,
                            request->samples ? request->rows / request->samples : 0, kernel->groups,
                            members};
  if (limits->plural && nf_product(extent, limits->plural) == 1)
    return NF_REFUSE(error, "kernel '%s' needs more than one value for each channel in training",
                     kernel->name);
  if (!nf_product(extent, limits->nonempty))
    return NF_REFUSE(error, "kernel '%s' cannot reduce over no %s", kernel->name,
                     limits->nonempty & NF_SAMPLES && !request->samples ? "samples" : "channels");
  return NF_OK;
}

static nf_status no_such_tensor(const nf_signature *kernel, const char *name, nf_error *error) {
  nf_describe(error, "kernel '%s' has no tensor '%s'; it has ", kernel->name,
              name ? name : "(null)");
  for (int slot = 0; slot < kernel->slot_count; slot++)
    if (kernel->slots[slot].role != NF_SCALAR)
      nf_extend(error, slot ? ", %s" : "%s", kernel->slots[slot].name);
  return NF_ERROR_ARGUMENT;
}

// Dropout's seed and offset, and a table's length.
static bool is_counter(const nf_slot *slot) {
  return slot->role == NF_SCALAR && slot->dtype == NF_U64;
}

// Sorts the problem's tensor uses by slot, and gives the variant that they ask for.
static nf_status read_uses(const nf_kernel *kernel, const nf_problem *problem,
                           const nf_tensor_use **uses, nf_variant *variant, nf_error *error) {
  *variant = (nf_variant){problem->direction, problem->channels,    0, 0,
                          problem->device,    problem->device_index};
  if (problem->tensor_count && !problem->tensors)
    return NF_REFUSE(error, "tensors is null, but tensor_count is not 0");
  for (size_t i = 0; i < problem->tensor_count; i++) {
    const nf_tensor_use *use = &problem->tensors[i];
    if (NF_CHECK_RESERVED(use, nf_tensor_use, error)) return NF_ERROR_ARGUMENT;
    int index = nf_kernel_slot(kernel, use->name);
    if (index < 0 || (kernel->signature->slots[index].role == NF_SCALAR &&
                      !is_counter(&kernel->signature->slots[index])))
      return no_such_tensor(kernel->signature, use->name, error);
    const nf_slot *slot = &kernel->signature->slots[index];
    if (uses[index]) return NF_REFUSE(error, "the problem lists '%s' twice", use->name);
    uses[index] = use;
    if (is_counter(slot) && use->flags & ~(unsigned)NF_INDIRECT)
      return NF_REFUSE(error, "'%s' may have NF_INDIRECT, and no other flag", use->name);
    if (is_counter(slot)) continue;
    if (use->flags > NF_ACCUMULATE)
      return NF_REFUSE(error, "'%s' may have NF_ABSENT or NF_ACCUMULATE, and no other flag",
                       use->name);
    if (use->flags & NF_ABSENT && !slot->optional)
      return NF_REFUSE(error, "'%s' cannot be absent%s", use->name,
                       slot->role == NF_STATISTIC ? "; forward skips it if its pointer is null"
                                                  : "");
    if (use->flags & NF_ACCUMULATE && slot->role != NF_INPUT_GRADIENT)
      return NF_REFUSE(error, "'%s' cannot accumulate: it is not the gradient of an input",
                       use->name);
    bool unused = problem->direction == NF_FORWARD ? slot->primal >= 0 : slot->role == NF_STATE;
    if (unused) continue; // no reason to compile
    variant->absent |= (uint64_t)(use->flags == NF_ABSENT) << index;
    variant->accumulate |= (uint64_t)(use->flags == NF_ACCUMULATE) << index;
  }
  for (int index = 0; problem->direction == NF_BACKWARD && index < kernel->signature->slot_count;
       index++) {
    const nf_slot *slot = &kernel->signature->slots[index];
    if (slot->role == NF_INPUT_GRADIENT)
      variant->absent |= (variant->absent >> slot->primal & 1) << index;
  }
  return NF_OK;
}

// ---- Strides

void nf_set_dense_strides(nf_layout layout, const nf_slot *slot, const int64_t *own, int64_t gap,
                          int64_t *stride) {
  uint64_t step = 1; // so that a shape which is about to be refused can only wrap
  for (int depth = NF_AXIS_COUNT - 1; depth >= 0; depth--) {
    nf_axis axis = nf_axis_at(layout, depth);
    stride[axis] = (int64_t)step;
    step *= (uint64_t)own[axis];
    if (axis == (layout == NF_CHANNELS_LAST ? NF_GROUP : NF_POSITION)) step += (uint64_t)gap;
  }
  if (!(nf_packing_of(slot) & (NF_BY_COLUMNS | NF_SWIZZLED))) return;
  // The strides of swizzled scales give a row's number.
  stride[NF_POSITION] = 1;
  stride[NF_SAMPLE] = own[NF_POSITION];
  stride[NF_MEMBER] = nf_padded_rows(slot, own[NF_SAMPLE] * own[NF_POSITION]);
  stride[NF_GROUP] = stride[NF_MEMBER] * own[NF_MEMBER];
}

static nf_axes axes_in_play(const nf_signature *kernel, int slot) {
  return kernel->slots[slot].axes & ~(kernel->groups > 1 ? 0 : NF_GROUPS);
}

static void own_extents(const nf_planned *plan, int slot, int64_t extent[NF_AXIS_COUNT]) {
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    extent[axis] = nf_extent_of(&plan->module->signature.slots[slot], plan->geometry.extent, axis);
}

static void set_strides(nf_planned *plan, int slot, const nf_strides *given) {
  const nf_signature *kernel = &plan->module->signature;
  const nf_slot *tensor = &kernel->slots[slot];
  int64_t extent[NF_AXIS_COUNT], *stride = plan->geometry.stride[slot];
  own_extents(plan, slot, extent);
  nf_set_dense_strides(kernel->layout, tensor, extent, 0, stride);
  if (!given) return;
  stride[NF_SAMPLE] = nf_packing_of(tensor) & NF_INDEXED ? given->position : given->sample;
  stride[NF_POSITION] = given->position;
  stride[NF_MEMBER] = given->channel;
  stride[NF_GROUP] = given->group;
  if (!given->group && __builtin_mul_overflow(given->channel, extent[NF_MEMBER], &stride[NF_GROUP]))
    stride[NF_GROUP] = INT64_MAX;
}

// Whether each axis steps over all that the axes with smaller strides span.
static bool is_one_to_one(const int64_t *extent, const int64_t *stride, nf_axes axes) {
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++) {
    int64_t span = 0;
    for (int other = 0; other < NF_AXIS_COUNT; other++)
      if (axes >> other & 1 && other != axis && llabs(stride[other]) <= llabs(stride[axis]))
        span += llabs(stride[other]) * (extent[other] - 1);
    if (axes >> axis & 1 && llabs(stride[axis]) <= span) return false;
  }
  return true;
}

static nf_status check_strides(const nf_planned *plan, int slot, nf_error *error) {
  const nf_signature *kernel = &plan->module->signature;
  const nf_slot *tensor = &kernel->slots[slot];
  const int64_t *stride = plan->geometry.stride[slot];
  const char *name = tensor->name;
  nf_axes axes = axes_in_play(kernel, slot);
  int64_t extent[NF_AXIS_COUNT];
  own_extents(plan, slot, extent);
  if (nf_packing_of(tensor) & NF_SWIZZLED)
    return NF_REFUSE(error, "'%s' is swizzled, and has no strides", name);
  if (nf_packing_of(tensor) & NF_INDEXED) extent[NF_POSITION] = 2; // so that its stride is checked
  if (nf_product(extent, axes) == 0) return NF_OK;
  if (nf_holds_scales(tensor) && axes & NF_GROUPS &&
      (uint64_t)stride[NF_GROUP] != (uint64_t)stride[NF_MEMBER] * (uint64_t)extent[NF_MEMBER])
    return NF_REFUSE(error, "the groups of '%s' must follow on, as its blocks do", name);
  if (plan->module->partition.flat && (axes & NF_CHANNELS) == NF_CHANNELS &&
      !nf_holds_scales(tensor) && stride[NF_GROUP] != extent[NF_MEMBER] &&
      (stride[NF_MEMBER] == 1 || extent[NF_MEMBER] == 1))
    return NF_REFUSE(
        error,
        "the groups of '%s' must be adjacent for a reduction over positions in channels_last",
        name);
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++) {
    if (extent[axis] == 1 || !(axes >> axis & 1)) {
      axes &= ~(1U << axis);
    } else if (stride[axis] > (INT64_MAX >> 5) / extent[axis] ||
               stride[axis] < (INT64_MIN >> 5) / extent[axis]) {
      return NF_REFUSE(error, "the %s stride of '%s' reaches outside any address space",
                       axis_names[axis], name);
    }
  }
  nf_axis inner = nf_axis_at(kernel->layout, NF_AXIS_COUNT - 1);
  if (axes >> inner & 1 && stride[inner] != 1 && !nf_holds_scales(tensor))
    return NF_REFUSE(error, "the %s stride of '%s' is %" PRId64 ", but this layout needs 1",
                     axis_names[inner], name, stride[inner]);
  if (plan->module->writes >> slot & 1 && !is_one_to_one(extent, stride, axes))
    return NF_REFUSE(error, "the strides of '%s' make its elements overlap, and it is written",
                     name);
  return NF_OK;
}

// A sum over rows must be cut the same way whatever the strides, so it has no such choice.
static bool samples_follow_on(const nf_module *module, const nf_geometry *geometry) {
  bool follow = module->device == NF_CUDA && !module->partition.fixed;
  for (int slot = 0; follow && slot < module->signature.slot_count; slot++) {
    const int64_t *stride = geometry->stride[slot];
    const nf_slot *tensor = &module->signature.slots[slot];
    follow = !(tensor->axes & NF_SAMPLES) || nf_packing_of(tensor) & NF_INDEXED ||
             (uint64_t)stride[NF_SAMPLE] ==
                 (uint64_t)stride[NF_POSITION] * (uint64_t)geometry->extent[NF_POSITION];
  }
  return follow;
}

void nf_merge_rows(const nf_module *module, nf_geometry *geometry) {
  bool one_each = geometry->extent[NF_POSITION] == 1;
  if (!module->partition.rows_alike || !(one_each || samples_follow_on(module, geometry))) return;
  geometry->extent[NF_POSITION] *= geometry->extent[NF_SAMPLE];
  geometry->extent[NF_SAMPLE] = 1;
  for (int slot = 0; one_each && slot < module->signature.slot_count; slot++)
    geometry->stride[slot][NF_POSITION] = geometry->stride[slot][NF_SAMPLE];
}

static nf_status lay_out(nf_planned *plan, const nf_tensor_use *const *uses, nf_error *error) {
  const nf_module *module = plan->module;
  for (int slot = 0; slot < module->signature.slot_count; slot++) {
    const nf_slot *argument = &module->signature.slots[slot];
    uint64_t bit = UINT64_C(1) << slot;
    if (!((module->reads | module->writes) & ~plan->geometry.absent & bit)) continue;
    if (uses[slot] && uses[slot]->flags & NF_INDIRECT) {
      plan->geometry.indirect |= bit;
    } else if (argument->role == NF_SCALAR) {
      if (argument->dtype == NF_F32) plan->ranged |= bit;
      continue;
    }
    plan->tensors |= bit;
    plan->element_bytes[slot] =
        (uint8_t)nf_dtype_bytes(plan->geometry.accumulate & bit ? NF_F32 : argument->dtype);
    bool skippable = argument->role == NF_STATISTIC && module->writes & bit;
    if (!skippable && nf_product(plan->geometry.extent, argument->axes)) plan->required |= bit;
    const nf_strides *given = uses[slot] ? uses[slot]->strides : NULL;
    set_strides(plan, slot, given);
    nf_status status = given ? check_strides(plan, slot, error) : NF_OK;
    if (status) return status;
  }
  nf_merge_rows(module, &plan->geometry);
  return NF_OK;
}

// ----

static nf_status read_problem(const nf_kernel *kernel, const nf_problem *problem,
                              const nf_tensor_use **uses, nf_request *request, nf_error *error) {
  nf_status status = NF_CHECK_RESERVED(problem, nf_problem, error);
  if (!status) status = check_extents(kernel->signature, problem, error);
  if (!status) status = read_uses(kernel, problem, uses, &request->variant, error);
  if (status) return status;
  request->samples = problem->samples;
  request->rows = problem->samples * problem->positions;
  request->threads = problem->threads && problem->device == NF_CPU ? problem->threads : 1;
  return NF_OK;
}

nf_status nf_request_for(const nf_kernel *kernel, const nf_problem *problem, nf_request *request,
                         nf_error *error) {
  return read_problem(kernel, problem, (const nf_tensor_use *[NF_MAX_SLOTS]){0}, request, error);
}

// A module of an earlier version comes from a pack, which has given it the later fields.
static nf_status check_module(const nf_module *module, const char *name, nf_device device,
                              nf_error *error) {
  if (module->abi_version > NF_ABI_VERSION || module->features & ~nf_host_features())
    return NF_UNSUPPORTED(error, "kernel '%s' was built for another processor or release", name);
  if (module->device != device)
    return NF_UNSUPPORTED(error, "kernel '%s' was built for another kind of device", name);
  return NF_OK;
}

nf_status nf_plan_init(nf_plan *plan, nf_kernel *kernel, const nf_problem *problem,
                       nf_error *error) {
  if (!plan || !kernel || !problem)
    return NF_REFUSE(error, "the plan, the kernel and the problem may not be null");
  const nf_tensor_use *uses[NF_MAX_SLOTS] = {0};
  int64_t groups = kernel->signature->groups;
  nf_planned made = {.geometry.extent = {problem->samples, problem->positions, groups,
                                         problem->channels / groups}};
  nf_request request;
  nf_status status = read_problem(kernel, problem, uses, &request, error);
  if (!status) status = kernel->find(kernel, &request, &made.module, error);
  if (!status) status = check_module(made.module, kernel->signature->name, problem->device, error);
  if (!status) status = nf_check_limits(kernel->signature, &made.module->limits, &request, error);
  if (status) return status;
  made.geometry.absent = request.variant.absent;
  made.geometry.accumulate = request.variant.accumulate;
  status = lay_out(&made, uses, error);
  if (!status) status = nf_divide_work(&made, request.threads, problem->grain, error);
  if (!status) memcpy(plan, &made, sizeof made);
  return status;
}

size_t nf_plan_workspace_bytes(const nf_plan *plan) { return nf_planned_of(plan)->workspace_bytes; }
int nf_plan_phases(const nf_plan *plan) { return nf_planned_of(plan)->stage_count; }

static bool has_slot(const nf_plan *plan, uint64_t slots, int slot) {
  return slot >= 0 && slot < NF_MAX_SLOTS &&
         (slots & ~nf_planned_of(plan)->geometry.absent) >> slot & 1;
}

bool nf_plan_reads(const nf_plan *plan, int slot) {
  return has_slot(plan, nf_planned_of(plan)->module->reads, slot);
}
bool nf_plan_writes(const nf_plan *plan, int slot) {
  return has_slot(plan, nf_planned_of(plan)->module->writes, slot);
}
