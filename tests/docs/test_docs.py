"""The manual's examples run, and what it mentions exists.

NORMFORGE_TEST_BUILD names a CMake build that has the targets `normforge` and `standin`; the default
is build-gcc.
"""

import os
from pathlib import Path

import pytest

from pages import PAGES, ROOT, DocsError, read_page
from references import check_references
from workbench import Installation, Workbench

BUILD = Path(os.environ.get("NORMFORGE_TEST_BUILD") or ROOT / "build-gcc").resolve()
PROGRAM = BUILD / "bin/normforge"

each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    assert PROGRAM.exists(), f"build {PROGRAM}, or name another build in NORMFORGE_TEST_BUILD"
    installed = Installation(BUILD, tmp_path_factory.mktemp("prefix"))
    yield installed
    installed.close()


@each_page
def test_examples_run(path, installation, tmp_path):
    page, workbench = read_page(path), Workbench(installation, tmp_path)
    assert page.blocks, "each page has an example"
    workbench.run_page(page)
    if workbench.skipped:
        pytest.skip("the other blocks passed, but " + "; ".join(workbench.skipped))


@each_page
def test_references_exist(path):
    check_references(read_page(path), PROGRAM)


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [path.name for path in PAGES[1:] if f"](docs/{path.name})" not in readme] == []


def fenced(language, code, marker=None):
    return (f"<!-- {marker} -->\n" if marker else "") + f"```{language}\n{code}\n```\n"


PLANTED = [
    ("Text.\n\n    normforge doctor\n", "must be fenced"),
    ("- Item\n  ```sh\n  true\n  ```\n", "must be fenced"),
    ("```sh\ntrue\n", "never closed"),
    (fenced("", "true"), "no way is known"),
    (fenced("rust", "fn main() {}"), "no way is known"),
    (fenced("sh", "false", "not run:"), "known marker"),
    ("<!-- not run: a reason -->\n\n" + fenced("sh", "false"), "just before a block"),
    (fenced("lua", 'kernel "k" { layernorm() }'), "unknown name"),
    (fenced("c", "int main(void) { int unused; }"), "unused"),
    (fenced("c", "int main(void) { return 3; }"), "exited with 3"),
    (fenced("cpp", "int main() { return 4; }"), "exited with 4"),
    (fenced("c", "// idle.c\nint main(void) {}"), "no later block uses"),
    (fenced("c", "int absent;", "quoted from generator/target.c"), "does not hold"),
    (fenced("cmake", "no_such_command()"), "no_such_command"),
    (fenced("python", "print(x)"), "NameError"),
    (fenced("sh", "false && true\ntrue"), "exited with 1"),
    (fenced("sh", "echo 1 2") + fenced("text", "1 ... 3"), "printed"),
    (fenced("sh", "echo 1; echo 2") + fenced("text", "1"), "printed"),
    (fenced("text", "..."), "not the output"),
    (fenced("diff", "--- a/LICENSE\n+++ b/LICENSE\n@@ @@\n-absent"), "does not apply"),
    (fenced("sh", "./dev test everything", "not run: slow"), "everything"),
    (fenced("sh", "CC=cc normforge gen a.lua --json", "not run: slow"), "--json"),
    ("`normforge pack unpack`", "unpack"),
    ("`normforge polish`", "polish"),
    ("[a](absent.md)", "the link"),
    ("# Here\n[a](#there)", "the link"),
    ("`core/absent.c`", "the file"),
    ("`nf_plan_absent`", "the name"),
]


@pytest.mark.parametrize(("text", "complaint"), PLANTED, ids=[each[1] for each in PLANTED])
def test_a_planted_fault_is_found(text, complaint, installation, tmp_path):
    def check(path):
        page = read_page(path)
        check_references(page, PROGRAM)
        Workbench(installation, tmp_path).run_page(page)

    (tmp_path / "page.md").write_text(text)
    with pytest.raises(DocsError, match=complaint):
        check(tmp_path / "page.md")
