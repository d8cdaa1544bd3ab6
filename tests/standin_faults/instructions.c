// Each family of instructions, against values worked out from the PTX ISA's definitions.
#include <fenv.h>
#include <math.h>
#include <stdio.h>

#include "fixture.h"

TestSuite(instructions, .init = open_standin);

typedef struct {
  const char *text;
  uint64_t value;
} known;

// The result is in register 0 of the family that the last instruction writes.
static uint64_t evaluate(const char *text) {
  const char *last = strrchr(text, ';');
  char family = strchr(last ? last : text, '%')[1], body[1024];
  const char *store = family == 'd'   ? "st.b64 [%out], %d0;"
                      : family == 'h' ? "st.b16 [%out], %h0;"
                      : family == 'p' ? "selp.b32 %r0, 1, 0, %p0; st.b32 [%out], %r0;"
                                      : "st.b32 [%out], %r0;";
  snprintf(body, sizeof body, "st.b64 [%%out], 0; %s; %s", text, store);
  SUCCEEDS(run_body(body, 1, 1));
  return (uint64_t)output_word(1) << 32 | output_word(0);
}

static void check_values(const known *cases, size_t count) {
  for (const known *c = cases; c < cases + count; c++) {
    unsigned long long value = evaluate(c->text);
    cr_expect_eq(value, c->value, "%s gave %llx", c->text, value);
  }
}

Test(instructions, integer_arithmetic) {
  static const known cases[] = {
      {"add.s16 %h0, 0x7fff, 2", 0x8001},
      {"sub.s64 %d0, 1, 2", UINT64_MAX},
      {"add.u32 %r1, 0xffffffff, 3; cvt.u64.u32 %d0, %r1", 2},
      {"mul.lo.s32 %r0, 0x10001, 0x10001", 0x20001},
      {"mul.hi.u32 %r0, -1, -1", 0xfffffffe},
      {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
      {"mul.hi.u16 %h0, 0x8000, 6", 3},
      {"mul.hi.u64 %d0, -1, 5", 4},
      {"mul.hi.s64 %d0, -4, -0x4000000000000000", 1},
      {"mul.wide.s32 %d0, -2, 3", (uint64_t)-6},
      {"mul.wide.u16 %r0, 0xffff, 2", 0x1fffe},
      {"mad.lo.s32 %r0, 3, 4, -5", 7},
      {"mad.hi.u32 %r0, 0x80000000, 4, 5", 7},
      {"mad.wide.u32 %d0, -1, 2, 0x100000000", 0x2fffffffe},
      {"div.s32 %r0, -7, 2", (uint32_t)-3},
      {"div.u32 %r0, -7, 2", 0x7ffffffc},
      {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000},
      {"rem.s32 %r0, -7, 2", UINT32_MAX},
      {"rem.u64 %d0, -1, 10", 5},
      {"abs.s32 %r0, -5", 5},
      {"neg.s16 %h0, 1", 0xffff},
      {"min.s32 %r0, -1, 1", UINT32_MAX},
      {"min.u32 %r0, -1, 1", 1},
      {"max.s64 %d0, -1, 1", 1},
  };
  check_values(cases, COUNT(cases));
}

Test(instructions, bits) {
  static const known cases[] = {
      {"and.b32 %r0, 12, 10", 8},
      {"or.b32 %r0, 12, 10", 14},
      {"xor.b32 %r0, 12, 10", 6},
      {"not.b16 %h0, 1", 0xfffe},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a},
      {"shl.b32 %r0, 1, 32", 0},
      {"shl.b64 %d0, 1, 40", 0x10000000000},
      {"shr.u32 %r0, 0x80000000, 31", 1},
      {"shr.s32 %r0, 0x80000000, 100", UINT32_MAX},
      {"shr.s16 %h0, 0x8000, 4", 0xf800},
      {"shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 36", 0xabcdef01},
      {"shf.r.wrap.b32 %r0, 0x12345678, 0x9abcdef1, 36", 0x11234567},
      {"shf.l.clamp.b32 %r0, 1, 2, 36", 1},
      {"shf.r.clamp.b32 %r0, 1, 2, 36", 2},
      {"bfe.u32 %r0, 0xabcd, 4, 8", 0xbc},
      {"bfe.s32 %r0, 0xabcd, 4, 8", 0xffffffbc},
      {"bfe.s32 %r0, 0x80000000, 28, 8", 0xfffffff8},
      {"bfe.s32 %r0, -1, 4, 0", 0},
      {"bfi.b32 %r0, 0xfab, 0x11111111, 8, 8", 0x1111ab11},
      {"bfi.b64 %d0, 0xab, 1, 60, 8", 0xb000000000000001},
      {"prmt.b32 %r0, 0x33221100, 0xf7665544, 0xf250U", 0xff225500},
      {"popc.b32 %r0, -1", 32},
      {"bfind.u64 %r0, 257", 8},
      {"bfind.shiftamt.u32 %r0, 257", 23},
      {"bfind.shiftamt.u32 %r0, 0", UINT32_MAX},
      {"brev.b32 %r0, 6", 0x60000000},
      {"clz.b32 %r0, 0", 32},
      {"clz.b64 %r0, 256", 55},
  };
  check_values(cases, COUNT(cases));
}

