"""Counts the SASS of the workloads' kernels, of row norms beside their peers, and of fused rows.

Usage: python -m bench.machine_code PROGRAM [NUMBER]...   PROGRAM is normforge's command line.
Numbers choose workloads, and leave the other tables out.

The counts are of the aligned form. The usual path is the shortest way through a kernel that makes
the most global loads and stores, with each loop taken once. Loads in flight are a thread's, of
full-size tensors. The plain kernel has our blocks and no guards, and Liger has its own settings.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from ..suite.workloads import read_workloads
from . import fused, ours, peers

WIDTHS = 128, 256, 768, 1024, 2048, 4096, 5120, 8192


def say_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def say_heading(words: int, *titles: str) -> None:
    """The first `words` columns are of text."""
    print()
    say_row(*titles)
    print("|" + "---|" * words + "--:|" * (len(titles) - words))


def show_workloads(program: Path, numbers: list[str]) -> None:
    titles = "Before a load", "Usual path", "Loads in flight", "Barriers", "f64", "Registers"
    say_heading(2, "Workload", "Launch", *titles, "Threads", "Blocks")
    for work in read_workloads():
        if numbers and str(work.number) not in numbers:
            continue
        launches = ours.launches_of(program, work.spec, work.kernel, work.shape)
        for way, group in itertools.groupby(launches, lambda launch: "FB"[launch.backward]):
            for index, (_, counts, (x, y), blocks, _) in enumerate(
                group if way in work.passes else ()
            ):
                say_row(
                    f"{work.number} {work.kernel}",
                    way + str(index + 1 if index else ""),
                    counts.before_load,
                    counts.instructions,
                    counts.in_flight,
                    counts.barriers,
                    counts.f64,
                    counts.registers,
                    x * y,
                    blocks,
                )


def _only_launch(program: Path, source: str, width: int) -> ours.Launch:
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "norm.lua")
        spec.write_text(source)
        (launch,) = ours.launches_of(program, spec, "norm", (4096, width))
        return launch


def forward_of(program: Path, norm: peers.RowNorm) -> ours.Launch:
    return _only_launch(program, norm.spec(), norm.width)


def fused_forward_of(program: Path, kernel: fused.Fused, width: int) -> ours.Launch:
    return _only_launch(program, kernel.spec(width), width * (1 + kernel.doubled))


def show_row_norms(program: Path) -> None:
    print(
        "\nInstructions for each element: ours, the plain kernel's and Liger's; then the first over"
    )
    print("the lesser of the others.")
    titles = "Before a load", "Liger's", "Rows' loads in flight", "Barriers", "Liger's", "f64"
    say_heading(1, "Forward", "Width", "Ours", "Plain", "Liger", "Ratio", *titles, "Registers")
    for *form, width in itertools.product(("bf16", "f32"), (False, True), (False, True), WIDTHS):
        norm = peers.RowNorm(*form, width)  # type: ignore[arg-type, call-arg]
        _, counts, threads, _, _ = forward_of(program, norm)
        liger, liger_threads = peers.liger(norm) or (None, 0)
        mine = ours.per_element(counts, threads[0], width)
        bars = [ours.per_element(peers.plain(norm, threads), threads[0], width)]
        bars += [ours.per_element(liger, liger_threads, width)] if liger else []
        say_row(
            f"{'residual, ' * norm.residual}{'Layer' if norm.centred else 'RMS'}Norm, {norm.dtype}",
            width,
            *[f"{each:.1f}" for each in (mine, *bars)],
            *[""] * (not liger),
            f"{mine / min(bars):.2f}",
            counts.before_load,
            liger.before_load if liger and liger.loads else "",
            f"{counts.in_flight} of {counts.loads}",
            counts.barriers,
            liger.barriers if liger else "",
            counts.f64,
            counts.registers,
        )


def show_fused(program: Path) -> None:
    titles = "Before a load", "Rows' loads in flight", "Barriers", "f64", "Registers"
    say_heading(1, "Forward", "Width", "Threads a row", *titles, "Local accesses")
    for kernel, width in itertools.product(fused.KERNELS.values(), WIDTHS):
        _, counts, threads, _, _ = fused_forward_of(program, kernel, width)
        say_row(
            kernel.title,
            width,
            threads[0],
            counts.before_load,
            f"{counts.in_flight} of {counts.loads}",
            counts.barriers,
            counts.f64,
            counts.registers,
            counts.local,
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    show_workloads(Path(sys.argv[1]), sys.argv[2:])
    if len(sys.argv) == 2:
        show_row_norms(Path(sys.argv[1]))
        show_fused(Path(sys.argv[1]))
