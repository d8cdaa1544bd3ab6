"""Checks that no files form a circle, and that no folder reaches a later stage.

A unit is a .c file with its .h. It depends on the units that it includes, and on those whose
functions it names, wherever they are declared.
"""

import graphlib
import re
import sys
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]

# Each may use those before it. Nothing in normforge_core comes after the generator.
STAGES = [
    "runtime/os", "runtime/cuda", "runtime/core", "runtime/pack", "generator", "runtime/compile",
    "runtime/tune", "runtime/jit", "runtime/aot", "runtime/select", "runtime/openmp", "cli",
]  # fmt: skip

DEFINITION = re.compile(r"^(?!static|typedef)\w[\w *]*\b(nf_\w+)\([^;{]*\{", re.MULTILINE)
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')


def dependencies(files):
    """For each unit, the others that it uses."""
    code = {name: COMMENT_OR_STRING.sub("", text) for name, text in files.items()}
    homes = {each: name[:-2] for name in files for each in DEFINITION.findall(code[name])}
    uses = {name[:-2]: set() for name in files}
    for name, text in files.items():
        for header in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            places = str(PurePosixPath(name).parent / header), header
            uses[name[:-2]].update([place[:-2] for place in places if place in files][:1])
        if name.endswith(".c"):
            words = re.findall(r"\w+", code[name])
            uses[name[:-2]].update(homes[word] for word in words if word in homes)
    return {unit: used - {unit} for unit, used in uses.items()}


def stage_of(unit):
    return next(stage for stage in STAGES if unit.startswith(f"{stage}/"))


def may_use(stage, other):
    if stage == "generator":
        return other in ("generator", "runtime/os")
    return STAGES.index(other) <= STAGES.index(stage)


def faults(files):
    uses = dependencies(files)
    for unit, used in sorted(uses.items()):
        for other in sorted(used):
            if not may_use(stage_of(unit), stage_of(other)):
                yield f"{unit} uses {other}, which is of a later stage"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "a circle: " + " uses ".join(reversed(error.args[1]))


def main():
    paths = [
        path for top in ("cli", "generator", "runtime") for path in ROOT.glob(f"{top}/**/*.[ch]")
    ]
    files = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    files = {name: text for name, text in files.items() if not name.startswith("runtime/include/")}
    if found := list(faults(files)):
        return "\n".join(found)
    # The check itself must notice each kind of fault.
    for name, addition, fault in [
        ("runtime/core/divide.c", "nf_plan_init();", "a circle"),
        ("runtime/os/forks.c", '#include "runtime/cuda/gpu.h"', "later stage"),
        ("generator/arena.c", "nf_run();", "later stage"),
    ]:
        assert any(fault in line for line in faults({**files, name: files[name] + addition})), name
    return None


if __name__ == "__main__":
    sys.exit(main())
