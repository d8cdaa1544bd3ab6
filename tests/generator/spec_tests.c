// Lua's own tests: refused on a traced value wherever they stand, and unchanged on any other.
#include "spec_support.h"

#define TESTED "cannot test a traced value"
#define COMPARED "cannot compare traced values"

static void expect_refusals(const char *const *bodies, const char *cause) {
  for (; *bodies; bodies++) {
    const char *text =
        spec_repeated("kernel 'k' {\nfunction(x) local c = gt(x, 0) local used = where(c, 1, 2)\n",
                      *bodies, 1, "\nend }");
    cr_expect(strstr(spec_failure(text), cause), "%s", *bodies);
    spec_expect_refusal(text, 3, cause);
  }
}

Test(spec_tests, truth) {
  expect_refusals((const char *[]){"if gt(x, 0) & lt(x, 2) then return x end return 0",
                                   "return (gt(x, 0) & lt(x, 2)) and x or 0",
                                   "return where(not (gt(x, 0) & lt(x, 2)), 1, 0)",
                                   "return where(gt(x, 0) or lt(x, -1), 1, 0)",
                                   "return where(c and lt(x, 1), 1, 0)",
                                   "return where(true and c or lt(x, -1), 1, 0)",
                                   "if c then return used end",
                                   "if false then elseif c then end",
                                   "if scalar('flag', 0) then return x end",
                                   "if true and x then end",
                                   "if nil or x then end",
                                   "if true and x or false then end",
                                   "while x do break end",
                                   "repeat until x",
                                   "repeat local v = x until false or v return x",
                                   "return x / (x or 1)",
                                   "return not x ^ 2",
                                   "return not not -x",
                                   "local t = { a = { not x } }",
                                   "local v <const> = x and 1",
                                   ";(function() return c and 1 end)()",
                                   "assert(c)",
                                   "table.sort({ x, -x }, lt)",
                                   NULL},
                  TESTED);
}

Test(spec_tests, equality) {
  expect_refusals(
      (const char *[]){"return where(x == 0, 1, sin(x) / x)",
                       "if scalar('flag', 0) == 0 then return x end", "return where(0 ~= x, 1, 0)",
                       "return where(x==x,1,0)", "return where(c == true, 1, 0)",
                       "return where(1 < 2 == c, 1, 0)", "return where(x == 0 | x == 1, 1, 0)",
                       "return x * 2 == 1e+5", "return x --[[ a ]] == --[==[ ]] ]==] 0.", NULL},
      COMPARED);
}

Test(spec_tests, keys_and_conversions) {
  expect_refusals((const char *[]){"return ({ [0] = 1 })[x] or 0", "local t = { [x] = 1 }",
                                   "local t = {} t[x] = 1", NULL},
                  "cannot be a table's key");
  expect_refusals((const char *[]){"return tonumber(x) or 0", "return math.tointeger(x) or 0",
                                   "return math.type(x) and 1 or 0", NULL},
                  "needs a plain number");
}

REFUSES(spec_tests, the_line_of_a_long_condition,
        STEP("return where(true and\n-- or\nx\nand 1, 1, 0)"), 5, TESTED)

Test(spec_tests, asking_for_a_value_and_choosing_one_mean_what_they_say) {
  const char *wanted = spec_source(STEP("return x + input 'a'"));
  static const char *const bodies[] = {
      "local a = input 'a' if a ~= nil then return x + a end",
      "local a = input 'a' if a == 'none' or a == relu then return x end return x + a",
      "return x + (1 < 2 and input 'a' or 0)", "return x + (1 > 2 and 0 or input 'a')",
      "return x + (nil or input 'a')"};
  for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
    cr_expect_str_eq(
        spec_source(spec_repeated("kernel 'k' {\nfunction(x)\n", bodies[i], 1, " end }")), wanted,
        "%s", bodies[i]);
}

Test(spec_tests, plain_values_behave_as_in_lua) {
  spec_kernel(
      "local function same(a, b) if a ~= b then error(tostring(a), 0) end end\n"
      "local function two() return 1, 2 end\n"
      "local function none() end\n"
      "same(nil and error 'ran', nil) same(1 or error 'ran', 1) same(false or nil, nil)\n"
      "same(1 and false or 3, 3) same(not 1 == 2, false) same(not nil ~= true, false)\n"
      "same(1 == 1 == true, true) same(2 < 1 == false, true) same(1 == 1.0, true)\n"
      "same(1 + 1 == 2 and 'a' .. 'b' == 'ab', true) same(-2 ^ 2 == -4, true)\n"
      "same(two() == 1, true) same(1 == two(), true) same(nil == none(), true)\n"
      "same(select('#', true and two()), 1) same(select('#', (none())), 1)\n"
      "same(#'a == b and not c', 16) same(#[==[]] or ]==], 6) same('\\'or' == \"'or\", true)\n"
      "same(0x1p-1==.5 and 1e+1==10. and(1)or(2), 1) same(3 ~ 1 ~= 2, false)\n"
      "local t = { [1] = 'a', 'b' == 'b'; n = { [2] = 5 }, ['or'] = function(...) "
      "return ... or 7 end }\n"
      "same(t.n[1 + 1], 5) same(t['or'](), 7) same(t[ [[n]] ][2], 5)\n"
      "function t.n:get(k) return self[k] or k end same(t.n:get 'z', 'z')\n"
      "local n <const>, m = 3, 0 while m ~= n do m = m + 1 end repeat m = m - 1 until m == 0\n"
      "for i = 1, n == 3 and 2 or 9 do if i == 1 then goto next elseif not i then else "
      "m = m + i end ::next:: end same(m, 2)\n"
      "local v = m == 2\n(same)(v, true)\n"
      "repeat until not not 1 (same)(1, 1) if (m) then (same)(2, 2) end\n"
      "local w = m == nil;(same)(w, false) same(select('#', ...), 0)\n"
      "kernel 'k' {} -- ends in a comment");
}

Test(spec_tests, a_long_chain_is_refused_quickly) {
  spec_expect_refusal(spec_repeated("local _ = 1", "==1", 300000, ""), 1, "nested too deeply");
}

Test(spec_tests, a_first_line_for_the_shell) {
  cr_expect_str_eq(spec_source("#!/usr/bin/env normforge\r\n" KERNEL("relu")),
                   spec_source(KERNEL("relu")));
  spec_expect_refusal("\xef\xbb\xbf#!/usr/bin/env lua\noops()", 2, "unknown name 'oops'");
}
