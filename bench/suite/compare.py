"""One row of the table: every contender made, checked, and raced in its best configuration."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch

import normforge
import normforge.torch as nft

from . import native, onednn
from .libraries import Libraries
from .problems import AbsentError, Contender, Maker, Problem, repeater
from .race import Rules, fastest, race
from .rewrites import REWRITES

Record = dict[str, Any]


class FaultError(Exception):
    """A contender's results are wrong."""


def has_onnx_runtime() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def kernel_of(problem: Problem) -> Callable[..., Any]:
    kernel = nft.load(problem.workload.spec)[problem.workload.kernel]
    if problem.statement.in_place:
        return lambda x, **others: kernel(x, out=x, **others)
    if problem.statement.layout != "rows":
        return functools.partial(kernel, channel_dim=1)
    is_image = len(problem.shape) > 3  # which a kernel may take for [N, C, ...]
    return functools.partial(kernel, channel_dim=-1) if is_image else kernel


def _compiled(problem: Problem, training: bool) -> Contender:
    from torch._inductor import metrics

    before = metrics.generated_cpp_vec_kernel_count
    function = torch.compile(problem.statement.function, fullgraph=True, dynamic=False)
    contender = problem.in_python(function, training)
    contender.results()
    if problem.device != "cpu":
        return contender
    if not (count := metrics.generated_cpp_vec_kernel_count - before):
        raise FaultError("it made no vector code")
    return contender._replace(detail=f"vector kernels: {count}")


def _makers(name: str, problem: Problem, libraries: Libraries) -> dict[str, Maker]:
    if name == "normforge":
        return {"": functools.partial(problem.in_python, kernel_of(problem))}
    if name == "eager":
        ways = {"": problem.statement.function, "rewritten": REWRITES.get(problem.workload.kernel)}
        return {way: functools.partial(problem.in_python, f) for way, f in ways.items() if f}
    if name == "compile":
        torch.compiler.reset()  # or its limit on recompiling a function would end in eager code
        return {"": functools.partial(_compiled, problem)}
    if name == "onnxruntime" and has_onnx_runtime():
        from . import onnx_runtime

        return onnx_runtime.makers(problem)
    if name == "onednn" and libraries.onednn:
        return onednn.makers(libraries.onednn, problem)
    if name == "normforge_c" and (library := libraries.native):
        return {"": lambda training: native.Call(library, problem, training).contender()}
    raise AbsentError("it is not installed")


def checked(problem: Problem, make: Maker) -> Contender:
    fallbacks = normforge.stats()["fallbacks"]
    contender = make(False)
    problem.restore()
    fault = problem.fault_of(problem.named(contender.results()))
    if problem.has_dropout and not fault:
        contender = make(True)
        fault = problem.dropout_fault_of(problem.named(contender.results()))
    if normforge.stats()["fallbacks"] != fallbacks:
        fault = "it fell back on PyTorch's operations"
    if fault:
        raise FaultError(fault)
    return contender


def _sound(problem: Problem, makers: dict[str, Maker]) -> dict[str, Contender]:
    """The configurations that give the right results. With none, it raises the first's trouble."""
    found, troubles = {}, []
    for configuration, make in makers.items():
        try:
            found[configuration] = checked(problem, make)
        except (AbsentError, FaultError, RuntimeError) as trouble:  # noqa: PERF203
            troubles.append(trouble.with_traceback(None))
    if not found:
        raise troubles[0]
    return found


def warm(problem: Problem, names: Sequence[str]) -> None:
    """Makes each call that `compare` will make of these contenders, which fills their caches."""
    for name in names:
        for make in _makers(name, problem, Libraries()).values():
            for training in sorted({False, problem.has_dropout}):
                make(training).results()


def _copies(problem: Problem, libraries: Libraries) -> tuple[int, dict[str, Contender]]:
    """The least bytes that a call moves, and the ways to move them."""
    if libraries.native:
        traffic = native.Call(libraries.native, problem).traffic()
        copies = native.copies(libraries.native, traffic, problem.statement.in_place)
        return sum(map(sum, traffic)), copies
    tensors = problem.tensors | problem.grads | problem.empty_results()
    size = sum(tensor.nbytes for tensor in tensors.values())
    source, target = torch.ones(2, size // 32 * 4, device=problem.device)  # whole 16-byte vectors
    ways = {"memcpy": lambda: target.copy_(source), "kernel": lambda: torch.neg(source, out=target)}
    return size, {way: Contender(repeater(call), list) for way, call in ways.items()}


def identity(problem: Problem) -> Record:
    return {
        "workload": problem.workload.number,
        "kernel": problem.workload.kernel,
        "description": problem.workload.description,
        "shape": "x".join(map(str, problem.shape)),
        "pass": "FB" if problem.backward else "F",
    }


def compare(problem: Problem, names: Sequence[str], libraries: Libraries, rules: Rules) -> Record:
    size, copies = _copies(problem, libraries)
    entries, absent, faults = {}, {}, {}
    for name in names:
        try:
            entries[name] = _sound(problem, _makers(name, problem, libraries))
        except AbsentError as error:  # noqa: PERF203
            absent[name] = str(error)
        except (FaultError, RuntimeError) as error:
            faults[name] = str(error)
    entries["copy"] = copies
    if libraries.native:
        entries["arithmetic"] = {"": native.Call(libraries.native, problem).arithmetic()}
    best = {name: fastest(each, rules) for name, each in entries.items()}
    contenders = {name: entries[name][way] for name, way in best.items()}
    notes = {
        name: ": ".join(filter(None, (best[name], c.detail))) for name, c in contenders.items()
    }
    return identity(problem) | {
        "threads": torch.get_num_threads(),
        "forward_alone": problem.workload.passes == "FB" and not problem.backward,
        "ragged": problem.workload.is_ragged,
        "bytes": size,
        "seconds": race(contenders, rules),
        "configurations": {name: note for name, note in notes.items() if note},
        "absent": absent,
        "faults": faults,
    }
