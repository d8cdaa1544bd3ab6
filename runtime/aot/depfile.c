// See depfile.h. Make has no general way to quote a name: each character has its own rule, which
// depends on the side of the colon, and some characters have none.
#include "depfile.h"

#include <string.h>

// The characters that take a backslash in a target and in a prerequisite, and how to write '='.
// Make looks for an assignment before it expands a line, so a function call hides one from it.
static const struct {
  const char *in_target, *in_prerequisite, *equals;
} spellings[] = {
    [NF_DEPFILE_FOR_MAKE] = {" #:*?[%", " #:*?[|", "$(strip =)"},
    [NF_DEPFILE_FOR_NINJA] = {" #", " #", "="},
};

// What keeps Make from reading `path` as the name of that file, or null.
static const char *obstacle_for_make(const char *path) {
  if (strpbrk(path, "\t\n\v\f\r")) return "has a tab or a line break";
  if (strchr(path, ';')) return "has a ';'";
  if (strchr(path, '\\')) return "has a backslash";
  // Make expands a wildcard, which drops its backslashes, before it looks for a pattern.
  if (strchr(path, '%') && strpbrk(path, "*?[")) return "has both a '%' and a wildcard";
  // These would mark a member of an archive, a group of targets and the end of the name.
  if (strchr(")& ", path[strlen(path) - 1])) return "ends in ')', '&' or a space";
  while (strncmp(path, "./", 2) == 0) path += 1 + strspn(path + 1, "/");
  return *path == '~' ? "starts with '~'" : NULL;
}

static const char *spelt(nf_arena *arena, nf_depfile_syntax syntax, const char *path,
                         bool is_target) {
  const char *obstacle = syntax == NF_DEPFILE_FOR_MAKE ? obstacle_for_make(path) : NULL;
  if (obstacle)
    nf_fail(arena, "--depfile cannot list '%s': Make misreads a path that %s", path, obstacle);
  const char *equals = spellings[syntax].equals;
  const char *escaped = is_target ? spellings[syntax].in_target : spellings[syntax].in_prerequisite;
  char *text = NF_NEW(arena, char, (strlen(equals) + 1) * strlen(path) + 1);
  for (char *to = text; *path; path++) {
    if (*path == '$' || strchr(escaped, *path)) *to++ = *path == '$' ? '$' : '\\';
    to = *path == '=' ? stpcpy(to, equals) : mempcpy(to, path, 1);
  }
  return text;
}

// Each file also gets an empty rule, so that Make goes on when one has been removed.
const char *nf_depfile_text(nf_arena *arena, nf_depfile_syntax syntax, const char *target,
                            const nf_names *needs) {
  const char *rule = nf_format(arena, "%s:", spelt(arena, syntax, target, true)), *empty_rules = "";
  for (int i = 0; i < needs->count; i++) {
    const char *path = needs->items[i];
    rule = nf_format(arena, "%s \\\n  %s", rule, spelt(arena, syntax, path, false));
    empty_rules = nf_format(arena, "%s\n%s:\n", empty_rules, spelt(arena, syntax, path, true));
  }
  return nf_format(arena, "%s\n%s", rule, empty_rules);
}
