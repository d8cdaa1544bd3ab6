// normforge pack.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "runtime/aot/export.h"
#include "runtime/pack/set.h"
#include "runtime/pack/writer.h"

static const char *plural(int count) { return count == 1 ? "" : "s"; }

static void print_summary(const nf_pack_file *file) {
  int tuned = 0;
  for (int i = 0; i < file->module_count; i++) tuned += file->modules[i].key.tuning.rows != 0;
  printf("%s: format %d, %d kernel%s, %d module%s (%d tuned), %.1f MB\n", file->path,
         NF_PACK_FORMAT, file->kernel_count, plural(file->kernel_count), file->module_count,
         plural(file->module_count), tuned, (double)file->size / 1e6);
}

// ---- info

static void print_flags(const nf_signature *kernel, const char *label, uint64_t slots) {
  for (int slot = 0; slot < kernel->slot_count; slot++)
    if (slots >> slot & 1) printf(", %s %s", kernel->slots[slot].name, label);
}

static void print_module(const nf_signature *kernel, const nf_packed_module *module) {
  const nf_variant *variant = &module->key.variant;
  const nf_tuning *tuning = &module->key.tuning;
  printf("  %-11s %-7s %-8s %6.0f kB  ", module->target, module->processor,
         nf_direction_words[variant->direction], (double)module->size / 1e3);
  if (variant->channels)
    printf("%" PRId64 " channels", variant->channels);
  else
    fputs("any width", stdout);
  if (variant->flexible) fputs(", general", stdout);
  print_flags(kernel, "absent", variant->absent);
  print_flags(kernel, "accumulated", variant->accumulate);
  if (tuning->rows)
    printf(", tuned for up to %" PRId64 " rows on %d thread%s of %s: %s", tuning->rows,
           tuning->threads, plural(tuning->threads), tuning->model, module->schedule);
  putchar('\n');
}

static void print_kernel(const nf_packed_kernel *kernel) {
  const nf_signature *signature = &kernel->signature;
  nf_error dtypes = {""};
  nf_extend_with_dtypes(&dtypes, signature);
  printf("\n%s (%s)\n  slots:", signature->name, dtypes.message);
  for (int slot = 0; slot < signature->slot_count; slot++)
    printf(" %s", signature->slots[slot].name);
  putchar('\n');
  for (int i = 0; i < kernel->module_count; i++) print_module(signature, &kernel->modules[i]);
}

// A pack's texts come from outside.
static void print_member(const char *before, const char *name, const char *text) {
  printf("%s\"%s\": \"", before, name);
  for (; *text; text++)
    printf((unsigned char)*text < ' ' || *text == '"' || *text == '\\' ? "\\u%04x" : "%c", *text);
  putchar('"');
}

static void print_module_object(const nf_packed_module *module) {
  const nf_variant *variant = &module->key.variant;
  const nf_tuning *tuning = &module->key.tuning;
  print_member("\n    {", "target", module->target);
  print_member(", ", "processor", module->processor);
  print_member(", ", "pass", nf_direction_words[variant->direction]);
  print_member(", ", "schedule", module->schedule);
  printf(", \"channels\": %" PRId64 ", \"general\": %s, \"bytes\": %" PRId64 ", \"tuned\": ",
         variant->channels, variant->flexible || !variant->channels ? "true" : "false",
         module->size);
  if (tuning->rows) {
    print_member("{", "model", tuning->model);
    printf(", \"rows\": %" PRId64 ", \"threads\": %d}}", tuning->rows, tuning->threads);
  } else {
    fputs("null}", stdout);
  }
}

static void print_kernel_object(const nf_packed_kernel *kernel, bool first) {
  const nf_signature *signature = &kernel->signature;
  print_member(first ? "[\n  {" : ",\n  {", "kernel", signature->name);
  print_member(", ", "identity", kernel->identity);
  print_member(", ", "meaning", kernel->meaning);
  print_member(", ", "layout", nf_layout_words[signature->layout]);
  printf(", \"channels\": %" PRId64 ", \"backward\": %s,\n   \"slots\": [", signature->channels,
         signature->backward ? "true" : "false");
  for (int slot = 0; slot < signature->slot_count; slot++) {
    print_member(slot ? ", {" : "{", "name", signature->slots[slot].name);
    print_member(", ", "dtype", nf_dtype_words[signature->slots[slot].dtype]);
    putchar('}');
  }
  fputs("],\n   \"modules\": [", stdout);
  for (int i = 0; i < kernel->module_count; i++) {
    if (i) putchar(',');
    print_module_object(&kernel->modules[i]);
  }
  fputs("]}", stdout);
}

