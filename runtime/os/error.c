// Messages, and the names of statuses and of the release.
#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *nf_version(void) { return NF_VERSION; }

const char *nf_status_name(nf_status status) {
  switch (status) {
  case NF_OK: return "NF_OK";
  case NF_ERROR_ARGUMENT: return "NF_ERROR_ARGUMENT";
  case NF_ERROR_SPEC: return "NF_ERROR_SPEC";
  case NF_ERROR_NOT_FOUND: return "NF_ERROR_NOT_FOUND";
  case NF_ERROR_COMPILE: return "NF_ERROR_COMPILE";
  case NF_ERROR_UNSUPPORTED: return "NF_ERROR_UNSUPPORTED";
  case NF_ERROR_MEMORY: return "NF_ERROR_MEMORY";
  case NF_ERROR_SYSTEM: return "NF_ERROR_SYSTEM";
  }
  return "an unknown status";
}

void nf_describe(nf_error *error, const char *format, ...) {
  if (!error) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
}

void nf_extend(nf_error *text, const char *format, ...) {
  if (!text) return;
  size_t used = strlen(text->message), room = sizeof text->message - used;
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text->message + used, room, format, arguments);
  va_end(arguments);
  if ((size_t)length >= room)
    memcpy(text->message + sizeof text->message - sizeof "...", "...", sizeof "...");
}
