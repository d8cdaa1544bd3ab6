// Loads a shared object through a memfd, so that neither a noexec mount nor a later change to a
// file matters. Where there is no memfd or no /proc, a temporary file stands in.
#include "image.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "error.h"
#include "files.h"
#include "forks.h"

static bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

// dlopen trusts the headers, and dies of SIGBUS when a segment lies past the end of the file.
static bool is_whole_object(const char *bytes, size_t size) {
  ElfW(Ehdr) header;
  ElfW(Phdr) segment;
  if (size < sizeof header) return false;
  memcpy(&header, bytes, sizeof header);
  if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof segment ||
      !fits(header.e_phoff, header.e_phnum * sizeof segment, size) ||
      !fits(header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, size))
    return false;
  for (size_t i = 0; i < header.e_phnum; i++) {
    memcpy(&segment, bytes + header.e_phoff + i * sizeof segment, sizeof segment);
    if (!fits(segment.p_offset, segment.p_filesz, size)) return false;
  }
  return true;
}

bool nf_object_names(const void *bytes, size_t size, const char *symbol) {
  return is_whole_object(bytes, size) && memmem(bytes, size, symbol, strlen(symbol) + 1);
}

static void *open_path(const char *path, nf_error *reason) {
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (handle) return handle;
  const char *message = dlerror();
  size_t length = strlen(path);
  if (strncmp(message, path, length) == 0) message += length + strspn(message + length, ": ");
  nf_describe(reason, "%s", message);
  return NULL;
}

// dlopen knows objects by name, so it answers a reused /proc/self/fd/N with the earlier one.
// Keeping N open is no cure: the host program may close it, dlclose may not unload, and descriptors
// run out. Instead the name spells out the file's inode number, which is taken for as long as the
// object is mapped, in components that change nothing: "/" for a 0 bit and "./" for a 1.
//
// "self" is resolved because a debugger opens the same name, and would get its own descriptor.
static bool name_memory_file(int file, char path[PATH_MAX]) {
  struct stat status;
  char process[32] = {0}, bits[2 * 64 + 1] = {0}, *end = bits;
  if (fstat(file, &status) != 0 || readlink("/proc/self", process, sizeof process - 1) <= 0)
    return false;
  for (uint64_t inode = status.st_ino; inode; inode >>= 1) {
    if (inode & 1) *end++ = '.';
    *end++ = '/';
  }
  return nf_format_path(path, "/proc/%s/fd/%s%d", process, bits, file);
}

// Inode numbers can wrap round, and some sandboxes make them up.
static bool is_loaded(const char *path) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle) dlclose(handle);
  return handle != NULL;
}

static void *load_from_memory(const void *bytes, size_t size, nf_error *reason) {
  int file = memfd_create("normforge", MFD_CLOEXEC);
  if (file < 0) return NULL;
  char path[PATH_MAX];
  bool ready = nf_write_all(file, 0, bytes, size) && name_memory_file(file, path);
  void *handle = ready && !is_loaded(path) ? open_path(path, reason) : NULL;
  close(file);
  return handle;
}

static void *load_from_folder(const char *folder, const void *bytes, size_t size,
                              nf_error *reason) {
  char path[PATH_MAX];
  bool named = nf_format_path(path, "%s/" NF_TEMPORARY_PREFIX "XXXXXX", folder);
  int file = named ? mkostemp(path, O_CLOEXEC) : -1;
  void *handle = NULL;
  if (file >= 0 && nf_close_written(file, nf_write_all(file, 0, bytes, size)))
    handle = open_path(path, reason);
  else
    nf_describe(reason, "cannot write to %s: %s", folder, strerror(errno));
  if (file >= 0) unlink(path);
  return handle;
}

nf_status nf_image_load(nf_image *image, const void *bytes, size_t size, nf_error *error) {
  image->handle = NULL;
  if (!is_whole_object(bytes, size))
    return NF_REFUSE(error, "the code is not a whole shared object");
  nf_error reason = {""}; // of the first attempt that got far enough to give one
  nf_delay_forks();
  image->handle = load_from_memory(bytes, size, &reason);
  const char *folder;
  for (int i = 0; !image->handle && (folder = nf_temporary_root(i)); i++)
    image->handle = load_from_folder(folder, bytes, size, reason.message[0] ? NULL : &reason);
  nf_allow_forks();
  if (image->handle) return NF_OK;
  return NF_REPORT(error, NF_ERROR_SYSTEM, "cannot load the code: %s", reason.message);
}

const void *nf_image_symbol(const nf_image *image, const char *name) {
  return image->handle ? dlsym(image->handle, name) : NULL;
}

void nf_image_close(nf_image *image) {
  if (!image->handle) return;
  nf_delay_forks();
  dlclose(image->handle);
  nf_allow_forks();
  image->handle = NULL;
}
