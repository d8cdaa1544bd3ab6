// See trial.h.
#include "trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "generator/graph/dtype.h"
#include "runtime/core/planned.h"
#include "runtime/os/error.h"

enum { TABLE_LENGTH = 61 };

void nf_trial_set_shape(nf_trial_options *options, const nf_signature *kernel,
                        const nf_shape *shape) {
  int channel = nf_channel_dimension(kernel->layout, shape);
  options->channels = nf_channels_of(kernel, shape);
  options->samples = shape->rank > 1 ? shape->extent[0] : 1;
  options->positions = 1;
  for (int i = 1; i < shape->rank; i++)
    if (i != channel &&
        __builtin_mul_overflow(options->positions, shape->extent[i], &options->positions))
      options->positions = INT64_MAX; // for the plan to refuse
}

// ---- Device copies. The host's tensors stay the reference: a run copies them there and back.

static size_t lead_of(const nf_region *region) { return (uintptr_t)region->data % 16; }

static nf_region *region_at(nf_trial *trial, int index) {
  return index < NF_MAX_SLOTS ? &trial->regions[index] : &trial->workspace;
}

// Gives each region that lacks one an allocation that ends where it does, and has its alignment up
// to 16 bytes.
static nf_status allocate_device_copies(nf_trial *trial, nf_error *error) {
  nf_gpu *gpu = &trial->gpu;
  bool pushed = false;
  nf_status status = nf_gpu_describe(gpu, trial->options.device_index, error);
  if (!status) status = nf_gpu_retain(gpu, error);
  if (!status) status = nf_gpu_enter(gpu, &pushed, error);
  for (int index = 0; !status && index <= NF_MAX_SLOTS; index++) {
    nf_region *region = region_at(trial, index);
    if (!region->bytes || region->device_copy) continue;
    nf_cu_pointer start;
    status = nf_gpu_status(gpu, gpu->driver->MemAlloc(&start, lead_of(region) + region->bytes),
                           "allocating a tensor", error);
    if (!status) region->device_copy = start + lead_of(region);
  }
  nf_gpu_leave(gpu, pushed);
  return status;
}

static bool holds(const nf_region *region, const void *pointer) {
  return (uintptr_t)pointer - (uintptr_t)region->data < region->bytes;
}

// A caller may point one slot at another's region, to run in place. Null if it is in none.
static const nf_region *region_of_slot(const nf_trial *trial, int slot) {
  if (nf_kernel_signature(trial->kernel)->slots[slot].role == NF_SCALAR) return NULL;
  for (int index = 0; index < NF_MAX_SLOTS; index++)
    if (holds(&trial->regions[index], trial->data.args[slot].in)) return &trial->regions[index];
  return NULL;
}

static nf_arg translate(const nf_region *region, nf_arg arg) {
  if (region && holds(region, arg.in)) arg.u64 += region->device_copy - (uintptr_t)region->data;
  return arg;
}

void nf_trial_device_arguments(const nf_trial *trial, nf_arg args[NF_MAX_SLOTS],
                               nf_execution *execution) {
  for (int slot = 0; slot < nf_kernel_signature(trial->kernel)->slot_count; slot++)
    args[slot] = translate(region_of_slot(trial, slot), trial->data.args[slot]);
  *execution = trial->execution;
  execution->workspace = translate(&trial->workspace, (nf_arg){.out = execution->workspace}).out;
}

static int upload(const nf_driver *driver, const nf_region *region) {
  return region && region->bytes
             ? driver->MemcpyHtoD(region->device_copy, region->data, region->bytes)
             : NF_CU_SUCCESS;
}

