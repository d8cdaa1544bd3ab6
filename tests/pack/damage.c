// Packs that are cut short, altered, foreign or newer.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "fixture.h"

TestSuite(damage, .init = enter_folder, .fini = leave_folder);

static void expect_refusal(const char *path, nf_status status, const char *words) {
  nf_pack *pack;
  FAILS(nf_pack_open(&pack, path, &error), status, words);
  expect_part(error.message, path);
  cr_expect(!pack && !loaded_modules());
}

static size_t size_of(const char *path) {
  struct stat facts;
  cr_assert_eq(stat(path, &facts), 0);
  return (size_t)facts.st_size;
}

// Criterion reports each assertion to its parent, which is slow, so these loops count instead.
Test(damage, any_flipped_bit_is_refused) {
  export_pack("a", TWICE, "");
  size_t size = size_of("a.pack");
  int accepted = 0;
  for (size_t at = 0; at < size; at++) {
    if (at >= 100 && (at < NF_SEAL_START || at >= NF_SEAL_END) && at % 13 && at + 1 < size)
      continue;
    nf_pack *pack;
    flip_byte("a.pack", at);
    accepted += !nf_pack_open(&pack, "a.pack", &error) || !strstr(error.message, "a.pack is ");
    nf_pack_close(pack);
    flip_byte("a.pack", at);
  }
  cr_expect_eq(accepted, 0);
  nf_pack_close(open_pack("a.pack"));
}

Test(damage, any_other_length_is_refused) {
  export_pack("a", TWICE, "");
  off_t size = (off_t)size_of("a.pack");
  cr_assert_eq(truncate("a.pack", size + NF_PACK_PAGE), 0);
  expect_refusal("a.pack", NF_ERROR_ARGUMENT, "altered");
  int accepted = 0;
  while (size-- > 0) {
    if (size > 128 && size % 1024 && size % 1024 != 1023) continue;
    nf_pack *pack = NULL;
    accepted += truncate("a.pack", size) ||
                nf_pack_open(&pack, "a.pack", &error) != NF_ERROR_ARGUMENT ||
                !strstr(error.message, "truncated");
    nf_pack_close(pack);
  }
  cr_expect_eq(accepted, 0);
}

Test(damage, foreign_and_newer_files) {
  export_pack("a", TWICE, "");
  cr_assert_eq(mkfifo("fifo", 0600), 0);
  expect_refusal("a.lua", NF_ERROR_ARGUMENT, "is not a normforge pack");
  expect_refusal(".", NF_ERROR_ARGUMENT, "it is a folder");
  expect_refusal("fifo", NF_ERROR_ARGUMENT, "not a regular file");
  expect_refusal("absent", NF_ERROR_NOT_FOUND, "No such file");
  write_text("empty", "");
  edit_pack("empty", "CREATE TABLE kernel (name)", false);
  expect_refusal("edited.pack", NF_ERROR_ARGUMENT, "is not a normforge pack");
  edit_pack("a.pack", "UPDATE kernel SET name = 'j'", false);
  expect_refusal("edited.pack", NF_ERROR_ARGUMENT, "was altered");
  edit_pack("a.pack", "PRAGMA user_version = 2", false);
  expect_refusal("edited.pack", NF_ERROR_UNSUPPORTED, "newer pack: it has format version 2");
  edit_pack("a.pack", "UPDATE kernel SET abi_version = 99", true);
  expect_refusal("edited.pack", NF_ERROR_UNSUPPORTED,
                 "newer pack: its modules have ABI version 99");
}

Test(damage, tables_are_validated_even_under_a_good_seal) {
  export_pack("a", TWICE, "");
  static const char *const edits[][2] = {
      {"UPDATE kernel SET group_count = 0", "kernel 1 has a bad group_count"},
      {"UPDATE kernel SET name = NULL", "kernel 1 has a bad name"},
      {"UPDATE kernel SET id = 2", "kernel 1 is missing"},
      {"UPDATE slot SET dtype = 'f4'", "slot 1 has a bad dtype"},
      {"UPDATE slot SET value = 'one'", "slot 1 has a bad value"},
      {"UPDATE slot SET role = 'input_gradient'", "bad slots"},
      {"INSERT INTO buffer (id, module, axes, item_bytes, shared, fan) VALUES (1, 7, 0, 4, 0, 1)",
       "a buffer belongs to nothing"},
      {"UPDATE module SET absent = 1 << 40", "module 1 does not fit"},
      {"UPDATE module SET direction = 'backward'", "module 1 does not fit"},
      {"UPDATE module SET device = 'cuda', processor = 'cuda', architecture = 80", "does not fit"},
      {"DELETE FROM module", "has 0 of its 1 modules"},
      {"UPDATE kernel SET module_count = 9000000", "more modules"},
      {"UPDATE module SET abi_version = abi_version + 1", "does not fit"},
      {"DELETE FROM kernel", "no kernels"},
      {"DROP TABLE phase", "no such table"},
      {"ALTER TABLE slot RENAME TO old; CREATE VIEW slot AS SELECT * FROM old", "view"},
  };
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    edit_pack("a.pack", edits[i][0], true);
    expect_refusal("edited.pack", NF_ERROR_ARGUMENT, edits[i][1]);
  }
  edit_pack("a.pack", "UPDATE code SET binary = zeroblob(length(binary))", true);
  expect_part(expect_exit(1, "$NF pack verify edited.pack").err, "does not match its checksum");
}

