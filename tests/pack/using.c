// Opening packs, finding their kernels and running them.
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "fixture.h"
#include "runtime/compile/identity.h"
#include "runtime/compile/records.h"
#include "runtime/jit/jit.h"
#include "runtime/os/host.h"

TestSuite(using, .init = enter_folder, .fini = leave_folder);

static bool is_allowed_library(const char *path) {
  static const char *const allowed[] = {
    "libsqlite3.so",
    "libxxhash.so",
    "libc.so",
    "libm.so",
    "libdl.so",
    "libpthread.so",
    "ld-linux",
    "linux-vdso",
    "libz.so", // some builds of SQLite need it
#if defined __SANITIZE_ADDRESS__ || defined __clang__
    "libasan.so",
    "libubsan.so",
    "libgcc_s.so",
    "libstdc++.so",
    "librt.so",
    "libresolv.so",
#endif
  };
  for (size_t i = 0; i < sizeof allowed / sizeof *allowed; i++)
    if (strncmp(basename(path), allowed[i], strlen(allowed[i])) == 0) return true;
  return false;
}

Test(using, a_program_with_only_the_core_and_no_compiler) {
  export_pack("a", TWICE, "");
  char *out = strdup(expect_exit(0, "mkdir empty; env -i PATH=\"$PWD/empty\" HOME=\"$PWD/empty\" "
                                    "NORMFORGE_JIT=0 NORMFORGE_PACK=a.pack " NF_EMULATOR_WORDS
                                    " '" NF_CONSUMER "' k; rmdir empty")
                         .out);
  expect_part(out, "libsqlite3.so");
  cr_expect_eq(count_of(out, "\n/proc/"), 1, "%s", out);
  cr_expect_str_eq(strtok(out, "\n"), "y = 2 4 6 8");
  for (const char *line; (line = strtok(NULL, "\n"));)
    cr_expect(strncmp(line, "/proc/", 6) == 0 || is_allowed_library(line), "it loads %s", line);
  free(out);
  size_t size;
  unsigned char *program = read_file(NF_CONSUMER, &size);
  cr_expect(memmem(program, size, "nf_pack_open", 12));
  static const char *const unwanted[] = {
      "lua_newstate", "luaL_", "nvrtcC", "libclang", "posix_spawnattr_setflags", "nf_compile"};
  for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
    cr_expect(!memmem(program, size, unwanted[i], strlen(unwanted[i])), "it holds %s", unwanted[i]);
  free(program);
}

Test(using, two_packs_at_once_and_in_turn) {
  export_pack("a", TWICE, "");
  export_pack("b", THRICE, "");
  nf_pack *a = open_pack("a.pack"), *b = open_pack("b.pack");
  for (int round = 0; round < 2; round++) {
    cr_expect_eq(factor_of(kernel_named(a, "k")), 2);
    cr_expect_eq(factor_of(kernel_named(b, "k")), 3);
  }
  cr_expect_eq(loaded_modules(), 2);
  nf_pack_close(a);
  cr_expect_eq(factor_of(kernel_named(b, "k")), 3);
  nf_pack_close(b);
  for (int round = 0; round < 6; round++) {
    nf_pack *pack = open_pack(round % 2 ? "b.pack" : "a.pack");
    cr_expect_eq(factor_of(kernel_named(pack, NULL)), 2 + round % 2);
    nf_pack_close(pack);
    cr_expect_eq(loaded_modules(), 0);
  }
}

