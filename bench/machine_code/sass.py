"""Counts the instructions of a CUBIN's kernels, along the path that ordinary data takes."""

import importlib.metadata
import re
import subprocess
import tempfile
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]{4,}\*/\s+(?:@(!?U?P\w+) +)?([\w.]+) *(.*?) *;")
_REGISTER = re.compile(r"(?<!U)R(\d+)")
_F64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|.*\.F64|MUFU\..*64H")


class Instruction(NamedTuple):
    guard: str
    operation: str
    operands: str

    @property
    def name(self) -> str:
        return self.operation.partition(".")[0]

    @property
    def words(self) -> int:
        """Of a load or a store."""
        return 4 if ".128" in self.operation else 2 if ".64" in self.operation else 1

    def moves_vector(self, name: str) -> bool:
        return self.name == name and self.words > 1


class Counts(NamedTuple):
    before_load: int  # instructions before the first of the widest loads, which an id's is not
    instructions: int
    loads: int  # of vectors of the full-size tensors
    in_flight: int  # the most of those that are issued before any is used
    barriers: int
    f64: int
    registers: int
    local: int  # loads and stores of local memory, such as spills, on any path


def _usual_path(code: list[Instruction], labels: dict[str, int]) -> list[Instruction]:
    """The shortest of the paths to an exit that make the most global loads and stores.

    No branch is taken backwards, so a loop counts once, and a call is one instruction.
    """
    best: list[tuple[int, int, int] | None] = [None] * (len(code) + 1)  # -accesses, length, next
    for place in reversed(range(len(code))):
        here = code[place]
        target = re.search(r"`\((\S+)\)", here.operands)
        is_certain = not here.guard and here.operation != "BRA.DIV" and "P" not in here.operands[:3]
        following = [] if here.name in ("BRA", "EXIT", "RET") and is_certain else [place + 1]
        if here.name == "BRA" and target and labels[target[1]] > place:
            following.append(labels[target[1]])
        ways = [(*way[:2], each) for each in following if (way := best[each])]
        if here.name == "EXIT":
            ways.append((0, 0, len(code)))
        if ways:
            accesses, length, then = min(ways)
            best[place] = accesses - (here.name in ("LDG", "STG")), length + 1, then
    path, place = [], 0
    while way := best[place]:
        path.append(code[place])
        place = way[2]
    return path


def _waves(path: list[Instruction]) -> list[list[Instruction]]:
    """The loads of vectors, in groups that end where an instruction needs the result of one."""
    waves: list[list[Instruction]] = [[]]
    awaited: set[int] = set()
    for here in path:
        named = [int(number) for number in _REGISTER.findall(here.operands)]
        # A guarded load's other value is put in its registers by a move with the opposite guard.
        sources = named if here.name.startswith("ST") or "SETP" in here.name else named[1:]
        if awaited.intersection(sources):
            waves.append([])
            awaited.clear()
        if here.moves_vector("LDG"):
            waves[-1].append(here)
            awaited.update(range(named[0], named[0] + here.words))
    return waves


def _of_data(loads: list[Instruction]) -> int:
    """Parameters come through the read-only cache."""
    return sum("CONSTANT" not in each.operation for each in loads)


def _count(text: str, registers: int) -> Counts:
    code: list[Instruction] = []
    labels = {}
    for line in text.splitlines():
        if found := _INSTRUCTION.match(line):
            code.append(Instruction(found[1] or "", found[2], found[3]))
        elif line.endswith(":"):
            labels[line[:-1]] = len(code)
    path = _usual_path(code, labels)
    loads = [each for each in path if each.moves_vector("LDG")]
    return Counts(
        before_load=path.index(max(loads, key=lambda each: each.words)) if loads else 0,
        instructions=len(path),
        loads=_of_data(loads),
        in_flight=max(map(_of_data, _waves(path))),
        barriers=sum(each.name == "BAR" for each in path),
        f64=sum(bool(_F64.match(each.operation)) for each in path),
        registers=registers,
        local=sum(each.name in ("LDL", "STL") for each in code),
    )


def _disassemble(cubin: bytes) -> str:
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    program = next(str(file.locate()) for file in files if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([program, file.name], text=True)


def count(cubin: bytes) -> dict[str, Counts]:
    """By the name of each kernel."""
    text = _disassemble(cubin)
    registers = re.findall(r"EIATTR_REGCOUNT(?s:.*?)index@\((\w+)\)\n.*\.word\s+(\w+)", text)
    parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    code = dict(zip(parts[1::2], parts[2::2], strict=True))
    return {name: _count(code[name], int(used, 0)) for name, used in registers}
