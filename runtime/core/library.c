// See library.h. Nothing here allocates, and only the first use of a module on a GPU takes a lock.
#include "library.h"

#include <stdio.h>
#include <string.h>

#include "planned.h"
#include "runtime/os/error.h"
#include "runtime/os/lock.h"

// ---- The machine

typedef struct {
  atomic_bool claimed, known;
  nf_machine machine;
} machine_memo;

// Naming a processor takes many times as long as planning, so it is done once. A thread that loses
// the race to fill the memo uses its own answer.
static nf_status recall_machine(nf_machine *machine, const nf_request *request, nf_error *error) {
  static machine_memo memos[1 + NF_LIBRARY_GPUS];
  int gpu = request->variant.device_index;
  bool on_gpu = request->variant.device == NF_CUDA;
  if (on_gpu && (gpu < 0 || gpu >= NF_LIBRARY_GPUS))
    return NF_REFUSE(error,
                     "a library serves GPUs 0 to %d, not %d: check device_index, or renumber them "
                     "with CUDA_VISIBLE_DEVICES",
                     NF_LIBRARY_GPUS - 1, gpu);
  machine_memo *memo = &memos[on_gpu ? 1 + gpu : 0];
  if (memo->known) {
    *machine = memo->machine;
    return NF_OK;
  }
  nf_status status = nf_machine_for(machine, request, error);
  if (!status && !atomic_exchange(&memo->claimed, true)) {
    memo->machine = *machine;
    memo->known = true;
  }
  return status;
}

// ---- Choosing a module

enum { LOAD_UNTRIED, LOAD_DONE, LOAD_REFUSED };

// `may_skip` leaves out what this GPU has refused, such as code for one with more shared memory.
static const nf_library_module *best_module(const nf_library_kernel *kernel,
                                            const nf_request *request, const nf_machine *machine,
                                            bool may_skip) {
  const nf_library_module *best = NULL;
  int64_t highest = 0;
  for (const nf_library_module *each = kernel->modules; each->module; each++) {
    int64_t score = nf_score_of(&each->key, request, machine);
    if (score <= highest ||
        (may_skip && each->code && each->code->loads[machine->gpu.index].state == LOAD_REFUSED))
      continue;
    best = each;
    highest = score;
  }
  return best;
}

static nf_status load_once(const nf_library_module *chosen, const nf_gpu *gpu,
                           const nf_module **module, nf_error *error) {
  static nf_lock loading;
  nf_library_load *place = &chosen->code->loads[gpu->index];
  *module = &place->loaded.module;
  if (place->state == LOAD_DONE) return NF_OK;
  nf_status status = NF_OK;
  nf_lock_take(&loading);
  if (place->state != LOAD_DONE) {
    place->loaded = (nf_gpu_module){.module = *chosen->module, .gpu = *gpu};
    place->loaded.module.variant.device_index = gpu->index;
    status = nf_gpu_load(&place->loaded, chosen->code->cubin, chosen->code->ptx, error);
    if (!status || status == NF_ERROR_UNSUPPORTED) place->state = status ? LOAD_REFUSED : LOAD_DONE;
  }
  nf_lock_release(&loading);
  return status;
}

// The modules of one target are adjacent.
static nf_status report_targets(const nf_library_kernel *kernel, const char *lacking,
                                const char *remedy, nf_error *error) {
  nf_error held = {""};
  for (const nf_library_module *each = kernel->modules; each->module; each++)
    if (each == kernel->modules || strcmp(each->target, each[-1].target) != 0)
      nf_extend(&held, *held.message ? ", %s" : "%s", each->target);
  return NF_UNSUPPORTED(
      error,
      "kernel '%s' was built for %s, and has no code for %s: build its library with "
      "--target %s",
      kernel->base.signature->name, *held.message ? held.message : "another processor family",
      lacking, remedy);
}

static nf_status report_no_module(const nf_library_kernel *kernel, const nf_machine *machine,
                                  nf_error *error) {
  char remedy[16] = "cpu";
  if (machine->device == NF_CUDA)
    snprintf(remedy, sizeof remedy, "sm_%d", machine->gpu.architecture);
  return report_targets(kernel, machine->model, remedy, error);
}

static bool serves_gpus(const nf_library_kernel *kernel) {
  const nf_library_module *each = kernel->modules;
  while (each->module && !each->code) each++;
  return each->module != NULL;
}

nf_status nf_library_find(nf_kernel *base, const nf_request *request, const nf_module **module,
                          nf_error *error) {
  const nf_library_kernel *kernel = (const nf_library_kernel *)base;
  if (request->variant.device == NF_CUDA && !serves_gpus(kernel))
    return report_targets(kernel, "a GPU", "sm_80, or the GPU's own", error);
  nf_machine machine;
  nf_status status = recall_machine(&machine, request, error);
  if (status) return status;
  for (const nf_library_module *best; (best = best_module(kernel, request, &machine, true));) {
    *module = best->module;
    if (!best->code) return NF_OK;
    status = load_once(best, &machine.gpu, module, error);
    if (status != NF_ERROR_UNSUPPORTED) return status;
  }
  // If the GPU has refused them all, trying once more gives the reason.
  const nf_library_module *refused = best_module(kernel, request, &machine, false);
  return refused && refused->code ? load_once(refused, &machine.gpu, module, error)
                                  : report_no_module(kernel, &machine, error);
}

// ---- Workspaces

// A kernel of one module, which it gives if that could serve the request with some flags or other.
typedef struct {
  nf_kernel base;
  const nf_library_module *only;
} single_module;

static nf_status find_only(nf_kernel *base, const nf_request *request, const nf_module **module,
                           nf_error *error) {
  const nf_library_module *only = ((const single_module *)base)->only;
  nf_request alike = *request;
  alike.variant.absent = only->key.variant.absent;
  nf_machine machine;
  nf_status status = recall_machine(&machine, request, error);
  if (status) return status;
  *module = only->module;
  return nf_score_of(&only->key, &alike, &machine) ? NF_OK : NF_ERROR_NOT_FOUND;
}

size_t nf_library_workspace(const nf_library_kernel *kernel, nf_problem problem) {
  size_t most = 0;
  for (const nf_library_module *each = kernel->modules; each->module; each++) {
    single_module single = {{.signature = kernel->base.signature, .find = find_only}, each};
    nf_plan plan;
    if (!nf_plan_init(&plan, &single.base, &problem, NULL) && nf_plan_workspace_bytes(&plan) > most)
      most = nf_plan_workspace_bytes(&plan);
  }
  return most;
}