Test(using, a_path_list) {
  nf_pack *pack;
  setenv("NORMFORGE_PACK", "::", 1);
  FAILS(nf_pack_open(&pack, NULL, &error), NF_ERROR_NOT_FOUND, "set NORMFORGE_PACK");
  export_pack("a", TWICE, "--target scalar");
  export_pack("b", THRICE "kernel 'other' { function(x) return x * 5 end }", "");
  export_pack("c", TWICE, "");
  setenv("NORMFORGE_PACK", "a.pack:absent.pack", 1);
  FAILS(nf_pack_open(&pack, NULL, &error), NF_ERROR_NOT_FOUND, "absent.pack: No such file");
  cr_expect_null(pack);

  setenv("NORMFORGE_PACK", ":a.pack::b.pack:", 1);
  pack = open_pack(NULL);
  cr_expect_eq(factor_of(kernel_named(pack, "k")), 2);
  cr_expect_eq(factor_of(nf_pack_kernel_at(pack, 1)), 5);
  cr_expect(!nf_pack_kernel_at(pack, 2) && !nf_pack_kernel_at(pack, -1));
  nf_pack_close(pack);

  // The same kernel in a later file offers its modules too.
  nf_pack *best = open_pack("c.pack");
  setenv("NORMFORGE_PACK", "a.pack:c.pack", 1);
  pack = open_pack(NULL);
  cr_expect_str_eq(chosen(pack, 1, 8, 1)->target, chosen(best, 1, 8, 1)->target);
  nf_pack_close(pack);
  nf_pack_close(best);
}

Test(using, kernels_by_name_dtypes_and_layout) {
  export_pack("a", TWICE, "");
  export_pack("b", "kernel 'k' { dtype = 'bf16', out_dtype = 'f32', relu }", "");
  export_pack("c", "kernel 'k' { layout = 'channels_first', function(x) return x * 3 end }", "");
  expect_exit(0, "$NF pack merge a.pack b.pack c.pack -o all.pack");
  nf_pack *pack = open_pack("all.pack");
  nf_kernel *kernel;
  FAILS(nf_pack_kernel(pack, "j", &kernel, &error), NF_ERROR_NOT_FOUND, "no kernel 'j'; it has k");
  FAILS(nf_pack_kernel(pack, "k", &kernel, &error), NF_ERROR_ARGUMENT, "nf_pack_find");
  nf_tensor_dtype x = {"x", NF_F32}, y = {"y", NF_F32}, half = {"x", NF_F16};
  SUCCEEDS(nf_pack_find(pack, "k", NF_CHANNELS_LAST, &x, 1, &kernel, &error));
  cr_expect_eq(factor_of(kernel), 2);
  SUCCEEDS(nf_pack_find(pack, "k", NF_CHANNELS_FIRST, NULL, 0, &kernel, &error));
  cr_expect_eq(factor_of(kernel), 3);
  FAILS(nf_pack_find(pack, "k", NF_CHANNELS_LAST, &y, 1, &kernel, &error), NF_ERROR_ARGUMENT,
        "several");
  FAILS(nf_pack_find(pack, "k", NF_CHANNELS_LAST, &half, 1, &kernel, &error), NF_ERROR_NOT_FOUND,
        "channels_last, x f32; channels_last, x bf16, y f32; channels_first, x f32");
  cr_expect_null(kernel);
  FAILS(nf_pack_find(pack, "k", NF_CHANNELS_LAST, NULL, 1, &kernel, &error), NF_ERROR_ARGUMENT,
        "null");
  cr_expect_eq(nf_pack_kernel(pack, "j", &kernel, NULL), NF_ERROR_NOT_FOUND);
  cr_expect_eq(nf_pack_kernel(NULL, "k", &kernel, NULL), NF_ERROR_ARGUMENT);
  cr_expect_eq(nf_pack_open(NULL, "a.pack", NULL), NF_ERROR_ARGUMENT);
  nf_pack_close(pack);
  nf_pack_close(NULL);
}

Test(using, general_modules_serve_other_widths_and_flags) {
  export_pack("a", NORM, "");
  nf_pack *pack = open_pack("a.pack");
  cr_expect_eq(loaded_modules(), 0);
  cr_expect_eq(chosen(pack, 5, 64, 1)->key.variant.channels, 64);
  expect_norm(kernel_named(pack, "norm"), 64, true);
  cr_expect_eq(loaded_modules(), 1);
  cr_expect_eq(chosen(pack, 5, 65, 1)->key.variant.channels, 0);
  expect_norm(kernel_named(pack, "norm"), 101, true);
  expect_norm(kernel_named(pack, "norm"), 64, false);
  cr_expect_eq(loaded_modules(), 2);
  nf_pack_close(pack);
}

