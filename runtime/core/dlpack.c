// Holds a DLTensor against a plan. Two tensors match when they name the same addresses in the same
// order and agree on where the channels are, however their dimensions are split.
#include <inttypes.h>
#include <normforge/dlpack.h>
#include <string.h>

#include "dltensor.h"
#include "planned.h"
#include "runtime/os/error.h"

static const struct {
  const char *name;
  uint8_t code;
} dl_dtypes[] = {
    [NF_F32] = {"f32", 2},        [NF_F16] = {"f16", 2},         [NF_BF16] = {"bf16", 4},
    [NF_F8E4M3] = {"f8e4m3", 10}, [NF_F8E5M2] = {"f8e5m2", 12},  [NF_I8] = {"i8", 0},
    [NF_U64] = {"u64", 1},        [NF_I32] = {"i32", 0},         [NF_I64] = {"i64", 0},
    [NF_F8E8M0] = {"f8e8m0", 14}, [NF_F4E2M1X2] = {"f4e2m1", 17}};

// Dimensions from the innermost out, without those of one element, and joined where they abut.
// Unsigned, so that absurd strides can only wrap.
typedef struct {
  uint64_t extent[NF_AXIS_COUNT], stride[NF_AXIS_COUNT];
  uint64_t count; // more than NF_AXIS_COUNT if they do not fit
} walk;

static void add_outer(walk *w, uint64_t extent, uint64_t stride) {
  if (extent == 1 || w->count > NF_AXIS_COUNT) return;
  if (w->count && stride == w->extent[w->count - 1] * w->stride[w->count - 1]) {
    w->extent[w->count - 1] *= extent;
  } else if (w->count++ < NF_AXIS_COUNT) {
    w->extent[w->count - 1] = extent;
    w->stride[w->count - 1] = stride;
  }
}

// Whether some of its last dimensions, or none, have this many elements between them.
static bool ends_with(const nf_dl_tensor *tensor, int64_t elements) {
  uint64_t product = 1;
  for (int dim = tensor->rank - 1; dim >= 0 && product != (uint64_t)elements; dim--)
    product *= (uint64_t)tensor->shape[dim];
  return product == (uint64_t)elements;
}

static int64_t rows_of(const nf_dl_tensor *table) {
  return table->rank == 2 && table->shape[0] < INT32_MAX ? table->shape[0] : 1;
}

// A table sets the length, unless the caller or the other table has set a shorter one.
static void limit_length(const nf_signature *kernel, nf_arg *args, int64_t rows) {
  for (int slot = 0; slot < kernel->slot_count; slot++)
    if (strcmp(kernel->slots[slot].name, "table_length") == 0 &&
        (!args[slot].u64 || args[slot].u64 > (uint64_t)rows))
      args[slot].u64 = (uint64_t)rows;
}

