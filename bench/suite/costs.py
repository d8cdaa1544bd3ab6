"""What a workload costs besides its time: memory, the first call, and ten times the rows."""

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .compare import FaultError, Record, checked, identity, kernel_of
from .problems import PARAMETERS, STATES, Problem, shape_for
from .race import Rules, race
from .workloads import Workload

TIMES_THE_ROWS = 10
START_SHRINK = 64  # so that the first call's own work does not count


# ---- Memory


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that a call holds of PyTorch's memory at once, with its results and workspace."""
    call()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def kept_bytes(forward: Callable[[], object]) -> int:
    """Of the distinct storages that are saved for backward, whoever else holds them."""
    storages = {}

    def pack(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        forward()
    return sum(storage.nbytes() for storage in storages.values())


def memory(problem: Problem) -> Record:
    functions = {"normforge": kernel_of(problem), "eager": problem.statement.function}
    record = identity(problem)
    record["peak"] = {n: peak_bytes(problem.in_python(f).results) for n, f in functions.items()}
    if problem.backward:
        record["kept"] = {
            n: kept_bytes(problem.forward_call(f, True)) for n, f in functions.items()
        }
    return record


# ---- Starting


def _first_call(workload: Workload, name: str, cache: str) -> float:
    os.environ |= dict.fromkeys(("NORMFORGE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
    tempfile.tempdir = None  # where torch.compile keeps its precompiled headers
    problem = Problem(workload, shape_for(workload, "cpu", START_SHRINK))
    if problem.backward:  # autograd imports much on its first use
        problem.in_python(problem.statement.function).results()
    start = time.perf_counter()
    function: Callable[..., Any] = problem.statement.function
    function = kernel_of(problem) if name == "normforge" else torch.compile(function, dynamic=False)
    problem.in_python(function).results()
    return time.perf_counter() - start


def start(workload: Workload, names: list[str]) -> Record:
    """From the spec or the function to the end of its first call, in a process that has done its
    imports and nothing else. The cache is empty the first time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch.fx.experimental.symbolic_shapes"])
    record: Record = {"workload": workload.number, "pass": workload.passes, "cold": {}, "warm": {}}
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                with ProcessPoolExecutor(1, context) as process:
                    record[state][name] = process.submit(
                        _first_call, workload, name, cache
                    ).result()
    return record


# ---- Growing


def last_cache_bytes() -> int:
    sizes = [0]
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes)


def scale(problem: Problem, rules: Rules) -> Record | None:
    """None unless the problem's tensors are twice the last cache or more."""
    tensors = problem.tensors | problem.grads | problem.empty_results()
    if sum(tensor.nbytes for tensor in tensors.values()) < 2 * last_cache_bytes():
        return None
    kernel = kernel_of(problem)
    contenders = {"usual": checked(problem, lambda training: problem.in_python(kernel, training))}
    larger, summed = problem.repeated(TIMES_THE_ROWS), [f"grad_{name}" for name in PARAMETERS]
    last = {
        name: result / TIMES_THE_ROWS if name in summed else result[-problem.shape[0] :]
        for name, result in larger.named(larger.in_python(kernel, False).results()).items()
        if name not in STATES  # the unbiased variance depends on the count
    }
    if fault := problem.fault_of(last):
        raise FaultError(f"workload {problem.workload.number} at ten times the rows: {fault}")
    del last
    contenders["larger"] = larger.in_python(kernel)
    return identity(problem) | {
        "threads": torch.get_num_threads(),
        "seconds": race(contenders, rules),
    }
