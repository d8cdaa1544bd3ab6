// The DLPack adapter: what it takes, and each refusal.
#include <criterion/criterion.h>
#include <normforge/dlpack.h>
#include <normforge/jit.h>
#include <string.h>

#include "runtime/core/dltensor.h"

#define DIMS(...)                                                                                  \
  (const int64_t[]) { __VA_ARGS__ }

static nf_spec *spec;
static nf_kernel *kernel;
static nf_plan plan;
static nf_arg args[NF_MAX_SLOTS];
static nf_error error;
static float data[128];

static void close_spec(void) { nf_spec_close(spec); }

TestSuite(dlpack, .fini = close_spec);

static void make_plan(const char *text, nf_problem problem) {
  cr_assert(!nf_spec_parse(&spec, text, NULL, NULL, &error) &&
                !nf_plan_init(&plan, kernel = nf_spec_kernel_at(spec, 0), &problem, &error),
            "%s", error.message);
}

static nf_dl_tensor floats(int rank, const int64_t *shape, const int64_t *strides) {
  return (nf_dl_tensor){data, NF_DL_CPU, 0, rank, 2, 32, 1, shape, strides, sizeof(float)};
}

// A null `refusal` expects success.
static void offer(const char *name, nf_dl_tensor tensor, const char *refusal) {
  int slot = nf_kernel_slot(kernel, name);
  memset(args, 0, sizeof args);
  nf_status status = nf_arg_from_dlpack(&plan, args, slot, &tensor, &error);
  cr_expect_eq(status, refusal ? NF_ERROR_ARGUMENT : NF_OK, "%s: %s", name, error.message);
  if (refusal) cr_expect(strstr(error.message, refusal), "'%s' lacks '%s'", error.message, refusal);
  if (slot >= 0) cr_expect_eq(args[slot].in, refusal ? NULL : data + 1);
}

Test(dlpack, rows) {
  nf_tensor_use sliced = {"x", 0, &(nf_strides){.sample = 12, .channel = 1}};
  make_plan("kernel 'k' { rms_norm }", (nf_problem){NF_FORWARD, 6, 1, 4, 1, &sliced, 1});
  offer("y", floats(2, DIMS(6, 4), NULL), NULL);
  offer("y", floats(4, DIMS(2, 3, 1, 4), DIMS(12, 4, 99, 1)), NULL);
  offer("x", floats(3, DIMS(2, 3, 4), DIMS(36, 12, 1)), NULL);
  offer("gamma", floats(1, DIMS(4), NULL), NULL);
  offer("rstd", floats(1, DIMS(6), NULL), NULL);

  offer("x", floats(2, DIMS(6, 4), NULL), "'x' has other strides");
  offer("y", floats(2, DIMS(6, 4), DIMS(1, 6)), "'y' has other strides");
  offer("y", floats(2, DIMS(4, 6), NULL), "4 channels last");
  offer("y", floats(2, DIMS(5, 4), NULL), "must have 24 elements, not 20");
  offer("eps", floats(0, NULL, NULL), "'eps' is passed by value");
  offer("nothing", floats(0, NULL, NULL), "has no slot -1");
  nf_dl_tensor wrong = floats(1, DIMS(4), NULL);
  wrong.bits = 16;
  offer("gamma", wrong, "'gamma' must be f32");
  wrong.bits = 32, wrong.device_type = NF_DL_CUDA;
  offer("gamma", wrong, "'gamma' must be on the CPU");
}

Test(dlpack, images) {
  make_plan("kernel 'k' { layout = 'channels_first', group_norm(2) }",
            (nf_problem){NF_FORWARD, 2, 15, 4});
  offer("x", floats(4, DIMS(2, 4, 3, 5), NULL), NULL);
  offer("mean", floats(1, DIMS(4), NULL), NULL);
  offer("x", floats(4, DIMS(2, 3, 5, 4), NULL), "4 channels before its positions");
  offer("x", floats(4, DIMS(2, 4, 3, 5), DIMS(60, 1, 20, 4)), "'x' has other strides");
}

static nf_dl_tensor typed(uint8_t code, uint8_t bits, uint16_t lanes, nf_dl_tensor tensor) {
  tensor.code = code, tensor.bits = bits, tensor.lanes = lanes;
  return tensor;
}

Test(dlpack, doubled_inputs_and_packed_outputs) {
  make_plan("kernel 'k' { glu(relu), quantize { 'mxfp4', scale_layout = 'swizzled' } }",
            (nf_problem){NF_FORWARD, 3, 1, 64});
  offer("x", floats(2, DIMS(3, 128), NULL), NULL);
  offer("x", floats(2, DIMS(3, 64), NULL), "must have 384 elements, not 192");
  offer("y", typed(17, 4, 2, floats(2, DIMS(3, 32), NULL)), NULL);
  offer("y", typed(17, 4, 1, floats(2, DIMS(3, 64), NULL)), "'y' must be f4e2m1");
  offer("y_scale", typed(14, 8, 1, floats(2, DIMS(128, 4), NULL)), NULL);
  offer("y_scale", typed(14, 8, 1, floats(1, DIMS(512), NULL)), NULL);
  offer("y_scale", typed(14, 8, 1, floats(2, DIMS(3, 2), NULL)), "must have 512 elements, not 6");
  offer("y_scale", typed(14, 8, 1, floats(2, DIMS(128, 4), DIMS(1, 128))), "has other strides");
  offer("y_scale", typed(1, 8, 1, floats(1, DIMS(512), NULL)), "'y_scale' must be f8e8m0");
}

Test(dlpack, scales_by_columns) {
  make_plan("kernel 'k' { quantize { block = 16, scale_layout = 'columns' } }",
            (nf_problem){NF_FORWARD, 5, 1, 48});
  offer("y_scale", floats(2, DIMS(5, 3), DIMS(1, 8)), NULL);
  offer("y_scale", floats(2, DIMS(5, 3), DIMS(1, 5)), "has other strides");
  offer("y_scale", floats(2, DIMS(5, 3), NULL), "has other strides");
}

// Adds a table of so many rows to the arguments so far.
static uint64_t length_after(const char *name, int64_t rows) {
  const int64_t shape[] = {rows, 4};
  nf_dl_tensor table = floats(2, shape, NULL);
  cr_assert_eq(nf_arg_from_dlpack(&plan, args, nf_kernel_slot(kernel, name), &table, &error), NF_OK,
               "%s", error.message);
  return args[nf_kernel_slot(kernel, "table_length")].u64;
}

Test(dlpack, the_shorter_table_sets_the_length) {
  make_plan("kernel 'k' { rope { groups = 2, indexed = true } }",
            (nf_problem){NF_FORWARD, 2, 3, 16});
  offer("position_ids", typed(0, 64, 1, floats(2, DIMS(2, 3), NULL)), NULL);
  offer("position_ids", typed(0, 32, 1, floats(2, DIMS(2, 3), NULL)), "must be i64");
  offer("cos", floats(2, DIMS(9, 8), NULL), "must have 36 elements, not 72");
  offer("cos", floats(2, DIMS(9, 4), DIMS(8, 1)), "'cos' has other strides");
  cr_expect_eq(length_after("cos", 9), 9);
  cr_expect_eq(length_after("sin", 20), 9);
  cr_expect_eq(length_after("sin", 7), 7);
  offer("cos", floats(2, DIMS(0, 4), NULL), "the table 'cos' has no rows");
}
