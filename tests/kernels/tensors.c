// The fixture's host tensors: where they lie, and their values.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

// Of bytes 0xff, which is NaN in every float format.
static block new_block(subject *k, size_t bytes) {
  size_t page = page_bytes();
  bytes = (bytes + page - 1) / page * page;
  // qemu-user refuses to protect 0 bytes.
  char *mapping =
      mmap(NULL, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED || (bytes && mprotect(mapping + page, bytes, PROT_READ | PROT_WRITE)))
    cr_assert_fail("cannot map %zu bytes", bytes);
  if (bytes <= LARGEST_FILLED_BLOCK) memset(mapping + page, 0xff, bytes);
  if (k->block_count == COUNT(k->blocks)) abort();
  return k->blocks[k->block_count++] = (block){mapping + page, bytes};
}

void release(subject *k) {
  for (int i = 0; i < k->block_count; i++)
    munmap(k->blocks[i].start - page_bytes(), k->blocks[i].bytes + 2 * page_bytes());
  k->block_count = 0;
}

// ---- Names

static int slot_named(const subject *k, const char *name) {
  int slot = nf_kernel_slot(k->kernel, name);
  if (slot < 0) cr_assert_fail("%s has no '%s'", k->description, name);
  return slot;
}

bool has(const subject *k, const char *name) { return nf_kernel_slot(k->kernel, name) >= 0; }
tensor *tensor_named(subject *k, const char *name) { return &k->tensors[slot_named(k, name)]; }
int64_t count_of(subject *k, const char *name) { return tensor_named(k, name)->count; }
nf_arg scalar_of(const subject *k, const char *name) { return k->scalars[slot_named(k, name)]; }
void set_flags(subject *k, const char *name, unsigned flags) {
  tensor_named(k, name)->flags = flags;
}
void set_scalar(subject *k, const char *name, double value) {
  k->scalars[slot_named(k, name)].f32 = (float)value;
}
void set_counter(subject *k, const char *name, uint64_t value) {
  k->scalars[slot_named(k, name)].u64 = value;
}

// ---- Walking

// Lists the offset of each index, with the samples outermost.
static int64_t *offsets(const int64_t end[NF_AXIS_COUNT], const int64_t stride[NF_AXIS_COUNT]) {
  int64_t *list = scratch(nf_product(end, NF_ALL_AXES), sizeof *list), *next = list;
  for (int64_t s = 0; s < end[NF_SAMPLE]; s++)
    for (int64_t p = 0; p < end[NF_POSITION]; p++)
      for (int64_t g = 0; g < end[NF_GROUP]; g++) {
        int64_t base = s * stride[NF_SAMPLE] + p * stride[NF_POSITION] + g * stride[NF_GROUP];
        for (int64_t m = 0; m < end[NF_MEMBER]; m++) *next++ = base + m * stride[NF_MEMBER];
      }
  return list;
}

int64_t *element_offsets(const tensor *t) { return offsets(t->extent, t->stride); }

static void dense_strides(const int64_t *extent, nf_layout layout, nf_axes axes, int64_t *stride) {
  static const nf_axis innermost_first[2][NF_AXIS_COUNT] = {
      [NF_CHANNELS_LAST] = {NF_MEMBER, NF_GROUP, NF_POSITION, NF_SAMPLE},
      [NF_CHANNELS_FIRST] = {NF_POSITION, NF_MEMBER, NF_GROUP, NF_SAMPLE}};
  int64_t step = 1;
  for (int i = 0; i < NF_AXIS_COUNT; i++) {
    nf_axis axis = innermost_first[layout][i];
    stride[axis] = axes >> axis & 1 ? step : 0;
    if (axes >> axis & 1) step *= extent[axis];
  }
}

int64_t *indices(const subject *k, nf_axes axes) {
  int64_t stride[NF_AXIS_COUNT];
  dense_strides(k->extent, NF_CHANNELS_LAST, axes, stride);
  return offsets(k->extent, stride);
}

// ---- Values

