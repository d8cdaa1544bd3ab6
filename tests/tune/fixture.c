// See fixture.h.
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/compile/identity.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"
#include "runtime/os/files.h"
#include "runtime/os/host.h"

nf_error error;
nf_spec *spec;
nf_kernel *kernel;
nf_cache cache;
char identity[33], output[1 << 14];

static char folder[] = "/tmp/normforge-tune-XXXXXX";
static nf_arena *arena;

void enter_folder(void) {
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  setenv("NORMFORGE_CACHE", "cache", 1);
  setenv("NF", NF_PROGRAM, 1);
  unsetenv("NORMFORGE_JIT");
  unsetenv("NORMFORGE_LOG");
  unsetenv("NORMFORGE_TUNE");
  nf_cache_init(&cache, NULL);
  arena = nf_arena_new();
}

void leave_folder(void) {
  nf_spec_close(spec);
  nf_arena_free(arena);
  nf_remove_tree(folder);
}

static void identify(nf_arena *owner, void *data) {
  (void)data;
  snprintf(identity, sizeof identity, "%s", nf_meaning_of(owner, nf_definition_of(kernel)));
}

void open_spec(const char *text, nf_jit_options options) {
  nf_spec_close(spec);
  if (!options.target) options.target = "scalar";
  SUCCEEDS(nf_spec_parse(&spec, text, NULL, &options, &error));
  kernel = nf_spec_kernel_at(spec, 0);
  cr_assert(nf_protect(arena, identify, NULL));
}

const nf_module *module_for(nf_problem problem) {
  nf_plan plan;
  SUCCEEDS(nf_plan_init(&plan, kernel, &problem, &error));
  return nf_planned_of(&plan)->module;
}

int64_t builds(void) { return nf_spec_builder(spec)->hits + nf_spec_builder(spec)->compiles; }

static void read_records(nf_arena *owner, void *data) {
  *(nf_records *)data = nf_read_records(owner, &cache, identity);
}

nf_records all_records(void) {
  nf_records records;
  cr_assert(nf_protect(arena, read_records, &records));
  return records;
}

nf_record record_of(int64_t rows, const char *schedule) {
  static char model[96];
  nf_host_name(model, sizeof model);
  return (nf_record){"scalar", {NF_FORWARD, 64}, {rows, 1, model}, schedule, 2.5e-6, 1.25e-6, "k"};
}

typedef struct {
  double now;
  double (*cost)(const nf_built *built);
} pretence;

static double pretended_now(void *data) { return ((const pretence *)data)->now; }

static double pretended_sample(void *data, const nf_built *built) {
  pretence *p = data;
  p->now += 1e-3;
  return p->cost(built);
}

nf_status tune_by_cost(double (*cost)(const nf_built *built), nf_problem problem,
                       nf_tune_options options, nf_tune_result *result) {
  const nf_clock clock = {pretended_now, pretended_sample, &(pretence){0, cost}};
  return nf_tune_by(&clock, kernel, &problem, &options, result, &error);
}

int shell(const char *command) {
  FILE *file = fopen(".script", "w");
  cr_assert(file && fputs(command, file) >= 0 && fclose(file) == 0);
  file = popen("sh -e .script 2>&1 </dev/null", "r");
  cr_assert(file);
  output[fread(output, 1, sizeof output - 1, file)] = '\0';
  int status = pclose(file);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