Test(damage, a_relay_between_no_phases_is_refused) {
  edit_pack(NF_SOURCE_DIR "/tests/frozen/format1.pack",
            "DELETE FROM phase; INSERT INTO buffer (module, axes, item_bytes, shared, fan) "
            "SELECT max(module), 15, 4, 0, 1 FROM launch",
            true);
  expect_refusal("edited.pack", NF_ERROR_ARGUMENT, "does not fit");
}

// The offset of the last module's code.
static size_t last_code(const char *path) {
  size_t size;
  unsigned char *bytes = read_file(path, &size);
  while (memcmp(bytes + --size - 3, "\177ELF", 4) != 0) continue;
  free(bytes);
  return size + 20;
}

Test(damage, a_large_pack_is_checked_whole_on_opening) {
  make_large_pack("large.pack");
  size_t size = size_of("large.pack");
  skip_unless(size <= NF_CHECKED_PACK, "this linker pads modules too much");
  const size_t places[] = {size / 2, last_code("large.pack"), size - 1};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    flip_byte("large.pack", places[i]);
    expect_refusal("large.pack", NF_ERROR_ARGUMENT, "code does not match");
    flip_byte("large.pack", places[i]);
  }
  nf_pack_close(open_pack("large.pack"));
}

Test(damage, a_huge_pack_checks_code_before_loading_it) {
  make_huge_pack("large.pack");
  flip_byte("large.pack", 3 * (size_t)NF_PACK_PAGE - 9);
  expect_refusal("large.pack", NF_ERROR_ARGUMENT, "index does not match");
  flip_byte("large.pack", 3 * (size_t)NF_PACK_PAGE - 9);

  flip_byte("large.pack", last_code("large.pack"));
  nf_pack *pack = open_pack("large.pack");
  int refused = 0;
  for (int i = 399; i >= 390; i--) {
    nf_status status = plan_rows(&(nf_plan){0}, nf_pack_kernel_at(pack, i), 1, 8, 1);
    if (refused) cr_expect_eq(status, NF_ERROR_ARGUMENT, "code loaded after damage was found");
    refused += status == NF_ERROR_ARGUMENT;
  }
  expect_part(error.message, "does not match its checksum");
  cr_expect(refused > 1 && loaded_modules() == 10 - refused, "%d refused", refused);
  nf_pack_close(pack);
  static const char *const commands[] = {"$NF pack verify large.pack", "$NF pack info large.pack",
                                         "$NF pack merge large.pack -o out.pack",
                                         "$NF check a.lua --pack large.pack"};
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    expect_part(expect_exit(1, commands[i]).err, "large.pack is damaged");
}

// SQLite follows these bytes before any checksum has covered them: the start of a page is a
// b-tree's header, or the number of the next page.
Test(damage, the_way_to_a_huge_packs_code_leads_to_that_code_or_to_an_error) {
  make_huge_pack("large.pack");
  size_t size = size_of("large.pack");
  int refused = 0;
  for (size_t page = size - 20 * (size_t)NF_PACK_PAGE; page < size; page += NF_PACK_PAGE)
    for (size_t at = page; at < page + 10; at++) {
      flip_byte("large.pack", at);
      nf_pack *pack = open_pack("large.pack");
      nf_status status = plan_rows(&(nf_plan){0}, kernel_named(pack, "k399"), 1, 3, 1);
      if (status)
        cr_assert_eq(status, NF_ERROR_ARGUMENT, "at %zu: %s", at, error.message);
      else
        cr_assert_eq(factor_of(kernel_named(pack, "k399")), 2, "at %zu", at);
      refused += status != NF_OK;
      nf_pack_close(pack);
      flip_byte("large.pack", at);
    }
  cr_expect_gt(refused, 0);
}

// For a while, the pack's descriptor is a folder's.
Test(damage, a_read_that_fails_once_is_no_damage) {
  make_large_pack("large.pack");
  int file = open("large.pack", O_RDONLY), folder = open(".", O_RDONLY), next = dup(file);
  close(next);
  nf_pack *pack = open_pack("large.pack");
  cr_assert_eq(dup2(folder, next), next);
  FAILS(plan_rows(&(nf_plan){0}, kernel_named(pack, "k300"), 1, 3, 1), NF_ERROR_SYSTEM,
        "cannot read the pack large.pack: Is a directory");
  cr_assert_eq(dup2(file, next), next);
  cr_expect_eq(factor_of(kernel_named(pack, "k300")), 2);
  nf_pack_close(pack);
}

Test(damage, a_large_pack_that_is_overwritten_while_open) {
  make_large_pack("large.pack");
  nf_pack *pack = open_pack("large.pack");
  cr_expect_eq(factor_of(kernel_named(pack, "k000")), 2);
  write_text("large.pack", "");
  FAILS(plan_rows(&(nf_plan){0}, kernel_named(pack, "k300"), 1, 8, 1), NF_ERROR_ARGUMENT,
        "overwritten while open");
  cr_expect_eq(factor_of(kernel_named(pack, "k000")), 2);
  nf_pack_close(pack);
}
