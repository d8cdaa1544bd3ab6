"""Times the workloads of workloads.txt from Python, beside PyTorch eager and torch.compile.

The contenders take turns in one process, on the same tensors and threads. Each is checked against
float64 first, and one that is wrong is not timed. The exit status is 1 if normforge was wrong.
"""

import argparse
import contextlib
import functools
import json
import platform
import statistics
import sys
import time
from pathlib import Path

import torch

import normforge
import normforge.torch as nft
from resident import keep_memory_resident
from torch_problems import Problem, read_workloads, shape_for

PEERS = ("eager", "compile")
COLUMNS = ("normforge", *PEERS, "copy")
MOST_CALLS_IN_A_GRAPH = 50


def time_on_host(run, count):
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) / count


def time_by_events(run, count):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count


def make_timer(run, options):
    """A function that takes about `options.seconds`, and gives the time of one run."""
    measure = time_by_events if options.device == "cuda" else time_on_host
    measure(run, 2)
    calls = 1
    if options.timing == "graph":
        calls = max(1, min(MOST_CALLS_IN_A_GRAPH, int(options.seconds / measure(run, 3))))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            for _ in range(calls):
                run()
        run = graph.replay
    count = max(1, int(options.seconds / measure(run, 3)))
    return lambda: measure(run, count) / calls


def medians_of(runs, options):
    timers = [(name, make_timer(run, options)) for name, run in runs.items()]
    times = {name: [] for name in runs}
    for turn in range(options.rounds):
        first = turn % len(timers)
        for name, timer in timers[first:] + timers[:first]:
            times[name].append(timer())
    return {name: statistics.median(each) for name, each in times.items()}


def contenders_for(workload, statement, peers):
    kernel = nft.load(workload.spec)[workload.kernel]
    if statement.layout != "rows":
        kernel = functools.partial(kernel, channel_dim=1)
    contenders = {"normforge": kernel}
    if "eager" in peers:
        contenders["eager"] = statement.function
    if "compile" in peers:
        torch.compiler.reset()  # or its limit on recompiling a function would end in eager code
        contenders["compile"] = torch.compile(statement.function, fullgraph=True, dynamic=False)
    return contenders


def compare(workload, options):
    shape = shape_for(workload, options.device, options.shrink)
    problem = Problem(workload, shape, options.device)
    wanted, runs, faults = problem.reference(), {}, {}
    for name, contender in contenders_for(workload, problem.statement, options.peer).items():
        fallbacks = normforge.stats()["fallbacks"]
        try:
            fault = problem.fault_of(contender, wanted)
        except RuntimeError as error:
            fault = f"{type(error).__name__}: {error}"
        if normforge.stats()["fallbacks"] != fallbacks:
            fault = "it fell back on PyTorch's operations"
        if fault:
            faults[name] = fault
        else:
            runs[name] = problem.runner(contender)
    del wanted
    size = problem.least_bytes(problem.runner(problem.statement.function)())
    source, target = torch.ones(2, size // 2, dtype=torch.uint8, device=options.device)
    runs["copy"] = functools.partial(target.copy_, source)
    return {
        "workload": workload.number,
        "kernel": workload.kernel,
        "shape": "x".join(map(str, shape)),
        "pass": workload.passes,
        "bytes": size,
        "seconds": medians_of(runs, options),
        "faults": faults,
    }


def print_line(number, kernel, shape, passes, cells):
    start = f"{number:>2} {kernel:<20} {shape:<16} {passes:<4}"
    print(start, *(f"{cell:>10}" for cell in cells), flush=True)


def print_result(result):
    seconds = result["seconds"]
    cells = [f"{seconds[name] * 1e6:.1f}" if name in seconds else "-" for name in COLUMNS]
    cells += [
        f"{seconds[name] / seconds['normforge']:.2f}"
        if {name, "normforge"} <= set(seconds)
        else "-"
        for name in PEERS
    ]
    print_line(result["workload"], result["kernel"], result["shape"], result["pass"], cells)
    for name, fault in result["faults"].items():
        print(f"   {name} was not timed: {fault}", flush=True)


def prepare_cpu(options):
    """Gives the peers their best: vector code, and outputs that cause no page faults."""
    keep_memory_resident()
    setting = {"processor": platform.machine(), "threads": torch.get_num_threads()}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            setting["processor"] = line.partition(":")[2].strip()
    if "compile" in options.peer:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            sys.exit("torch.compile would emit scalar code; install g++, or pass --peer eager")
        setting["compile_isa"] = str(pick_vec_isa())
    return setting


def positive(kind):
    def number(text):
        if not (value := kind(text)) > 0:
            raise ValueError(text)
        return value

    number.__name__ = f"positive {kind.__name__}"
    return number


def parse(numbers):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--workload", type=int, choices=numbers, nargs="+", default=numbers, metavar="N")
    add("--peer", choices=PEERS, nargs="+", default=PEERS)
    add("--shrink", type=positive(int), default=1, help="divide the rows by this")
    add("--threads", type=positive(int), help="default: PyTorch's")
    add("--rounds", type=positive(int), default=7)
    add("--seconds", type=positive(float), default=0.05, help="for each contender in each round")
    add("--no-graphs", action="store_true", help="on a GPU, include the host's cost of each call")
    add("--json", type=Path, metavar="FILE", help="also write the results there, as they come")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    on_gpu = "events" if options.no_graphs else "graph"
    options.timing = on_gpu if options.device == "cuda" else "host"
    return options


def main():
    workloads = read_workloads()
    options = parse([workload.number for workload in workloads])
    if options.threads:
        torch.set_num_threads(options.threads)
    gpu = options.device == "cuda"
    setting = {"processor": torch.cuda.get_device_name(0)} if gpu else prepare_cpu(options)
    setting |= {"device": options.device, "timing": options.timing, "rounds": options.rounds}
    setting |= {"torch": torch.__version__, "normforge": normforge.__version__}
    print(", ".join(f"{name} {value}" for name, value in setting.items()))
    print("Medians in microseconds, then each peer's time over normforge's.")
    print_line("", "kernel", "shape", "pass", COLUMNS + PEERS)
    results = []
    # The default stream cannot be captured, and backward runs where forward first did.
    with torch.cuda.stream(torch.cuda.Stream()) if gpu else contextlib.nullcontext():
        for workload in workloads:
            if workload.number in options.workload:
                results.append(compare(workload, options))
                print_result(results[-1])
                if options.json:
                    options.json.write_text(json.dumps(setting | {"results": results}, indent=2))
    return int(any("normforge" in result["faults"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
