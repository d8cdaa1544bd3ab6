// The fields of a module's tables and of a CUDA kernel's argument, each listed once. A list is a
// macro that applies FIELD to its rows. It is not for programs, and NVRTC must be able to read it.
//
// The lists drive a module's C initialiser (generator/print/tables.c), a pack's columns and the
// defaults of a stored module (runtime/pack), and the argument on both sides of a launch.
//
// To add a field, put it at the very end of nf_module, nf_buffer_shape or nf_phase in abi.h, and
// raise NF_ABI_VERSION. Give it the last row of its list, with that version and a default, and set
// it in generator/print/describe.c. A module of an earlier version gets the default when it is
// loaded, so the default must ask for what such a module does. It must be a literal number, since
// it becomes SQL too. nf_partition and the other structs within nf_module cannot grow, since that
// would move what follows them in a compiled module.
#ifndef NORMFORGE_FIELDS_H
#define NORMFORGE_FIELDS_H

// A row has the member, its column in a pack, its kind, its range, the ABI version that brought
// it, and its default. The ranges are what the planner can divide by and multiply without harm.
// clang-format off

// The signature and the variant are not here: they are the key by which a module is found.
#define NF_MODULE_FIELDS(FIELD) \
  FIELD(reads,                "reads",      MASK,    INT64_MIN, INT64_MAX,   1, 0) \
  FIELD(writes,               "writes",     MASK,    INT64_MIN, INT64_MAX,   1, 0) \
  FIELD(partition.whole,      "whole",      AXES,    0,         NF_ALL_AXES, 1, 0) \
  FIELD(partition.single,     "single",     AXES,    0,         NF_ALL_AXES, 1, 0) \
  FIELD(partition.fixed,      "fixed",      INTEGER, 0,         1,           1, 0) \
  FIELD(partition.max_chunks, "max_chunks", INTEGER, 0,         INT32_MAX,   1, 0) \
  FIELD(partition.min_chunk,  "min_chunk",  INTEGER, 0,         INT64_MAX,   1, 0) \
  FIELD(partition.min_lines,  "min_lines",  INTEGER, 0,         INT32_MAX,   1, 0) \
  FIELD(partition.tile,       "tile",       INTEGER, 1,         INT32_MAX,   1, 0) \
  FIELD(partition.flat,       "flat",       INTEGER, 0,         1,           1, 0) \
  FIELD(partition.rows_alike, "rows_alike", INTEGER, 0,         1,           1, 0) \
  FIELD(partition.cost,       "cost",       INTEGER, 0,         INT32_MAX,   1, 0) \
  FIELD(partition.stream,     "stream",     INTEGER, 0,         2,           1, 0) \
  FIELD(partition.block[0],   "block_x",    INTEGER, 1,         1024,        1, 0) \
  FIELD(partition.block[1],   "block_y",    INTEGER, 1,         1024,        1, 0) \
  FIELD(vector,               "vector",     INTEGER, 0,         16,          2, 0) \
  FIELD(quantum,              "quantum",    INTEGER, 0,         INT32_MAX,   2, 0) \
  FIELD(limits.multiple,      "multiple",   INTEGER, 0,         INT32_MAX,   3, 0) \
  FIELD(limits.least,         "least",      INTEGER, 0,         INT32_MAX,   3, 0) \
  FIELD(limits.plural,        "plural",     AXES,    0,         NF_ALL_AXES, 3, 0) \
  FIELD(limits.nonempty,      "nonempty",   AXES,    0,         NF_ALL_AXES, 3, 0)

#define NF_BUFFER_FIELDS(FIELD) \
  FIELD(axes,         "axes",         AXES,    0, NF_ALL_AXES, 1, 0) \
  FIELD(item_bytes,   "item_bytes",   INTEGER, 1, 1 << 24,     1, 0) \
  FIELD(shared,       "shared",       INTEGER, 0, 1,           1, 0) \
  FIELD(fan,          "fan",          INTEGER, 1, 1 << 24,     1, 0)

#define NF_PHASE_FIELDS(FIELD) \
  FIELD(kernel,       "function",     TEXT,    0, 0,           1, 0) \
  FIELD(finishing,    "finishing",    INTEGER, 0, 1,           1, 0) \
  FIELD(chained,      "chained",      INTEGER, 0, 1,           1, 0) \
  FIELD(block[0],     "block_x",      INTEGER, 1, 1024,        1, 0) \
  FIELD(block[1],     "block_y",      INTEGER, 1, 1024,        1, 0) \
  FIELD(shared_bytes, "shared_bytes", INTEGER, 0, 1 << 24,     1, 0)

// A CUDA kernel's one argument: each member's type, name and extents, and where a launch finds its
// value in an nf_work. BUFFERS and SLOTS are the module's own counts, with at least one buffer.
//
// A new member goes at the end here and at the end of nf_geometry, and the planner sets it. It
// needs no default, because a kernel that was compiled without it reads only what comes before.
#define NF_CUDA_ARGUMENT(FIELD) \
  FIELD(int64_t,  extent,        [NF_AXIS_COUNT],        work->geometry->extent) \
  FIELD(int64_t,  cuts,          [NF_AXIS_COUNT],        work->geometry->cuts) \
  FIELD(int64_t,  step,          [NF_AXIS_COUNT],        work->geometry->step) \
  FIELD(int64_t,  chunks,        ,                       &work->geometry->chunks) \
  FIELD(int64_t,  shared_bytes,  ,                       &work->geometry->shared_bytes) \
  FIELD(int64_t,  private_bytes, ,                       &work->geometry->private_bytes) \
  FIELD(uint64_t, indirect,      ,                       &work->geometry->indirect) \
  FIELD(uint64_t, absent,        ,                       &work->geometry->absent) \
  FIELD(uint64_t, accumulate,    ,                       &work->geometry->accumulate) \
  FIELD(int32_t,  stream,        ,                       &work->geometry->stream) \
  FIELD(int32_t,  distance,      ,                       &work->geometry->distance) \
  FIELD(char *,   shared,        ,                       &work->shared) \
  FIELD(char *,   scratch,       ,                       &work->scratch) \
  FIELD(int64_t,  offset,        [BUFFERS],              work->geometry->offset) \
  FIELD(int64_t,  stride,        [SLOTS][NF_AXIS_COUNT], work->geometry->stride) \
  FIELD(nf_arg,   args,          [SLOTS],                work->args) \
  FIELD(int64_t,  long_chunks,   [NF_AXIS_COUNT],        work->geometry->long_chunks) \
  FIELD(int64_t,  short_step,    [NF_AXIS_COUNT],        work->geometry->short_step) \
  FIELD(uint32_t, reciprocal,    [NF_AXIS_COUNT],        work->geometry->reciprocal) \
  FIELD(uint32_t, shift,         [NF_AXIS_COUNT],        work->geometry->shift)

// clang-format on

#endif
