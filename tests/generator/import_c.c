// c_function: imported graphs against the same C compiled normally, and each diagnostic.
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "generator/spec/import_c.h"
#include "generator/spec/import_c/libclang.h"

#include "c_functions/accepted.c" // NOLINT(bugprone-suspicious-include): it is the oracle

#define ACCEPTED_PATH NF_SOURCE_DIR "/tests/generator/c_functions/accepted.c"
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { MAX_NODES = 4096 };

// Criterion gives each test a process, and so its own copy of these.
static char folder[] = "/tmp/normforge-import-c-XXXXXX";
static struct {
  nf_arena *arena;
  const char *path, *name;
  int arg_count;
  nf_graph *graph;
  nf_node *result;
} job;

static void set_up(void) {
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  job.arena = nf_arena_new();
}

static void tear_down(void) {
  static const char *const files[] = {"f.c", "-f.c", "other.h", "secret"};
  for (size_t i = 0; i < COUNT(files); i++) unlink(files[i]);
  rmdir(folder);
  nf_arena_free(job.arena);
}

TestSuite(import_c, .init = set_up, .fini = tear_down);

static void need_libclang(void) {
  char advice[512];
  if (!nf_libclang_describe(advice, sizeof advice)) cr_skip_test("%s", advice);
}

static void import_job(nf_arena *arena, void *unused) {
  static const nf_slot slots[] = {{.name = "a", .dtype = NF_F32}, {.name = "b", .dtype = NF_F32}};
  (void)unused;
  job.graph = nf_graph_new(arena, MAX_NODES);
  nf_node *args[2];
  for (int i = 0; i < 2; i++) args[i] = nf_load(job.graph, slots, i);
  job.result = nf_import_c(&(nf_c_importer){.milliseconds = 10000}, job.graph, job.path, job.name,
                           args, job.arg_count);
}

