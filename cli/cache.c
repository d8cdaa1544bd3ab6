// normforge cache.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "runtime/compile/records.h"

int command_cache(const options *given) {
  nf_cache cache;
  nf_cache_init(&cache, NULL);
  bool info = strcmp(given->operand, "info") == 0, prune = strcmp(given->operand, "prune") == 0;
  if (!info && !prune && strcmp(given->operand, "clear") != 0)
    return fail("cache takes info, prune or clear, not '%s'", given->operand), MISUSED;
  nf_cache_tally tally;
  nf_error error;
  if ((info ? nf_cache_count : prune ? nf_cache_prune : nf_cache_clear)(&cache, &tally, &error))
    return fail("%s", error.message);
  double megabytes = (double)tally.bytes / (1 << 20);
  if (info)
    printf("folder   %s\nentries  %" PRId64 "\nsize     %.1f MiB of %" PRId64 "\n", cache.folder,
           tally.files, megabytes, cache.limit >> 20);
  else
    printf("removed %" PRId64 " files, %.1f MiB, from %s\n", tally.files, megabytes, cache.folder);
  int64_t records = nf_count_records(&cache).files;
  if (info)
    printf("tuning   %" PRId64 " record%s of %" PRId64 "\n", records, records == 1 ? "" : "s",
           cache.record_limit);
  else if (records && !prune)
    printf("kept %" PRId64 " tuning record%s; to forget them, remove %s/" NF_RECORDS_FOLDER "\n",
           records, records == 1 ? "" : "s", cache.folder);
  return SUCCEEDED;
}
