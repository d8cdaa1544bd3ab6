// Host facts against the kernel's own account of them, and cgroup quotas in a made-up tree.
#include <criterion/criterion.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "generator/target.h"
#include "runtime/os/files.h"
#include "runtime/os/host.h"

#ifdef __x86_64__
// The first line of /proc/cpuinfo that starts with `key`, ending in a space.
static const char *processor_line(const char *key) {
  static char line[8192];
  FILE *file = fopen("/proc/cpuinfo", "r");
  while (file && fgets(line, sizeof line, file) && strncmp(line, key, strlen(key)) != 0) continue;
  cr_assert(file && fclose(file) == 0);
  line[strcspn(line, "\n")] = ' ';
  return line;
}

Test(host_facts, features_and_name_agree_with_the_kernel) {
  const char *flags = processor_line("flags");
  bool avx2 = strstr(flags, " avx2 ") && strstr(flags, " fma ") && strstr(flags, " f16c ");
  bool avx512 = avx2 && strstr(flags, " avx512f ") && strstr(flags, " avx512bw ") &&
                strstr(flags, " avx512dq ") && strstr(flags, " avx512vl ");
  bool bf16 = avx512 && strstr(flags, " avx512_bf16 ");
  uint32_t wanted = avx2 * NF_CPU_AVX2 | avx512 * NF_CPU_AVX512 | bf16 * NF_CPU_AVX512_BF16;
  for (int call = 0; call < 2; call++) {
    cr_assert_eq(nf_host_features(), wanted);
    char name[64];
    nf_host_name(name, sizeof name);
    cr_assert(name[0] && strstr(processor_line("model name"), name), "%s", name);
  }
}
#endif

#ifdef __aarch64__
Test(host_facts, arm_has_neon_alone) { cr_assert_eq(nf_host_features(), NF_CPU_NEON); }
#endif

Test(host_facts, native_is_the_best_target_within_the_features) {
  const struct {
    uint32_t features;
    const char *target;
  } cases[] = {
      {0, "scalar"},
      {NF_CPU_NEON, "neon"},
      {NF_CPU_AVX2, "avx2"},
      {NF_CPU_AVX2 | NF_CPU_AVX512, "avx512"},
      {NF_CPU_AVX2 | NF_CPU_AVX512 | NF_CPU_AVX512_BF16, "avx512_bf16"},
  };
  nf_arena *arena = nf_arena_new();
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const nf_target *target = nf_target_named(arena, "native", cases[i].features);
    cr_assert_str_eq(target->name, cases[i].target);
    cr_assert_eq(target->features, cases[i].features);
  }
  nf_arena_free(arena);
}

Test(host_facts, the_most_basic_missing_feature_is_named) {
  cr_assert(strstr(nf_features_name(NF_CPU_AVX2 | NF_CPU_AVX512), "AVX2"));
  cr_assert(strstr(nf_features_name(NF_CPU_AVX512 | NF_CPU_AVX512_BF16), "VL"));
  cr_assert(strstr(nf_features_name(NF_CPU_AVX512_BF16), "BF16"));
  cr_assert(strstr(nf_features_name(NF_CPU_NEON), "NEON"));
  cr_assert(strstr(nf_features_name(1U << 30), "unknown"));
}

Test(host_facts, the_name_is_cut_to_fit) {
  char name[] = "########";
  nf_host_name(name, 4);
  cr_assert_eq(strlen(name), 3);
  cr_assert_str_eq(name + 4, "####");
  char whole[64];
  nf_host_name(whole, sizeof whole);
  cr_assert_gt(strlen(whole), 3, "the cut must not reach the memo");
}

Test(host_facts, cache_sizes_are_plausible_and_steady) {
  int64_t second = nf_host_cache_bytes(2), third = nf_host_cache_bytes(3);
  cr_assert(second >= 64 << 10 && second <= 64 << 20);
  cr_assert(third >= 512 << 10 && third <= INT64_C(4) << 30);
  cr_assert(nf_host_cache_bytes(2) == second && nf_host_cache_bytes(3) == third);
}