// The failure, or "".
static const char *import(const char *path, const char *name, int arg_count) {
  job.path = path;
  job.name = name;
  job.arg_count = arg_count;
  return nf_protect(job.arena, import_job, NULL) ? "" : nf_failure(job.arena);
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static const char *import_text(const char *text) {
  need_libclang();
  write_file("f.c", text);
  return import("f.c", "f", 1);
}

static void expect_text(const char *found, const char *wanted) { cr_expect_str_eq(found, wanted); }

static void expect_part(const char *found, const char *part) {
  cr_expect(strstr(found, part), "\"%s\" lacks \"%s\"", found, part);
}

// ---- What is accepted

// Each node is rounded to f32, as in a kernel.
static float graph_value(float a, float b) {
  static double values[MAX_NODES];
  for (int id = 0; id <= job.result->id; id++) {
    const nf_node *node = job.graph->nodes[id];
    double args[3] = {0};
    for (int i = 0; i < nf_ops[node->op].arity; i++) args[i] = values[node->args[i]->id];
    double value = node->op == NF_CONSTANT ? node->constant
                   : node->op == NF_LOAD   ? (node->slot ? b : a)
                                           : nf_ops[node->op].evaluate(args);
    values[id] = (float)value;
  }
  return (float)values[job.result->id];
}

static bool agree(float found, float wanted, double tolerance) {
  if (isnan(wanted)) return isnan(found);
  if (isinf(wanted)) return found == wanted;
  return fabs((double)found - wanted) <= tolerance * fabs((double)wanted) + FLT_MIN;
}

static void compare_at(float a, float b, float wanted) {
  // The rounding of erfc's argument counts 2 a^2 times in its tail.
  bool tail = strcmp(job.name, "with_erfc") == 0 || strcmp(job.name, "double_gelu") == 0;
  double tolerance = tail && fabsf(a) > 2 && fabsf(a) < 20 ? 2.5e-7 * a * a : 1e-6;
  float found = graph_value(a, b);
  if (!agree(found, wanted, tolerance))
    cr_assert_fail("%s(%a, %a) is %a, not %a", job.name, a, b, found, wanted);
}

static const float special[] = {0,           1e-40f, FLT_MIN, 1e-20f,     1e-5f, 0.1f,
                                0.49999997f, 0.5f,   0.7f,    0.9999999f, 1,     1.0000001f,
                                2.5f,        89,     100,     1000,       8192,  8388609,
                                1e9f,        1e30f,  FLT_MAX, INFINITY,   NAN};

static float special_value(size_t index) {
  return index % 2 ? -special[index / 2] : special[index / 2];
}

static void compare_function(const char *name, float (*oracle)(float)) {
  need_libclang();
  cr_assert_str_empty(import(ACCEPTED_PATH, name, 1));
  for (size_t i = 0; i < 2 * COUNT(special); i++)
    compare_at(special_value(i), 0, oracle(special_value(i)));
  for (int i = -400; i <= 400; i++) {
    float exact = (float)i / 32, inexact = (float)i * 0.0173f;
    compare_at(exact, 0, oracle(exact));
    compare_at(inexact, 0, oracle(inexact));
  }
}

static void compare_pair(const char *name, float (*oracle)(float, float)) {
  need_libclang();
  cr_assert_str_empty(import(ACCEPTED_PATH, name, 2));
  for (size_t i = 0; i < 2 * COUNT(special); i++)
    for (size_t j = 0; j < 2 * COUNT(special); j++)
      compare_at(special_value(i), special_value(j), oracle(special_value(i), special_value(j)));
}

#define TEST_FUNCTION(name)                                                                        \
  Test(import_c, name) { compare_function(#name, name); }
#define TEST_PAIR(name)                                                                            \
  Test(import_c, name) { compare_pair(#name, name); }
ACCEPTED_FUNCTIONS(TEST_FUNCTION)
ACCEPTED_PAIRS(TEST_PAIR)

Test(import_c, log2_is_exact_at_powers_of_two) {
  cr_assert_str_empty(import_text("#include <math.h>\nfloat f(float x) { return log2f(x); }"));
  for (int power = -149; power < 128; power++)
    cr_assert(graph_value(ldexpf(1, power), 0) == (float)power, "at 2^%d", power);
}

Test(import_c, early_returns_nest_like_a_choice) {
  cr_assert_str_empty(
      import_text("float f(float x) {\n"
                  "  if (x < 0) return 1;\n  if (x < 5) return 2;\n  return x;\n}"));
  const nf_node *outer = job.result, *inner = outer->args[2];
  cr_assert(outer->op == NF_WHERE && outer->args[0]->op == NF_LT);
  cr_assert(inner->op == NF_WHERE && inner->args[0]->op == NF_LT && inner->args[2]->op == NF_LOAD);
}

Test(import_c, own_function_with_a_maths_name) {
  cr_assert_str_empty(import_text("static float erf(float x) { return x + 1; }\n"
                                  "float f(float x) { return erf(x); }"));
  cr_expect(graph_value(2, 0) == 3);
}

Test(import_c, byte_order_mark_and_crlf) {
  cr_assert_str_empty(import_text("\xef\xbb\xbf#define TWO \\\r\n 2\r\n"
                                  "double f(double x) {\r\n  return TWO * x;\r\n}\r\n"));
  cr_expect(graph_value(3, 0) == 6);
}

Test(import_c, path_like_an_option) {
  need_libclang();
  write_file("-f.c", "int f(float x) { return x > 0; }");
  cr_assert_str_empty(import("-f.c", "f", 1));
  cr_expect(!nf_is_condition(job.result) && graph_value(3, 0) == 1);
}

// ---- What is refused

#define REFUSES(name, text, failure)                                                               \
  Test(import_c, refuses_##name) { expect_text(import_text(text), "f.c:" failure); }

// `before` is line 1, and `body` is line 3.
#define IN_F(before, body) before "\nfloat f(float x) {\n" body "\n}\n"
#define LOOPS "loops are not supported"
#define POINTERS "pointers are not supported"
#define INEXACT "this integer depends on the input and may pass 2^24, where f32 is not exact"
#define WRAPS "this integer depends on the input and may wrap around, which is not supported"
#define NO_BODY "has no body in this file and is not a supported math.h function"

REFUSES(for_loop, IN_F("", "x++; for (;;) {}"), "3:6: " LOOPS)
REFUSES(while_loop, IN_F("", "if (x) while (x) x--; return x;"), "3:8: " LOOPS)
REFUSES(do_loop, IN_F("", "do x--; while (x > 0); return x;"), "3:1: " LOOPS)
REFUSES(loop_in_macro, IN_F("#define SPIN for (;;)", "  SPIN {}"), "3:3: " LOOPS)
REFUSES(break, IN_F("", "do { break; } while (0);"), "3:6: break and continue are not supported")
REFUSES(goto, IN_F("", "again: goto again;"), "3:8: goto is not supported")
REFUSES(switch, IN_F("", "switch (1) {}"), "3:1: switch is not supported: use if")
REFUSES(assembly, IN_F("", "__asm__(\"\");"), "3:1: this kind of statement is not supported")
REFUSES(statement_expression, IN_F("", "return ({ x; });"),
        "3:8: this kind of expression is not supported")
REFUSES(type_query, IN_F("", "return __builtin_types_compatible_p(typeof(x), int);"),
        "3:8: this kind of expression is not supported")
REFUSES(complex_operator, IN_F("", "return __imag x;"), "3:8: this operator is not supported")
REFUSES(pointer, IN_F("", "float *p = &x; return *p;"), "3:8: " POINTERS)
REFUSES(type_pun, IN_F("", "return *(int *)&x;"), "3:8: " POINTERS)
REFUSES(pointer_parameter, "float f(float *x) { return 1; }", "1:16: " POINTERS)
REFUSES(pointer_result, "float *f(float x) { return 0; }", "1:8: " POINTERS)
REFUSES(function_pointer, IN_F("float (*const g)(float);", "return g(x);"), "3:8: " POINTERS)
REFUSES(array, IN_F("", "float a[2]; return x;"), "3:7: arrays are not supported")
REFUSES(table, IN_F("const float t[] = {1};", "return t[0];"), "3:8: arrays are not supported")
REFUSES(struct, IN_F("", "struct { float a; } s;"), "3:21: structs and unions are not supported")
REFUSES(long_double, IN_F("", "long double y = x;"),
        "3:13: this type is not supported: use float, double, bool or an integer type")
REFUSES(mutable_global, IN_F("float g = 1;", "return x * g;"),
        "3:12: 'g' is a mutable global: make it const")
REFUSES(written_global, IN_F("float g;", "g = x; return x;"),
        "3:1: 'g' is a mutable global: make it const")
REFUSES(volatile_global, IN_F("const volatile float g = 1;", "return g;"),
        "3:8: 'g' is a volatile global, which is not supported")
REFUSES(extern_constant, IN_F("extern const float g;", "return g;"),
        "3:8: 'g' has no value in this file")
REFUSES(static_local, IN_F("", "static float s; return s;"),
        "3:14: 's' is static and mutable: make it const")
REFUSES(recursion, IN_F("float f(float); float g(float x) { return f(x); }", "return g(x);"),
        "1:43: recursion is not supported: 'f' is already running")
REFUSES(helper_without_body, IN_F("float g(float);", "return g(x);"), "3:8: 'g' " NO_BODY)
REFUSES(other_maths, IN_F("#include <math.h>", "return lgammaf(x);"), "3:8: 'lgammaf' " NO_BODY)
REFUSES(declaration, "\nfloat f(float x);", "2:7: 'f' has no body in this file")
REFUSES(unset_local, IN_F("", "float y; return y;"), "3:17: 'y' may be read before it is set")
REFUSES(partly_set_local, IN_F("", "float y; if (x) y = 1; return y;"),
        "3:31: 'y' may be read before it is set")
REFUSES(missing_return, IN_F("", "if (x > 0) return x;"),
        "2:7: 'f' may end without returning a value")
REFUSES(void_function, "void f(float x) {}", "1:6: 'f' returns no value")
REFUSES(two_parameters, "float f(float x, float y) { return x; }",
        "1:7: 'f' takes 2 arguments but is given 1")
REFUSES(extra_argument, IN_F("float g(float x, ...) { return x; }", "return g(x, x);"),
        "3:8: 'g' takes 1 argument but is given 2")
REFUSES(missing_function, "float g(float x) { return x; }", " there is no function 'f'")
REFUSES(division_by_zero, IN_F("", "int n = 0; return 1 / n;"), "3:19: integer division by zero")
REFUSES(long_shift, IN_F("", "return 1 << 32;"), "3:8: the shift count is out of range")
REFUSES(large_cast, IN_F("", "return (int)1e10;"), "3:8: 1e+10 does not fit in this integer type")
REFUSES(large_double, IN_F("", "return x * 1e300;"),
        "3:8: 1e+300 is outside the range of float, in which kernels compute")
REFUSES(rounded_integer, IN_F("", "return (int)x + 1 - (int)x;"), "3:8: " INEXACT)
REFUSES(rounded_comparison, IN_F("", "return (int)x + 1 > (int)x;"), "3:8: " INEXACT)
REFUSES(large_division, IN_F("", "return (int)x / 3;"), "3:8: " INEXACT)
REFUSES(narrowing, IN_F("", "return (char)(int)x;"), "3:8: " WRAPS)
REFUSES(unsigned_wrap, IN_F("", "return (x > 0) - 1u;"), "3:8: " WRAPS)
REFUSES(traced_bits, IN_F("", "return (int)x & 6;"),
        "3:8: the bits of an integer that depends on the input are not available")
REFUSES(syntax_error, IN_F("", "return x +;"), "3:11: expected expression")
REFUSES(missing_header, "#include \"other.h\"", "1:10: 'other.h' file not found")

Test(import_c, names_the_header_at_fault) {
  write_file("other.h", "\nfloat g(float x) { for (;;) {} }");
  expect_part(import_text(IN_F("#include \"other.h\"", "return g(x);")), "other.h:2:20: " LOOPS);
}

// ---- Bounds

// Imports `before`, then `line` for each number from 1 to `count`, then `after`. In `line`, #
// stands for the number and @ for the one before.
static const char *import_repeated(const char *before, const char *line, int count,
                                   const char *after) {
  need_libclang();
  FILE *file = fopen("f.c", "w");
  cr_assert(file);
  fputs(before, file);
  for (int i = 1; i <= count; i++)
    for (const char *c = line; *c; c++)
      if (*c == '#' || *c == '@')
        fprintf(file, "%d", *c == '#' ? i : i - 1);
      else
        fputc(*c, file);
  fputs(after, file);
  cr_assert(fclose(file) == 0);
  return import("f.c", "f", 1);
}

Test(import_c, exponential_tree_of_helpers) {
  expect_part(import_repeated("float g0(float x) { return x; }\n",
                              "float g#(float x) { return g@(x) + g@(x); }\n", 60,
                              "float f(float x) { return g60(x); }"),
              "with calls inlined it takes more than 250000 steps");
}

Test(import_c, long_chain_of_helpers) {
  expect_part(import_repeated("float g0(float x) { return x; }\n",
                              "float g#(float x) { return g@(x); }\n", 1000,
                              "float f(float x) { return g1000(x); }"),
              "nested too deeply");
}

Test(import_c, long_sum) {
  expect_text(import_repeated("float f(float x) { return x", " + #", 400, "; }"), "");
  expect_text(import_repeated("float f(float x) { return x", " + #", 1000, "; }"),
              "f.c:1:27: statements, expressions and calls are nested too deeply");
}

Test(import_c, many_variables) {
  expect_text(import_repeated("float f(float x) {", "\nfloat v#;", 2000, "return x; }"),
              "f.c:1001:7: the function has too many variables");
}

Test(import_c, long_function) {
  expect_text(import_repeated("float f(float x) {", "x=x;", 100000, "return x; }"),
              "f.c: the file's functions are too large");
}

// ---- The host

Test(import_c, survives_the_overflow_of_clangs_stack) {
  expect_text(import_repeated("float f(float x) { return ", "!", 500000, "x; }"),
              "f.c: clang crashed on this file, or ran out of time or memory");
}

Test(import_c, prints_nothing) {
  need_libclang();
  write_file("f.c", "#pragma clang __debug dump f\n#pragma clang __debug llvm_fatal_error\n");
  FILE *log = tmpfile();
  int saved = dup(STDERR_FILENO);
  cr_assert(log && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
  const char *failure = import("f.c", "f", 1);
  dup2(saved, STDERR_FILENO);
  expect_part(failure, "clang crashed");
  cr_expect(lseek(fileno(log), 0, SEEK_END) == 0);
  fclose(log);
}

Test(import_c, leaves_signal_handlers_alone) {
  struct sigaction before, after;
  sigaction(SIGSEGV, NULL, &before);
  cr_assert_str_empty(import_text(IN_F("", "return x;")));
  sigaction(SIGSEGV, NULL, &after);
  cr_expect(before.sa_handler == after.sa_handler);
}

Test(import_c, host_that_ignores_its_children) {
  signal(SIGCHLD, SIG_IGN);
  cr_assert_str_empty(import_text(IN_F("", "return x;")));
}

// ---- Files

Test(import_c, reads_only_c_files) {
  write_file("secret", "password");
  expect_text(import("secret", "f", 1), "secret: the name of a C file must end in .c or .h");
  expect_text(import("f.c", "f", 1), "f.c: No such file or directory");
  cr_assert(symlink("secret", "f.c") == 0 && mkfifo("other.h", 0600) == 0);
  expect_text(import("f.c", "f", 1),
              "f.c: a link to a C file must lead to a name that ends in .c or .h");
  expect_text(import("other.h", "f", 1), "other.h: a C file must be a regular file");
}

Test(import_c, large_file) {
  write_file("f.c", "");
  cr_assert(truncate("f.c", (1 << 20) + 1) == 0);
  expect_text(import("f.c", "f", 1), "f.c: a C file may have at most 1 MiB");
}

Test(import_c, includes_only_c_files) {
  write_file("secret", "password x;");
  expect_text(import_text("\n#include \"secret\"\n"),
              "f.c:2:10: an included file must be a regular .c or .h file of at most 1 MiB");
  expect_text(import_text(IN_F("", "return\n#embed \"secret\" limit(1)\n;")),
              "f.c:4:2: attempt to use a poisoned identifier");
  expect_text(import_text("#pragma clang module build m\n#pragma clang module endbuild\n"),
              "f.c:1:15: attempt to use a poisoned identifier");
}

// ---- libclang

Test(import_c, without_libclang) {
  char text[512];
  setenv("NORMFORGE_LIBCLANG", "./libclang-absent.so", 1);
  cr_expect_not(nf_libclang_describe(text, sizeof text));
  expect_part(text, "libclang-19-dev");
  expect_part(text, "libclang-absent.so");
  expect_text(import(ACCEPTED_PATH, "soft_clip", 1), text);
}

Test(import_c, library_without_the_functions) {
  setenv("NORMFORGE_LIBCLANG", "libm.so.6", 1);
  expect_part(import(ACCEPTED_PATH, "soft_clip", 1), "an older or a different library (libm.so.6)");
}

Test(import_c, describes_libclang) {
  char text[512];
  need_libclang();
  nf_libclang_describe(text, sizeof text);
  expect_part(text, "clang version");
}

#ifdef NF_HAVE_CLANG_C
#include <clang-c/Index.h>

#define SAME_VALUE(name, value) _Static_assert(CX##name == (value), #name);
NF_CX_CONSTANTS(SAME_VALUE)

#define SAME_MEMBER(ours, theirs, member)                                                          \
  _Static_assert(sizeof(ours) == sizeof(theirs) &&                                                 \
                     offsetof(ours, member) == offsetof(theirs, member) &&                         \
                     __builtin_types_compatible_p(__typeof__(((ours *)0)->member),                 \
                                                  __typeof__(((theirs *)0)->member)),              \
                 #member)
SAME_MEMBER(nf_cx_cursor, CXCursor, kind);
SAME_MEMBER(nf_cx_cursor, CXCursor, xdata);
SAME_MEMBER(nf_cx_cursor, CXCursor, data);
SAME_MEMBER(nf_cx_type, CXType, kind);
SAME_MEMBER(nf_cx_type, CXType, data);
SAME_MEMBER(nf_cx_string, CXString, data);
SAME_MEMBER(nf_cx_string, CXString, private_flags);
SAME_MEMBER(nf_cx_location, CXSourceLocation, ptr_data);
SAME_MEMBER(nf_cx_location, CXSourceLocation, int_data);
SAME_MEMBER(nf_cx_unsaved_file, struct CXUnsavedFile, Filename);
SAME_MEMBER(nf_cx_unsaved_file, struct CXUnsavedFile, Contents);
SAME_MEMBER(nf_cx_unsaved_file, struct CXUnsavedFile, Length);

// With clang's types in place of ours, each signature must be clang's own.
#define nf_cx_cursor CXCursor
#define nf_cx_type CXType
#define nf_cx_string CXString
#define nf_cx_location CXSourceLocation
#define nf_cx_unsaved_file struct CXUnsavedFile
#define nf_cx_unit struct CXTranslationUnitImpl
#define nf_cx_visitor CXCursorVisitor
#define nf_cx_inclusion_visitor CXInclusionVisitor
#define SAME_SIGNATURE(result, name, ...)                                                          \
  _Static_assert(__builtin_types_compatible_p(__typeof__(clang_##name), result(__VA_ARGS__)),      \
                 #name);
NF_CX_FUNCTIONS(SAME_SIGNATURE)
#endif
