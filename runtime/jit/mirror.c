// See mirror.h.
#include "mirror.h"

static size_t lead_of(const nf_region *region) { return (uintptr_t)region->data % 16; }

static nf_region *region_at(nf_trial *trial, int index) {
  return index < NF_MAX_SLOTS ? &trial->regions[index] : &trial->workspace;
}

nf_status nf_mirror_open(nf_trial *trial, nf_error *error) {
  nf_gpu *gpu = &trial->gpu;
  bool pushed = false;
  nf_status status = nf_gpu_describe(gpu, trial->options.device_index, error);
  if (!status) status = nf_gpu_retain(gpu, error);
  if (!status) status = nf_gpu_enter(gpu, &pushed, error);
  for (int index = 0; !status && index <= NF_MAX_SLOTS; index++) {
    nf_region *region = region_at(trial, index);
    if (!region->bytes || region->mirror) continue;
    nf_cu_pointer start;
    status = nf_gpu_status(gpu, gpu->driver->MemAlloc(&start, lead_of(region) + region->bytes),
                           "allocating a tensor", error);
    if (!status) region->mirror = start + lead_of(region);
  }
  nf_gpu_leave(gpu, pushed);
  return status;
}

void nf_mirror_drop(nf_trial *trial, nf_region *region) {
  bool pushed;
  if (!region->mirror || nf_gpu_enter(&trial->gpu, &pushed, NULL)) return;
  trial->gpu.driver->MemFree(region->mirror - lead_of(region));
  region->mirror = 0;
  nf_gpu_leave(&trial->gpu, pushed);
}

void nf_mirror_close(nf_trial *trial) {
  for (int index = 0; index <= NF_MAX_SLOTS; index++)
    nf_mirror_drop(trial, region_at(trial, index));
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
  if (region && holds(region, arg.in)) arg.u64 += region->mirror - (uintptr_t)region->data;
  return arg;
}

void nf_mirror_call(const nf_trial *trial, nf_arg args[NF_MAX_SLOTS], nf_execution *execution) {
  for (int slot = 0; slot < nf_kernel_signature(trial->kernel)->slot_count; slot++)
    args[slot] = translate(region_of_slot(trial, slot), trial->data.args[slot]);
  *execution = trial->execution;
  execution->workspace = translate(&trial->workspace, (nf_arg){.out = execution->workspace}).out;
}

static int upload(const nf_driver *driver, const nf_region *region) {
  return region && region->bytes ? driver->MemcpyHtoD(region->mirror, region->data, region->bytes)
                                 : NF_CU_SUCCESS;
}

// Outputs go up too, so that what a kernel leaves unwritten comes back as it was.
nf_status nf_mirror_upload(nf_trial *trial, nf_direction direction, nf_error *error) {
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

nf_status nf_mirror_download(nf_trial *trial, nf_direction direction, nf_error *error) {
  const nf_driver *driver = trial->gpu.driver;
  bool pushed;
  nf_status status = nf_gpu_enter(&trial->gpu, &pushed, error);
  if (status) return status;
  int result = driver->StreamSynchronize(trial->execution.stream);
  const char *doing = result ? "running a kernel" : "copying a tensor from the GPU";
  for (int slot = 0; !result && slot < NF_MAX_SLOTS; slot++) {
    const nf_region *region =
        nf_plan_writes(&trial->plans[direction], slot) ? region_of_slot(trial, slot) : NULL;
    if (region) result = driver->MemcpyDtoH(region->data, region->mirror, region->bytes);
  }
  nf_gpu_leave(&trial->gpu, pushed);
  return nf_gpu_status(&trial->gpu, result, doing, error);
}
