// A list of oneDNN primitives, which onednn.py describes by name and C then runs.
#include <dnnl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 12, MAX_STEPS = 24 };

// A tensor, whose role is one of `roles` or the algorithm of a binary post-op; or, with no data, an
// eltwise post-op.
typedef struct {
  const char *role, *dtype;
  void *data;
  int rank;
  dnnl_dims_t extent, stride;
  float alpha, beta;
} operand;

typedef struct {
  const char *kind, *algorithm;
  float alpha, beta, epsilon;
  int groups, operand_count;
  const operand *operands;
} request;

typedef struct {
  dnnl_primitive_desc_t description;
  dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
  int argument_count;
} step;

typedef struct {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  step steps[MAX_STEPS];
  int step_count;
} program;

// ---- Names

typedef struct {
  const char *name;
  int value;
} named;

static const named dtypes[] = {{"float32", dnnl_f32},
                               {"float16", dnnl_f16},
                               {"bfloat16", dnnl_bf16},
                               {"int32", dnnl_s32},
                               {"int8", dnnl_s8},
                               {"uint8", dnnl_u8},
                               {"float8_e4m3fn", dnnl_f8_e4m3},
                               {"float4_e2m1fn_x2", dnnl_f4_e2m1},
                               {NULL}};

static const named algorithms[] = {
    {"add", dnnl_binary_add},      {"mul", dnnl_binary_mul},        {"div", dnnl_binary_div},
    {"abs", dnnl_eltwise_abs},     {"gelu", dnnl_eltwise_gelu_erf}, {"linear", dnnl_eltwise_linear},
    {"swish", dnnl_eltwise_swish}, {"max", dnnl_reduction_max},     {"sum", dnnl_reduction_sum},
    {"mean", dnnl_reduction_mean}, {"sub", dnnl_binary_sub},        {"relu", dnnl_eltwise_relu},
    {"sqrt", dnnl_eltwise_sqrt},   {"clip", dnnl_eltwise_clip},     {NULL}};

static const named roles[] = {{"src", DNNL_ARG_SRC},
                              {"src_1", DNNL_ARG_SRC_1},
                              {"weights", DNNL_ARG_WEIGHTS},
                              {"dst", DNNL_ARG_DST},
                              {"scale", DNNL_ARG_SCALE},
                              {"shift", DNNL_ARG_SHIFT},
                              {"mean", DNNL_ARG_MEAN},
                              {"variance", DNNL_ARG_VARIANCE},
                              {"diff_src", DNNL_ARG_DIFF_SRC},
                              {"diff_dst", DNNL_ARG_DIFF_DST},
                              {"diff_scale", DNNL_ARG_DIFF_SCALE},
                              {"diff_shift", DNNL_ARG_DIFF_SHIFT},
                              {"mask", DNNL_ARG_ATTR_DROPOUT_MASK},
                              {"probability", DNNL_ARG_ATTR_DROPOUT_PROBABILITY},
                              {"seed", DNNL_ARG_ATTR_DROPOUT_SEED},
                              {NULL}};

// 0, which oneDNN takes as undefined, for a name that is not there.
static int value_of(const named *table, const char *name) {
  while (table->name && strcmp(table->name, name) != 0) table++;
  return table->value;
}

// ---- Building a step

static const_dnnl_memory_desc_t layout_of(const step *s, int role) {
  const_dnnl_memory_desc_t layout = NULL;
  for (int i = 0; i < s->argument_count; i++)
    if (s->arguments[i].arg == role) dnnl_memory_get_memory_desc(s->arguments[i].memory, &layout);
  return layout;
}

static dnnl_status_t attach(const program *p, step *s, int role, const operand *o) {
  if (s->argument_count == MAX_ARGUMENTS) return dnnl_invalid_arguments;
  dnnl_memory_desc_t layout;
  dnnl_status_t status = dnnl_memory_desc_create_with_strides(
      &layout, o->rank, o->extent, value_of(dtypes, o->dtype), o->stride);
  if (status) return status;
  dnnl_exec_arg_t *argument = &s->arguments[s->argument_count++];
  argument->arg = role;
  status = dnnl_memory_create(&argument->memory, layout, p->engine, o->data);
  dnnl_memory_desc_destroy(layout);
  return status;
}