double *get(subject *k, const char *name) {
  const tensor *t = tensor_named(k, name);
  double *values = doubles(t->count);
  void *mark = scratch_mark();
  const int64_t *at = element_offsets(t);
  int64_t size = nf_dtype_bytes(t->dtype);
  for (int64_t i = 0; i < t->count; i++) values[i] = decode(t->dtype, t->data + at[i] * size);
  scratch_release(mark);
  return values;
}

static void store(const tensor *t, const double *values, int64_t period) {
  void *mark = scratch_mark();
  const int64_t *at = element_offsets(t);
  int64_t size = nf_dtype_bytes(t->dtype);
  for (int64_t i = 0, j = 0; i < t->count; i++, j = j + 1 == period ? 0 : j + 1)
    encode(t->dtype, t->data + at[i] * size, values[j]);
  scratch_release(mark);
}

void set(subject *k, const char *name, const double *values) {
  store(tensor_named(k, name), values, count_of(k, name));
}

void fill_cyclic(subject *k, const char *name, const double *values, int count) {
  store(tensor_named(k, name), values, count);
}

void fill(subject *k, const char *name, double value) {
  const tensor *t = tensor_named(k, name);
  if (isnan(value) && !t->strided)
    memset(t->data, 0xff, (size_t)t->count * nf_dtype_bytes(t->dtype));
  else
    store(t, &value, 1);
}

// The values depend on the seed and the name, so two kernels can be given the same.
void fill_random(subject *k, const char *name, double middle, double radius) {
  void *mark = scratch_mark();
  int64_t count = count_of(k, name);
  double *values = doubles(count);
  uint64_t state = k->data_seed;
  for (const char *letter = name; *letter; letter++) state = state * 1000003 + (uint64_t)*letter;
  for (int64_t i = 0; i < count; i++) {
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    values[i] = middle + radius * ((double)(int64_t)(state >> 11) * 0x1p-52 - 1);
  }
  set(k, name, values);
  scratch_release(mark);
}

// ---- Places

// Returns the elements from the tensor's first to its last.
static int64_t set_strides(const subject *k, tensor *t, const nf_strides *given) {
  nf_axes axes = t->slot->axes;
  dense_strides(t->extent, k->signature->layout, axes, t->stride);
  t->strided = given != NULL;
  if (given) {
    t->stride[NF_SAMPLE] = given->sample;
    t->stride[NF_POSITION] = given->position;
    t->stride[NF_GROUP] = given->group ? given->group : given->channel * t->extent[NF_MEMBER];
    t->stride[NF_MEMBER] = given->channel;
  }
  int64_t span = 1;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if (axes >> axis & 1) span += t->stride[axis] * (t->extent[axis] - 1);
  return t->count ? span : 0;
}

static void relocate(subject *k, const char *name, const nf_strides *strides, int64_t before,
                     int64_t after) {
  const double *values = get(k, name);
  tensor *t = tensor_named(k, name);
  int64_t size = nf_dtype_bytes(t->dtype), span = set_strides(k, t, strides);
  t->block = new_block(k, (size_t)((before + span + after) * size));
  t->data = t->block.start + before * size;
  t->shared = false;
  set(k, name, values);
}

void move(subject *k, const char *name, const nf_strides *strides, int64_t offset) {
  relocate(k, name, strides, offset, 0);
}

void move_with_room(subject *k, const char *name, const nf_strides *strides, int64_t room) {
  relocate(k, name, strides, 0, room);
}

void move_into(subject *k, const char *name, const char *host, const nf_strides *strides,
               int64_t offset) {
  const double *values = get(k, name);
  tensor *t = tensor_named(k, name), *owner = tensor_named(k, host);
  set_strides(k, t, strides);
  t->block = owner->block;
  t->data = owner->data + offset * nf_dtype_bytes(t->dtype);
  t->shared = owner->shared = true;
  if (t->slot->role == NF_INPUT || t->slot->role == NF_OUTPUT_GRADIENT) set(k, name, values);
}

