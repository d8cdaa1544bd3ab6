// Facts about the processor, from cpuid on x86-64 and from sysfs.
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
#include "quota.h"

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

// 0 if there is no such cache or property.
static int64_t cache_property(int index, const char *property) {
  char path[96], line[32];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, property);
  return nf_read_line(path, line, sizeof line) ? strtoll(line, NULL, 10) : 0;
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
