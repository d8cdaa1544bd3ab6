// Makes one pack of several.
#include <stdlib.h>

#include "file.h"
#include "writer.h"

static nf_status add_items(const nf_pack_file *file, nf_pack_item *items, int *count,
                           nf_error *error) {
  nf_status status = NF_OK;
  for (const nf_packed_kernel *kernel = file->kernels; kernel < file->kernels + file->kernel_count;
       kernel++)
    for (int i = 0; !status && i < kernel->module_count; i++) {
      nf_pack_item *item = &items[(*count)++];
      *item = (nf_pack_item){file->path, kernel, kernel->modules[i]};
      status = nf_pack_file_code(file, &kernel->modules[i], &item->code, error);
    }
  return status;
}

static nf_status merge_files(const char *path, const nf_pack_file *files, int file_count,
                             nf_error *error) {
  size_t room = 1;
  for (int i = 0; i < file_count; i++) room += (size_t)files[i].module_count;
  nf_pack_item *items = calloc(room, sizeof *items);
  if (!items) return NF_NO_MEMORY(error);
  int count = 0;
  nf_status status = NF_OK;
  for (int i = 0; !status && i < file_count; i++)
    status = add_items(&files[i], items, &count, error);
  if (!status) status = nf_write_pack(path, items, count, error);
  for (int i = 0; i < count; i++) nf_packed_code_free(&items[i].code);
  free(items);
  return status;
}

nf_status nf_merge_packs(const char *path, const char *const *inputs, int count, nf_error *error) {
  nf_pack_file *files = calloc((size_t)count, sizeof *files);
  if (!files) return NF_NO_MEMORY(error);
  nf_status status = NF_OK;
  for (int i = 0; !status && i < count; i++)
    status = nf_pack_file_open(&files[i], inputs[i], true, error);
  if (!status) status = merge_files(path, files, count, error);
  for (int i = 0; i < count; i++) nf_pack_file_close(&files[i]);
  free(files);
  return status;
}