static int show(const options *given) {
  nf_pack_file file;
  nf_error error;
  if (nf_pack_file_open(&file, given->files[0], true, &error)) return fail("%s", error.message);
  if (!given->json) print_summary(&file);
  for (int i = 0; i < file.kernel_count; i++)
    if (given->json)
      print_kernel_object(&file.kernels[i], i == 0);
    else
      print_kernel(&file.kernels[i]);
  if (given->json) puts("\n]");
  nf_pack_file_close(&file);
  return SUCCEEDED;
}

// ---- verify

static bool same_target(const nf_packed_module *a, const nf_packed_module *b) {
  return strcmp(a->target, b->target) == 0 && strcmp(a->processor, b->processor) == 0;
}

static int load_target(const nf_pack *pack, const nf_packed_module *example) {
  int count = 0, loaded = 0, result = SUCCEEDED;
  nf_error reason = {""};
  for (const nf_pack_entry *entry = pack->entries; entry < pack->entries + pack->entry_count;
       entry++)
    for (int i = 0; i < entry->stored->module_count; i++) {
      if (!same_target(&entry->stored->modules[i], example)) continue;
      nf_status status = nf_pack_try(entry, &entry->stored->modules[i], &reason);
      if (status && status != NF_ERROR_UNSUPPORTED) result = fail("%s", reason.message);
      count++;
      loaded += !status;
    }
  printf("%-4s %-11s %-7s %d module%s intact, %d loaded", result ? "FAIL" : "ok", example->target,
         example->processor, count, plural(count), loaded);
  printf(loaded < count && !result ? ": %s\n" : "\n", reason.message);
  return result;
}

static int verify(const options *given) {
  nf_pack *pack;
  nf_error error;
  if (nf_pack_open_whole(&pack, given->files[0], &error)) return fail("%s", error.message);
  const nf_pack_file *file = pack->files;
  int damaged = nf_pack_file_check(file, &error) ? fail("%s", error.message) : SUCCEEDED,
      result = damaged;
  if (!damaged) print_summary(file);
  for (int i = 0; !damaged && i < file->module_count; i++) {
    int first = 0;
    while (!same_target(&file->modules[first], &file->modules[i])) first++;
    if (first == i) result |= load_target(pack, &file->modules[i]);
  }
  nf_pack_close(pack);
  return result;
}

// ---- export and merge

static int report_written(const options *given, nf_status status, nf_error *error) {
  nf_pack_file file;
  if (status || nf_pack_file_open(&file, given->output, true, error))
    return fail("%s", error->message);
  print_summary(&file);
  nf_pack_file_close(&file);
  return SUCCEEDED;
}

static void warn(void *unused, const char *message) {
  (void)unused;
  fprintf(stderr, "warning: %s\n", message);
}

static int export(const options *given) {
  nf_export_options order = contents_of(given, given->files, given->file_count);
  order.jit.warn = warn;
  nf_error error;
  return report_written(given, nf_export_pack(given->output, &order, &error), &error);
}

static int merge(const options *given) {
  nf_error error;
  nf_status status =
      nf_merge_packs(given->output, (const char *const *)given->files, given->file_count, &error);
  return report_written(given, status, &error);
}

// ----

static const struct {
  const char *name, *usage;
  int (*run)(const options *given);
  bool writes;
} actions[] = {
    {"export", "SPEC... -o FILE [--kernel NAME] [--target NAME] [--shape SHAPE]", export, true},
    {"info", "FILE [--json]", show},
    {"verify", "FILE", verify},
    {"merge", "FILE... -o FILE", merge, true},
};

int command_pack(const options *given) {
  for (size_t i = 0; i < sizeof actions / sizeof *actions; i++) {
    if (strcmp(given->operand, actions[i].name) != 0) continue;
    bool selects = given->kernel_count || given->shape_count || !given->default_target;
    if (!given->file_count || (given->file_count > 1 && !actions[i].writes) ||
        actions[i].writes != (given->output != NULL) || (selects && actions[i].run != export) ||
        (given->json && actions[i].run != show))
      return fail("usage: normforge pack %s %s", actions[i].name, actions[i].usage), MISUSED;
    return actions[i].run(given);
  }
  return fail("pack takes export, info, verify or merge, not '%s'", given->operand), MISUSED;
}
