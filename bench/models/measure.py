"""One model's figures: its times, its ceiling, its peak memory and its first calls."""

import copy
import importlib
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import normforge
import normforge.torch as nft

from ..resident import keep_memory_resident
from ..suite.costs import peak_bytes
from ..suite.figures import Record
from ..suite.problems import relative_error
from .cases import CASES, Case

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler is otherwise talkative

CONTENDERS = ("eager", "inductor", "patch", "backend")
COMPILED = {"inductor": "inductor", "backend": "normforge"}

_TOLERANCE = 1e-3
_LEAST_TURN = 0.03  # seconds
_HEAVY = re.compile(r"aten::(.*mm_?|.*conv.*|.*attention.*)")

Step = Callable[[], Tensor]


def _built(case: Case) -> tuple[nn.Module, Tensor]:
    library = importlib.import_module(case.library)
    if case.library == "timm":
        images = torch.randn(case.size[0], 3, *case.size[1:])
        model = library.create_model(case.name).to(memory_format=torch.channels_last)
        return model, images.contiguous(memory_format=torch.channels_last)
    config = getattr(library, f"{case.name}Config")(use_cache=False, **case.settings)
    return getattr(library, f"{case.name}Model")(config), torch.randint(
        config.vocab_size, case.size
    )


def _prepared(model: nn.Module, name: str) -> Callable[[Tensor], Any]:
    """Every contender has the same parameters, and buffers of its own."""
    model = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    if name == "patch":
        nft.patch(model)
    return (
        torch.compile(model, backend=COMPILED[name], dynamic=False) if name in COMPILED else model
    )


class Subject:
    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(0)
        model, inputs = _built(case)
        self.case, self.device = case, device
        self.model, self.inputs = model.to(device).train(case.trains), inputs.to(device)
        self.parameters = list(self.model.parameters())
        with torch.no_grad():
            self.gradient = torch.randn_like(self._result(self.model))

    def _result(self, model: Callable[[Tensor], Any]) -> Tensor:
        result = model(self.inputs)
        return result if isinstance(result, Tensor) else result[0]

    def step(self, name: str) -> Step:
        model = _prepared(self.model, name)

        def run() -> Tensor:
            with torch.set_grad_enabled(self.case.trains):
                result = self._result(model)
            if self.case.trains:
                torch.autograd.grad(result, self.parameters, self.gradient, allow_unused=True)
            return result.detach()

        return run

    def seconds(self, step: Step, calls: int = 1) -> float:
        wait: Callable[[], None] = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        wait()
        return (time.perf_counter() - start) / calls

    @property
    def is_random(self) -> bool:
        return self.case.trains and any(
            isinstance(m, nn.Dropout) and m.p for m in self.model.modules()
        )


def _faults(subject: Subject, steps: Mapping[str, Step]) -> dict[str, str]:
    """Each has its own dropout masks, so a model with any is checked by the norm of its result."""
    wanted, faults = steps["eager"](), {}
    for name, step in steps.items():
        before, found = normforge.stats(), step()
        after = normforge.stats()
        pair = (found.norm(), wanted.norm()) if subject.is_random else (found, wanted)
        if not (error := relative_error(*pair)) <= _TOLERANCE:
            faults[name] = f"its result has a relative error of {error:.1e}"
        elif name == "backend" and (
            after["fallbacks"] > before["fallbacks"] or after["launches"] == before["launches"]
        ):
            faults[name] = "it ran PyTorch's own operations"
    return faults


def _race(subject: Subject, steps: Mapping[str, Step], rounds: int) -> dict[str, list[float]]:
    """A turn starts with a call that is not timed, which refills the caches."""
    calls = max(1, round(_LEAST_TURN / subject.seconds(steps["eager"], 2)))
    names = list(steps)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            steps[name]()
            times[name].append(subject.seconds(steps[name], calls))
    return times


def _ceiling(subject: Subject, eager: Step, rounds: int) -> float:
    """Eager's time over that of its matrix products, convolutions and attention."""
    on_gpu, ratios = subject.device == "cuda", []
    for _ in range(rounds):
        with profile(activities=[ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * on_gpu) as run:
            subject.seconds(eager)
        heavy = [each for each in run.key_averages() if _HEAVY.fullmatch(each.key)]
        spent = sum(
            each.self_device_time_total if on_gpu else each.self_cpu_time_total for each in heavy
        )
        ratios.append(subject.seconds(eager, 2) * 1e6 / spent)
    return statistics.median(ratios)


def _peak(subject: Subject, step: Step) -> int:
    if subject.device != "cuda":
        return peak_bytes(step)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def prepare(
    case: Case, device: str, rounds: int, names: Sequence[str] = CONTENDERS
) -> Callable[[], Record]:
    """Compiles and checks. What it gives then takes the times."""
    subject = Subject(case, device)
    steps = {name: subject.step(name) for name in names}
    faults = _faults(subject, steps)

    def measure() -> Record:
        row: Record = {
            "title": case.label,
            "faults": faults,
            "times": _race(subject, steps, rounds),
        }
        row["ceiling"] = _ceiling(subject, steps["eager"], min(rounds, 5))
        row["peak"] = {name: _peak(subject, step) for name, step in steps.items() if case.trains}
        return row

    return measure


# ---- For a new process


def _use_cache(cache: str) -> None:
    os.environ |= dict.fromkeys(("NORMFORGE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
    tempfile.tempdir = None  # where Inductor keeps its precompiled headers


def race(
    model: str, device: str, rounds: int, names: Sequence[str], resident: bool, cache: str | None
) -> Record:
    if cache:
        _use_cache(cache)
    if resident:
        keep_memory_resident()
    return prepare(CASES[model], device, rounds, names)()


def first_call(model: str, device: str, name: str, cache: str) -> float:
    """From `torch.compile` to the end of the first step, after one step in eager mode."""
    _use_cache(cache)
    subject = Subject(CASES[model], device)
    subject.step("eager")()
    start = time.perf_counter()
    subject.seconds(subject.step(name))
    return time.perf_counter() - start
