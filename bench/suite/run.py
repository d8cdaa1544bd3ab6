"""A run of the suite: the setting, each part of each workload, and the file of results."""

import contextlib
import json
import platform
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import torch

import normforge

from ..resident import keep_memory_resident
from . import costs, figures, onednn, report
from .compare import compare, has_onnx_runtime
from .figures import TITLES, Record
from .libraries import Libraries, openmp_runtimes
from .problems import Problem, shape_for
from .race import Rules
from .workloads import Workload, read_workloads


def _prepare_cpu(options: Namespace, libraries: Libraries) -> Record:
    """Gives the peers their best: vector code, one OpenMP pool, and no page faults."""
    keep_memory_resident()
    if len(runtimes := openmp_runtimes()) > 1:
        sys.exit(f"two OpenMP pools would compete: {' and '.join(runtimes)}. Build with GCC")
    setting = {"processor": platform.machine()}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            setting["processor"] = line.partition(":")[2].strip()
    if "compile" in options.peer:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            sys.exit("torch.compile would emit scalar code; install g++, or leave it out of --peer")
        setting["compile_isa"] = str(pick_vec_isa())
    if "onednn" in options.peer and libraries.onednn:
        setting["onednn"] = onednn.version(libraries.onednn)
    if "onnxruntime" in options.peer and has_onnx_runtime():
        from . import onnx_runtime

        setting["onnxruntime"] = onnx_runtime.version()
    return setting


def _measure(
    workload: Workload, options: Namespace, libraries: Libraries, rules: Rules
) -> Iterator[tuple[str, Record]]:
    """Each record, with the part that it belongs to."""
    if "start" in options.part:  # torch.compile takes so long that one workload must do
        with_peer = "compile" in options.peer and workload.number == min(options.workload)
        yield "start", costs.start(workload, ["normforge", *["compile"] * with_peer])
    if options.part == ["start"]:
        return
    problem = Problem(workload, shape_for(workload, options.device, options.shrink), options.device)
    names = ["normforge", *["normforge_c"] * bool(libraries.native), *options.peer]
    for threads in options.threads if "times" in options.part else ():
        torch.set_num_threads(threads)
        for each in (problem, problem.forward_alone()) if problem.backward else (problem,):
            yield "times", compare(each, names, libraries, rules)
    torch.set_num_threads(max(options.threads))
    if "memory" in options.part:
        yield "memory", costs.memory(problem)
    if "scale" in options.part and (record := costs.scale(problem, rules)):
        yield "scale", record


def _order(record: Record) -> tuple[int, bool, int]:
    return record["workload"], record.get("forward_alone", False), -record.get("threads", 0)


def _show(row: Record) -> None:
    seconds = row["seconds"]
    times = [f"{name} {report.number(seconds[name], 1e-6)}" for name in TITLES if name in seconds]
    lead, _, share = report.verdict(row)
    start = f"{row['workload']:2} {row['pass']:2} on {row['threads']}"
    print(f"{start}: lead {lead or '-'}, {share} of the floor; {', '.join(times)}", flush=True)
    for name, fault in row["faults"].items():
        print(f"   {name} was not timed: {fault}", flush=True)


def run(options: Namespace, libraries: Libraries) -> int:
    gpu = options.device == "cuda"
    if gpu and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    most = torch.get_num_threads()
    options.threads = (options.threads or sorted({most, 1}, reverse=True))[: 1 if gpu else None]
    timing = "host" if not gpu else "events" if options.no_graphs else "graph"
    rules = Rules(options.rounds, options.seconds, timing)
    results: Record = {"format": report.FORMAT, "setting": {}} | {p: [] for p in report.PARTS}
    if options.update and options.json.exists():
        results = report.read(options.json)
    setting = results["setting"]
    setting |= (
        {"processor": torch.cuda.get_device_name(0)} if gpu else _prepare_cpu(options, libraries)
    )
    setting |= {"device": options.device, "timing": timing, "rounds": rules.rounds}
    setting |= {"torch": torch.__version__, "normforge": normforge.__version__}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    # The default stream cannot be captured, and backward runs where forward first did.
    with torch.cuda.stream(torch.cuda.Stream()) if gpu else contextlib.nullcontext():  # type: ignore[no-untyped-call]
        for workload in [each for each in read_workloads() if each.number in options.workload]:
            for part, record in _measure(workload, options, libraries, rules):
                others = [each for each in results[part] if _order(each) != _order(record)]
                results[part] = sorted([*others, record], key=_order)
                options.json.write_text(json.dumps(results, indent=1))
                if part == "times":
                    _show(record)
    options.json.write_text(json.dumps(results, indent=1))
    print()
    report.write(results, options.json)
    return int(any(map(figures.is_wrong, results["times"])))
