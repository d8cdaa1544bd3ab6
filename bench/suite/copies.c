// The ways to move a kernel's bytes, of which the fastest is the copy limit. native.py loads this.
#include <normforge/openmp.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "runtime/tune/floor.h"

enum { LINE = 64, PAGE = 4096 };

// A copy writes as much as it reads. A merge keeps the kernel's own proportions, since a byte that
// is written may cost more than one that is read.
enum { MEMCPY, STREAMING_COPY, MERGE, STREAMING_MERGE };

typedef struct {
  char *to, *from;       // each starts a cache line
  int64_t read, written; // lines
  int method, threads;
} transfer;

typedef int64_t piece __attribute__((vector_size(16)));
enum { PIECES = LINE / sizeof(piece) };

static void fold_line(piece *into, const char *line) {
  __builtin_prefetch(line + PAGE, 0, 2);
#pragma GCC unroll 4
  for (int i = 0; i < PIECES; i++) into[i] ^= ((const piece *)line)[i];
}

static void store_piece(piece *to, piece value, bool streams) {
#ifdef __SSE2__
  if (streams) {
    _mm_stream_si128((__m128i *)to, (__m128i)value);
    return;
  }
#endif
  (void)streams;
  *to = value;
}

// Each line that is written takes in its twin, and its share of the lines that have none.
static void merge_share(void *data, int index) {
  const transfer t = *(const transfer *)data;
  int64_t surplus = t.read - t.written, owed = 0;
  int64_t first = t.written * index / t.threads, last = t.written * (index + 1) / t.threads;
  const char *extra = t.from + (t.written + surplus * first / t.written) * LINE;
  for (int64_t line = first; line < last; line++) {
    piece values[PIECES] = {{0}};
    fold_line(values, t.from + line * LINE);
    for (owed += surplus; owed >= t.written; owed -= t.written, extra += LINE)
      fold_line(values, extra);
#pragma GCC unroll 4
    for (int i = 0; i < PIECES; i++)
      store_piece((piece *)(t.to + line * LINE) + i, values[i], t.method == STREAMING_MERGE);
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// A merge must read at least as much as it writes.
void bench_copy_repeat(transfer *transfers, int transfer_count, int64_t count) {
  while (count--)
    for (transfer *t = transfers; t < transfers + transfer_count; t++)
      if (t->method >= MERGE)
        nf_openmp_parallel_for(NULL, t->threads, merge_share, t);
      else
        nf_run_copy(&(nf_copy){t->to, t->from, (size_t)(t->read + t->written) / 2, t->threads,
                               nf_openmp_parallel_for, t->method == STREAMING_COPY});
}
