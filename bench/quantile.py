"""Time and peak memory of exact quantiles, beside numpy.partition and torch.kthvalue.

Prints a Markdown table. A time is the median of several calls. Memory is how far the resident set
rises above where it stood before a call, so it needs Linux and glibc.
"""

import argparse
import ctypes
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch

import normforge.torch as nft

MEDIAN, QUARTILES = (0.5,), (0.25, 0.75)
N = 1 << 24

# A name, what makes the input, the dimension and the quantiles.
CASES = [
    ("f32, 2^24", lambda: torch.randn(N), 0, MEDIAN),
    ("f32, 2^24, q = 0.99", lambda: torch.randn(N), 0, (0.99,)),
    ("f32, 2^24, both quartiles", lambda: torch.randn(N), 0, QUARTILES),
    ("f32, 2^24, sorted", lambda: torch.linspace(-1, 1, N), 0, MEDIAN),
    ("f32, 2^24, half zeros", lambda: torch.randn(N).relu_(), 0, MEDIAN),
    ("f16, 2^24", lambda: torch.randn(N).half(), 0, MEDIAN),
    ("bf16, 2^24", lambda: torch.randn(N).bfloat16(), 0, MEDIAN),
    ("f32, 64 rows of 65536", lambda: torch.randn(64, 65536), 1, MEDIAN),
    ("f32, 4096 rows of 1024", lambda: torch.randn(4096, 1024), 1, MEDIAN),
    ("f32, 65536 rows of 64", lambda: torch.randn(65536, 64), 1, MEDIAN),
    ("f32, 466033 rows of 9", lambda: torch.randn(466033, 9), 1, MEDIAN),
    ("f32, 1024 columns of 4096", lambda: torch.randn(4096, 1024), 0, MEDIAN),
    ("f32, 16 columns of 262144", lambda: torch.randn(262144, 16), 0, MEDIAN),
]


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(call, seconds):
    """The median time, and the most extra memory."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, times = status_bytes("VmRSS"), []
    while sum(times) < seconds or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            extra = status_bytes("VmHWM") - before
    return statistics.median(times), extra


def contenders(x, dim, q):
    ranks = [round(each * (x.shape[dim] - 1)) for each in q]

    def ours():
        return nft.quantiles(x, q, dim)

    def with_numpy():
        return np.partition(x.numpy(), ranks if len(ranks) > 1 else ranks[0], dim)

    def with_torch():
        return torch.stack([x.kthvalue(rank + 1, dim).values for rank in ranks])

    if not torch.equal(ours(), with_torch()):
        raise SystemExit("the results differ")
    return ours, None if x.dtype is torch.bfloat16 else with_numpy, with_torch


def beside(ours, other):
    return f"{1e3 * other[0]:.0f} ms ({other[0] / ours[0]:.1f}x), {other[1] / 2**20:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each figure")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    print("| Input | MiB | normforge | numpy.partition | torch.kthvalue |\n|---|--:|--:|--:|--:|")
    for name, make, dim, q in CASES:
        if not re.search(options.only, name):
            continue
        x = make()
        ours, *others = (call and measure(call, options.seconds) for call in contenders(x, dim, q))
        cells = [f"{1e3 * ours[0]:.1f} ms, {ours[1] / 2**20:.1f} MiB"]
        cells += [beside(ours, other) if other else "no such dtype" for other in others]
        print(f"| {name} | {x.nbytes / 2**20:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
