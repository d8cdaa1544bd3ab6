// What a spec cannot reach, and the limits on what it may spend.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "generator/spec/import_c.h"
#include "generator/spec/spec.h"
#include "spec_support.h"

// A limit that does not hold shows as a hang.
static void set_alarm(void) { alarm(300); }

TestSuite(spec_sandbox, .init = set_alarm);

#define STOPS(name, text, line, cause) REFUSES(spec_sandbox, name, text, line, cause)

Test(spec_sandbox, withholds_the_outside_and_the_unrepeatable) {
  static const char *const names[] = {
      "io",           "os",           "package",     "require",   "dofile",         "loadfile",
      "load",         "debug",        "print",       "pcall",     "xpcall",         "coroutine",
      "setmetatable", "getmetatable", "rawget",      "next",      "collectgarbage", "math.random",
      "string.dump",  "string.find",  "string.gsub", "table.move"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    spec_expect_refusal(spec_repeated("\nlocal _ = ", names[i], 1, ""), 2,
                        spec_repeated("'", names[i], 1, "' is not available in a spec"));
}

STOPS(string_methods, "\nlocal _ = ('a'):find('a')", 2, "'string.find' is not available")
STOPS(real_globals, "\nlocal _ = _G", 2, "unknown name '_G'")
STOPS(embedded_files, "\nembedded 'check.lua'", 2, "unknown name 'embedded'")
STOPS(address, "\nstring.format('%p', {})", 2, "'%p' is not available")
STOPS(pairs_of_a_number, "\npairs(3)", 2, "'pairs' needs a table, not 3")
STOPS(pairs_by_address, "\npairs { [{}] = 1 }", 2, "keys must be numbers or strings, not a table")

Test(spec_sandbox, a_spec_cannot_change_the_language) {
  spec_expect_refusal("string.sub, string.find, math.min = nil\nkernel 'a b' {}", 2,
                      "is not a valid");
}

// ---- Time and memory. Whether instructions or time run out first depends on the machine.

#define ENDLESS "does a loop never end?"

STOPS(endless_loop, "\nwhile true do end", 2, ENDLESS)
STOPS(endless_tail_calls, "\nlocal function f() return f() end f()", 2, ENDLESS)
STOPS(endless_step, STEP("while true do x = x * 1 end"), 3, ENDLESS)
STOPS(long_loop, "\nfor i = 1, 21e6 do end", 2, ENDLESS)
STOPS(slow_library_calls, "\nwhile true do table.unpack({}, 1, 500000) end", 2,
      "ran longer than 1500 ms")
STOPS(slow_instructions, "local a, b = ('\\0'):rep(65000), ('\\0'):rep(65001)\nwhile a < b do end",
      2, "ran longer than 1500 ms")
STOPS(many_strings, "local t = {}\nfor i = 1, 1e9 do t[i] = ('a'):rep(60000) end", 2,
      "more than 32 MB")
STOPS(endless_recursion, "\nlocal function f() return 1 + f() end f()", 2, "more than 32 MB")
STOPS(huge_string, "\nlocal s = ('a'):rep(1e9)", 2, "more than 32 MB")
STOPS(growing_string, "local s = 'a'\nwhile true do s = s .. s end", 2,
      "a string may hold at most 64 KB")
STOPS(sparse_list, "local t = {} for i = 40, 0, -1 do t[1 << i] = 1 end\ntable.insert(t, 1, 0)", 2,
      "a list may hold at most")

Test(spec_sandbox, repeating_nothing_takes_no_time) {
  spec_kernel("kernel('k' .. (''):rep(1e18)) {}");
}

Test(spec_sandbox, slow_to_parse) {
  spec_expect_refusal(spec_repeated("local x x = ", "x or ", 200000, "1"), 1,
                      "longer than 1500 ms to parse");
}

// ---- Sizes

Test(spec_sandbox, large_file) {
  spec_expect_refusal(spec_repeated("", " ", NF_MAX_SPEC_BYTES + 1, ""), 1,
                      "at most 1048576 bytes");
}

Test(spec_sandbox, many_steps) {
  spec_kernel(spec_repeated("kernel 'k' {", "sin,", 100, "}"));
  spec_expect_refusal(spec_repeated("kernel 'k' {", "sin,", 101, "}"), 1, "at most 100 steps");
}

STOPS(huge_graph, STEP("for i = 1, 1e9 do x = sin(x) end"), 3, "its graph has more than 500 values")
STOPS(many_kernels, "\nfor i = 1, 1e9 do kernel('k' .. i) {} end", 2, "at most 1000 kernels")
STOPS(many_tensors, STEP("for i = 1, 64 do x = x + input('a' .. i) end"), 3, "at most 64 tensors")
STOPS(many_gradients,
      "\nkernel 'k' { backward = true, function(x) for i = 1, 31 do x = x + input('a' .. i) end "
      "return x end }",
      2, "gradients included")
STOPS(many_c_arguments, STEP("c_function('f.c', 'f')(x, ('a'):rep(16):byte(1, -1))"), 3,
      "16 values at most")

Test(spec_sandbox, the_largest_graph_has_a_gradient) {
  const char *source = spec_source(KERNEL("backward = true, layer_norm, function(x) for i = 1, 245 "
                                          "do x = x ^ sin(x) end return x end"));
  cr_assert(strstr(source, "k_backward_scalar"));
}

// ---- c_function

static char folder[] = "/tmp/normforge-spec-XXXXXX";

static void write_c_file(const char *text) {
  char advice[512];
  if (!nf_libclang_describe(advice, sizeof advice)) cr_skip_test("%s", advice);
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  FILE *file = fopen("f.c", "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void remove_c_file(void) {
  if (chdir(folder) == 0 && unlink("f.c") == 0) rmdir(folder);
}

TestSuite(spec_c, .init = set_alarm, .fini = remove_c_file);

// A parse for each use would pass the limit on time many times over.
Test(spec_c, parses_a_file_once) {
  write_c_file("#include <math.h>\n"
               "float f(float x) { return -x; }\nfloat g(float x) { return x; }");
  spec_kernel(
      STEP("for i = 1, 1000 do x = c_function('f.c', i % 2 == 0 and 'f' or 'g')(x) end return x"));
}

Test(spec_c, other_functions_may_hold_anything) {
  write_c_file("void g(float *p) { while (*p) p++; }\nfloat f(float x) { return -x; }");
  spec_kernel(KERNEL("c_function('f.c', 'f')"));
}

Test(spec_c, names_both_places) {
  write_c_file("float f(float x) {\n  while (x > 1) x /= 2;\n  return x;\n}");
  spec_expect_refusal(KERNEL("c_function('f.c', 'f')"), 2, "f.c:2:3: loops are not supported");
}

// Either the spec's clock or clang's runs out first; without them the path would grow too long.
Test(spec_c, endless_parses) {
  write_c_file("#include <math.h>\nfloat f(float x) { return x; }");
  const char *failure =
      spec_failure(STEP("for i = 1, 1e9 do c_function(('./'):rep(i) .. 'f.c', 'f')(x) end"));
  cr_assert(strstr(failure, "ran out of time") || strstr(failure, ENDLESS), "%s", failure);
}

Test(spec_c, endless_expansion) {
  write_c_file("#define TEN(a) a a a a a a a a a a\n#define MANY(a) TEN(TEN(TEN(TEN(a))))\n#define "
               "A MANY(;)\n#define B MANY(A)\nMANY(B)\n");
  spec_expect_refusal(KERNEL("c_function('f.c', 'f')"), 2, "ran out of time or memory");
}

Test(spec_c, endless_uses) {
  write_c_file(spec_repeated("float f(float x) {", ";", 20000, "return x; }"));
  spec_expect_refusal(STEP("while true do c_function('f.c', 'f')(x) end"), 3,
                      "more than 2000000 steps in all");
}
