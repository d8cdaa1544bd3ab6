// See device.h. Device memory lasts for one run, so no run can lean on what an earlier one left.
#include "device.h"

#include "tests/standin/standin.h"

// The alignment of an allocation, and a whole fraction of a page.
enum { PIECE = 256 };

// Device memory between two margins of bytes 0xff.
typedef struct {
  nf_cu_pointer start;
  size_t bytes, margin;
} region;

typedef struct {
  const nf_gpu *gpu;
  subject *k;
} context;

static void must(const context *c, int result, const char *doing) {
  nf_error error;
  if (nf_gpu_status(c->gpu, result, doing, &error))
    cr_assert_fail("%s: %s", describe(c->k), error.message);
}

static void upload(const context *c, nf_cu_pointer to, const void *from, size_t bytes) {
  must(c, c->gpu->driver->MemcpyHtoD(to, from, bytes), "copying to the GPU");
}

static void download(const context *c, void *to, nf_cu_pointer from, size_t bytes) {
  must(c, c->gpu->driver->MemcpyDtoH(to, from, bytes), "copying from the GPU");
}

static void poison(const context *c, nf_cu_pointer start, size_t bytes) {
  if (bytes) must(c, c->gpu->driver->MemsetD8(start, 0xff, bytes), "filling memory");
}

// ---- Regions

static region new_region(const context *c, size_t bytes, size_t margin) {
  nf_cu_pointer base;
  int result = c->gpu->driver->MemAlloc(&base, bytes + 2 * margin);
  if (result == NF_CU_ERROR_OUT_OF_MEMORY && bytes > LARGEST_FILLED_BLOCK)
    cr_skip_test("the GPU has no room for %zu bytes", bytes);
  must(c, result, "allocating");
  poison(c, base, margin);
  poison(c, base + margin + bytes, margin);
  return (region){base + margin, bytes, margin};
}

static void free_region(const context *c, region r, const char *name) {
  unsigned char before[PIECE], after[PIECE], all = 0xff;
  if (r.margin) {
    download(c, before, r.start - r.margin, r.margin);
    download(c, after, r.start + r.bytes, r.margin);
    for (size_t i = 0; i < r.margin; i++) all &= before[i] & after[i];
  }
  if (all != 0xff) FAIL(c->k, "it wrote outside %s", name);
  must(c, c->gpu->driver->MemFree(r.start - r.margin), "freeing");
}

// ---- Copies on the device

typedef struct {
  const tensor *owner; // the first that the run is given in this block
  region region;
  bool written;
} device_copy;

typedef void transfer(const context *c, const device_copy *m, size_t offset, size_t bytes);

static void copy_in(const context *c, const device_copy *m, size_t offset, size_t bytes) {
  upload(c, m->region.start + offset, m->owner->block.start + offset, bytes);
}

static void copy_out(const context *c, const device_copy *m, size_t offset, size_t bytes) {
  download(c, m->owner->block.start + offset, m->region.start + offset, bytes);
}

// The stand-in also sees a store of the value that was already there.
static void expect_unwritten(const context *c, const device_copy *m, size_t offset, size_t bytes) {
  const nf_standin *standin = nf_standin_of(c->gpu->driver);
  nf_standin_traffic traffic = {0};
  if (standin) standin->traffic(m->region.start, &traffic);
  char *now = scratch((int64_t)bytes, 1);
  download(c, now, m->region.start + offset, bytes);
  if (traffic.stores.sectors || memcmp(now, m->owner->block.start + offset, bytes) != 0)
    FAIL(c->k, "it wrote to %s, which is read-only", m->owner->slot->name);
}

// All of a block or, of a sparse one, the pieces that hold elements.
static void for_each_part(const context *c, const device_copy *m, transfer *action) {
  const block *b = &m->owner->block;
  if (b->bytes <= LARGEST_FILLED_BLOCK) {
    action(c, m, 0, b->bytes);
    return;
  }
  for (const tensor *t = c->k->tensors; t < c->k->tensors + c->k->signature->slot_count; t++) {
    if (t->block.start != b->start) continue;
    const int64_t *at = element_offsets(t);
    for (int64_t i = 0, done = -1; i < t->count; i++) {
      int64_t piece = (t->data - b->start + at[i] * nf_dtype_bytes(t->dtype)) / PIECE;
      if (piece != done) action(c, m, (size_t)piece * PIECE, PIECE);
      done = piece;
    }
  }
}

// The stand-in faults on any access outside an allocation, and margins would hide reads from it.
static device_copy new_device_copy(const context *c, const tensor *owner) {
  size_t margin = c->gpu->simulated && owner->block.bytes ? 0 : PIECE;
  device_copy m = {owner, new_region(c, owner->block.bytes, margin)};
  for_each_part(c, &m, copy_in);
  return m;
}

static void *as_pointer(nf_cu_pointer address) {
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the host never follows it
}

// Turns the pointers among `args` into the device's. Returns the number of copies.
static int copy_tensors(const context *c, const nf_plan *plan, nf_arg *args, device_copy *copies) {
  int count = 0;
  for (int slot = 0; slot < c->k->signature->slot_count; slot++) {
    const tensor *t = &c->k->tensors[slot];
    if (!t->slot || !args[slot].out) continue;
    device_copy *m = copies;
    while (m < copies + count && m->owner->block.start != t->block.start) m++;
    if (m == copies + count) copies[count++] = new_device_copy(c, t);
    m->written |= nf_plan_writes(plan, slot);
    args[slot].out = as_pointer(m->region.start + (size_t)(t->data - t->block.start));
  }
  return count;
}

nf_status run_on_gpu(const nf_gpu *gpu, subject *k, const nf_plan *plan, const nf_arg *args,
                     nf_error *error) {
  const context c = {gpu, k};
  void *mark = scratch_mark();
  bool pushed;
  cr_assert_eq(nf_gpu_enter(gpu, &pushed, NULL), NF_OK);
  nf_arg on_gpu[NF_MAX_SLOTS];
  device_copy copies[NF_MAX_SLOTS];
  memcpy(on_gpu, args, sizeof on_gpu);
  int count = copy_tensors(&c, plan, on_gpu, copies);
  region workspace = new_region(&c, nf_plan_workspace_bytes(plan), WORKSPACE_MARGIN);
  poison(&c, workspace.start, workspace.bytes);

  nf_execution execution = {as_pointer(workspace.start), workspace.bytes};
  nf_status status = nf_run(plan, on_gpu, &execution, error);
  must(&c, gpu->driver->StreamSynchronize(NULL), "running a kernel");

  for (const device_copy *m = copies; m < copies + count; m++) {
    for_each_part(&c, m, m->written ? copy_out : expect_unwritten);
    free_region(&c, m->region, m->owner->slot->name);
  }
  free_region(&c, workspace, "its workspace");
  nf_gpu_leave(gpu, pushed);
  scratch_release(mark);
  return status;
}