// Outputs go up too, so that what a kernel leaves unwritten comes back as it was.
nf_status nf_trial_upload(nf_trial *trial, nf_direction direction, nf_error *error) {
  const nf_plan *plan = &trial->plans[direction];
  const nf_driver *driver = trial->gpu.driver;
  bool pushed;
  nf_status status = nf_gpu_enter(&trial->gpu, &pushed, error);
  if (status) return status;
  int result = upload(driver, &trial->workspace);
  for (int slot = 0; !result && slot < NF_MAX_SLOTS; slot++)
    if (nf_plan_reads(plan, slot) || nf_plan_writes(plan, slot))
      result = upload(driver, region_of_slot(trial, slot));
  if (!result) result = driver->StreamSynchronize(NULL); // a copy may return before it lands
  nf_gpu_leave(&trial->gpu, pushed);
  return nf_gpu_status(&trial->gpu, result, "copying a tensor to the GPU", error);
}

nf_status nf_trial_download(nf_trial *trial, nf_direction direction, nf_error *error) {
  const nf_driver *driver = trial->gpu.driver;
  bool pushed;
  nf_status status = nf_gpu_enter(&trial->gpu, &pushed, error);
  if (status) return status;
  int result = driver->StreamSynchronize(trial->execution.stream);
  const char *doing = result ? "running a kernel" : "copying a tensor from the GPU";
  for (int slot = 0; !result && slot < NF_MAX_SLOTS; slot++) {
    const nf_region *region =
        nf_plan_writes(&trial->plans[direction], slot) ? region_of_slot(trial, slot) : NULL;
    if (region) result = driver->MemcpyDtoH(region->data, region->device_copy, region->bytes);
  }
  nf_gpu_leave(&trial->gpu, pushed);
  return nf_gpu_status(&trial->gpu, result, doing, error);
}

// ---- Memory

static nf_status map(nf_region *region, double wanted_bytes, bool at_end, nf_error *error) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  if (wanted_bytes > (double)sysconf(_SC_PHYS_PAGES) * (double)page)
    return NF_REPORT(error, NF_ERROR_MEMORY,
                     "a tensor of %.0f MB does not fit in this machine's memory",
                     wanted_bytes / 1e6);
  size_t bytes = (size_t)wanted_bytes, usable = (bytes + page - 1) / page * page;
  char *mapping = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping != MAP_FAILED)
    *region = (nf_region){mapping, usable + 2 * page,
                          mapping + page + (at_end ? usable - bytes : 0), bytes};
  if (mapping == MAP_FAILED ||
      (usable && mprotect(mapping + page, usable, PROT_READ | PROT_WRITE) != 0))
    return NF_REPORT(error, NF_ERROR_MEMORY, "no memory for a tensor of %.0f MB",
                     wanted_bytes / 1e6);
  memset(mapping + page, 0xff, usable);
  return NF_OK;
}

static void unmap(nf_trial *trial, nf_region *region) {
  bool pushed;
  if (region->device_copy && !nf_gpu_enter(&trial->gpu, &pushed, NULL)) {
    trial->gpu.driver->MemFree(region->device_copy - lead_of(region));
    nf_gpu_leave(&trial->gpu, pushed);
  }
  if (region->mapping) munmap(region->mapping, region->mapped_bytes);
  *region = (nf_region){0};
}

void nf_trial_close(nf_trial *trial) {
  if (!trial) return;
  for (int index = 0; index <= NF_MAX_SLOTS; index++) unmap(trial, region_at(trial, index));
  free(trial);
}

// ---- Tensors

static const nf_slot *slot_of(const nf_trial *trial, int slot) {
  return &nf_kernel_signature(trial->kernel)->slots[slot];
}

static nf_dtype dtype_of(const nf_trial *trial, int slot) {
  return trial->options.accumulate >> slot & 1 ? NF_F32 : slot_of(trial, slot)->dtype;
}

int64_t nf_trial_extent(const nf_trial *trial, int slot, int axis) {
  if (slot_of(trial, slot)->packing & NF_INDEXED && axis == NF_POSITION) return TABLE_LENGTH;
  return nf_extent_of(slot_of(trial, slot), trial->data.extent, axis);
}

