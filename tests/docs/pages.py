"""Reads a page of the manual into its code blocks and its prose.

Every block is fenced and has a language, which says what is done with it:

  lua      `normforge check` at a small shape
  c, cpp   compiled with -Werror against the installed libraries, and run
  cmake    configured and built
  python   executed; the blocks of a page share one namespace
  sh       run by `bash -e`
  diff     applied to a file that the program embeds; later blocks get that program
  text     must be what the block before it printed. Spacing is free, and ... stands for anything

A block whose first line is a comment with a file's name is saved under that name. A C file of that
kind is only compiled, and a later block must use it. A comment on the line before a block changes
what is done:

  <!-- not run: REASON -->     only its ./dev and normforge commands are looked up
  <!-- quoted from PATH -->    that file must hold these lines
  <!-- needs nvrtc -->         it is skipped on a machine without NVRTC
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

MARKER = re.compile(r"<!-- (not run(?=: \w)|quoted from|needs nvrtc):? ?(.*?) ?-->")


class DocsError(Exception):
    """Something that the manual says is not so."""


@dataclass
class Block:
    place: str
    language: str
    marker: str
    detail: str
    code: str = ""

    @property
    def file_name(self):
        found = re.match(r"(?://|--|#) (\w+\.\w+)\n", self.code)
        return found and found[1]


@dataclass
class Page:
    path: Path
    blocks: list
    prose: str

    @property
    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def read_page(path):
    blocks, prose, block = [], [""], None
    for number, line in enumerate(path.read_text().splitlines(), 1):
        place, before = f"{path.name}:{number}", prose[-1]
        if block and line == "```":
            block = None
            prose.append("")
        elif block:
            block.code += line + "\n"
        elif line.startswith("```"):
            marker = MARKER.fullmatch(before)
            block = Block(place, line[3:], *(marker.groups() if marker else ("", "")))
            blocks.append(block)
        elif before.startswith("<!--") or (line.startswith("<!--") and not MARKER.fullmatch(line)):
            raise DocsError(f"{place}: a comment must be a known marker, just before a block")
        elif re.match(r"[\s>]*(```|~~~|<pre)", line) or (
            line.startswith(("    ", "\t")) and (not before or before.startswith("#"))
        ):
            raise DocsError(f"{place}: code must be fenced with ``` at the start of a line")
        else:
            prose.append(line)
    if block:
        raise DocsError(f"{block.place}: the block is never closed")
    return Page(path, blocks, "\n".join(prose))
