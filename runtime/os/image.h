// Loading a shared object from memory. Once loaded, it depends on no file and no descriptor.
#ifndef NF_OS_IMAGE_H
#define NF_OS_IMAGE_H

#include <normforge/abi.h>
#include <normforge/normforge.h>

typedef struct {
  void *handle; // null: empty
} nf_image;

// Copies the bytes. On failure the image is empty.
nf_status nf_image_load(nf_image *image, const void *bytes, size_t size, nf_error *error);

// For code that cannot be loaded here: whether it is a whole object that mentions the symbol.
bool nf_object_names(const void *bytes, size_t size, const char *symbol);

// Null if there is no such symbol.
const void *nf_image_symbol(const nf_image *image, const char *name);

// Leaves the image empty. An empty one is allowed.
void nf_image_close(nf_image *image);

#endif