static void own_extents(const nf_trial *trial, int slot, int64_t extent[NF_AXIS_COUNT]) {
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    extent[axis] = nf_trial_extent(trial, slot, axis);
}

static void set_strides(nf_trial *trial, int slot) {
  int64_t extent[NF_AXIS_COUNT], *stride = trial->data.stride[slot];
  own_extents(trial, slot, extent);
  nf_set_dense_strides(nf_kernel_signature(trial->kernel)->layout, slot_of(trial, slot), extent,
                       trial->options.gap, stride);
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if (!(slot_of(trial, slot)->axes >> axis & 1)) stride[axis] = 0;
}

// About normal: the sum of four uniform numbers.
static double random_normal(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 32) * 0xd6e8feb86659fd93;
  z = (z ^ z >> 32) * 0xd6e8feb86659fd93;
  z ^= z >> 32;
  int sum = (int)((z & 0xffff) + (z >> 16 & 0xffff) + (z >> 32 & 0xffff) + (z >> 48));
  return (sum - 131070) * (1.0 / 37837);
}

// Ids stay within their table.
static void write_random(nf_dtype dtype, void *data, int64_t at, double value) {
  nf_dtype_write(dtype, data, at,
                 nf_is_index_dtype(dtype) ? fmod(fabs(value) * 4096, TABLE_LENGTH) : value);
}

// Gives whether it filled the tensor. The period is prime, so that no two nearby rows are alike.
static bool fill_by_repeating(nf_trial *trial, int slot, double mean, double deviation,
                              uint64_t state) {
  enum { PERIOD = 16381 };
  const nf_region *region = &trial->regions[slot];
  nf_dtype dtype = dtype_of(trial, slot);
  size_t period = PERIOD * (size_t)nf_dtype_bytes(dtype);
  if (!trial->options.repeats || region->bytes < period) return false;
  for (int64_t at = 0; at < PERIOD; at++)
    write_random(dtype, region->data, at, mean + deviation * random_normal(&state));
  for (size_t at = period; at < region->bytes; at += period)
    memcpy((char *)region->data + at, region->data,
           region->bytes - at < period ? region->bytes - at : period);
  return true;
}

static void fill(nf_trial *trial, int slot, double mean, double deviation, double drift) {
  nf_layout layout = nf_kernel_signature(trial->kernel)->layout;
  int64_t own[NF_AXIS_COUNT], extent[NF_AXIS_COUNT], stride[NF_AXIS_COUNT];
  own_extents(trial, slot, own);
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axis axis = nf_axis_at(layout, depth);
    extent[depth] = own[axis];
    stride[depth] = trial->data.stride[slot][axis];
  }
  nf_dtype dtype = dtype_of(trial, slot);
  void *data = trial->regions[slot].data;
  uint64_t state = (trial->options.seed * NF_MAX_SLOTS + (uint64_t)slot) * 0xd1342543de82ef95;
  if (fill_by_repeating(trial, slot, mean, deviation, state)) return;
  for (int64_t a = 0; a < extent[0]; a++) {
    double centre = mean + (a % 3 == 1 ? 0 : drift * tanh(random_normal(&state)));
    for (int64_t b = 0; b < extent[1]; b++)
      for (int64_t c = 0; c < extent[2]; c++) {
        int64_t at = nf_offset_at(stride, (int64_t[]){a, b, c, 0});
        for (int64_t d = 0; d < extent[3]; d++)
          write_random(dtype, data, at + d, centre + deviation * random_normal(&state));
      }
  }
}

static bool has_balance(const nf_trial *trial, int slot) {
  return trial->options.accumulate >> slot & 1 || slot_of(trial, slot)->role == NF_STATE;
}

