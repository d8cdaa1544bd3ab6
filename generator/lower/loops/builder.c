#include "builder.h"

#include "generator/graph/dtype.h"

static const char *const axis_words[] = {"SAMPLE", "POSITION", "GROUP", "MEMBER"};

nf_loop_builder nf_new_loop_builder(nf_arena *arena, const nf_program *program) {
  const nf_computation *computation = &program->computation;
  const nf_signature *signature = &computation->kernel->signature;
  return (nf_loop_builder){.arena = arena,
                           .namer = nf_new_namer(arena, computation, false),
                           .program = program,
                           .slots = computation->slots,
                           .partition = &program->partition,
                           .full = computation->full,
                           .channel = computation->full & NF_CHANNELS,
                           .vector = nf_vector_axis(program),
                           .run = nf_run_axes(program),
                           .grouped = signature->groups > 1,
                           .channels_last = signature->layout == NF_CHANNELS_LAST,
                           .channels = computation->variant.channels,
                           .groups = signature->groups,
                           .lanes = computation->target->lanes};
}

// ---- Axes

nf_axes nf_outermost(const nf_loop_builder *b, nf_axes axes, bool flat) {
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axes axis = 1U << nf_axis_at(b->channels_last ? NF_CHANNELS_LAST : NF_CHANNELS_FIRST, depth);
    if (axes & axis) return flat && axis & b->channel && !(b->channel & ~axes) ? b->channel : axis;
  }
  return 0;
}

const char *nf_axis_name(const nf_loop_builder *b, nf_axes axis) {
  static const char *const names[] = {"sample", "position", "group", "member"};
  return axis == b->channel ? "channel" : names[__builtin_ctz(axis)];
}

const nf_expr *nf_index(const nf_loop_builder *b, nf_axes axis) {
  return EXPR("%s", nf_axis_name(b, axis));
}

static const nf_expr *of_axis(const nf_loop_builder *b, const nf_expr *array, nf_axes axis) {
  return EXPR("$[NF_%s]", array, axis_words[__builtin_ctz(axis)]);
}

const nf_expr *nf_axes_constant(const nf_loop_builder *b, nf_axes axes) {
  if (axes == NF_ALL_AXES || !axes) return EXPR(axes ? "NF_ALL_AXES" : "0");
  bool channels = (axes & NF_CHANNELS) == NF_CHANNELS;
  const nf_expr *set = NULL;
  for (int axis = 0; axis < (channels ? NF_GROUP : NF_AXIS_COUNT); axis++)
    if (axes >> axis & 1) set = EXPR("$ | NF_%sS", set, axis_words[axis]);
  return channels ? EXPR("$ | NF_CHANNELS", set) : set;
}

// What the source fixes is a macro.
static const nf_expr *extent(const nf_loop_builder *b, nf_axes axis) {
  if (axis == NF_GROUPS) return EXPR("GROUPS");
  if (axis & NF_MEMBERS && b->channels) return EXPR(axis == b->channel ? "CHANNELS" : "MEMBERS");
  return EXPR("%ss", nf_axis_name(b, axis));
}

static const nf_expr *as_index(const nf_loop_builder *b, const nf_expr *value) {
  return b->aligned ? EXPR("<int>$", value) : value;
}

const nf_expr *nf_first(const nf_loop_builder *b, nf_axes axis, nf_range range) {
  if (range >= NF_OF_PROBLEM || axis & b->partition->whole) return EXPR("0");
  return axis == NF_POSITIONS && range == NF_OF_TILE
             ? EXPR("start")
             : as_index(b, of_axis(b, EXPR("chunk.first"), axis));
}

const nf_expr *nf_stop(const nf_loop_builder *b, nf_axes axis, nf_range range) {
  if (axis == NF_POSITIONS && range == NF_OF_BUFFER) return EXPR("TILE");
  if (range >= NF_OF_PROBLEM || axis & b->partition->whole) return extent(b, axis);
  // There is always a group, and a CPU makes no tiles of a chunk that lacks a sample or a member.
  if ((range == NF_OF_TILE || axis == NF_GROUPS) && axis & b->partition->single &&
      !nf_is_cuda(b->program))
    return EXPR("$ + 1", nf_first(b, axis, range));
  return axis == NF_POSITIONS && range == NF_OF_TILE
             ? EXPR("stop")
             : as_index(b, of_axis(b, EXPR("chunk.end"), axis));
}

