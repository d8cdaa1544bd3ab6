// What the command line and the tests need of a spec beyond the public interface.
#ifndef NF_JIT_JIT_H
#define NF_JIT_JIT_H

#include <normforge/jit.h>
#include <normforge/pack.h>

#include "runtime/tune/tuner.h"

// For "native", the CPU's. For "cuda", a target of that name, whose architecture is 0.
const nf_target *nf_spec_target(const nf_spec *spec);
const nf_builder *nf_spec_builder(const nf_spec *spec);

// The modules that its plans have compiled since the last call.
int64_t nf_spec_take_compiles(nf_spec *spec);

// Like nf_spec_open, but all code comes from `pack`, which must outlive the spec. Null is no limit.
nf_status nf_spec_open_on(nf_spec **spec, const char *path, nf_pack *pack,
                          const nf_jit_options *options, nf_error *error);

// Like nf_spec_parse. With `kernel`, the text may be just that kernel's settings and steps;
// without, it is a kernel from nf_save.
nf_status nf_spec_parse_kernel(nf_spec **spec, const char *text, const char *name,
                               const char *kernel, const nf_jit_options *options, nf_error *error);

// The program that the spec's options give for a computation, whose target it sets. "cuda" is
// taken as GPU 0.
nf_program *nf_spec_lower(const nf_spec *spec, nf_computation *computation);

// nf_tune, with a clock. Null is the real one.
nf_status nf_tune_by(const nf_clock *clock, nf_kernel *kernel, const nf_problem *problem,
                     const nf_tune_options *options, nf_tune_result *result, nf_error *error);

#endif
