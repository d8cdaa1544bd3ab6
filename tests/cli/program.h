// Runs the program as a user does, from a shell in a private folder, where $NF is the program and
// $SPECS the library of specs. Criterion gives each test a process, and so a folder, of its own.
#ifndef NF_TESTS_CLI_PROGRAM_H
#define NF_TESTS_CLI_PROGRAM_H

#include <criterion/criterion.h>
#include <stdbool.h>

void enter_folder(void);
void leave_folder(void);

// Criterion runs no tear-down after a skip, so this does.
void skip_unless(bool condition, const char *reason);

void write_text(const char *path, const char *text);

// The next run overwrites the texts.
typedef struct {
  int status;
  const char *out, *err;
} outcome;

outcome shell(const char *command);

// Fails the test unless the command exits with `status`.
outcome expect_exit(int status, const char *command);

int count_of(const char *text, const char *part);

#define expect_part(text, part) cr_expect(count_of(text, part), "no \"%s\" in: %s", part, text)

#endif