const nf_expr *nf_count(const nf_loop_builder *b, nf_axes axes, nf_range range) {
  const nf_expr *count = EXPR("1");
  NF_EACH_AXIS(axis, axes, range >= NF_OF_PROBLEM || b->partition->whole & NF_GROUPS)
    count = EXPR("$ * ($ - $)", count, nf_stop(b, axis, range), nf_first(b, axis, range));
  return count;
}

int64_t nf_known_length(const nf_loop_builder *b, nf_axes axis) {
  return axis & b->partition->whole ? b->channels / (axis == b->channel ? 1 : b->groups) : 0;
}

nf_statement *nf_loop_over(nf_loop_builder *b, nf_axes axis, nf_range range) {
  return nf_loop(b->ir, NF_SERIAL, nf_index_type(b), nf_axis_name(b, axis),
                 nf_first(b, axis, range), nf_stop(b, axis, range), NULL);
}

// ---- Tensors

const nf_expr *nf_tensor(const nf_loop_builder *b, int slot) {
  return EXPR("%s_data", b->slots[slot].name);
}

const nf_expr *nf_scalar(const nf_loop_builder *b, int slot) {
  return EXPR("%s_value", b->slots[slot].name);
}

const nf_expr *nf_stride(const nf_loop_builder *b, int slot, nf_axes axis) {
  return axis & b->vector ? EXPR("1")
                          : EXPR("%s_per_%s", b->slots[slot].name, nf_axis_name(b, axis));
}

const nf_expr *nf_offset(const nf_loop_builder *b, int slot, nf_at at) {
  const nf_expr *offset = EXPR("0");
  NF_EACH_AXIS(axis, b->slots[slot].axes, at.flat)
    if (!(axis & at.skip))
      offset = EXPR("$ + $ * $", offset, nf_index(b, axis), nf_stride(b, slot, axis));
  return offset;
}

static bool is_written(const nf_loop_builder *b, int slot) {
  return b->program->writes >> b->program->computation.owners[slot] & 1;
}

const char *nf_pointer_type(const nf_loop_builder *b, int slot) {
  return TEXT("%s%s *", is_written(b, slot) ? "" : "const ", nf_dtype_c_type(b->slots[slot].dtype));
}

const nf_expr *nf_given(const nf_loop_builder *b, int slot) {
  return nf_is_flexible(&b->program->computation, slot) ? EXPR("%s_given", b->slots[slot].name)
                                                        : NULL;
}

const nf_expr *nf_adds(const nf_loop_builder *b, int slot) {
  bool may_add = nf_given(b, slot) && b->slots[slot].role == NF_INPUT_GRADIENT;
  return may_add ? EXPR("%s_adds", b->slots[slot].name) : NULL;
}

// ---- Buffers

const char *nf_item_type(const nf_buffer *buffer) {
  static const char *const types[] = {"float", "double", "uint16_t", "nf_moments"};
  return types[buffer->item];
}

const nf_expr *nf_buffer_index(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at) {
  nf_range range = buffer->shape.shared ? NF_OF_PROBLEM : NF_OF_BUFFER;
  const nf_expr *index = EXPR("0");
  NF_EACH_AXIS(axis, buffer->shape.axes, at.flat) {
    const nf_expr *term = axis & at.skip ? NULL : nf_index(b, axis);
    if (axis == NF_POSITIONS && range == NF_OF_BUFFER && term) term = EXPR("position - start");
    if (axis == NF_POSITIONS && range == NF_OF_PROBLEM && !term) term = EXPR("start");
    index = EXPR("$ * $ + $", index, nf_stop(b, axis, range), term);
  }
  return index;
}

const nf_expr *nf_copy_at(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at,
                          const nf_expr *copy) {
  const nf_buffer_shape *shape = &buffer->shape;
  if (buffer->space == NF_PRIVATE && nf_is_cuda(b->program)) return EXPR("%s", buffer->name);
  if (nf_is_relay(shape))
    return EXPR("%s_here[$ - $]", buffer->name, nf_index(b, b->run),
                nf_first(b, b->run, NF_OF_TILE));
  const nf_expr *size =
      shape->shared ? nf_partial_size(b, shape->axes) : nf_count(b, shape->axes, NF_OF_BUFFER);
  return EXPR("%s%s[$ + $]", buffer->name, shape->shared ? "_here" : "",
              copy && shape->fan > 1 ? EXPR("$ * $", copy, size) : NULL,
              nf_buffer_index(b, buffer, at));
}