static nf_status make_tensor(nf_trial *trial, int index, nf_error *error) {
  const nf_slot *slot = slot_of(trial, index);
  int64_t extent[NF_AXIS_COUNT];
  own_extents(trial, index, extent);
  double elements = nf_product(extent, NF_ALL_AXES) > 0;
  for (int axis = 0; elements && axis < NF_AXIS_COUNT; axis++)
    elements += (double)trial->data.stride[index][axis] * (double)(extent[axis] - 1);
  if (slot->packing & NF_SWIZZLED) elements = (double)nf_elements_of(slot, trial->data.extent);
  nf_region *region = &trial->regions[index];
  nf_status status = map(region, elements * nf_dtype_bytes(dtype_of(trial, index)),
                         trial->options.end_at_guard, error);
  if (status) return status;
  trial->data.args[index].out = region->data;
  if (has_balance(trial, index)) fill(trial, index, NF_TRIAL_BALANCE, 0, 0);
  if (slot->role != NF_INPUT && slot->role != NF_OUTPUT_GRADIENT) return NF_OK;
  // The value that an absent input stands for tells a scale from a shift, and a floor from a
  // ceiling.
  double mean = fmin(fmax(slot->value, -1), 1);
  fill(trial, index, mean, mean ? 0.25 : 1, index == 0 ? trial->options.drift : 0);
  return NF_OK;
}

// ---- Plans

static nf_status make_plans(nf_trial *trial, nf_error *error) {
  const nf_signature *signature = nf_kernel_signature(trial->kernel);
  const nf_trial_options *options = &trial->options;
  nf_tensor_use uses[NF_MAX_SLOTS];
  nf_strides strides[NF_MAX_SLOTS];
  nf_problem problem = {.samples = options->samples,
                        .positions = options->positions,
                        .channels = options->channels,
                        .threads = options->threads,
                        .tensors = uses,
                        .device = options->device,
                        .device_index = options->device_index,
                        .grain = options->grain};
  for (int slot = 0; slot < signature->slot_count; slot++) {
    if (signature->slots[slot].role == NF_SCALAR) continue;
    set_strides(trial, slot);
    const int64_t *stride = trial->data.stride[slot];
    strides[slot] =
        (nf_strides){stride[NF_SAMPLE], stride[NF_POSITION], stride[NF_MEMBER], stride[NF_GROUP]};
    unsigned flags = options->absent >> slot & 1       ? NF_ABSENT
                     : options->accumulate >> slot & 1 ? NF_ACCUMULATE
                                                       : 0;
    bool strided = options->gap && !(signature->slots[slot].packing & NF_SWIZZLED);
    uses[problem.tensor_count++] =
        (nf_tensor_use){signature->slots[slot].name, flags, strided ? &strides[slot] : NULL};
  }
  int last = options->forward_only ? NF_FORWARD : signature->backward;
  for (int direction = NF_FORWARD; direction <= last; direction++) {
    problem.direction = (nf_direction)direction;
    nf_status status = nf_plan_init(&trial->plans[direction], trial->kernel, &problem, error);
    if (status) return status;
    size_t bytes = nf_plan_workspace_bytes(&trial->plans[direction]);
    if (bytes > trial->execution.workspace_bytes) trial->execution.workspace_bytes = bytes;
  }
  return NF_OK;
}

static nf_status fit_workspace(nf_trial *trial, nf_error *error) {
  if (trial->workspace.mapping && trial->workspace.bytes >= trial->execution.workspace_bytes)
    return NF_OK;
  unmap(trial, &trial->workspace);
  nf_status status = map(&trial->workspace, (double)trial->execution.workspace_bytes, true, error);
  trial->execution.workspace = trial->workspace.data;
  return !status && trial->options.device == NF_CUDA ? allocate_device_copies(trial, error)
                                                     : status;
}

nf_status nf_trial_replan(nf_trial *trial, nf_error *error) {
  nf_status status = make_plans(trial, error);
  return status ? status : fit_workspace(trial, error);
}

void nf_trial_reset(nf_trial *trial, nf_direction direction) {
  memset(trial->workspace.data, 0xff, trial->workspace.bytes);
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    const nf_region *region = &trial->regions[slot];
    if (!nf_plan_writes(&trial->plans[direction], slot) || !region->data) continue;
    if (has_balance(trial, slot))
      fill(trial, slot, NF_TRIAL_BALANCE, 0, 0);
    else
      memset(region->data, 0xff, region->bytes);
  }
}

