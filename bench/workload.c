// See workload.h.
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_shape(char *text, nf_shape *shape) {
  do shape->extent[shape->rank++] = strtoll(text, &text, 10);
  while (*text++ == 'x' && shape->rank < NF_MAX_RANK);
  return !text[-1];
}

bool read_workload(const char *line, workload *w) {
  if (*line == '#' || *line == '\n') return false;
  char shape[64], passes[4], *rest;
  *w = (workload){.number = (int)strtol(line, &rest, 10), .decodes = strstr(line, "decode:")};
  if (sscanf(rest, "%127s %63s %63s %3s", w->spec, w->kernel, shape, passes) != 4 ||
      !read_shape(shape, &w->shape)) {
    fprintf(stderr, WORKLOADS " has a malformed line: %s", line);
    exit(1);
  }
  w->last = strcmp(passes, "FB") == 0 ? NF_BACKWARD : NF_FORWARD;
  return true;
}

bool is_wanted(const workload *w, char **numbers) {
  for (char **each = numbers; *each; each++)
    if (strtol(*each, NULL, 10) == w->number) return true;
  return !*numbers;
}
