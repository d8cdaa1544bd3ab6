// What nf_run adds to a call of the generated function.
#include <stdio.h>

#include "must.h"
#include "runtime/core/planned.h"
#include "runtime/tune/timing.h"

static void through_the_api(void *trial) { nf_trial_run(trial, NF_FORWARD, NULL); }

static void directly(void *data) {
  const nf_trial *trial = data;
  const nf_planned *plan = nf_planned_of(&trial->plans[NF_FORWARD]);
  plan->module->phases[0].run(&(nf_work){&plan->geometry, trial->data.args, NULL, NULL, 0, 1, 1});
}

int main(void) {
  nf_spec *spec;
  nf_trial *trial;
  nf_error error;
  must(nf_spec_parse(&spec, "kernel 'k' { layer_norm }", NULL, NULL, &error), &error);
  must(nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &(nf_trial_options){1, 1, 768}, &error),
       &error);
  nf_contender contenders[] = {{through_the_api, trial}, {directly, trial}};
  nf_race(contenders, 2, 0.5);
  printf("1x768 LayerNorm: %.0f ns through nf_run, %.0f ns called directly, %.0f ns added\n",
         contenders[0].seconds * 1e9, contenders[1].seconds * 1e9,
         (contenders[0].seconds - contenders[1].seconds) * 1e9);
  nf_trial_close(trial);
  nf_spec_close(spec);
  return 0;
}