Test(instructions, floating_point) {
  static const known cases[] = {
      {"add.f32 %r0, 1.0, 0f33800000", 0x3f800000},
      {"add.rp.f32 %r0, 1.0, 1e-30", 0x3f800001},
      {"sub.rz.f32 %r0, 1.0, 1e-30", 0x3f7fffff},
      {"sub.rm.f32 %r0, 1.0, 1.0", 0x80000000},
      {"sub.f32 %r0, 0f7F800000, 0f7F800000", 0x7fffffff},
      {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
      {"mul.ftz.f32 %r0, 0f00800000, -0.5", 0x80000000},
      {"mul.ftz.f32 %r0, 0f00400000, 4.0", 0},
      {"add.sat.f32 %r0, 1.0, 1.0", 0x3f800000},
      {"mul.sat.f32 %r0, 0f7FC00000, 1.0", 0},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F7FFFFE, -1.0", 0xa8800000},
      {"fma.rm.f32 %r0, 1e-20, -1e-20, 1.0", 0x3f7fffff},
      {"fma.rn.f64 %d0, 0d3FF0000000000001, 0d3FEFFFFFFFFFFFFE, -1.0", 0xb970000000000000},
      {"div.rn.f32 %r0, 1.0, 3.0", 0x3eaaaaab},
      {"div.rz.f32 %r0, 1.0, 3.0", 0x3eaaaaaa},
      {"rcp.rn.f64 %d0, 3.0", 0x3fd5555555555555},
      {"sqrt.rn.f32 %r0, 2.0", 0x3fb504f3},
      {"rsqrt.approx.f64 %d0, 4.0", 0x3fe0000000000000},
      {"abs.f32 %r0, -2.0", 0x40000000},
      {"neg.f32 %r0, 0.0", 0x80000000},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"min.f32 %r0, 0f7FC00000, 2.0", 0x40000000},
      {"max.f32 %r0, 2.0, 0f7FC00000", 0x40000000},
      {"max.f32 %r0, 1.0, 2.0", 0x40000000},
      {"min.f32 %r0, 0.0, -0.0", 0x80000000},
      {"max.f32 %r0, -0.0, 0.0", 0},
      {"min.NaN.f32 %r0, 2.0, 0f7FC00000", 0x7fffffff},
      {"max.NaN.f32 %r0, 0f7FC00000, 2.0", 0x7fffffff},
      {"rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5555500000000},
      {"ex2.approx.f32 %r0, 1.0", 0x40000000},
      {"ex2.approx.f32 %r0, 0fFF800000", 0},
      {"ex2.approx.ftz.f32 %r0, -130.0", 0},
      {"lg2.approx.f32 %r0, 0.0", 0xff800000},
      {"rsqrt.approx.f32 %r0, -1.0", 0x7fffffff},
      {"tanh.approx.f32 %r0, 0fFF800000", 0xbf800000},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
  };
  check_values(cases, COUNT(cases));
}

Test(instructions, the_callers_rounding_mode_is_ignored_and_kept) {
  nf_cu_function function = kernel_of("add.f32 %r0, 0f3F800000, 0f30000000; st.b32 [%out], %r0;");
  fesetround(FE_UPWARD);
  SUCCEEDS(launch_on(NULL, function, 1, 1, 0));
  cr_expect_eq(fegetround(), FE_UPWARD);
  cr_expect_eq(output_word(0), 0x3f800000);
}

// The outcomes are for a first operand that is below, equal to, above and unordered with 1.
Test(instructions, comparisons) {
  static const char *const floats[][2] = {
      {"eq", "0100"},  {"ne", "1010"},  {"lt", "1000"},  {"le", "1100"},  {"gt", "0010"},
      {"ge", "0110"},  {"equ", "0101"}, {"neu", "1011"}, {"ltu", "1001"}, {"leu", "1101"},
      {"gtu", "0011"}, {"geu", "0111"}, {"num", "1110"}, {"nan", "0001"}};
  static const char *const firsts[] = {"-1", "1", "2", "0f7FC00000"};
  for (size_t i = 0; i < COUNT(floats); i++) {
    for (size_t j = 0; j < COUNT(firsts); j++) {
      char text[64];
      known one = {text, floats[i][1][j] == '1'};
      snprintf(text, sizeof text, "setp.%s.f32 %%p0, %s, 1", floats[i][0], firsts[j]);
      check_values(&one, 1);
      snprintf(text, sizeof text, "setp.%s.s32 %%p0, %s, 1", floats[i][0], firsts[j]);
      if (i < 6 && j < 3) check_values(&one, 1);
    }
  }
}

Test(instructions, predicates) {
  static const known cases[] = {
      {"setp.lt.u32 %p0, -1, 1", 0},
      {"setp.eq.b16 %p0, 0x10001, 1", 1},
      {"mov.pred %p1, -1; not.pred %p0, %p1", 0},
      {"mov.pred %p1, 0; not.pred %p1, %p1; xor.pred %p0, %p1, 0", 1},
      {"mov.pred %p1, 0; selp.f32 %r0, 1.0, 0f7FC00001, %p1", 0x7fc00001},
      {"mov.pred %p1, 0; mov.b32 %r1, 1; @%p1 mov.b32 %r1, 2; @!%p1 add.u32 %r1, %r1, 4; mov.b32 "
       "%r0, %r1",
       5},
  };
  check_values(cases, COUNT(cases));
}

Test(instructions, conversions) {
  static const known cases[] = {
      {"cvt.s64.s32 %d0, -2", (uint64_t)-2},
      {"cvt.u64.u16 %d0, -2", 0xfffe},
      {"cvt.s32.s8 %r0, 0x180", 0xffffff80},
      {"cvt.u8.u32 %h0, 0x1234", 0x34},
      {"cvt.rn.f32.s32 %r0, -3", 0xc0400000},
      {"cvt.rz.f32.u32 %r0, -1", 0x4f7fffff},
      {"cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f000001},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rzi.s32.f32 %r0, -2.9", (uint32_t)-2},
      {"cvt.rmi.s32.f32 %r0, -2.1", (uint32_t)-3},
      {"cvt.rpi.u32.f32 %r0, 2.1", 3},
      {"cvt.rzi.s32.f32 %r0, 3e9", INT32_MAX},
      {"cvt.rzi.s32.f32 %r0, -3e9", 0x80000000},
      {"cvt.rzi.u32.f32 %r0, -3.0", 0},
      {"cvt.rzi.u64.f64 %d0, 1e30", UINT64_MAX},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 %d0, 0f7FC00000", 0x8000000000000000},
      {"cvt.rni.f32.f32 %r0, 3.5", 0x40800000},
      {"cvt.rmi.f32.f32 %r0, -0.5", 0xbf800000},
      {"cvt.sat.f32.f32 %r0, -0.5", 0},
      {"cvt.f64.f32 %d0, 0f3F800001", 0x3ff0000020000000},
      {"cvt.rn.f32.f64 %r0, 0d3FF0000010000001", 0x3f800001},
      {"cvt.rn.f16.f32 %h0, 0f3F801000", 0x3c00},
      {"cvt.rn.f16.f32 %h0, 0f3F803000", 0x3c02},
      {"cvt.rn.f16.f32 %h0, 65519.0", 0x7bff},
      {"cvt.rn.f16.f32 %h0, -65520.0", 0xfc00},
      {"cvt.rz.f16.f32 %h0, 1e30", 0x7bff},
      {"cvt.rn.f16.f32 %h0, 0f33000000", 0},
      {"cvt.rn.f16.f32 %h0, 0fB3000001", 0x8001},
      {"cvt.rn.f16.f32 %h0, 0fFFC00000", 0x7fff},
      {"cvt.rn.bf16.f32 %h0, 0f3F818000", 0x3f82},
      {"cvt.rn.bf16.f32 %h0, 0f7F7FFFFF", 0x7f80},
      {"cvt.rz.bf16.f32 %h0, 0fBF81FFFF", 0xbf81},
      {"cvt.rn.bf16.f32 %h0, 0f00018000", 2},
      {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1", 0xb3800000},
      {"mov.b16 %h1, 0x7c00; cvt.f32.f16 %r0, %h1", 0x7f800000},
      {"mov.b16 %h1, 0xc049; cvt.f32.bf16 %r0, %h1", 0xc0490000},
      {"cvt.rn.f16x2.f32 %r0, 1.0, -2.0", 0x3c00c000},
      {"cvt.rn.bf16x2.f32 %r0, 1.0, -2.0", 0x3f80c000},
  };
  check_values(cases, COUNT(cases));
}

Test(instructions, movement) {
  static const known cases[] = {
      {"mov.b16 %h1, -1; mov.b16 %h2, 2; mov.b32 %r0, {%h1, %h2}", 0x2ffff},
      {"mov.b64 {_, %r0}, 0x1122334455667788", 0x11223344},
      {"mov.b64 {%h1, %h2, %h3, %h4}, 0x1122334455667788; mov.b16 %h0, %h3", 0x3344},
      {"mov.b32 %r1, 1; { .reg.b32 %r1; mov.b32 %r1, 2; } /* ; */ mov.b32 %r0, %r1", 1},
      {"{ bra on; trap; on: } { bra on; trap; on: } mov.b32 %r0, WARP_SZ", 32},
      {"ld.global.s8 %r0, [%in+512]", 0xffffff80},
      {"ld.global.nc.L1::no_allocate.L2::128B.u8 %r0, [%in+512]", 0x80},
      {"ld.v4.u32 {%r1, %r2, %r3, %r4}, [%in+16]; mov.b64 %d0, {%r2, %r4}", 0x700000005},
      {"createpolicy.fractional.L2::evict_last.b64 %d1, 1.0; ld.global.L2::cache_hint.u32 %r0, "
       "[%in+8], %d1",
       2},
      {"st.shared.v2.u16 [tile+4], {1, 2}; cvta.shared.u64 %d1, tile; ld.u32 %r0, [%d1+4]",
       0x20001},
      {"st.shared.u32 [tile], 9; mov.u32 %r1, tile; sub.u32 %r1, %r1, 4096; ld.shared.u32 %r0, "
       "[%r1+4096]",
       9},
      {"cvta.shared.u64 %d1, tile; st.u32 [%d1], 9; cvta.to.shared.u64 %d1, %d1; ld.shared.u32 "
       "%r0, [%d1]",
       9},
  };
  check_values(cases, COUNT(cases));
}

// ---- Approximations

static double reciprocal(double x) { return 1 / x; }
static double three_over(double x) { return 3 / x; }
static double reciprocal_root(double x) { return 1 / sqrt(x); }

typedef struct {
  const char *text;
  double (*exact)(double);
  enum { ULPS, RELATIVE, ABSOLUTE } measure;
  double bound;
} approximation;

static double error_of(const approximation *a, double x, uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  double exact = a->exact(x);
  if (a->measure == ULPS)
    return ldexp((double)value - (float)exact, 23 - ilogb(fmin(value, exact)));
  return (value - exact) / (a->measure == RELATIVE ? exact : 1);
}

// For 1024 inputs between 1 and 2.
Test(instructions, approximations_reach_their_bounds_on_both_sides) {
  const approximation cases[] = {
      {"rcp.approx.f32 %f0,", reciprocal, ULPS, 1},
      {"div.approx.f32 %f0, 3.0,", three_over, ULPS, 2},
      {"div.full.f32 %f0, 3.0,", three_over, ULPS, 2},
      {"ex2.approx.ftz.f32 %f0,", exp2, ULPS, 2},
      {"sqrt.approx.f32 %f0,", sqrt, RELATIVE, 0x1p-23},
      {"rsqrt.approx.f32 %f0,", reciprocal_root, RELATIVE, exp2(-22.9)},
      {"tanh.approx.f32 %f0,", tanh, RELATIVE, 0x1p-11},
      {"lg2.approx.f32 %f0,", log2, ABSOLUTE, 0x1p-22},
      {"sin.approx.f32 %f0,", sin, ABSOLUTE, exp2(-20.5)},
      {"cos.approx.f32 %f0,", cos, ABSOLUTE, exp2(-20.5)},
  };
  for (const approximation *a = cases; a < cases + COUNT(cases); a++) {
    char body[256];
    snprintf(body, sizeof body,
             "mad.lo.u32 %%r0, %%t, 8192, 0x3f801000; %s %%r0; st.f32 [%%to], %%f0;", a->text);
    SUCCEEDS(run_body(body, 1, 1024));
    double lowest = 0, highest = 0;
    for (size_t i = 0; i < 1024; i++) {
      double error = error_of(a, 1 + ((double)i + 0.5) / 1024, output_word(i)) / a->bound;
      lowest = fmin(lowest, error);
      highest = fmax(highest, error);
    }
    cr_expect(lowest >= -1 && lowest < -0.9 && highest > 0.9 && highest <= 1, "%s %g to %g",
              a->text, lowest, highest);
  }
}

// ---- Warps and blocks

Test(instructions, collectives) {
  static const struct {
    const char *text;
    uint32_t thread, value;
  } cases[] = {
      {"shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", 35, 38},
      {"shfl.sync.up.b32 %r0, %t, 2, 0, -1;", 7, 5},
      {"shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1;", 9, 9},
      {"shfl.sync.down.b32 %r0, %t, 2, 0x181f, -1;", 13, 15},
      {"shfl.sync.down.b32 %r0, %t, 2, 0x181f, -1;", 14, 14},
      {"shfl.sync.idx.b32 %r0, %t, 11, 0x181f, -1;", 20, 19},
      {"mov.u32 %r0, %t; shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;", 1, 0},
      {"shfl.sync.down.b32 %r1|%p1, %t, 1, 31, -1; selp.b32 %r0, 1, 0, %p1;", 30, 1},
      {"shfl.sync.down.b32 %r1|%p1, %t, 1, 31, -1; selp.b32 %r0, 1, 0, %p1;", 31, 0},
      {"vote.sync.ballot.b32 %r0, %p0, -1;", 32, 0xff},
      {"vote.sync.ballot.b32 %r0, !%p0, -1;", 32, 0xffffff00},
      {"vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", 0, 1},
      {"vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", 32, 0},
      {"vote.sync.any.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", 63, 1},
      {"vote.sync.any.pred %p1, !%p0, -1; selp.b32 %r0, 1, 0, %p1;", 0, 0},
      {"vote.sync.uni.pred %p1, !%p0, -1; selp.b32 %r0, 1, 0, %p1;", 0, 1},
      {"vote.sync.uni.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", 32, 0},
      {"bar.red.popc.u32 %r0, 0, %p0;", 63, 40},
      {"bar.red.or.pred %p1, 0, !%p0; selp.b32 %r0, 1, 0, %p1;", 0, 1},
      {"bar.red.or.pred %p1, 0, 0; selp.b32 %r0, 1, 0, %p1;", 0, 0},
      {"barrier.red.and.pred %p1, 0, %p0; selp.b32 %r0, 1, 0, %p1;", 0, 0},
      {"barrier.red.and.pred %p1, 0, 1; selp.b32 %r0, 1, 0, %p1;", 0, 1},
      {"st.shared.u32 [%slot], %t; barrier.sync 0; ld.shared.u32 %r0, [tile+252];", 0, 63},
      {"@!%p0 bra join; activemask.b32 %r0; join:", 32, 0xff},
      // Lanes meet again after a path that was moved to the end, and after a loop.
      {"@%p0 bra cold; join: activemask.b32 %r0; bra end; cold: bra join; end:", 63, UINT32_MAX},
      {"mov.u32 %r1, 0; more: setp.ge.u32 %p1, %r1, %t; @%p1 bra end; add.u32 %r1, %r1, 1; bra "
       "more;"
       "end: activemask.b32 %r0; xor.b32 %r0, %r0, %r1;",
       9, ~9u},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    char body[512];
    snprintf(body, sizeof body, "setp.lt.u32 %%p0, %%t, 40; %s st.u32 [%%to], %%r0;",
             cases[i].text);
    SUCCEEDS(run_body(body, 1, 64));
    uint32_t value = output_word(cases[i].thread);
    cr_expect_eq(value, cases[i].value, "%s gave %x", cases[i].text, value);
  }
}
