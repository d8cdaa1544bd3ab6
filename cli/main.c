// The command line: reads the options and hands them to a command.
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { MAX_THREADS = 4096 };

typedef struct {
  const char *name, *operand, *summary;
  const char *letters; // of the options that it takes
  int (*run)(const options *given);
  bool takes_files; // after its operand
} command;

static const command commands[] = {
    {"gen", "SPEC", "write the source into the folder given by -o", "okstS", command_gen},
    {"explain", "SPEC", "show the graph, passes, schedule and bytes moved per element", "kstSI",
     command_explain},
    {"check", "SPEC", "run against the f64 evaluator, gradients too", "kstSnp", command_check},
    {"bench", "SPEC", "time beside a copy of the same bytes, and the bare arithmetic", "kstSnjTp",
     command_bench},
    {"tune", "SPEC", "find faster schedules for this machine, and record them", "kstnBj",
     command_tune},
    {"build", "SPEC...", "make a static and a shared library with a typed header", "okstNCDY",
     command_build, true},
    {"pack", "ACTION FILE...",
     "one of export SPEC -o FILE, info FILE, verify FILE, merge FILE... -o FILE", "okstj",
     command_pack, true},
    {"cache", "info|prune|clear", "look after the cache of compiled kernels", "", command_cache},
    {"doctor", "", "show what was found on this machine, and how to get the rest", "",
     command_doctor},
    {"prefix", "", "print the folder that has the headers, libraries and CMake package", "",
     command_prefix},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static const struct {
  int letter;
  const char *name, *value, *summary; // one with no value is a switch
} known[] = {
    {'o', "output", "PATH", "the folder or file to write"},
    {'k', "kernel", "NAME", "only this kernel (repeatable)"},
    {'s', "shape", "8192x4096", "in place of the spec's shapes (repeatable)"},
    {'t', "target", "NAME",
     "native (the default), avx512_bf16, avx512, avx2, neon, scalar, cuda or sm_XX (repeatable)"},
    {'S', "schedule", "TEXT", "changes to the default, such as tile=4,stream=never"},
    {'n', "threads", "N", "default: all that this process may use"},
    {'T', "seconds", "S", "time spent on each measurement (default 0.2)"},
    {'B', "budget", "SECONDS", "for each kernel and shape (default 20)"},
    {'p', "pack", "FILE", "run this pack's code, and compile nothing"},
    {'N', "name", "NAME", "of the library and its header (default: the spec's)"},
    {'C', "sources", "", "write the library's sources, and compile no C"},
    {'D', "depfile", "FILE", "list the files that were read, as a Make rule"},
    {'Y', "depfile-syntax", "NAME", "make (the default), or ninja, which is also CMake's"},
    {'I', "ir", "", "also show the loops that become the source"},
    {'j', "json", "", "print a list of objects in place of the table"},
    {'h', "help", "", "show this"},
    {'V', "version", "", "show the version"},
};
enum { OPTION_COUNT = sizeof known / sizeof *known };

static bool takes(const command *chosen, int letter) {
  return !chosen || letter == 'h' || letter == 'V' || strchr(chosen->letters, letter);
}

// Commands that export kernels add to the spec's shapes, and know "cpu".
static const char *summary_of(const command *chosen, int option) {
  bool builds = chosen && chosen->run == command_build,
       packs = chosen && chosen->run == command_pack;
  int letter = known[option].letter;
  if (letter == 's' && (builds || packs)) return "also specialise on this width (repeatable)";
  if (letter == 't' && builds)
    return "cpu (the default: all of the compiler's family), native, avx2, sm_XX and so on "
           "(repeatable)";
  if (letter == 't' && packs)
    return "native (the default), cpu (all of the compiler's family), avx2, sm_XX and so on "
           "(repeatable)";
  return known[option].summary;
}

static int print_help(FILE *to, const command *chosen) {
  if (chosen) {
    fprintf(to, "usage: normforge %s %s%s[options]\n\n%c%s.\n", chosen->name, chosen->operand,
            *chosen->operand ? " " : "", toupper(*chosen->summary), chosen->summary + 1);
  } else {
    fputs("usage: normforge COMMAND [options]\n\n"
          "Generates fused normalization kernels from a Lua spec.\n\ncommands:\n",
          to);
    for (const command *each = commands; each < commands + COMMAND_COUNT; each++)
      fprintf(to, "  %-7s %-17s %s\n", each->name, each->operand, each->summary);
  }
  fputs("\noptions:\n", to);
  for (int i = 0; i < OPTION_COUNT; i++) {
    int letter = known[i].letter;
    char usage[32];
    snprintf(usage, sizeof usage, "%s--%s %s",
             letter == 'o'   ? "-o, "
             : letter == 'h' ? "-h, "
                             : "",
             known[i].name, known[i].value);
    if (takes(chosen, letter)) fprintf(to, "  %-25s %s\n", usage, summary_of(chosen, i));
  }
  return to == stdout ? SUCCEEDED : MISUSED;
}

static bool read_number(const char **text, int64_t *number) {
  char *end;
  errno = 0;
  bool digit = isdigit((unsigned char)**text);
  *number = strtoll(*text, &end, 10);
  *text = end;
  return digit && errno == 0;
}

static bool read_shape(const char *text, nf_shape *shape) {
  while (shape->rank < NF_MAX_RANK && read_number(&text, &shape->extent[shape->rank++])) {
    if (!*text) return true;
    if (!strchr("xX,", *text++)) break;
  }
  return false;
}

static const char *read_seconds(const char *text, double *seconds) {
  char *end;
  *seconds = strtod(text, &end);
  return !*end && *seconds > 0 && *seconds <= 3600 ? NULL : "needs a number above 0, up to 3600";
}

// Null, or what is wrong with the value.
static const char *read_option(options *given, int letter, const char *value) {
  int *repeats = letter == 'k'   ? &given->kernel_count
                 : letter == 't' ? &given->target_count
                                 : &given->shape_count;
  if (strchr("kts", letter) && *repeats == MAX_REPEATS) return "is given too many times";
  int64_t number;
  switch (letter) {
  case 'o': given->output = value; return *value ? NULL : "needs a path";
  case 'p': given->pack = value; return *value ? NULL : "needs a file";
  case 'D': given->depfile = value; return *value ? NULL : "needs a file";
  case 'Y':
    given->depfile_syntax =
        strcmp(value, "ninja") == 0 ? NF_DEPFILE_FOR_NINJA : NF_DEPFILE_FOR_MAKE;
    return given->depfile_syntax || strcmp(value, "make") == 0 ? NULL : "needs make or ninja";
  case 'N': given->name = value; return NULL;
  case 'C': given->sources = true; return NULL;
  case 'I': given->ir = true; return NULL;
  case 'S': given->schedule = value; return NULL;
  case 'j': given->json = true; return NULL;
  case 'k': given->kernels[(*repeats)++] = value; return NULL;
  case 't': given->targets[(*repeats)++] = value; return NULL;
  case 's':
    return read_shape(value, &given->shapes[(*repeats)++])
               ? NULL
               : "needs 1 to 8 whole numbers, as in 8192x4096";
  case 'T': return read_seconds(value, &given->seconds);
  case 'B': return read_seconds(value, &given->budget);
  default:
    if (!read_number(&value, &number) || *value || number < 1 || number > MAX_THREADS)
      return "needs a whole number from 1 to 4096";
    given->threads = (int)number;
    return NULL;
  }
}

#define MISUSE(...) (fail(__VA_ARGS__), MISUSED)

static int run(const command *chosen, int count, char **words) {
  struct option table[OPTION_COUNT + 1] = {0};
  for (int i = 0; i < OPTION_COUNT; i++)
    table[i] = (struct option){known[i].name, *known[i].value ? required_argument : no_argument,
                               NULL, known[i].letter};
  options given = {.threads = nf_available_threads(), .seconds = 0.2, .budget = 20};
  for (int letter; (letter = getopt_long(count, words, ":o:h", table, NULL)) != -1;) {
    if (letter == 'h') return print_help(stdout, chosen);
    if (letter == 'V') return puts("normforge " NF_VERSION), SUCCEEDED;
    if (letter == ':') return MISUSE("%s needs a value", words[optind - 1]);
    if (letter == '?' && optopt && strncmp(words[optind - 1], "--", 2) != 0)
      return MISUSE("unknown option -%c; see normforge --help", optopt);
    if (letter == '?') return MISUSE("unknown option %s; see normforge --help", words[optind - 1]);
    const struct option *option = table;
    while (option->val != letter) option++;
    if (!takes(chosen, letter)) return MISUSE("%s does not take --%s", chosen->name, option->name);
    const char *fault = read_option(&given, letter, optarg);
    if (fault) return MISUSE("--%s %s, not '%s'", option->name, fault, optarg);
  }
  if (!chosen && optind < count)
    return MISUSE("unknown command '%s'; see normforge --help", words[optind]);
  if (!chosen) return print_help(stderr, chosen);
  given.file_count = count - optind - (*chosen->operand != '\0');
  if (given.file_count < 0 || (given.file_count && !chosen->takes_files))
    return print_help(stderr, chosen);
  given.operand = words[optind];
  given.files = words + count - given.file_count;
  given.default_target = !given.target_count;
  if (given.default_target) given.targets[given.target_count++] = "native";
  omp_set_num_threads(given.threads);
  return chosen->run(&given);
}

int main(int count, char **words) {
  const command *chosen = NULL;
  for (const command *each = commands; count > 1 && each < commands + COMMAND_COUNT; each++)
    if (strcmp(words[1], each->name) == 0) chosen = each;
  int result = chosen ? run(chosen, count - 1, words + 1) : run(NULL, count, words);
  if (fflush(stdout) != 0 || ferror(stdout))
    return fail("cannot write the output: %s", strerror(errno));
  return result;
}
