// Divides a problem into chunks, tasks and stages, and lays out the workspace. Where chunks leave
// partial sums, the cuts come from the shape alone; threads only decide who takes which chunk.
#include "counts.h"
#include "grid.h"
#include "planned.h"
#include "runtime/os/error.h"
#include "runtime/os/host.h"

// A task should last several times as long as it takes to wake a thread.
enum { USUAL_GRAIN = 15, COST_PER_MICROSECOND = 100000 };
enum { FINISHING_TASK_BYTES = 128 * 1024 };

// Chained phases take at least this many elements at a time, to pay for the calls.
enum { BATCH_ELEMENTS = 16384 };

// In channels_first, shorter stretches of positions waste cache lines and prefetches.
enum { MIN_STRETCH = 128 };

// Drawing writes up to this much past the end of its buffer.
enum { BUFFER_SLACK = 256 };

// A load waits for an earlier store whose address is the same within a page, so long buffers, which
// are walked side by side, start a third of a page apart.
enum { PAGE = 4096, STAGGER = 1344 };

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

// A power of two, so that the usual thread counts divide it.
static int64_t fixed_pieces(const nf_partition *partition, const int64_t *extent) {
  int64_t elements = nf_product(extent, NF_ALL_AXES & ~partition->single);
  int64_t lines = nf_product(extent, (NF_SAMPLES | NF_POSITIONS) & ~partition->single), pieces = 1;
  while (2 * pieces <= partition->max_chunks &&
         partition->min_chunk <= elements / (2 * pieces - 1) &&
         4 * pieces * pieces * partition->min_lines <= lines)
    pieces *= 2;
  return pieces;
}

// Cuts the outer axes where that comes out even, and then whichever has the most room left. Uneven
// pieces even out over many groups. Samples do not count, as a sample's sums must not depend on
// them.
static void cut(nf_geometry *geometry, const nf_module *module, int64_t pieces) {
  const nf_partition *partition = &module->partition;
  int64_t room[NF_AXIS_COUNT];
  nf_axis roomiest = NF_SAMPLE;
  int64_t groups = 1;
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axis axis = nf_axis_at(module->signature.layout, depth);
    int64_t size = geometry->extent[axis];
    bool stretched = module->signature.layout == NF_CHANNELS_FIRST && axis == NF_POSITION;
    bool open = !((partition->whole | partition->single) >> axis & 1);
    room[axis] = open ? at_least_one(stretched ? size / MIN_STRETCH : size) : 1;
    int64_t most = least(room[axis], pieces);
    int64_t taken = room[axis] * groups >= 8 * most ? most : gcd(room[axis], pieces);
    geometry->cuts[axis] = partition->single >> axis & 1 ? at_least_one(size) : taken;
    if (axis == NF_GROUP && partition->single & NF_GROUPS) groups = least(geometry->cuts[axis], 8);
    pieces /= taken;
    room[axis] /= taken;
    if (room[axis] > room[roomiest]) roomiest = axis;
  }
  geometry->cuts[roomiest] *= least(pieces, room[roomiest]);
  geometry->chunks = nf_product(geometry->cuts, NF_ALL_AXES);
}

static bool has_relay(const nf_module *module) {
  for (int i = 0; i < module->buffer_count; i++)
    if (nf_is_relay(&module->buffers[i])) return true;
  return false;
}

// The most elements that a task takes through its first phase before it starts on the next.
static double relayed_elements(const nf_planned *plan) {
  const nf_geometry *geometry = &plan->geometry;
  const nf_stage *stage = plan->stages;
  double elements =
      (double)least(stage->batch, divide_up(stage->items, stage->tasks)) * (double)stage->item_size;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++) {
    bool stretched = plan->module->signature.layout == NF_CHANNELS_FIRST && axis == NF_POSITION;
    int64_t quantum = stretched ? NF_POSITION_QUANTUM : 1;
    elements *=
        (double)(divide_up(divide_up(geometry->extent[axis], quantum), geometry->cuts[axis]) *
                 quantum);
  }
  return elements;
}

static double items_of(const nf_planned *plan, const nf_buffer_shape *buffer) {
  const nf_geometry *geometry = &plan->geometry;
  if (nf_is_relay(buffer)) return relayed_elements(plan);
  const int64_t tile[] = {1, plan->module->partition.tile, geometry->extent[NF_GROUP],
                          geometry->extent[NF_MEMBER]};
  const int64_t *extent = buffer->shared ? geometry->extent : tile;
  double items = buffer->fan;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    items *= (double)(buffer->axes >> axis & 1 ? extent[axis]
                      : buffer->shared         ? geometry->cuts[axis]
                                               : 1);
  return items;
}