static bool needs_tensor(const nf_trial *trial, int slot) {
  return slot_of(trial, slot)->role != NF_SCALAR && !(trial->options.absent >> slot & 1) &&
         !(trial->options.forward_only && slot_of(trial, slot)->primal >= 0);
}

static double bytes_of(const nf_trial *trial, int slot) {
  return (double)nf_elements_of(slot_of(trial, slot), trial->data.extent) *
         nf_dtype_bytes(dtype_of(trial, slot));
}

// Refuses before any page is touched: the system would answer by killing the process.
static nf_status check_room(const nf_trial *trial, nf_error *error) {
  double bytes = 0;
  for (int slot = 0; slot < nf_kernel_signature(trial->kernel)->slot_count; slot++)
    if (needs_tensor(trial, slot)) bytes += bytes_of(trial, slot);
  if (bytes <= (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE)) return NF_OK;
  return NF_REPORT(error, NF_ERROR_MEMORY,
                   "a set of tensors of %.0f MB does not fit in this machine's memory",
                   bytes / 1e6);
}

nf_status nf_trial_open(nf_trial **result, nf_kernel *kernel, const nf_trial_options *options,
                        nf_error *error) {
  const nf_signature *signature = nf_kernel_signature(kernel);
  nf_trial *trial = *result = calloc(1, sizeof *trial);
  if (!trial) return NF_NO_MEMORY(error);
  trial->kernel = kernel;
  trial->options = *options;
  trial->data = (nf_data){.extent = {options->samples, options->positions, signature->groups,
                                     options->channels / signature->groups}};
  nf_kernel_defaults(kernel, trial->data.args);

  nf_status status = make_plans(trial, error);
  if (!status) status = check_room(trial, error);
  for (int slot = 0; !status && slot < signature->slot_count; slot++) {
    if (signature->slots[slot].dtype == NF_U64)
      trial->data.args[slot].u64 = slot == nf_kernel_slot(kernel, "table_length")
                                       ? TABLE_LENGTH
                                       : (options->seed + (uint64_t)slot) * 0x9e3779b97f4a7c15;
    else if (needs_tensor(trial, slot))
      status = make_tensor(trial, slot, error);
  }
  if (!status) status = fit_workspace(trial, error);
  trial->execution.pool = options->pool;
  trial->execution.parallel_for = options->parallel_for;
  if (status) {
    nf_trial_close(trial);
    *result = NULL;
  }
  return status;
}

nf_status nf_trial_run(nf_trial *trial, nf_direction direction, nf_error *error) {
  const nf_plan *plan = &trial->plans[direction];
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (nf_plan_writes(plan, slot) && slot_of(trial, slot)->role == NF_STATE)
      fill(trial, slot, NF_TRIAL_BALANCE, 0, 0);
  if (trial->options.device == NF_CPU)
    return nf_run(plan, trial->data.args, &trial->execution, error);
  nf_arg args[NF_MAX_SLOTS];
  nf_execution execution;
  nf_trial_device_arguments(trial, args, &execution);
  nf_status status = nf_trial_upload(trial, direction, error);
  if (!status) status = nf_run(plan, args, &execution, error);
  return status ? status : nf_trial_download(trial, direction, error);
}

double nf_trial_minimum_bytes(const nf_trial *trial, nf_direction direction) {
  const nf_plan *plan = &trial->plans[direction];
  double bytes = 0;
  for (int slot = 0; slot < nf_kernel_signature(trial->kernel)->slot_count; slot++)
    if (slot_of(trial, slot)->role != NF_SCALAR &&
        (nf_plan_reads(plan, slot) || nf_plan_writes(plan, slot)))
      bytes += bytes_of(trial, slot);
  return bytes;
}
