// A pack of format 1, which every later release must open and run. See frozen/format1.lua.
#include "fixture.h"

#define FROZEN NF_SOURCE_DIR "/tests/frozen/format1"

TestSuite(frozen, .init = enter_folder, .fini = leave_folder);

Test(frozen, the_tables_are_read) {
  nf_pack_file file;
  SUCCEEDS(nf_pack_file_open(&file, FROZEN ".pack", true, &error));
  cr_assert(file.kernel_count == 2 && file.module_count == 7);
  const nf_packed_kernel *norm = &file.kernels[0], *twice = &file.kernels[1];
  cr_expect_str_eq(norm->signature.slots[3].name, "gamma");
  cr_expect(norm->signature.slots[3].optional && norm->signature.slots[3].value == 1);
  const nf_packed_module *cuda = &norm->modules[1], *tuned = &twice->modules[3];
  cr_assert(cuda->key.architecture == 80 && cuda->tables && cuda->tables->phase_count == 1);
  cr_expect(tuned->key.tuning.rows == 16 && tuned->key.variant.channels == 64);
  cr_expect_str_eq(tuned->key.tuning.model, "AMD EPYC");
  for (int i = 0; i < file.module_count; i++) {
    nf_packed_code code;
    SUCCEEDS(nf_pack_file_code(&file, &file.modules[i], &code, &error));
    nf_packed_code_free(&code);
  }
  nf_pack_file_close(&file);
}

#if defined __x86_64__ || defined __aarch64__
Test(frozen, the_code_runs) {
  nf_pack *pack = open_pack(FROZEN ".pack");
  cr_expect_eq(factor_of(kernel_named(pack, "twice")), 2);
  expect_norm(kernel_named(pack, "norm"), 50, true);
  expect_norm(kernel_named(pack, "norm"), 50, false);
  nf_pack_close(pack);
}

Test(frozen, its_spec_still_finds_it) {
  setenv("FROZEN", FROZEN, 1);
  expect_exit(0, "$NF check \"$FROZEN.lua\" --kernel twice --shape 16x64 --pack \"$FROZEN.pack\"");
}
#endif