const nf_expr *nf_item_at(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at) {
  return nf_copy_at(b, buffer, at, NULL);
}

const nf_expr *nf_partial_size(const nf_loop_builder *b, nf_axes axes) {
  return EXPR("nf_product(geometry->extent, $)", nf_axes_constant(b, axes));
}

const nf_expr *nf_partial_copies(const nf_loop_builder *b, nf_axes axes) {
  return EXPR("nf_product(geometry->cuts, $)", nf_axes_constant(b, NF_ALL_AXES & ~axes));
}

const nf_expr *nf_own_copy(const nf_loop_builder *b, nf_axes axes) {
  return EXPR("nf_copy_of(geometry, &chunk, $)", nf_axes_constant(b, axes));
}

// ---- Declarations

static const nf_expr *planned_stride(const nf_loop_builder *b, int slot, nf_axes axis) {
  return of_axis(b, EXPR("geometry->stride[%d]", b->program->computation.owners[slot]), axis);
}

static const nf_expr *start_of(const nf_loop_builder *b, int slot) {
  int owner = b->program->computation.owners[slot];
  if (owner == slot)
    return EXPR("<%s>work->args[%d].%s", nf_pointer_type(b, slot), slot,
                is_written(b, slot) ? "out" : "in");
  nf_axes axis = 1U << nf_doubled_axis(b->groups);
  return EXPR("$ + $ * $", nf_tensor(b, owner), extent(b, axis),
              axis & b->vector ? EXPR("1") : planned_stride(b, slot, axis));
}

static void declare_slot(nf_loop_builder *b, int slot) {
  const nf_slot *tensor = &b->slots[slot];
  if (tensor->role == NF_SCALAR) {
    const nf_expr *argument = EXPR("work->args[%d]", slot);
    bool counts = tensor->dtype == NF_U64;
    nf_let(b->ir, counts ? "uint64_t" : "float", nf_scalar(b, slot)->text,
           counts ? EXPR("geometry->indirect >> %d & 1 ? *<const uint64_t *>$.in : $.u64", slot,
                         argument, argument)
                  : EXPR("$.f32", argument));
    return;
  }
  int owner = b->program->computation.owners[slot];
  nf_let(b->ir, nf_pointer_type(b, slot), nf_tensor(b, slot)->text, start_of(b, slot));
  NF_EACH_AXIS(axis, tensor->axes & ~b->vector, false)
    nf_let(b->ir, nf_index_type(b), nf_stride(b, slot, axis)->text,
           as_index(b, planned_stride(b, slot, axis)));
  nf_let(b->ir, "int", TEXT("%s_given", tensor->name),
         EXPR("!(geometry->absent >> %d & 1)", owner));
  nf_let(b->ir, "int", TEXT("%s_adds", tensor->name),
         EXPR("geometry->accumulate >> %d & 1", owner));
}

void nf_declare_arguments(nf_loop_builder *b) {
  bool cuda = nf_is_cuda(b->program);
  NF_EACH_AXIS(axis, b->full & ~NF_GROUPS, false)
    nf_let(b->ir, "int64_t", TEXT("%ss", nf_axis_name(b, axis)),
           of_axis(b, EXPR("geometry->extent"), axis));
  if (b->grouped) nf_let(b->ir, "int64_t", "channels", EXPR("GROUPS * members"));
  for (int slot = 0; slot < b->program->computation.slot_count; slot++) declare_slot(b, slot);
  nf_let(b->ir, "char *", "scratch",
         EXPR(cuda ? "work->scratch + blockIdx.x * geometry->private_bytes" : "work->scratch"));
  NF_EACH(each, b->program->workspace) {
    const char *type = nf_item_type(*each);
    nf_let(b->ir, TEXT("%s *%s", type, cuda ? "" : "restrict"), (*each)->name,
           EXPR("<%s *>($ + geometry->offset[%d])", type,
                EXPR((*each)->shape.shared ? "work->shared" : "scratch"), (*each)->index))
        ->space = NF_WORKSPACE;
  }
}