static nf_status check_elements(const nf_planned *plan, int slot, const nf_dl_tensor *tensor,
                                nf_error *error) {
  const nf_signature *kernel = &plan->module->signature;
  const nf_slot *wanted = &kernel->slots[slot];
  const int64_t *problem = plan->geometry.extent;
  int64_t extent[NF_AXIS_COUNT];
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    extent[axis] = nf_extent_of(wanted, problem, axis);
  if (nf_packing_of(wanted) & NF_INDEXED) extent[NF_POSITION] = rows_of(tensor);
  // Swizzled scales are one dense run, padding included.
  bool swizzled = nf_packing_of(wanted) & NF_SWIZZLED;
  walk ours = {0}, theirs = {0};
  if (swizzled) add_outer(&ours, (uint64_t)nf_elements_of(wanted, problem), 1);
  for (int depth = NF_AXIS_COUNT - 1; depth >= 0; depth--) {
    nf_axis axis = nf_axis_at(kernel->layout, depth);
    if (wanted->axes >> axis & 1 && !swizzled)
      add_outer(&ours, (uint64_t)extent[axis], (uint64_t)plan->geometry.stride[slot][axis]);
  }
  uint64_t count = 1;
  for (int dim = tensor->rank - 1; dim >= 0; count *= (uint64_t)tensor->shape[dim--])
    add_outer(&theirs, (uint64_t)tensor->shape[dim],
              tensor->strides ? (uint64_t)tensor->strides[dim] : count);

  int64_t elements = swizzled ? nf_elements_of(wanted, problem) : nf_product(extent, wanted->axes);
  if (count != (uint64_t)elements)
    return NF_REFUSE(error, "'%s' must have %" PRId64 " elements, not %" PRIu64, wanted->name,
                     elements, count);
  if (!elements) return NF_OK;
  int64_t channels = nf_product(extent, wanted->axes & NF_CHANNELS);
  int64_t inside =
      kernel->layout == NF_CHANNELS_FIRST ? nf_product(extent, wanted->axes & NF_POSITIONS) : 1;
  if (wanted->role != NF_STATISTIC && !swizzled &&
      !(ends_with(tensor, inside) && ends_with(tensor, inside * channels)))
    return NF_REFUSE(error, "the shape of '%s' must have its %" PRId64 " channels %s", wanted->name,
                     channels, inside == 1 ? "last" : "before its positions");
  if (memcmp(&ours, &theirs, sizeof ours) != 0)
    return NF_REFUSE(error, "'%s' has other strides than the plan: give them in an nf_tensor_use",
                     wanted->name);
  return NF_OK;
}

static bool is_on_device(const nf_dl_tensor *tensor, nf_device device) {
  if (tensor->device_type == NF_DL_CUDA_MANAGED) return true;
  if (device == NF_CPU)
    return tensor->device_type == NF_DL_CPU || tensor->device_type == NF_DL_CUDA_HOST;
  return tensor->device_type == NF_DL_CUDA; // nf_run asks the driver which GPU
}

nf_status nf_arg_from_dlpack(const nf_plan *plan, nf_arg *args, int slot, const void *tensor,
                             nf_error *error) {
  const nf_planned *planned = nf_planned_of(plan);
  if (!planned || !planned->module || !args || !tensor)
    return NF_REFUSE(error, "it takes a plan from nf_plan_init, arguments and a DLTensor");
  const nf_signature *kernel = &planned->module->signature;
  if (slot < 0 || slot >= kernel->slot_count)
    return NF_REFUSE(error, "kernel '%s' has no slot %d", kernel->name, slot);
  const char *name = kernel->slots[slot].name;
  if (!(planned->tensors >> slot & 1))
    return kernel->slots[slot].role == NF_SCALAR ? NF_REFUSE(error, "'%s' is passed by value", name)
                                                 : NF_OK;

  nf_dl_tensor given;
  memcpy(&given, tensor, sizeof given);
  nf_dtype dtype = planned->geometry.accumulate >> slot & 1 ? NF_F32 : kernel->slots[slot].dtype;
  int lanes = dtype == NF_F4E2M1X2 ? 2 : 1;
  if (given.code != dl_dtypes[dtype].code || given.bits * lanes != 8 * nf_dtype_bytes(dtype) ||
      given.lanes != lanes)
    return NF_REFUSE(error, "'%s' must be %s, not DLPack's type %d of %d bits", name,
                     dl_dtypes[dtype].name, given.code, given.bits * given.lanes);
  if (!is_on_device(&given, planned->module->device))
    return NF_REFUSE(error, "'%s' must be on %s, not on DLPack's device type %d", name,
                     planned->module->device == NF_CPU ? "the CPU" : "a GPU", given.device_type);
  nf_status status = check_elements(planned, slot, &given, error);
  if (status) return status;
  bool is_table = nf_packing_of(&kernel->slots[slot]) & NF_INDEXED;
  if (is_table && !rows_of(&given))
    return NF_REPORT(error, NF_ERROR_ARGUMENT, "the table '%s' has no rows",
                     kernel->slots[slot].name);
  args[slot].out = nf_dl_data(&given);
  if (is_table) limit_length(kernel, args, rows_of(&given));
  return NF_OK;
}
