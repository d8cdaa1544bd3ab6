// What a pack keeps of a kernel's packed tensors, states and limits, for the CPU and for CUDA.
#include "fixture.h"
#include "tests/support/gpu.h"

#define KERNELS                                                                                    \
  "kernel 'batch' { batch_norm() }\n"                                                              \
  "kernel 'rope' { dtypes = { position_ids = 'i32' },\n"                                           \
  "                rope { dim = 8, interleaved = true, indexed = true } }\n"                       \
  "kernel 'fp4' { glu(relu), quantize { 'nvfp4', scale_layout = 'swizzled' } }\n"

TestSuite(packings, .fini = leave_folder);

static const nf_slot *slot_of(nf_pack *pack, const char *name, const char *slot) {
  const nf_kernel *kernel = kernel_named(pack, name);
  cr_assert_geq(nf_kernel_slot(kernel, slot), 0, "%s has no %s", name, slot);
  return &nf_kernel_signature(kernel)->slots[nf_kernel_slot(kernel, slot)];
}

static void expect_slots(nf_pack *pack) {
  static const struct {
    const char *kernel, *slot;
    nf_role role;
    nf_dtype dtype;
    uint32_t packing;
    int32_t span;
  } wanted[] = {
      {"batch", "running_var", NF_STATE, NF_F32},
      {"rope", "sin", NF_INPUT, NF_F32, NF_PER_PAIR | NF_INTERLEAVED | NF_INDEXED, 8},
      {"rope", "position_ids", NF_INPUT, NF_I32},
      {"fp4", "x", NF_INPUT, NF_F32, NF_DOUBLED},
      {"fp4", "y", NF_OUTPUT, NF_F4E2M1X2, NF_PER_BLOCK, 2},
      {"fp4", "y_scale", NF_OUTPUT, NF_F8E4M3, NF_PER_BLOCK | NF_SWIZZLED, 16},
  };
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    const nf_slot *got = slot_of(pack, wanted[i].kernel, wanted[i].slot);
    cr_expect(got->role == wanted[i].role && got->dtype == wanted[i].dtype &&
                  got->packing == wanted[i].packing && got->span == wanted[i].span,
              "%s of %s", wanted[i].slot, wanted[i].kernel);
  }
  // A scalar has its range where a tensor has its packing.
  const nf_slot *scalar = slot_of(pack, "fp4", "global_scale");
  cr_expect(scalar->low == 0x1p-100f && scalar->high == 0x1p118f);
}

static nf_status plan_of(nf_pack *pack, const char *name, nf_device device, int64_t rows,
                         int64_t channels) {
  nf_problem problem = {NF_FORWARD, rows, 1, channels, .device = device};
  return nf_plan_init(&(nf_plan){0}, kernel_named(pack, name), &problem, &error);
}

// The pack is merged first, so that it has been read and written again.
static void expect_round_trip(const char *target, nf_device device) {
  setenv("TARGET", target, 1);
  export_pack("a", KERNELS, "--target $TARGET");
  expect_exit(0, "$NF pack merge a.pack -o b.pack; cmp a.pack b.pack");
  nf_pack *pack = open_pack("b.pack");
  expect_slots(pack);
  FAILS(plan_of(pack, "batch", device, 1, 8), NF_ERROR_ARGUMENT, "more than one value");
  FAILS(plan_of(pack, "rope", device, 2, 6), NF_ERROR_ARGUMENT, "its dim needs at least 8");
  FAILS(plan_of(pack, "fp4", device, 2, 24), NF_ERROR_ARGUMENT, "its blocks need a multiple of 16");
  nf_pack_close(pack);
  outcome checked = expect_exit(
      0, "NORMFORGE_JIT=0 $NF check a.lua --pack b.pack --target $TARGET --shape 2x3x96");
  cr_expect_eq(count_of(checked.out, "ok "), 3, "%s", checked.out);
}

Test(packings, survive_on_the_cpu) {
  enter_folder();
  expect_round_trip("native", NF_CPU);
}

Test(packings, survive_on_cuda) {
  prefer_standin();
  need_gpu();
  enter_folder(); // only now, since a skipped test is not torn down
  expect_round_trip("sm_80", NF_CUDA);
}