static dnnl_status_t take(const program *p, step *s, dnnl_post_ops_t post_ops, const operand *o) {
  if (value_of(roles, o->role)) return attach(p, s, value_of(roles, o->role), o);
  dnnl_alg_kind_t algorithm = value_of(algorithms, o->role);
  if (!o->data) return dnnl_post_ops_append_eltwise(post_ops, algorithm, o->alpha, o->beta);
  int role = DNNL_ARG_ATTR_MULTIPLE_POST_OP(dnnl_post_ops_len(post_ops)) | DNNL_ARG_SRC_1;
  dnnl_status_t status = attach(p, s, role, o);
  return status ? status : dnnl_post_ops_append_binary(post_ops, algorithm, layout_of(s, role));
}

static dnnl_status_t take_all(const program *p, step *s, const request *r,
                              dnnl_primitive_attr_t attributes) {
  dnnl_post_ops_t post_ops;
  dnnl_status_t status = dnnl_post_ops_create(&post_ops);
  if (status) return status;
  for (int i = 0; i < r->operand_count && !status; i++)
    status = take(p, s, post_ops, &r->operands[i]);
  if (!status) status = dnnl_primitive_attr_set_post_ops(attributes, post_ops);
  const_dnnl_memory_desc_t mask = layout_of(s, DNNL_ARG_ATTR_DROPOUT_MASK);
  if (!status && mask) status = dnnl_primitive_attr_set_dropout(attributes, mask);
  dnnl_post_ops_destroy(post_ops);
  return status;
}

static unsigned norm_flags(const step *s, const request *r) {
  bool shifts = layout_of(s, DNNL_ARG_SHIFT) || layout_of(s, DNNL_ARG_DIFF_SHIFT);
  return (layout_of(s, DNNL_ARG_SCALE) ? dnnl_use_scale : 0) | (shifts ? dnnl_use_shift : 0) |
         (strcmp(r->kind, "rms_norm") == 0 ? dnnl_rms_norm : 0);
}

static dnnl_status_t describe_forward(dnnl_primitive_desc_t *d, dnnl_engine_t engine, const step *s,
                                      const request *r, const_dnnl_primitive_attr_t attributes) {
  const_dnnl_memory_desc_t src = layout_of(s, DNNL_ARG_SRC), dst = layout_of(s, DNNL_ARG_DST);
  dnnl_prop_kind_t mode = !dst || layout_of(s, DNNL_ARG_VARIANCE) || !strcmp(r->kind, "eltwise")
                              ? dnnl_forward_training
                              : dnnl_forward_inference;
  dnnl_alg_kind_t algorithm = value_of(algorithms, r->algorithm);
  if (!dst) dst = layout_of(s, DNNL_ARG_DIFF_DST);
  if (strcmp(r->kind, "reorder") == 0)
    return dnnl_reorder_primitive_desc_create(d, src, engine, dst, engine, attributes);
  if (strcmp(r->kind, "binary") == 0)
    return dnnl_binary_primitive_desc_create(d, engine, algorithm, src,
                                             layout_of(s, DNNL_ARG_SRC_1), dst, attributes);
  if (strcmp(r->kind, "reduction") == 0)
    return dnnl_reduction_primitive_desc_create(d, engine, algorithm, src, dst, 0, 0, attributes);
  if (strcmp(r->kind, "eltwise") == 0)
    return dnnl_eltwise_forward_primitive_desc_create(d, engine, mode, algorithm, src, dst,
                                                      r->alpha, r->beta, attributes);
  if (strcmp(r->kind, "matmul") == 0)
    return dnnl_matmul_primitive_desc_create(d, engine, src, layout_of(s, DNNL_ARG_WEIGHTS), NULL,
                                             dst, attributes);
  if (strcmp(r->kind, "softmax") == 0)
    return dnnl_softmax_forward_primitive_desc_create(d, engine, mode, dnnl_softmax_accurate, src,
                                                      dst, 1, attributes);
  if (strcmp(r->kind, "batch_norm") == 0)
    return dnnl_batch_normalization_forward_primitive_desc_create(
        d, engine, mode, src, dst, r->epsilon, norm_flags(s, r), attributes);
  if (strcmp(r->kind, "group_norm") == 0)
    return dnnl_group_normalization_forward_primitive_desc_create(
        d, engine, mode, src, dst, r->groups, r->epsilon, norm_flags(s, r), attributes);
  return dnnl_layer_normalization_forward_primitive_desc_create(
      d, engine, mode, src, dst, NULL, r->epsilon, norm_flags(s, r), attributes);
}