static nf_status lay_out_workspace(nf_planned *plan, int threads, nf_error *error) {
  const nf_module *module = plan->module;
  nf_geometry *geometry = &plan->geometry;
  double total = 0;
  for (int i = 0; i < module->buffer_count; i++) {
    const nf_buffer_shape *buffer = &module->buffers[i];
    double bytes = items_of(plan, buffer) * buffer->item_bytes;
    total += (bytes + PAGE) * (buffer->shared ? 1 : threads);
    if (total > 0x1p52)
      return NF_REPORT(error, NF_ERROR_MEMORY, "the workspace would be larger than any memory");
    int64_t *used = buffer->shared ? &geometry->shared_bytes : &geometry->private_bytes;
    geometry->offset[i] = *used;
    *used +=
        ((int64_t)bytes + (bytes >= PAGE ? STAGGER : BUFFER_SLACK) + NF_WORKSPACE_ALIGNMENT - 1) &
        -NF_WORKSPACE_ALIGNMENT;
  }
  if (module->buffer_count)
    plan->workspace_bytes = (size_t)(geometry->shared_bytes + threads * geometry->private_bytes +
                                     NF_WORKSPACE_ALIGNMENT);
  return NF_OK;
}

static void add_stages(nf_planned *plan, int tasks) {
  const nf_module *module = plan->module;
  const nf_geometry *geometry = &plan->geometry;
  int64_t units = nf_product(geometry->cuts, module->partition.single);
  int64_t unit_elements = nf_product(geometry->extent, NF_ALL_AXES & ~module->partition.single);
  bool balanced = units % tasks == 0 || units >= 8 * (int64_t)tasks;
  for (int index = 0; index < module->phase_count; index++) {
    nf_stage stage = {index,           1, (int)least(tasks, geometry->chunks), geometry->chunks, 1,
                      geometry->chunks};
    if (module->phases[index].chained && balanced) {
      stage = plan->stages[--plan->stage_count];
      stage.phase_count++;
      stage.items = units;
      stage.item_size = geometry->chunks / units;
      stage.batch = at_least_one(BATCH_ELEMENTS / at_least_one(unit_elements));
    }
    plan->stages[plan->stage_count++] = stage;
  }
}

// Goes by the size of the partial sums, so the workspace must be laid out.
static void share_finishing(nf_planned *plan, int64_t tasks) {
  for (nf_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    if (!plan->module->phases[stage->first_phase].finishing) continue;
    stage->items = stage->batch =
        least(tasks, at_least_one(plan->geometry.shared_bytes / FINISHING_TASK_BYTES));
    stage->tasks = (int)stage->items;
  }
}

// Past the caches, an ordinary store first reads the line that it will overwrite. Within them,
// prefetching is only a cost.
static void choose_cache_policy(nf_planned *plan, int tasks) {
  const nf_module *module = plan->module;
  double bytes = 0;
  for (int slot = 0; slot < module->signature.slot_count; slot++) {
    const nf_slot *tensor = &module->signature.slots[slot];
    if (plan->tensors >> slot & 1)
      bytes +=
          (double)nf_elements_of(tensor, plan->geometry.extent) * nf_dtype_bytes(tensor->dtype);
  }
  bool in_memory = bytes > (double)nf_host_cache_bytes(3) * 0.75;
  bool in_core = bytes / tasks <= (double)nf_host_cache_bytes(2) / 2;
  plan->geometry.stream = module->partition.stream + in_memory > 1;
  plan->geometry.distance = in_memory ? NF_IN_MEMORY : in_core ? NF_IN_CORE : NF_IN_CACHE;
}

static nf_status divide_for_blocks(nf_planned *plan, nf_error *error) {
  const nf_module *module = plan->module;
  int blocks[NF_MAX_PHASES];
  nf_choose_grids(module, &plan->geometry, blocks);
  for (int index = 0; index < module->phase_count; index++)
    plan->stages[plan->stage_count++] =
        (nf_stage){.first_phase = index, .phase_count = 1, .tasks = blocks[index]};
  if (module->phase_count && blocks[0] == plan->geometry.chunks)
    plan->may_align = nf_suits_aligned_form(module, &plan->geometry, plan->tensors, &plan->vectors);
  return lay_out_workspace(plan, (int)least(plan->geometry.chunks, NF_MAX_BLOCKS_WITH_SCRATCH),
                           error);
}

nf_status nf_divide_work(nf_planned *plan, int threads, int grain, nf_error *error) {
  if (plan->module->device == NF_CUDA) return divide_for_blocks(plan, error);
  const nf_partition *partition = &plan->module->partition;
  nf_geometry *geometry = &plan->geometry;
  double worth = (double)nf_product(geometry->extent, NF_ALL_AXES) * partition->cost /
                 COST_PER_MICROSECOND / (grain ? grain : USUAL_GRAIN);
  int tasks = worth >= threads ? threads : worth >= 1 ? (int)worth : 1;
  cut(geometry, plan->module, partition->fixed ? fixed_pieces(partition, geometry->extent) : tasks);
  choose_cache_policy(plan, tasks);
  add_stages(plan, tasks);
  // A relay is as large as a task's share of the problem, so idle threads get none.
  if (has_relay(plan->module)) threads = plan->stages->tasks;
  nf_status status = lay_out_workspace(plan, threads, error);
  share_finishing(plan, least(tasks, threads));
  return status;
}
