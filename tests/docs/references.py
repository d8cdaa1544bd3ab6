"""Checks that what a page mentions exists: its links, files, C names, variables and commands."""

import functools
import re

from pages import ROOT, DocsError, read_page
from workbench import run

FOLDERS = (
    "bench", "cli", "cmake", "examples", "generated", "generator", "python", "runtime", "scripts",
    "specs", "templates", "tests",
)  # fmt: skip
SOURCE = r"[\w./-]*\w\.(c|h|in|lua|py|sh|cmake|def|txt)"
# Files that are not ours, or that the reader or a command makes.
FOREIGN = re.compile(r"[A-Z]{3}|^(math\.h|immintrin\.h|report\.txt)$")


@functools.cache
def source_files():
    found = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return [path for path in found if path.is_file() and path.suffix not in (".pyc", ".so")]


@functools.cache
def source_words():
    files = [ROOT / "dev", ROOT / "CMakeLists.txt", *source_files()]
    texts = (path.read_text(errors="replace") for path in files if "docs" not in path.parts[-2:])
    return set(re.findall(r"\b(?:nf|NF|NORMFORGE)_\w+", "\n".join(texts)))


@functools.cache
def help_of(*command):
    return set(re.findall(r"[\w-]+", run([*command, "--help"])))


def dead_links(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", page.prose):
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        if not target.exists() or (anchor and anchor not in read_page(target).anchors):
            yield f"the link {link}"


def unknown_names(spans):
    for span in spans:
        is_file = re.fullmatch(SOURCE, span) and not FOREIGN.search(span)
        if is_file and not any(str(path).endswith(f"/{span}") for path in source_files()):
            yield f"the file {span}"
        for name in re.findall(r"\b(?:nf|NF|NORMFORGE)_\w+(?![\w.])", span):
            if name not in source_words():
                yield f"the name {name}"


def unknown_to_normforge(words, program):
    if words[0] not in help_of(program):
        return words[:1]
    actions = words[1:2] if words[0] in ("pack", "cache") else []
    flags = [word for word in words if word.startswith("-")]
    wrong_flags = [flag for flag in flags if flag not in help_of(program, words[0])]
    return [action for action in actions if action not in help_of(program)] + wrong_flags


def unknown_to_dev(words):
    known = help_of(ROOT / "dev") | {"help"}
    if words[0] == "bench":
        known |= {path.stem for path in (ROOT / "bench").iterdir()}
        for name in ("__main__.py", "report.py"):
            known |= set(re.findall(r'"([\w-]+)"', (ROOT / "bench/suite" / name).read_text()))
    return [word for word in words if not word.isdigit() and word not in known]


def unknown_commands(lines, program):
    for line in lines:
        for name, rest in re.findall(r"(?:^|[ /])(\./dev|normforge) +([a-z][^#&|;]*)", line):
            words = rest.split()
            wrong = unknown_to_dev(words) if "dev" in name else unknown_to_normforge(words, program)
            yield from (f"{word}, in `{name} {rest.strip()}`" for word in wrong)


def check_references(page, program):
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", page.prose)]
    unrun = "".join(block.code for block in page.blocks if block.marker == "not run")
    lines = [re.sub(r"(^|\s)#.*", "", line) for line in unrun.replace("\\\n", "").splitlines()]
    lines += spans
    missing = [*dead_links(page), *unknown_names(lines), *unknown_commands(lines, program)]
    if missing:
        raise DocsError(f"{page.path.name} mentions what does not exist:\n" + "\n".join(missing))