static dnnl_status_t describe_backward(dnnl_engine_t engine, step *s, const request *r) {
  const_dnnl_memory_desc_t src = layout_of(s, DNNL_ARG_SRC),
                           diff_src = layout_of(s, DNNL_ARG_DIFF_SRC),
                           diff_dst = layout_of(s, DNNL_ARG_DIFF_DST);
  dnnl_primitive_desc_t hint;
  dnnl_status_t status = describe_forward(&hint, engine, s, r, NULL);
  if (status) return status;
  if (strcmp(r->kind, "eltwise") == 0)
    status = dnnl_eltwise_backward_primitive_desc_create(
        &s->description, engine, value_of(algorithms, r->algorithm), diff_src, diff_dst, src,
        r->alpha, r->beta, hint, NULL);
  else if (strcmp(r->kind, "batch_norm") == 0)
    status = dnnl_batch_normalization_backward_primitive_desc_create(
        &s->description, engine, dnnl_backward, diff_src, diff_dst, src, r->epsilon,
        norm_flags(s, r), hint, NULL);
  else if (strcmp(r->kind, "group_norm") == 0)
    status = dnnl_group_normalization_backward_primitive_desc_create(
        &s->description, engine, dnnl_backward, diff_src, diff_dst, src, r->groups, r->epsilon,
        norm_flags(s, r), hint, NULL);
  else
    status = dnnl_layer_normalization_backward_primitive_desc_create(
        &s->description, engine, dnnl_backward, diff_src, diff_dst, src, NULL, r->epsilon,
        norm_flags(s, r), hint, NULL);
  dnnl_primitive_desc_destroy(hint);
  return status;
}

// ---- For onednn.py

const dnnl_version_t *bench_onednn_version(void) { return dnnl_version(); }

void bench_onednn_close(program *p) {
  for (step *s = p->steps; s < p->steps + p->step_count; s++) {
    for (int i = 0; i < s->argument_count; i++) dnnl_memory_destroy(s->arguments[i].memory);
    dnnl_primitive_destroy(s->primitive);
    dnnl_primitive_desc_destroy(s->description);
  }
  if (p->stream) dnnl_stream_destroy(p->stream);
  if (p->engine) dnnl_engine_destroy(p->engine);
  free(p);
}

// Null on failure.
program *bench_onednn_open(void) {
  program *p = calloc(1, sizeof *p);
  if (!p || (!dnnl_engine_create(&p->engine, dnnl_cpu, 0) &&
             !dnnl_stream_create(&p->stream, p->engine, dnnl_stream_default_flags)))
    return p;
  bench_onednn_close(p);
  return NULL;
}

// A step with a diff_src is the backward one of its kind. After a failure the program can only be
// closed.
dnnl_status_t bench_onednn_append(program *p, const request *r, const char **implementation) {
  if (p->step_count == MAX_STEPS) return dnnl_invalid_arguments;
  step *s = &p->steps[p->step_count++];
  dnnl_primitive_attr_t attributes;
  dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
  if (status) return status;
  status = take_all(p, s, r, attributes);
  if (!status)
    status = layout_of(s, DNNL_ARG_DIFF_SRC)
                 ? describe_backward(p->engine, s, r)
                 : describe_forward(&s->description, p->engine, s, r, attributes);
  dnnl_primitive_attr_destroy(attributes);
  if (!status) status = dnnl_primitive_create(&s->primitive, s->description);
  if (status) return status;
  return dnnl_primitive_desc_query(s->description, dnnl_query_impl_info_str, 0,
                                   (void *)implementation);
}

dnnl_status_t bench_onednn_repeat(const program *p, int64_t count) {
  dnnl_status_t status = dnnl_success;
  while (count-- && !status) {
    for (const step *s = p->steps; s < p->steps + p->step_count && !status; s++)
      status = dnnl_primitive_execute(s->primitive, p->stream, s->argument_count, s->arguments);
    if (!status) status = dnnl_stream_wait(p->stream);
  }
  return status;
}
