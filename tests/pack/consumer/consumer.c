// Runs a kernel of $NORMFORGE_PACK on a row of 1, 2, 3 and 4, with only the core library. It then
// lists every shared object that the process has loaded.
#include <link.h>
#include <normforge/pack.h>
#include <stdio.h>
#include <string.h>

static int print_object(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size, (void)data;
  if (*object->dlpi_name) printf("%s\n", object->dlpi_name);
  return 0;
}

static nf_status run(nf_pack *pack, const char *name, nf_error *error) {
  nf_kernel *kernel;
  nf_plan plan;
  nf_status status = nf_pack_kernel(pack, name, &kernel, error);
  if (!status) status = nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, 4}, error);
  if (status) return status;
  float x[] = {1, 2, 3, 4}, y[4];
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "y")].out = y;
  status = nf_run(&plan, args, NULL, error);
  if (!status) printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
  return status;
}

int main(int count, char **words) {
  nf_pack *pack;
  nf_error error;
  nf_status status = nf_pack_open(&pack, NULL, &error);
  if (!status) status = run(pack, count > 1 ? words[1] : NULL, &error);
  if (status)
    fprintf(stderr, "%s\n", error.message);
  else
    dl_iterate_phdr(print_object, NULL);
  nf_pack_close(pack);
  return status != NF_OK;
}