Test(using, the_next_best_module_serves_when_the_best_does_not_load) {
  export_pack("a", NORM, "");
  edit_pack("a.pack", "UPDATE module SET symbol = 'gone' WHERE channels = 64", true);
  nf_pack *pack = open_pack("edited.pack");
  for (int round = 0; round < 2; round++)
    cr_expect_eq(chosen(pack, 5, 64, 1)->key.variant.channels, 0);
  expect_norm(kernel_named(pack, "norm"), 64, true);
  nf_pack_close(pack);
  expect_part(expect_exit(1, "$NF pack verify edited.pack").err,
              "gone of edited.pack does not load");

  edit_pack("a.pack", "UPDATE module SET symbol = 'gone'", true);
  pack = open_pack("edited.pack");
  for (int round = 0; round < 2; round++)
    FAILS(plan_rows(&(nf_plan){0}, kernel_named(pack, NULL), 1, 64, 1), NF_ERROR_SYSTEM,
          "does not load");
  nf_pack_close(pack);
}

Test(using, code_for_another_processor_is_never_loaded) {
  export_pack("a", TWICE, "--target scalar");
  static const char *const edits[][2] = {
      {"UPDATE module SET processor = 'riscv64'", "it holds scalar (riscv64)"},
      {"UPDATE module SET features = 1 << 30, target = 'future'", "it holds future ("}};
  for (int i = 0; i < 2; i++) {
    edit_pack("a.pack", edits[i][0], true);
    nf_pack *pack = open_pack("edited.pack");
    FAILS(plan_rows(&(nf_plan){0}, kernel_named(pack, NULL), 1, 8, 1), NF_ERROR_UNSUPPORTED,
          edits[i][1]);
    FAILS(nf_plan_init(&(nf_plan){0}, kernel_named(pack, NULL),
                       &(nf_problem){NF_FORWARD, 1, 1, 8, .device = NF_CUDA}, &error),
          NF_ERROR_UNSUPPORTED, "on a GPU");
    cr_expect_eq(loaded_modules(), 0);
    nf_pack_close(pack);
  }
}

// ---- Tuned modules

typedef struct {
  nf_spec *spec;
  const char *model, *schedule;
} tuning;

static void record(nf_arena *arena, void *data) {
  const tuning *t = data;
  nf_record written = {
      nf_spec_target(t->spec)->name, {NF_FORWARD, 96}, {64, 2, t->model}, t->schedule, 2e-6, 1e-6};
  SUCCEEDS(nf_write_record(&nf_spec_builder(t->spec)->cache,
                           nf_identity_of(arena, nf_definition_of(nf_spec_kernel_at(t->spec, 0))),
                           &written, &error));
}

static void export_tuned(const char *name, const char *model, const char *schedule) {
  static const char text[] = "kernel 'norm' { rms_norm() }";
  tuning t = {NULL, model, schedule};
  nf_arena *arena = nf_arena_new();
  expect_exit(0, "rm -rf own/" NF_RECORDS_FOLDER);
  SUCCEEDS(nf_spec_parse(&t.spec, text, NULL, NULL, &error));
  cr_assert(nf_protect(arena, record, &t));
  nf_spec_close(t.spec);
  nf_arena_free(arena);
  export_pack(name, text, "");
}

Test(using, packs_tuned_on_two_machines_become_one) {
  char model[96];
  nf_host_name(model, sizeof model);
  setenv("NORMFORGE_CACHE", "own", 1);
  export_tuned("here", model, "stream=always");
  export_tuned("there", "A \"faster\" one", "stream=never");
  expect_part(expect_exit(0, "$NF pack merge there.pack here.pack -o both.pack").out,
              "4 modules (2 tuned)");
  expect_part(expect_exit(0, "$NF pack info both.pack").out,
              "64 rows on 2 threads of A \"faster\" one");
  expect_part(expect_exit(0, "$NF pack info both.pack --json").out,
              "\"A \\u0022faster\\u0022 one\"");

  nf_pack *pack = open_pack("both.pack");
  expect_part(chosen(pack, 40, 96, 2)->schedule, "stream=always");
  const nf_packed_module *plain = chosen(pack, 65, 96, 2);
  cr_expect(plain->key.variant.channels == 96 && !plain->key.tuning.rows);
  cr_expect_eq(chosen(pack, 40, 96, 1), plain);
  cr_expect_eq(chosen(pack, 40, 97, 2)->key.variant.channels, 0);
  nf_pack_close(pack);
}

