// Looks for cliffs: widths and group sizes that cost far more than their round neighbours, and
// small problems that threads slow down. Each pair of times comes from one race.
//
//   bench_sweep [widths] [groups] [threads]
#include <math.h>
#include <normforge/jit.h>
#include <normforge/openmp.h>
#include <string.h>

#include "must.h"
#include "runtime/tune/timing.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define RACE_SECONDS 0.06
// In a tensor of the first two sweeps. One near the size of a cache would time the cache.
enum { ELEMENTS = 1 << 24 };

typedef struct {
  nf_spec *spec;
  nf_trial *trial;
  nf_direction direction;
  double elements;
} problem;

static problem open_problem(const char *body, int64_t samples, int64_t positions, int64_t channels,
                            int threads) {
  problem p = {.elements = (double)(samples * positions * channels)};
  char text[256];
  nf_kernel *kernel;
  nf_error error;
  snprintf(text, sizeof text, "kernel 'swept' { backward = true, %s }", body);
  must(nf_spec_parse(&p.spec, text, "sweep", NULL, &error), &error);
  must(nf_spec_kernel(p.spec, "swept", &kernel, &error), &error);
  nf_trial_options options = {samples,        positions, channels, threads, nf_openmp_parallel_for,
                              .repeats = true};
  must(nf_trial_open(&p.trial, kernel, &options, &error), &error);
  must(nf_trial_run(p.trial, NF_FORWARD, &error), &error);
  return p;
}

static void close_problem(problem *p) {
  nf_trial_close(p->trial);
  nf_spec_close(p->spec);
}

static void run(void *data) {
  const problem *p = data;
  nf_error error;
  must(nf_trial_run(p->trial, p->direction, &error), &error);
}

// Prints, for each direction, a's nanoseconds for each element and their ratio to b's. Closes both,
// and returns the larger ratio.
static double compare(problem a, problem b) {
  double worst = 0;
  for (nf_direction direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
    a.direction = b.direction = direction;
    nf_contender race[] = {{run, &a, 0}, {run, &b, 0}};
    nf_race(race, 2, RACE_SECONDS);
    double each = race[0].seconds / a.elements, ratio = each / (race[1].seconds / b.elements);
    printf("  %6.3f %4.2f", each * 1e9, ratio);
    worst = fmax(worst, ratio);
  }
  close_problem(&a);
  close_problem(&b);
  return worst;
}

static int64_t nearest_power_of_two(int64_t n) { return (int64_t)1 << lround(log2((double)n)); }

// A power of two goes beside half of itself.
static int64_t round_neighbour(int64_t n) {
  return nearest_power_of_two(n) == n && n > 1 ? n / 2 : nearest_power_of_two(n);
}

static const char *const row_norms[] = {"layer_norm()", "dtype = 'bf16', rms_norm()"};

static void sweep_widths(int threads) {
  static const int64_t widths[] = {32,    33,    64,    100,   128,   255,  256,  257,
                                   300,   511,   512,   770,   1023,  1024, 1025, 2048,
                                   2049,  3001,  4095,  4096,  4097,  8192, 8193, 12289,
                                   16384, 32767, 32768, 50257, 65535, 65536};
  double worst = 0;
  puts("Widths: LayerNorm f32 and RMSNorm bf16, beside a power of two");
  for (int i = 0; i < COUNT(widths); i++) {
    int64_t width = widths[i], other = round_neighbour(width);
    printf("%6d %6d", (int)width, (int)other);
    for (int k = 0; k < COUNT(row_norms); k++) {
      double ratio = compare(open_problem(row_norms[k], ELEMENTS / width, 1, width, threads),
                             open_problem(row_norms[k], ELEMENTS / other, 1, other, threads));
      if (width > 256) worst = fmax(worst, ratio);
    }
    puts("");
  }
  printf("The largest ratio above width 256: %.2f\n\n", worst);
}

static problem group_problem(const char *layout, int64_t members, int threads) {
  enum { GROUPS = 32, SAMPLES = 2 };
  char body[128];
  snprintf(body, sizeof body, "layout = '%s', group_norm(%d), silu()", layout, GROUPS);
  return open_problem(body, SAMPLES, ELEMENTS / SAMPLES / GROUPS / members, GROUPS * members,
                      threads);
}

static void sweep_groups(int threads) {
  static const int64_t sizes[] = {1, 2, 3, 4, 5, 7, 8, 10, 16, 17, 20, 30, 32, 33, 40, 63, 64};
  static const char *const layouts[] = {"channels_last", "channels_first"};
  double worst = 0;
  puts(
      "Channels in each of 32 groups: GroupNorm, SiLU f32 in NHWC and NCHW, beside a power of two");
  for (int i = 0; i < COUNT(sizes); i++) {
    int64_t other = sizes[i] == 1 ? 2 : round_neighbour(sizes[i]);
    printf("%6d %6d", (int)sizes[i], (int)other);
    for (int k = 0; k < COUNT(layouts); k++)
      worst = fmax(worst, compare(group_problem(layouts[k], sizes[i], threads),
                                  group_problem(layouts[k], other, threads)));
    puts("");
  }
  printf("The largest ratio: %.2f\n\n", worst);
}

static void sweep_threads(int threads) {
  enum { WIDTH = 768 };
  double worst = 0;
  printf("Rows of %d: LayerNorm f32 and RMSNorm bf16 on %d threads, beside one\n", WIDTH, threads);
  for (int rows = 1; rows <= 1024; rows += (rows + 1) / 2) {
    printf("%13d", rows);
    for (int k = 0; k < COUNT(row_norms); k++)
      worst = fmax(worst, compare(open_problem(row_norms[k], rows, 1, WIDTH, threads),
                                  open_problem(row_norms[k], rows, 1, WIDTH, 1)));
    puts("");
  }
  printf("The largest ratio: %.2f\n\n", worst);
}

int main(int count, char **words) {
  static const struct {
    const char *name;
    void (*sweep)(int threads);
  } sweeps[] = {{"widths", sweep_widths}, {"groups", sweep_groups}, {"threads", sweep_threads}};
  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("Each kernel: ns for each element and the ratio, forward and then backward.\n");
  int done = 0;
  for (int i = 0; i < COUNT(sweeps); i++) {
    bool wanted = count == 1;
    for (int word = 1; word < count; word++) wanted |= strcmp(words[word], sweeps[i].name) == 0;
    if (wanted) sweeps[i].sweep(nf_available_threads());
    done += wanted;
  }
  if (done < count - 1) fputs("the sweeps are widths, groups and threads\n", stderr);
  return done < count - 1;
}
