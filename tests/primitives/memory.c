// Loads and stores touch their own elements and no others, at any element-aligned address.
#include NF_ISA_HEADER

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "formats.h"
#include "nf_kernel.h"
#include "nf_writer.h"

enum { FILLER = 0x5a };

// One page between two that fault. Sanitizers cannot see masked moves, but the processor can.
static char *page;
static int64_t page_size;

static void set_up(void) {
  require_instruction_set();
  page_size = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 3 * page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cr_assert_neq(pages, MAP_FAILED);
  page = pages + page_size;
  cr_assert_eq(mprotect(page, page_size, PROT_READ | PROT_WRITE), 0);
}

TestSuite(memory, .init = set_up);

// Room for `bytes` at a distance from the page's start or, for a negative one, from its end.
static void *place(int64_t bytes, int64_t distance, int64_t size) {
  memset(page, FILLER, page_size);
  return distance < 0 ? page + page_size - bytes + (distance + 1) * size : page + distance * size;
}

static bool only_wrote(const void *p, int64_t bytes) {
  int64_t start = (const char *)p - page;
  for (int64_t i = 0; i < page_size; i++)
    if (page[i] != FILLER && (i < start || i >= start + bytes)) return false;
  return true;
}

// Distinct in each lane, and exact in every format.
static float sample(int i) { return (float)(i % 2 ? -1 - i / 2 % 8 : 1 + i / 2 % 8); }

static vec samples(void) {
  float lanes[LANES];
  for (int i = 0; i < LANES; i++) lanes[i] = sample(i);
  return v_load_f32(lanes);
}

static void check_load(const format *f, int n, int distance) {
  int count = n == ONE ? 1 : n;
  void *p = place(count * f->size, distance, f->size);
  for (int i = 0; i < count; i++) set_code(f, p, i, 0x3f812311 + 0x0103 * i);
  vec a = f->load(p, n);
  for (int i = 0; i < (n == ONE ? LANES : n); i++)
    CHECK(same(lane(a, i), value_at(f, p, i % count)), "%s, lane %d of %d", f->name, i, n);
}

static void check_store(const format *f, int n, int distance) {
  int count = n == ONE ? 1 : n;
  int64_t bytes = count * f->size;
  void *p = place(bytes, distance, f->size);
  f->store(p, samples(), n);
  for (int i = 0; i < count; i++)
    CHECK(value_at(f, p, i) == sample(i), "%s, element %d of %d", f->name, i, n);
  CHECK(only_wrote(p, bytes), "%s, a store of %d", f->name, n);
}

Test(memory, loads) {
  for (const format *f = formats; f < formats + FORMAT_COUNT; f++)
    for (int distance = -4; f->load && distance < 4; distance++) {
      check_load(f, ONE, distance);
      for (int n = 1; n <= LANES; n++) check_load(f, n, distance);
    }
}

Test(memory, stores) {
  for (const format *f = formats; f < formats + FORMAT_COUNT; f++)
    for (int distance = -4; f->store && distance < 4; distance++) {
      check_store(f, ONE, distance);
      for (int n = 1; n <= LANES; n++) check_store(f, n, distance);
    }
}

static void store_rounded(void *p, vec a, int n) {
  if (n == LANES) v_store_rounded_bf16(p, a);
}

Test(memory, stores_of_rounded_bf16) {
  format rounded = formats[BF16];
  rounded.store = store_rounded;
  for (int distance = -4; distance < 4; distance++) {
    check_store(&rounded, LANES, distance);
  }
}

Test(memory, streams) {
  float floats[LANES];
  uint16_t halves[LANES];
  v_store_f32(floats, samples());
  v_store_bf16(halves, samples());
  for (int distance = -4; distance < 4; distance++) {
    float *p = place(sizeof floats, distance, sizeof floats);
    v_stream_f32(p, samples());
    nf_stream_fence();
    CHECK(!memcmp((char *)p, (char *)floats, sizeof floats) && only_wrote(p, sizeof floats), "f32");
    uint16_t *h = place(sizeof halves, distance, sizeof halves);
    h_stream(h, v_to_bf16(samples()));
    nf_stream_fence();
    CHECK(!memcmp(h, halves, sizeof halves) && only_wrote(h, sizeof halves), "bf16");
  }
}

// Runs of one length with gaps between them, up to the page's end.
static void check_writer(int start, int length, int gap) {
  static char wanted[1 << 16];
  nf_stage_room room;
  nf_writer writer = {room.bytes, 0, 0, 0};
  place(0, 0, 1);
  memset(wanted, FILLER, page_size);
  for (int at = start; at + length <= page_size; at += length + gap) {
    for (int i = at; i < at + length; i++) wanted[i] = (char)(i % 83);
    memcpy(nf_place(&writer, NF_STAGED, page + at, length), wanted + at, length);
  }
  nf_drain(&writer, 0);
  nf_stream_fence();
  CHECK(!memcmp(page, wanted, page_size), "%d bytes from %d, %d apart", length, start, gap);
}

Test(memory, a_writer_writes_its_runs_and_nothing_between) {
  for (int length = 2; length <= NF_BLOCK * 4; length += length < 140 ? 2 : 68)
    for (int start = 0; start <= 64; start += 2)
      for (int gap = 0; gap < 100; gap += 2 + 3 * gap) check_writer(start, length, gap);
}

// Whatever the order of lanes: element i meets i + 8 in f32, where a target has sixteen.
Test(memory, a_wide_total_pairs_the_same_elements) {
  for (int i = 0; LANES == 16 && i < LANES; i++)
    for (int j = 0; j < i; j++) {
      float terms[LANES] = {0};
      terms[i] = 1, terms[j] = 0x1p-30f;
      double total = w_total(w_add(w_zero(), v_load_f32(terms)));
      CHECK(total == (i == j + 8 ? 1 : 1 + 0x1p-30), "elements %d and %d", i, j);
    }
}

Test(memory, cells_of_f64) {
  const int64_t size = sizeof(double);
  for (int distance = -4; distance < 4; distance++) {
    double *cells = place(LANES * size, distance, size);
    for (int i = 0; i < LANES; i++) cells[i] = 0.1 * i;
    v_add_into(cells, samples());
    vec rounded = v_load_f64(cells);
    for (int i = 0; i < LANES; i++) {
      CHECK(cells[i] == 0.1 * i + sample(i), "cell %d", i);
      CHECK(lane(rounded, i) == (float)cells[i], "lane %d", i);
    }
    CHECK(only_wrote(cells, LANES * size), "adding into cells at %d", distance);
  }
}

Test(memory, arrays_of_f64) {
  const int64_t size = sizeof(double);
  for (int count = 0; count < 40; count++) {
    double *to = place(count * size, -1, size), from[41];
    for (int i = 0; i < count; i++) to[i] = 0.1 * i, from[i + 1] = 1000 - i;
    nf_add_doubles(to, from + 1, count);
    for (int i = 0; i < count; i++) CHECK(to[i] == 0.1 * i + (1000 - i), "%d of %d", i, count);
    CHECK(only_wrote(to, count * size), "adding %d doubles", count);
  }
}

Test(memory, prefetch_never_faults) {
  nf_prefetch(0);
  nf_prefetch((uintptr_t)(page + page_size));
}
