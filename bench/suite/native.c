// normforge as a C program calls it, on the suite's tensors. native.py loads this.
#include <normforge/abi.h>
#include <normforge/jit.h>
#include <normforge/openmp.h>
#include <stdlib.h>

#include "runtime/compile/module.h"
#include "runtime/os/error.h"
#include "runtime/tune/floor.h"

typedef struct {
  const char *name;
  void *data;         // null: absent
  int64_t row_stride; // 0: dense
} tensor;

typedef struct {
  const char *spec, *kernel;
  int64_t samples, positions, channels, table_length;
  int threads, backward, training;
  int tensor_count;
  const tensor *tensors;
} request;

typedef struct {
  nf_spec *spec;
  nf_kernel *kernel;
  int plan_count;
  nf_plan plans[2];
  nf_arithmetic arithmetic[2];
  nf_arg args[NF_MAX_SLOTS];
  void *statistics[NF_MAX_SLOTS];
  int64_t bytes[NF_MAX_SLOTS]; // 0 for a scalar, and for a tensor that is absent
  nf_execution execution;
} call;

void bench_call_close(call *c) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) free(c->statistics[slot]);
  free(c->execution.workspace);
  nf_spec_close(c->spec);
  free(c);
}

static nf_status bind(call *c, const request *r, nf_error *error) {
  const nf_signature *signature = nf_kernel_signature(c->kernel);
  int64_t extent[] = {r->samples, r->positions, signature->groups, r->channels / signature->groups};
  nf_kernel_defaults(c->kernel, c->args);
  for (const tensor *t = r->tensors; t < r->tensors + r->tensor_count; t++) {
    int slot = nf_kernel_slot(c->kernel, t->name);
    if (slot < 0) return NF_REPORT(error, NF_ERROR_ARGUMENT, "the kernel has no '%s'", t->name);
    c->args[slot].out = t->data;
  }
  int probability = nf_kernel_slot(c->kernel, "p");
  if (probability >= 0 && !r->training) c->args[probability].f32 = 0;
  int length = nf_kernel_slot(c->kernel, "table_length");
  if (length >= 0) c->args[length].u64 = (uint64_t)r->table_length;
  for (int slot = 0; slot < signature->slot_count; slot++) {
    const nf_slot *s = &signature->slots[slot];
    int64_t bytes = nf_elements_of(s, extent) * nf_dtype_bytes(s->dtype);
    if (nf_packing_of(s) & NF_INDEXED) bytes *= r->samples * r->positions; // a row for each id
    if (s->role == NF_STATISTIC && r->backward) {
      c->args[slot].out = c->statistics[slot] = malloc((size_t)bytes + 1);
      if (!c->statistics[slot]) return NF_REPORT(error, NF_ERROR_MEMORY, "out of memory");
    }
    if (s->role != NF_SCALAR && c->args[slot].out) c->bytes[slot] = bytes;
  }
  return NF_OK;
}

static nf_status plan(call *c, const request *r, nf_error *error) {
  nf_strides strides[NF_MAX_SLOTS];
  nf_tensor_use uses[NF_MAX_SLOTS];
  nf_problem problem = {NF_FORWARD, r->samples, r->positions, r->channels, r->threads, uses};
  for (int i = 0; i < r->tensor_count; i++) {
    const tensor *t = &r->tensors[i];
    strides[i] = (nf_strides){r->positions * t->row_stride, t->row_stride, 1};
    if (t->row_stride) uses[problem.tensor_count++] = (nf_tensor_use){t->name, 0, &strides[i]};
    if (!t->data) uses[problem.tensor_count++] = (nf_tensor_use){t->name, NF_ABSENT};
  }
  size_t workspace = 0;
  for (; c->plan_count <= r->backward; c->plan_count++, problem.direction = NF_BACKWARD) {
    nf_plan *each = &c->plans[c->plan_count];
    nf_status status = nf_plan_init(each, c->kernel, &problem, error);
    if (status) return status;
    if (nf_plan_workspace_bytes(each) > workspace) workspace = nf_plan_workspace_bytes(each);
  }
  c->execution = (nf_execution){malloc(workspace + 1), workspace, nf_openmp_parallel_for};
  return c->execution.workspace ? NF_OK : NF_REPORT(error, NF_ERROR_MEMORY, "out of memory");
}

static nf_status count_arithmetic(call *c, nf_error *error) {
  nf_status status = NF_OK;
  for (int i = 0; i < c->plan_count && !status; i++)
    status = nf_arithmetic_for(&c->arithmetic[i], nf_definition_of(c->kernel), &c->plans[i],
                               &c->execution, error);
  return status;
}

// Null on failure.
call *bench_call_open(const request *r, nf_error *error) {
  call *c = calloc(1, sizeof *c);
  if (!c) return (void)NF_REPORT(error, NF_ERROR_MEMORY, "out of memory"), NULL;
  if (!nf_spec_open(&c->spec, r->spec, NULL, error) &&
      !nf_spec_kernel(c->spec, r->kernel, &c->kernel, error) && !bind(c, r, error) &&
      !plan(c, r, error) && !count_arithmetic(c, error))
    return c;
  bench_call_close(c);
  return NULL;
}

nf_status bench_call_repeat(const call *c, int64_t count, nf_error *error) {
  nf_status status = NF_OK;
  while (count--)
    for (int i = 0; i < c->plan_count && !status; i++)
      status = nf_run(&c->plans[i], c->args, &c->execution, error);
  return status;
}

void bench_call_repeat_arithmetic(call *c, int64_t count) {
  while (count--)
    for (int i = 0; i < c->plan_count; i++) nf_run_arithmetic(&c->arithmetic[i]);
}

// What one direction reads, or writes, with each tensor counted once.
int64_t bench_call_bytes(const call *c, nf_direction direction, int written) {
  int64_t bytes = 0;
  for (int slot = 0; slot < nf_kernel_signature(c->kernel)->slot_count; slot++)
    if ((written ? nf_plan_writes : nf_plan_reads)(&c->plans[direction], slot))
      bytes += c->bytes[slot];
  return bytes;
}