static int64_t padded(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// This does without abi.h's functions, so that a kernel which trusts a wrong one meets a guard
// page.
static void set_extents(const subject *k, tensor *t) {
  int64_t *own = t->extent, span = t->slot->span;
  uint32_t packing = t->slot->packing;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    own[axis] = t->slot->axes >> axis & 1 ? k->extent[axis] : 1;
  if (packing & NF_DOUBLED) own[own[NF_GROUP] > 1 ? NF_GROUP : NF_MEMBER] *= 2;
  if (packing & NF_PER_BLOCK) own[NF_MEMBER] /= span;
  if (packing & NF_PER_PAIR) own[NF_MEMBER] = (span ? span : own[NF_MEMBER]) / 2;
  if (packing & NF_INDEXED) own[NF_SAMPLE] = 1, own[NF_POSITION] = TABLE_ROWS;
  if (packing & (NF_BY_COLUMNS | NF_SWIZZLED)) {
    int64_t rows = own[NF_SAMPLE] * own[NF_POSITION], blocks = own[NF_GROUP] * own[NF_MEMBER];
    own[NF_SAMPLE] = own[NF_POSITION] = own[NF_GROUP] = 1;
    own[NF_MEMBER] =
        packing & NF_SWIZZLED ? padded(rows, 128) * padded(blocks, 4) : padded(rows, 4) * blocks;
  }
  t->count = nf_product(own, NF_ALL_AXES);
}

static void draw(subject *k, const tensor *t) {
  const nf_slot *slot = t->slot;
  if (strcmp(slot->name, "gamma") == 0 || strcmp(slot->name, "running_var") == 0) {
    fill_random(k, slot->name, 1, 0.5);
  } else if (strcmp(slot->name, "beta") == 0) {
    fill_random(k, slot->name, 0, 0.25);
  } else if (strcmp(slot->name, "position_ids") == 0) {
    fill_random(k, slot->name, TABLE_ROWS / 2.0, TABLE_ROWS / 2.0);
    set_counter(k, "table_length", TABLE_ROWS);
  } else if (slot->role == NF_INPUT || slot->role == NF_STATE || slot->role == NF_OUTPUT_GRADIENT ||
             t->flags == NF_ACCUMULATE) {
    fill_random(k, slot->name, 0, 2);
  }
}

void resize(subject *k, shape size) {
  release(k);
  int64_t groups = k->signature->groups;
  const int64_t extent[] = {size.samples, size.positions, groups, size.channels / groups};
  memcpy(k->extent, extent, sizeof extent);
  for (int index = 0; index < k->signature->slot_count; index++) {
    const nf_slot *slot = &k->signature->slots[index];
    if (slot->role == NF_SCALAR) continue;
    tensor *t = &k->tensors[index];
    *t = (tensor){slot, t->flags == NF_ACCUMULATE ? NF_F32 : slot->dtype, t->flags};
    set_extents(k, t);
    size_t bytes = (size_t)set_strides(k, t, NULL) * nf_dtype_bytes(t->dtype);
    t->block = new_block(k, bytes);
    t->data = t->block.start + t->block.bytes - bytes;
    draw(k, t);
  }
}

void expect_untouched_gaps(subject *k) {
  for (int index = 0; index < k->signature->slot_count; index++) {
    const tensor *owner = &k->tensors[index];
    if (!owner->slot || owner->block.bytes > LARGEST_FILLED_BLOCK) continue;
    void *mark = scratch_mark();
    unsigned char *copy = scratch((int64_t)owner->block.bytes, 1), all = 0xff;
    memcpy(copy, owner->block.start, owner->block.bytes);
    for (const tensor *t = k->tensors; t < k->tensors + k->signature->slot_count; t++) {
      if (!t->slot || t->block.start != owner->block.start) continue;
      const int64_t *at = element_offsets(t), size = nf_dtype_bytes(t->dtype);
      for (int64_t i = 0; i < t->count; i++)
        memset(copy + (t->data - t->block.start) + at[i] * size, 0xff, (size_t)size);
    }
    for (size_t i = 0; i < owner->block.bytes; i++) all &= copy[i];
    if (all != 0xff) FAIL(k, "it wrote between or beside the elements of %s", owner->slot->name);
    scratch_release(mark);
  }
}
