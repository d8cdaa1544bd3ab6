"""One job of the bundle that needs PyTorch: `python -m bench.bundle.case STAGE NAME DEVICE FILE`.

It prepares, waits for its turn, and writes its rows to FILE. On the CPU its tensors are small. The
exit status is 1 if normforge was wrong.
"""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from ..models import measure as models
from ..models.cases import CASES
from ..suite import compare
from ..suite.figures import Record, is_wrong
from ..suite.libraries import Libraries
from ..suite.problems import Problem, shape_for
from ..suite.race import Rules
from ..suite.workloads import ragged, read_workloads
from . import decoding, host_cost
from .jobs import READY

PEERS = ["eager", "compile"]

Measure = Callable[[], list[Record]]


def _problems(name: str, device: str) -> list[Problem]:
    """`name` is a workload's number, with "-ragged" for its twin."""
    number, _, twin = name.partition("-")
    listed = next(each for each in read_workloads() if each.number == int(number))
    workload = ragged(listed) if twin else listed
    assert workload
    shape = shape_for(workload, device, 1 if device == "cuda" else 256)
    problem = Problem(workload, shape, device)
    return [problem, problem.forward_alone()] if problem.backward and not twin else [problem]


def _prepare_suite(name: str, device: str) -> Measure:
    """torch.compile tunes its kernels at their first call, so that must wait for the turn."""
    problems = _problems(name, device)
    for problem in problems:
        compare.warm(problem, ["normforge", "eager"])
    if "compile" in PEERS:  # most of a first call goes on starting the compiler
        with contextlib.suppress(RuntimeError):  # the row will say why it is not timed
            torch.compile(lambda x: x + 1)(torch.ones(8, device=device))
    rules = Rules(7, 0.02, "graph") if device == "cuda" else Rules(1, 0.001)
    names = ["normforge", *PEERS]
    return lambda: [compare.compare(problem, names, Libraries(), rules) for problem in problems]


def _prepare_model(name: str, device: str) -> Measure:
    names = [each for each in models.CONTENDERS if each != "inductor" or "compile" in PEERS]
    measure = models.prepare(CASES[name], device, 9 if device == "cuda" else 1, names)

    def rows() -> list[Record]:
        row = measure()
        ours = [fault for each, fault in row["faults"].items() if each in ("patch", "backend")]
        return [row | {"faults": row["faults"] | {"normforge": ours[0]}} if ours else row]

    return rows


def run(stage: str, name: str, device: str, file: Path) -> int:
    if stage == "warm":
        for problem in _problems(name, device):
            compare.warm(problem, ["normforge", *PEERS])
        return 0
    if stage == "suite":
        measure = _prepare_suite(name, device)
    elif stage == "models":
        measure = _prepare_model(name, device)
    else:
        measure = {"host": host_cost.prepare, "vae": decoding.prepare}[stage](device)
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    print(f"\n{READY}", flush=True)
    sys.stdin.readline()
    rows = measure()
    file.write_text(json.dumps(rows, indent=1))
    for row in filter(is_wrong, rows):
        print(f"normforge was wrong: {row['faults']['normforge']}")
    return int(any(map(is_wrong, rows)))


if __name__ == "__main__":
    stage, name, device, file = sys.argv[1:]
    # The default stream cannot be captured, and backward runs where forward first did.
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():  # type: ignore[no-untyped-call]
        sys.exit(run(stage, name, device, Path(file)))
