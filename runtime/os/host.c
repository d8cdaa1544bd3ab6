// Facts about the processor, from cpuid on x86-64 and from sysfs and /proc.
//
// Every plan asks for the features, the name and a cache size, and finding any takes tens of
// microseconds because cpuid traps in a virtual machine. So each is kept in a write-once memo.
// Threads that race to fill one store the same value, and no lock is left held across a fork.
#include "host.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files.h"

enum { NAME_BYTES = 49 }; // cpuid's 48, and a terminator

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static uint32_t find_features(void) {
  enum { XMM_AND_YMM = 0x06, MASKS_AND_ZMM = 0xe0, BF16 = 1 << 5 };
  unsigned eax, ebx, ecx, edx, saved;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
      !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
    return 0;
  // The registers that the operating system saves when it switches tasks.
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (!has_all(saved, XMM_AND_YMM) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
      !has_all(ebx, bit_AVX2))
    return 0;
  if (!has_all(saved, MASKS_AND_ZMM) ||
      !has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    return NF_CPU_AVX2;
  unsigned last_subleaf = eax;
  bool bf16 = last_subleaf >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & BF16;
  return NF_CPU_AVX2 | NF_CPU_AVX512 | (bf16 ? NF_CPU_AVX512_BF16 : 0);
}

static void find_name(char *text, size_t size) {
  unsigned words[13] = {0}; // three leaves of text, and a terminator
  for (size_t leaf = 0; leaf < 3; leaf++) {
    unsigned *part = words + 4 * leaf;
    __get_cpuid(0x80000002U + (unsigned)leaf, part, part + 1, part + 2, part + 3);
  }
  const char *name = (const char *)words;
  name += strspn(name, " ");
  int length = (int)strlen(name);
  while (length > 0 && name[length - 1] == ' ') length--;
  if (length > 0)
    snprintf(text, size, "%.*s", length, name);
  else
    snprintf(text, size, "unknown processor");
}

#else

// Linux's calling convention for AArch64 needs NEON, so a process that runs at all has it.
static uint32_t find_features(void) {
#if defined(__aarch64__) && defined(__AARCH64EL__)
  return NF_CPU_NEON;
#else
  return 0;
#endif
}

// An Arm processor holds no name, only a register that identifies its maker and model.
static void find_name(char *text, size_t size) {
  char model[32];
  if (nf_read_line("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", model,
                   sizeof model))
    snprintf(text, size, "Arm MIDR %s", model);
  else
    snprintf(text, size, "unknown processor");
}

#endif

uint32_t nf_host_features(void) {
  static _Atomic int64_t memo = -1;
  int64_t features = atomic_load_explicit(&memo, memory_order_relaxed);
  if (features < 0) {
    features = find_features();
    atomic_store_explicit(&memo, features, memory_order_relaxed);
  }
  return (uint32_t)features;
}

const char *nf_features_name(uint32_t features) {
  if (features & NF_CPU_NEON) return "Arm's NEON";
  if (features & NF_CPU_AVX2) return "AVX2, FMA and F16C";
  if (features & NF_CPU_AVX512) return "AVX-512 (F, BW, DQ and VL)";
  if (features & NF_CPU_AVX512_BF16) return "AVX-512 BF16";
  return "an instruction set unknown to this release";
}

void nf_host_name(char *text, size_t size) {
  static _Atomic char memo[NAME_BYTES];
  static atomic_bool filled;
  char name[NAME_BYTES] = {0};
  if (atomic_load_explicit(&filled, memory_order_acquire)) {
    for (int i = 0; i < NAME_BYTES; i++)
      name[i] = atomic_load_explicit(&memo[i], memory_order_relaxed);
  } else {
    find_name(name, sizeof name);
    for (int i = 0; i < NAME_BYTES; i++)
      atomic_store_explicit(&memo[i], name[i], memory_order_relaxed);
    atomic_store_explicit(&filled, true, memory_order_release);
  }
  snprintf(text, size, "%s", name);
}

// Not strtoll, which glibc 2.38 renames: a library that holds this code must load on older systems.
static int64_t whole_number(const char *text, char **rest) {
  double number = strtod(text, rest);
  return number > 0 && number < 0x1p62 ? (int64_t)number : 0;
}

// 0 if there is no such cache or property.
static int64_t cache_property(int index, const char *property) {
  char path[96], line[32];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, property);
  return nf_read_line(path, line, sizeof line) ? whole_number(line, NULL) : 0;
}

// sysfs comes first: sysconf knows nothing on Arm, and on AMD may add up the separate L3 caches.
static int64_t find_cache_bytes(int level) {
  int64_t bytes = 0, found_level;
  for (int index = 0; (found_level = cache_property(index, "level")) > 0; index++)
    if (found_level == level) bytes = 1024 * cache_property(index, "size");
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (bytes <= 0) bytes = sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE);
#endif
  if (bytes > 0) return bytes;
  return level == 2 ? 512 << 10 : 8 << 20;
}