Test(host_facts, an_affinity_of_one_processor_gives_one_thread) {
  cpu_set_t mask;
  cr_assert_eq(sched_getaffinity(0, sizeof mask, &mask), 0);
  int all = CPU_COUNT(&mask), quota = nf_quota_threads(""), current = sched_getcpu();
  cr_assert_eq(nf_available_threads(), all < quota ? all : quota);
  CPU_ZERO(&mask);
  CPU_SET(current, &mask);
  cr_assert_eq(sched_setaffinity(0, sizeof mask, &mask), 0);
  cr_assert_eq(nf_available_threads(), 1);
}

static char root[] = "/tmp/normforge-test-XXXXXX";

static void make_root(void) { cr_assert(mkdtemp(root)); }
static void remove_root(void) { nf_remove_tree(root); }

TestSuite(host_quota, .init = make_root, .fini = remove_root);

static void put(const char *name, const char *text) {
  char path[PATH_MAX];
  nf_format_path(path, "%s%s", root, name);
  for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void mount_unified(const char *group) {
  put("/proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                              "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  put("/proc/self/cgroup", group);
}

Test(host_quota, version_2_rounds_down_to_at_least_one) {
  const struct {
    const char *text;
    int threads;
  } cases[] = {
      {"100000 100000\n", 1},  {"20000 100000\n", 1},          {"250000 100000\n", 2},
      {"200000 50000", 4},     {"max 100000\n", INT_MAX},      {"", INT_MAX},
      {"100000 0\n", INT_MAX}, {"9000000000000 1\n", INT_MAX},
  };
  mount_unified("0::/\n");
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    put("/cg/cpu.max", cases[i].text);
    cr_assert_eq(nf_quota_threads(root), cases[i].threads, "%s", cases[i].text);
  }
}

Test(host_quota, the_tightest_ancestor_wins) {
  mount_unified("0::/pod/job:1/task\n");
  put("/cpu.max", "100000 100000\n");
  put("/cg/other/cpu.max", "100000 100000\n");
  put("/cg/pod/job:1/task/cpu.max", "800000 100000\n");
  cr_assert_eq(nf_quota_threads(root), 8);
  put("/cg/pod/job:1/cpu.max", "max 100000\n");
  put("/cg/pod/cpu.max", "300000 100000\n");
  cr_assert_eq(nf_quota_threads(root), 3);
}

// Without a cgroup namespace, a container's mount starts at its own group, not at the root.
Test(host_quota, version_1_in_a_container) {
  put("/proc/self/mountinfo",
      "31 20 0:27 /docker/a /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 20 0:28 /docker/a /cg/c\\040pu ro master:9 - cgroup cgroup rw,cpuacct,cpu\n"
      "33 20 0:29 / /cg/unified rw - cgroup2 cgroup2 rw\n");
  put("/proc/self/cgroup", "5:cpuset:/docker/a\n4:cpuacct,cpu:/docker/a/job\n0::/\n");
  put("/cg/cpuset/cpu.cfs_quota_us", "100000\n");
  put("/cg/cpuset/cpu.cfs_period_us", "100000\n");
  put("/cg/c pu/cpu.cfs_period_us", "100000\n");
  put("/cg/c pu/cpu.cfs_quota_us", "-1\n");
  cr_assert_eq(nf_quota_threads(root), INT_MAX);
  put("/cg/c pu/cpu.cfs_quota_us", "400000\n");
  cr_assert_eq(nf_quota_threads(root), 4);
  put("/cg/c pu/job/cpu.cfs_period_us", "50000\n");
  put("/cg/c pu/job/cpu.cfs_quota_us", "50000\n");
  cr_assert_eq(nf_quota_threads(root), 1);
}

Test(host_quota, missing_or_malformed_tables_mean_no_quota) {
  put("/cg/cpu.max", "100000 100000\n");
  cr_assert_eq(nf_quota_threads(root), INT_MAX);
  mount_unified("\n0\n0:\n");
  cr_assert_eq(nf_quota_threads(root), INT_MAX);
  put("/proc/self/cgroup", "0::/\n");
  put("/proc/self/mountinfo", "\n - \n1 2 - cgroup2 a b\n1 2 3 / /cg - cgroup");
  cr_assert_eq(nf_quota_threads(root), INT_MAX);
}
