// CUDA modules in packs, on the stand-in driver.
#include "fixture.h"
#include "tests/support/gpu.h"

// Call it after anything that may skip, which runs no tear-down.
static void enter_with_pack(void) {
  prefer_standin();
  need_nvrtc();
  enter_folder();
  export_pack("a", NORM, "--target sm_80");
}

TestSuite(cuda, .fini = leave_folder);

static nf_status plan_on(nf_plan *plan, nf_pack *pack, int index) {
  nf_problem problem = {NF_FORWARD, 3, 1, 64, .device = NF_CUDA, .device_index = index};
  return nf_plan_init(plan, kernel_named(pack, NULL), &problem, &error);
}

Test(cuda, modules_run_without_nvrtc) {
  enter_with_pack();
  expect_exit(0, "$NF pack merge a.pack -o b.pack; cmp a.pack b.pack");
  setenv("NORMFORGE_NVRTC", "./absent.so", 1);
  outcome result =
      expect_exit(0, "$NF check a.lua --pack a.pack --target cuda --shape 3x64 --shape 2x3x50");
  cr_expect_eq(count_of(result.out, "ok   norm"), 4);
  cr_expect_eq(count_of(result.out, " sm_80 "), 4);
  expect_exit(0, "NORMFORGE_PACK=a.pack $NF check a.lua --target cuda --shape 3x50");
  expect_part(expect_exit(0, "$NF pack verify a.pack").out, "4 modules intact, 4 loaded");
  expect_part(expect_exit(0, "NORMFORGE_LIBCUDA=./absent.so $NF pack verify a.pack").out,
              "4 modules intact, 0 loaded: NORMFORGE_LIBCUDA");
  expect_part(expect_exit(1, "$NF check a.lua --pack a.pack").err, "it holds sm_80 (cuda)");
  result = expect_exit(1, "NF_STANDIN_ARCH=75 $NF check a.lua --pack a.pack --target cuda");
  expect_part(result.err, "sm_75). Export it with a --target that does; it holds sm_80 (cuda)");
}

// A large pack's tables are read a kernel at a time.
Test(cuda, a_large_pack_has_the_same_tables) {
  enter_with_pack();
  export_pack("b", TWICE, "--target sm_80");
  expect_exit(0, "mv a.pack norm.pack; mv a.lua norm.lua");
  make_large_pack("large.pack");
  expect_exit(0,
              "$NF pack merge large.pack norm.pack b.pack -o all.pack; NORMFORGE_NVRTC=./absent.so "
              "NORMFORGE_PACK=all.pack $NF check norm.lua --target cuda --shape 3x64 --shape 3x50");
}

Test(cuda, export_is_reproducible) {
  enter_with_pack();
  write_text("b.lua", TWICE);
  expect_exit(0, "for name in one two; do NORMFORGE_CACHE=$name $NF pack export b.lua --target "
                 "sm_80 -o $name.pack; done; cmp one.pack two.pack");
}

Test(cuda, each_gpu_gets_the_best_module_that_loads) {
  enter_with_pack();
  edit_pack("a.pack",
            "UPDATE phase SET shared_bytes = 1000000 WHERE module IN (SELECT id FROM module WHERE "
            "channels = 64)",
            true);
  nf_plan first, second;
  for (int edited = 0; edited < 2; edited++) {
    nf_pack *pack = open_pack(edited ? "edited.pack" : "a.pack");
    SUCCEEDS(plan_on(&first, pack, 0));
    SUCCEEDS(plan_on(&second, pack, 1));
    cr_expect_eq(nf_planned_of(&first)->module->variant.channels, edited ? 0 : 64);
    cr_expect_eq(nf_planned_of(&second)->module->variant.device_index, 1);
    SUCCEEDS(plan_on(&second, pack, 0));
    cr_expect_eq(nf_planned_of(&first)->module, nf_planned_of(&second)->module);
    FAILS(plan_on(&first, pack, 9), NF_ERROR_ARGUMENT, "no GPU 9");
    nf_pack_close(pack);
  }
}

Test(cuda, tables_and_ptx_are_checked) {
  enter_with_pack();
  static const char *const edits[][2] = {
      {"UPDATE launch SET tile = 0", "launch 1 has a bad tile"},
      {"UPDATE launch SET reads = -1", "does not fit"},
      {"UPDATE phase SET block_x = 0", "phase 1 has a bad block_x"},
      {"UPDATE buffer SET fan = -1", "buffer 1 has a bad fan"},
      {"DELETE FROM launch", "does not fit"},
      {"INSERT INTO phase (module, function, finishing, chained, block_x, block_y, shared_bytes) "
       "SELECT 4, a.function, 0, 0, 1, 1, 0 FROM phase a, phase b",
       "does not fit"},
  };
  nf_pack *pack;
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    edit_pack("a.pack", edits[i][0], true);
    FAILS(nf_pack_open(&pack, "edited.pack", &error), NF_ERROR_ARGUMENT, edits[i][1]);
  }
  edit_pack("a.pack", "UPDATE code SET ptx = ptx || ' '", true);
  pack = open_pack("edited.pack");
  FAILS(plan_on(&(nf_plan){0}, pack, 0), NF_ERROR_ARGUMENT, "does not match its checksum");
  nf_pack_close(pack);
}
