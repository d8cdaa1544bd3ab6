// LayerNorm and RMSNorm beside oneDNN and the copy limit, on all cores.
#include <dnnl.h>
#include <math.h>
#include <normforge/openmp.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "generator/dtype.h"
#include "runtime/jit/timing.h"

#define MUST(call)                                                                                 \
  if ((call) != 0) give_up(#call)

enum { MAX_ARGUMENTS = 10 };

typedef struct {
  const char *norm;
  nf_dtype dtype;
  int64_t rows, channels;
  nf_direction direction;
  double drift; // of each row's mean, in deviations
} workload;

static const workload workloads[] = {
    {"layer_norm", NF_F32, 512, 768},
    {"rms_norm", NF_F32, 512, 768},
    {"layer_norm", NF_F32, 8192, 4096},
    {"layer_norm", NF_F32, 8192, 4096, .drift = 100},
    {"rms_norm", NF_F32, 8192, 4096},
    {"layer_norm", NF_BF16, 8192, 4096},
    {"rms_norm", NF_BF16, 8192, 4096},
    {"layer_norm", NF_F32, 8192, 4096, NF_BACKWARD},
    {"rms_norm", NF_F32, 8192, 4096, NF_BACKWARD},
};

typedef struct {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  dnnl_primitive_desc_t description;
  dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
  int argument_count;
} peer;

static _Noreturn void give_up(const char *what) {
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

static void run_peer(void *data) {
  const peer *p = data;
  MUST(dnnl_primitive_execute(p->primitive, p->stream, p->argument_count, p->arguments));
  MUST(dnnl_stream_wait(p->stream));
}

// False if oneDNN has no kernel for it on this processor.
static bool describe(peer *p, const workload *w, bool centred) {
  dnnl_memory_desc_t matrix;
  MUST(dnnl_memory_desc_create_with_tag(&matrix, 2, (dnnl_dims_t){w->rows, w->channels},
                                        w->dtype == NF_F32 ? dnnl_f32 : dnnl_bf16, dnnl_ab));
  unsigned flags = dnnl_use_scale | (centred ? dnnl_use_shift : dnnl_rms_norm);
  dnnl_status_t status = dnnl_layer_normalization_forward_primitive_desc_create(
      &p->description, p->engine,
      w->direction == NF_FORWARD ? dnnl_forward_inference : dnnl_forward_training, matrix, matrix,
      NULL, 1e-5f, flags, NULL);
  if (status == dnnl_success && w->direction == NF_BACKWARD) {
    dnnl_primitive_desc_t forward = p->description;
    status = dnnl_layer_normalization_backward_primitive_desc_create(
        &p->description, p->engine, dnnl_backward, matrix, matrix, matrix, NULL, 1e-5f, flags,
        forward, NULL);
    dnnl_primitive_desc_destroy(forward);
  }
  dnnl_memory_desc_destroy(matrix);
  return status == dnnl_success;
}

static void *tensor(const nf_trial *trial, const char *name) {
  return trial->data.args[nf_kernel_slot(trial->kernel, name)].out;
}

// Gives oneDNN an argument: `data`, or if that is null memory of its own, which it returns.
static void *attach(peer *p, int argument, void *data) {
  dnnl_exec_arg_t *bound = &p->arguments[p->argument_count++];
  bound->arg = argument;
  MUST(dnnl_memory_create(
      &bound->memory,
      dnnl_primitive_desc_query_md(p->description, dnnl_query_exec_arg_md, argument), p->engine,
      data ? data : DNNL_MEMORY_ALLOCATE));
  MUST(dnnl_memory_get_data_handle(bound->memory, &data));
  return data;
}

// oneDNN takes its parameters in f32.
static void attach_parameter(peer *p, int argument, const nf_trial *trial, const char *name,
                             const workload *w) {
  float *wide = attach(p, argument, NULL);
  for (int64_t i = 0; i < w->channels; i++)
    wide[i] = (float)nf_dtype_read(w->dtype, tensor(trial, name), i);
}

// Returns where oneDNN writes y or grad_x.
static const void *attach_all(peer *p, const nf_trial *trial, const workload *w, bool centred) {
  attach(p, DNNL_ARG_SRC, tensor(trial, "x"));
  attach_parameter(p, DNNL_ARG_SCALE, trial, "gamma", w);
  if (w->direction == NF_FORWARD) {
    if (centred) attach_parameter(p, DNNL_ARG_SHIFT, trial, "beta", w);
    return attach(p, DNNL_ARG_DST, NULL);
  }
  float *variance = attach(p, DNNL_ARG_VARIANCE, NULL);
  const float *rstd = tensor(trial, "rstd");
  for (int64_t row = 0; row < w->rows; row++) variance[row] = 1 / (rstd[row] * rstd[row]) - 1e-5f;
  if (centred) attach(p, DNNL_ARG_MEAN, tensor(trial, "mean"));
  if (centred) attach(p, DNNL_ARG_DIFF_SHIFT, NULL);
  attach(p, DNNL_ARG_DIFF_DST, tensor(trial, "grad_y"));
  attach(p, DNNL_ARG_DIFF_SCALE, NULL);
  return attach(p, DNNL_ARG_DIFF_SRC, NULL);
}

static bool agree(const workload *w, const void *ours, const void *theirs) {
  double difference = 0, size = 0;
  for (int64_t i = 0; i < w->rows * w->channels; i += 7) {
    double a = nf_dtype_read(w->dtype, ours, i), b = nf_dtype_read(w->dtype, theirs, i);
    difference += (a - b) * (a - b);
    size += a * a;
  }
  return sqrt(difference / size) < (w->dtype == NF_F32 ? 1e-4 : 4e-3);
}

static void measure(peer p, const workload *w, int threads, const char *schedule) {
  char text[128];
  snprintf(text, sizeof text, "kernel 'norm' { dtype = '%s', backward = %s, %s }",
           nf_dtype_name(w->dtype), w->direction == NF_BACKWARD ? "true" : "false", w->norm);
  nf_spec *spec;
  nf_trial *trial;
  nf_error error;
  nf_trial_options options = {w->rows,          1, w->channels, threads, nf_openmp_parallel_for,
                              .drift = w->drift};
  if (nf_spec_parse(&spec, text, NULL, &(nf_jit_options){.schedule = schedule}, &error) ||
      nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &options, &error) ||
      nf_trial_run(trial, NF_FORWARD, &error) || nf_trial_run(trial, w->direction, &error))
    give_up(error.message);

  bool centred = nf_kernel_slot(trial->kernel, "mean") >= 0, available = describe(&p, w, centred),
       timed = false;
  if (available) {
    MUST(dnnl_primitive_create(&p.primitive, p.description));
    const void *theirs = attach_all(&p, trial, w, centred);
    run_peer(&p);
    timed = agree(w, tensor(trial, w->direction == NF_FORWARD ? "y" : "grad_x"), theirs);
  }
  nf_contender contender = {run_peer, &p, NAN};
  nf_timing timing;
  if (nf_trial_time(trial, w->direction, &contender, timed, 0.4, &timing, &error))
    give_up(error.message);
  printf("%-10s %-8s %-4s %4dx%-4d %-10s %9.0f %9.0f %9.0f %8.0f%% %9.2fx%s\n", w->norm,
         w->direction == NF_FORWARD ? "forward" : "backward", nf_dtype_name(w->dtype), (int)w->rows,
         (int)w->channels, w->drift ? "large mean" : "", timing.seconds * 1e6,
         contender.seconds * 1e6, timing.copy_seconds * 1e6,
         100 * timing.copy_seconds / timing.seconds, contender.seconds / timing.seconds,
         timed       ? ""
         : available ? "  oneDNN's result differs"
                     : "  oneDNN has no kernel");
  fflush(stdout);

  for (int i = 0; i < p.argument_count; i++) dnnl_memory_destroy(p.arguments[i].memory);
  if (available) dnnl_primitive_destroy(p.primitive), dnnl_primitive_desc_destroy(p.description);
  nf_trial_close(trial);
  nf_spec_close(spec);
}

// The one optional argument is a schedule.
int main(int count, char **words) {
  int threads = nf_available_threads();
  omp_set_num_threads(threads);
  peer p = {0};
  MUST(dnnl_engine_create(&p.engine, dnnl_cpu, 0));
  MUST(dnnl_stream_create(&p.stream, p.engine, dnnl_stream_default_flags));
  printf("oneDNN %d.%d, %d threads, microseconds\n%-45s %9s %9s %9s %9s %10s\n",
         dnnl_version()->major, dnnl_version()->minor, threads, "", "normforge", "oneDNN", "copy",
         "of copy", "vs oneDNN");
  for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
    measure(p, &workloads[i], threads, count > 1 ? words[1] : NULL);
  dnnl_stream_destroy(p.stream);
  dnnl_engine_destroy(p.engine);
  return 0;
}