// ---- Places

Test(using, awkward_and_read_only_places) {
  export_pack("a", TWICE, "");
  char deep[1024] = "";
  for (int level = 0; level < 4; level++) {
    snprintf(deep + strlen(deep), sizeof deep - strlen(deep), "%0200d/", level);
    cr_assert_eq(mkdir(deep, 0755), 0);
  }
  snprintf(deep + strlen(deep), sizeof deep - strlen(deep), "deep.pack");
  const char *const paths[] = {"file:a?mode=rwc#b %41.pack", ":memory:", deep, "shut/a.pack"};
  cr_assert_eq(mkdir("shut", 0755), 0);
  for (int i = 0; i < 4; i++) cr_assert_eq(link("a.pack", paths[i]), 0);
  cr_assert(chmod("a.pack", 0444) == 0 && chmod("shut", 0555) == 0);
  write_text("a.pack-journal", "a stray journal");
  for (int i = 0; i < 4; i++) {
    nf_pack *pack = open_pack(paths[i]);
    cr_expect_eq(factor_of(kernel_named(pack, NULL)), 2);
    // A noexec mount forbids only mapping its files.
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[2048]; fgets(line, sizeof line, maps);)
      cr_expect(!strstr(line, "/normforge-cli-"), "%s", line);
    fclose(maps);
    nf_pack_close(pack);
  }
  cr_expect_str_eq(expect_exit(0, "ls -A shut; chmod 755 shut").out, "a.pack\n");
  expect_exit(
      0,
      "$NF pack merge 'file:a?mode=rwc#b %41.pack' -o 'file:b?c #%' && cmp a.pack 'file:b?c #%'");
}

Test(using, the_file_may_be_replaced_or_deleted_and_the_process_may_fork) {
  make_large_pack("large.pack");
  export_pack("b", THRICE, "");
  nf_pack *small = open_pack("a.pack"), *large = open_pack("large.pack");
  expect_exit(0, "cp b.pack a.pack; mv b.pack large.pack");
  cr_expect_eq(factor_of(kernel_named(small, NULL)), 2);
  cr_expect_eq(factor_of(kernel_named(large, "k399")), 2);
  expect_exit(0, "rm large.pack");
  pid_t child = fork();
  if (child == 0)
    _exit(plan_rows(&(nf_plan){0}, nf_pack_kernel_at(large, 200), 1, 8, 1) ||
          loaded_modules() != 3);
  cr_expect_eq(factor_of(kernel_named(large, "k100")), 2);
  int status;
  cr_expect(waitpid(child, &status, 0) == child && status == 0);
  nf_pack_close(small);
  nf_pack_close(large);
}

enum { THREADS = 6, SHARED_KERNELS = 24 };

static void *plan_all(void *pack) {
  for (int i = 0; i < SHARED_KERNELS; i++)
    if (nf_plan_init(&(nf_plan){0}, nf_pack_kernel_at(pack, i), &(nf_problem){NF_FORWARD, 1, 1, 8},
                     NULL))
      return NULL;
  return pack;
}

Test(using, threads_load_each_module_once) {
  make_large_pack("large.pack");
  nf_pack *pack = open_pack("large.pack");
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    cr_assert_eq(pthread_create(&threads[i], NULL, plan_all, pack), 0);
  for (int i = 0; i < THREADS; i++) {
    void *result;
    cr_expect(pthread_join(threads[i], &result) == 0 && result);
  }
  cr_expect_eq(loaded_modules(), SHARED_KERNELS);
  nf_pack_close(pack);
}

Test(using, the_header_is_cpp_too) {
  skip_unless(shell("command -v c++").status == 0, "no C++ compiler");
  write_text("a.cc", "#include <normforge/pack.h>\nextern \"C\" void nf_pack_close(nf_pack *);\n");
  expect_exit(0, "c++ -std=c++11 -Wall -Werror -fsyntax-only -I\"$SPECS/../runtime/include\" a.cc");
}