int64_t nf_host_cache_bytes(int level) {
  static _Atomic int64_t memos[2];
  bool outer = level > 2;
  int64_t bytes = atomic_load_explicit(&memos[outer], memory_order_relaxed);
  if (bytes == 0) {
    bytes = find_cache_bytes(outer ? 3 : 2);
    atomic_store_explicit(&memos[outer], bytes, memory_order_relaxed);
  }
  return bytes;
}

// ---- The processor time that control groups allow this process. /proc/self/cgroup names its group
// in each hierarchy, and /proc/self/mountinfo says where, and from which group down, each can be
// seen.

typedef struct {
  bool unified;      // cgroup v2
  const char *top;   // the group that appears at the mount point
  const char *point; // the mount point
} cgroup_mount;

static int smaller(int a, int b) { return a < b ? a : b; }

static bool open_table(nf_lines *table, const char *root, const char *name) {
  char path[PATH_MAX];
  return nf_format_path(path, "%s/proc/self/%s", root, name) && nf_lines_open(table, path);
}

static bool lists_cpu(char *commas) {
  while (commas)
    if (strcmp(strsep(&commas, ","), "cpu") == 0) return true;
  return false;
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
static const char *unescape(char *text) {
  char *to = text;
  for (const char *from = text; *from; from++) {
    if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
      *to++ = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
      from += 3;
    } else {
      *to++ = *from;
    }
  }
  *to = '\0';
  return text;
}

// A line is "id parent device top point options... - type source controllers".
static bool parse_mount(char *line, cgroup_mount *mount) {
  char *rest = strstr(line, " - ");
  if (!rest) return false;
  *rest = '\0';
  rest += 3;
  char *front[5], *back[3];
  for (int i = 0; i < 5; i++) front[i] = strsep(&line, " ");
  for (int i = 0; i < 3; i++) back[i] = strsep(&rest, " ");
  if (!front[4] || !back[2]) return false;
  *mount = (cgroup_mount){strcmp(back[0], "cgroup2") == 0, unescape(front[3]), unescape(front[4])};
  return mount->unified || (strcmp(back[0], "cgroup") == 0 && lists_cpu(back[2]));
}

// A line is "id:controllers:group"; v2's lists no controllers.
static bool find_group(const char *root, bool unified, char group[PATH_MAX]) {
  nf_lines table;
  if (!open_table(&table, root, "cgroup")) return false;
  char line[PATH_MAX];
  bool found = false;
  while (!found && nf_lines_next(&table, line, sizeof line)) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":");
    if (rest && (unified ? !*controllers : lists_cpu(controllers)))
      found = nf_format_path(group, "%s", rest);
  }
  nf_lines_close(&table);
  return found;
}

// The path from `top` down to `group`; empty if it is not below.
static const char *path_below(const char *top, const char *group) {
  size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
  return strncmp(group, top, length) == 0 && group[length] == '/' ? group + length : "";
}

// Number `index` of a control file. Neither "max" nor a missing file gives a positive one.
static long long read_number(const char *folder, const char *name, int index) {
  char path[PATH_MAX], line[64];
  if (!nf_format_path(path, "%s/%s", folder, name) || !nf_read_line(path, line, sizeof line))
    return 0;
  char *rest = line;
  long long number = 0;
  for (int i = 0; i <= index; i++) number = whole_number(rest, &rest);
  return number;
}

// Rounds down: once busy threads have spent the quota, all of them stop until the next period.
static int group_threads(const char *folder, bool unified) {
  long long quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (quota <= 0) return INT_MAX;
  long long period =
      unified ? read_number(folder, "cpu.max", 1) : read_number(folder, "cpu.cfs_period_us", 0);
  if (period <= 0 || quota / period > INT_MAX) return INT_MAX;
  return quota < period ? 1 : (int)(quota / period);
}

static int hierarchy_threads(const char *root, const cgroup_mount *mount) {
  char group[PATH_MAX], folder[PATH_MAX];
  if (!find_group(root, mount->unified, group) ||
      !nf_format_path(folder, "%s%s%s", root, mount->point, path_below(mount->top, group)))
    return INT_MAX;
  char *below = folder + strlen(root) + strlen(mount->point);
  int threads = group_threads(folder, mount->unified);
  for (char *slash; (slash = strrchr(below, '/'));) {
    *slash = '\0';
    threads = smaller(threads, group_threads(folder, mount->unified));
  }
  return threads;
}

int nf_quota_threads(const char *root) {
  nf_lines table;
  if (!open_table(&table, root, "mountinfo")) return INT_MAX;
  int threads = INT_MAX;
  char line[3 * PATH_MAX]; // a cgroup's two paths and its options; other mounts may be cut short
  while (nf_lines_next(&table, line, sizeof line)) {
    cgroup_mount mount;
    if (parse_mount(line, &mount)) threads = smaller(threads, hierarchy_threads(root, &mount));
  }
  nf_lines_close(&table);
  return threads;
}

// ---- Threads

static int affinity_threads(void) {
  cpu_set_t mask[8]; // one set holds 1024 processors; Linux allows 8192
  if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (int)online : 1;
}

// No memo: masks and quotas change while a process runs.
int nf_available_threads(void) {
  int affinity = affinity_threads(), quota = nf_quota_threads("");
  return affinity < quota ? affinity : quota;
}
