// What the commands share: their options, and the walk over a spec's targets, kernels and shapes.
#ifndef NF_CLI_CLI_H
#define NF_CLI_CLI_H

#include "runtime/aot/depfile.h"
#include "runtime/aot/manifest.h"
#include "runtime/jit/jit.h"
#include "runtime/pack/format.h"
#include "runtime/tune/trial.h"

// Exit statuses
enum { SUCCEEDED, FAILED, MISUSED };

enum { MAX_REPEATS = 32 };

typedef struct {
  const char *operand; // the spec, or what `cache` or `pack` is to do
  char **files;        // the operands after that one
  int file_count;
  const char *output, *schedule, *pack, *name, *depfile;
  nf_depfile_syntax depfile_syntax;
  const char *kernels[MAX_REPEATS], *targets[MAX_REPEATS];
  nf_shape shapes[MAX_REPEATS];
  int kernel_count, target_count, shape_count;
  int threads;
  double seconds, budget;
  bool json, sources, ir;
  bool default_target; // no --target was given, so `targets` holds "native"
} options;

int command_gen(const options *given);
int command_explain(const options *given);
int command_check(const options *given);
int command_bench(const options *given);
int command_tune(const options *given);
int command_build(const options *given);
int command_pack(const options *given);
int command_cache(const options *given);
int command_doctor(const options *given);
int command_prefix(const options *given);

// Prints an error; returns FAILED.
__attribute__((format(printf, 1, 2))) int fail(const char *format, ...);

typedef struct {
  const options *given;
  nf_spec *spec;
  nf_kernel *kernel;
  const nf_definition *definition;
  const char *target;
  void *data;
  nf_pack *pack; // of --pack, or null
} chosen_kernel;

// The target of the code that a trial runs, which a pack chooses for itself.
const char *target_of(const chosen_kernel *chosen, const nf_trial *trial, nf_direction direction);

// Calls `visit` for each chosen kernel on each chosen target, even after one has failed.
int for_each_kernel(const options *given, int (*visit)(const chosen_kernel *chosen), void *data);

// Calls `visit` with each shape: the command line's, the spec's, or one made up.
typedef int shape_visitor(const chosen_kernel *chosen, const nf_trial_options *size,
                          const char *shape, void *data);
int for_each_shape(const chosen_kernel *chosen, shape_visitor *visit, void *data);

// The same, with a trial of that shape.
int for_each_trial(const chosen_kernel *chosen, double drift,
                   int (*visit)(const chosen_kernel *chosen, nf_trial *trial, const char *shape));

// Calls `visit` with the program of each direction, at the width of the spec or of --shape.
typedef void program_visitor(const chosen_kernel *chosen, const nf_computation *meaning,
                             const nf_program *program);
int for_each_program(const chosen_kernel *chosen, nf_arena *arena, program_visitor *visit);

// What a pack or a library of these specs is to hold.
nf_export_options contents_of(const options *given, char **specs, int spec_count);

#endif
