// Plants each kind of fault in a kernel, beside a twin that differs in one place and is clean.
#include <stdio.h>

#include "fixture.h"

TestSuite(faults, .init = open_standin);

typedef struct {
  const char *body, *clean, *faulty; // one of the last two replaces the body's '#'
  const char *words;
} twins;

static int run_twin(const char *body, const char *filling, unsigned blocks, unsigned threads) {
  char text[1024];
  int before = (int)strcspn(body, "#");
  snprintf(text, sizeof text, "%.*s%s%s", before, body, filling, body + before + 1);
  return launch_on(NULL, kernel_of(text), blocks, threads, 100);
}

static void check_twins(const twins *cases, size_t count, unsigned blocks, unsigned threads,
                        int result) {
  for (const twins *c = cases; c < cases + count; c++) {
    int clean = run_twin(c->body, c->clean, blocks, threads);
    cr_expect_eq(clean, NF_CU_SUCCESS, "%s: %s", c->body, standin->failure());
    expect_failure(c->body, run_twin(c->body, c->faulty, blocks, threads), result, c->words);
  }
}

#define CHECK(cases, blocks, threads, result)                                                      \
  check_twins(cases, COUNT(cases), blocks, threads, NF_CU_ERROR_##result)

Test(faults, out_of_bounds) {
  static const twins cases[] = {
      {"ld.global.u8 %r0, [%in+#];", "4095", "4096", "global load out of bounds"},
      {"ld.global.u8 %r0, [%in+#];", "0", "-1", "offset -1 of 4096"},
      {"prefetch.global.L2 [%in+#];", "4095", "4096", "out of bounds"},
      {"st.u8 [%out+#], 1;", "4095", "4096", "global store out of bounds"},
      {"mov.u64 %d0, #; ld.global.u8 %r0, [%d0];", "%in", "4096", "no live allocation"},
      {"st.shared.u8 [tile+#], 1;", "255", "256", "shared store out of bounds"},
      {"st.shared.u8 [tile+#], 1;", "0", "-1", "shared store out of bounds"},
      {".shared .b32 next; st.shared.u8 [tile+#], 1; st.shared.u8 [next], 1;", "255", "256",
       "out of bounds"},
      {"st.shared.u8 [dynamic+#], 1;", "99", "100", "shared store out of bounds"},
      {"st.shared.# [dynamic+96], %d0;", "u32", "u64", "shared store out of bounds"},
      {"cvta.shared.u64 %d0, tile; st.u8 [%d0+#], 1;", "255", "256", "shared store out of bounds"},
      {"mov.u64 %d0, arguments; ld.param.u8 %r0, [%d0+#];", "15", "16", "parameter load out of"},
      {"cvta.param.u64 %d0, arguments; #", "ld.u8 %r0, [%d0];", "st.u8 [%d0], 1;",
       "to a parameter"},
  };
  CHECK(cases, 1, 1, ILLEGAL_ADDRESS);
}

Test(faults, a_vector_may_not_hang_over_the_end) {
  SUCCEEDS(driver->MemAlloc(&input, 31));
  static const twins cases[] = {
      {"ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in+#];", "0", "16", "16 bytes at offset 16 of 31"},
  };
  CHECK(cases, 1, 1, ILLEGAL_ADDRESS);
}

Test(faults, misaligned) {
  static const twins cases[] = {
      {"ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%in+#];", "16", "8", "misaligned load"},
      {"st.global.u16 [%out+#], 1;", "2", "1", "misaligned store"},
      {"st.shared.v2.u32 [tile+#], {%t, %t};", "8", "4", "misaligned store"},
      {".shared .align # .b8 loose[8]; st.shared.u64 [loose], 0;", "8", "4", "misaligned store"},
      {"ld.param.u32 %r0, [arguments+#];", "4", "2", "misaligned load"},
  };
  CHECK(cases, 1, 1, MISALIGNED_ADDRESS);
}

// Atomics never race with each other, so the clean twins' threads all use one word.
Test(faults, atomics) {
#define ZEROED "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [tile], 0; "
#define ADD "atom.shared.add.u32 %r0, [tile], 1; "
  static const twins cases[] = {
      {ZEROED "bar.sync 0; atom.shared.min.u32 %r0, [tile+#], %t;", "0", "4", "unwritten"},
      {ZEROED "#" ADD, "bar.sync 0;", "", "atomic after a store"},
      {ZEROED "bar.sync 0;" ADD "# setp.eq.u32 %p0, %t, 63; @%p0 ld.shared.u32 %r0, [tile];",
       "bar.sync 0;", "", "shared race: load"},
  };
  CHECK(cases, 1, 64, LAUNCH_FAILED);
}

Test(faults, freed_memory) {
  nf_cu_function function = kernel_of("ld.global.u32 %r0, [%in];");
  SUCCEEDS(launch_on(NULL, function, 1, 1, 0));
  SUCCEEDS(driver->MemFree(input));
  SUCCEEDS(driver->MemAlloc(&output, BUFFER_SIZE));
  FAILS(launch_on(NULL, function, 1, 1, 0), ILLEGAL_ADDRESS, "no live allocation");
}

#define WRITE_OWN "st.shared.u32 [%slot], %t;"
#define READ_PARTNER(distance)                                                                     \
  "xor.b32 %r1, %t, " #distance                                                                    \
  "; mov.u32 %r2, tile; mad.lo.u32 %r1, %r1, 4, %r2; ld.shared.u32 %r0, [%r1];"
#define BARRIER "bar.sync 0;"
#define WARP_BARRIER "bar.warp.sync -1;"
#define ONLY(thread) "setp.eq.u32 %p0, %t, " #thread "; @%p0 "
#define SHUFFLE "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;"

Test(faults, unwritten_shared_memory) {
  static const twins cases[] = {
      {"st.shared.# [%slot], %t; ld.shared.u32 %r0, [%slot];", "u32", "u16", "unwritten"},
      {ONLY(0) "st.shared.u32 [tile], 0;" BARRIER
               "ld.shared.v2.u32 {%r0, %r1}, [tile]; add.u32 %r2, #, 1;",
       "%r0", "%r1", "unwritten"},
  };
  CHECK(cases, 1, 32, LAUNCH_FAILED);
}

Test(faults, a_block_does_not_inherit_shared_memory) {
  static const twins either_order[] = {
      {"setp.ne.u32 %p0, %b, #; @%p0 " WRITE_OWN "ld.shared.u32 %r0, [%slot];", "8", "0",
       "unwritten"},
      {"setp.ne.u32 %p0, %b, #; @%p0 " WRITE_OWN "ld.shared.u32 %r0, [%slot];", "8", "7",
       "unwritten"},
  };
  CHECK(either_order, 8, 32, LAUNCH_FAILED);
}

Test(faults, shared_races) {
  static const twins cases[] = {
      {WRITE_OWN "#" READ_PARTNER(1), WARP_BARRIER, "", "load after a store by thread 1"},
      {WRITE_OWN "#" READ_PARTNER(1), BARRIER, SHUFFLE, "load after a store by thread 1"},
      {WRITE_OWN "bar.warp.sync -1; #" ONLY(32) "ld.shared.u32 %r0, [tile];", BARRIER, "",
       "load after a store by thread 0"},
      {WRITE_OWN BARRIER READ_PARTNER(1) "#" WRITE_OWN, WARP_BARRIER, "", "store after a load"},
      {WRITE_OWN BARRIER ONLY(0) "ld.shared.u32 %r0, [tile+128]; #" WRITE_OWN, BARRIER,
       WARP_BARRIER, "store after a load by thread 0"},
      {WRITE_OWN BARRIER "ld.shared.u32 %r0, [tile+128]; #" WRITE_OWN, BARRIER, WARP_BARRIER,
       "store after a load by thread 0"},
      {ONLY(0) "st.shared.u8 [tile], 1;" ONLY(40) "st.shared.u8 [tile+#], 1;", "1", "0",
       "store after a store by thread 0"},
  };
  CHECK(cases, 2, 64, LAUNCH_FAILED);
}

Test(faults, a_warp_barrier_orders_only_its_own_lanes) {
  static const twins cases[] = {
      {WRITE_OWN
       "setp.lt.u32 %p0, %t, 16; selp.b32 %r0, 0xffff, 0xffff0000, %p0; bar.warp.sync %r0;#",
       READ_PARTNER(8), READ_PARTNER(16), "load after a store by thread 16"},
      // Lane 1's own later load does not hide that every other load was ordered, or was not.
      {WRITE_OWN BARRIER
       "ld.shared.u32 %r0, [tile+4]; #" ONLY(1) "ld.shared.u32 %r0, [tile+4];" WRITE_OWN,
       WARP_BARRIER, "", "store after a load by thread 0"},
      // Lane 2 hears of lane 0's store through lane 1.
      {WRITE_OWN "setp.lt.u32 %p1, %t, 2; # sub.u32 %r0, %t, 1; setp.lt.u32 %p2, %r0, 2;"
                 "@%p2 bar.warp.sync 6;" ONLY(2) "ld.shared.u32 %r0, [tile];",
       "@%p1 bar.warp.sync 3;", "", "load after a store by thread 0"},
  };
  CHECK(cases, 1, 32, LAUNCH_FAILED);
}

#define OWN_WORD "mad.wide.u32 %to, %b, 128, %to;"
#define WORD_OF_BLOCK_XOR "xor.b32 %r0, %b, #; mad.wide.u32 %d0, %r0, 128, %to;"

Test(faults, global_races) {
  static const twins cases[] = {
      {"# st.global.u32 [%to], %t;", OWN_WORD, "", "store to a byte that another block stored"},
      {OWN_WORD "st.global.u32 [%to], %t;" ONLY(3) "st.global.u8 [%to+#], 0;", "3", "4",
       "store to a byte that thread 4 stored"},
      {OWN_WORD "st.global.u32 [%to], %t; #" ONLY(3) "st.global.u32 [%to+4], 0;", "bar.sync 0;", "",
       "store to a byte that thread 4 stored"},
      {OWN_WORD "st.global.u32 [%to], %t; #" ONLY(3) "ld.global.u32 %r1, [%to+4];", "bar.sync 0;",
       "", "load of a byte that thread 4 stored"},
      {WORD_OF_BLOCK_XOR OWN_WORD "ld.global.u32 %r1, [%d0]; st.global.u32 [%to], %t;", "0", "1",
       "load of a byte that another block stored"},
      {WORD_OF_BLOCK_XOR OWN_WORD "st.global.u32 [%to], %t; ld.global.u32 %r1, [%d0];", "0", "1",
       "store to a byte that another block loaded"},
      {OWN_WORD "st.global.u32 [%to], %t; ld.global#.u32 %r1, [%to];", "", ".nc", "ld.global.nc"},
  };
  CHECK(cases, 2, 32, LAUNCH_FAILED);
}

#define BELOW "setp.lt.u32 %p0, %t, #;"

Test(faults, divergence) {
  static const twins cases[] = {
      {BELOW "@%p0 bar.sync 0;", "64", "32", "barrier: thread 32 has exited"},
      {BELOW "@!%p0 ret; bar.sync 0;", "64", "63", "barrier: thread 63 has exited"},
      {BELOW "@%p0 bra other; bar.sync 0; ret; other: bar.sync 0;", "64", "32",
       "thread 32 waits at another"},
      {"shr.u32 %r0, %t, #; bar.sync %r0;", "6", "5", "thread 32 waits at another"},
      {BELOW "@%p0 " SHUFFLE BARRIER, "32", "16", "lane 16 is in the mask ffffffff, but waits"},
      {BELOW "@%p0 " WARP_BARRIER BARRIER, "32", "31", "lane 31 is in the mask"},
      {BELOW "@%p0 vote.sync.any.pred %p1, %p0, -1;" BARRIER, "32", "1", "lane 1 is in the mask"},
      {BELOW "@!%p0 ret;" SHUFFLE, "16", "15", "reads lane 15, which has exited"},
      {"shfl.sync.bfly.b32 %r0, %t, 0, 31, #;", "-1", "0x7fffffff", "not in its mask"},
      {"setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, #, 31, 0xffff;", "8", "16",
       "reads lane 16, which is not in the mask"},
      {"setp.eq.u32 %p0, %t, 5; selp.b32 %r0, #, -1, %p0; bar.warp.sync %r0;", "-1", "0xff",
       "but lane 5 has 000000ff"},
      {BELOW "@!%p0 trap;", "64", "63", "trap"},
  };
  CHECK(cases, 1, 64, LAUNCH_FAILED);
}

Test(faults, the_message_says_where) {
  nf_cu_function function = kernel_of("mov.u32 %r0, %tid.y; setp.eq.u32 %p0, %r0, 5;\n"
                                      "setp.eq.u32 %p1, %t, 3; setp.eq.u32 %p2, %b, 2;\n"
                                      "and.pred %p0, %p0, %p1; and.pred %p0, %p0, %p2; @%p0 trap;");
  nf_cu_pointer arguments[2] = {0};
  char wanted[80];
  snprintf(wanted, sizeof wanted, "probe, PTX line %d, block (2,0,0), thread (3,5,0)",
           BODY_LINE + 2);
  FAILS(driver->LaunchKernel(function, 4, 1, 1, 8, 8, 1, 0, NULL, (void *[]){arguments}, NULL),
        LAUNCH_FAILED, wanted);
}

// The first block to run is the one that the failure names.
Test(faults, blocks_run_in_a_shuffled_order) {
  nf_cu_function function = kernel_of("trap;");
  char first[512];
  FAILS(launch_on(NULL, function, 1000, 1, 0), LAUNCH_FAILED, "trap");
  snprintf(first, sizeof first, "%s", standin->failure());
  FAILS(launch_on(NULL, function, 1000, 1, 0), LAUNCH_FAILED, "trap");
  cr_expect_str_neq(first, standin->failure());
}

Test(faults, every_block_runs_once) {
  nf_cu_function function = kernel_of(
      "mov.u32 %r0, %ctaid.z; mad.lo.u32 %r0, %r0, %nctaid.y, %ctaid.y;"
      "mad.lo.u32 %r0, %r0, %nctaid.x, %b; mad.wide.u32 %to, %r0, 4, %out; st.u32 [%to], %r0;");
  nf_cu_pointer arguments[] = {input, output};
  SUCCEEDS(driver->LaunchKernel(function, 7, 5, 3, 1, 1, 1, 0, NULL, (void *[]){arguments}, NULL));
  for (uint32_t i = 0; i < 105; i++) cr_expect_eq(output_word(i), i);
  cr_expect_eq(output_word(105), UINT32_MAX);
}

Test(faults, what_is_unknown_fails_to_load) {
  static const char *const cases[][2] = {
      {"atom.global.add.u32 %r0, [%out], 1;",
       "line 7: unknown instruction or modifier in 'atom.global"},
      {"add.cc.u32 %r0, %t, %t;", "'add.cc.u32'"},
      {"add.f16 %h0, %h0, %h0;", "'add.f16'"},
      {"cvt.u32 %r0, %t;", "'cvt.u32'"},
      {"ld.local.u32 %r0, [%in];", "'ld.local.u32'"},
      {".local .b32 spill;", "'.local'"},
      {"mov.u32 %r0, %clock;", "'%clock'"},
      {"mov.u32 %r8, 0;", "'%r8'"},
      {"{ .reg .b32 inner; } mov.u32 inner, 0;", "'inner'"},
      {"bra nowhere;", "'nowhere'"},
      {"ld.global.v4.u32 {%r0, %r1}, [%in];", "4 elements"},
      {"bar.sync 0, 64;", "expected ';'"},
      {".shared .b8 large[49000]; st.shared.u8 [large], 0;", "48 KB"},
      {"{", "ends too soon"},
  };
  nf_cu_function function;
  for (size_t i = 0; i < COUNT(cases); i++)
    FAILS(try_kernel("", cases[i][0], &function), INVALID_PTX, cases[i][1]);
}
