"""explain: what the backend of torch.compile makes of a model."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n\s*(.*)')


@dataclass
class ExplainedRegion:
    """Equal regions are one of these. `bytes_saved` is for all of them, in one forward run."""

    __module__ = "normforge.torch"

    spec: str
    count: int = 0
    bytes_saved: int = 0
    lines: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Explanation:
    """`left` counts the operations that stay with PyTorch, by their name and the reason."""

    __module__ = "normforge.torch"

    regions: list[ExplainedRegion] = field(default_factory=list)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __repr__(self) -> str:
        count, saved = sum(r.count for r in self.regions), sum(r.bytes_saved for r in self.regions)
        return f"{count} regions with {len(self.regions)} specs, which save {_amount(saved)} of memory traffic"

    def __str__(self) -> str:
        lines = [repr(self)]
        for region in self.regions:
            lines += ["", f"{region.count} x this region, saving {_amount(region.bytes_saved)}"]
            lines += [textwrap.indent(text, "    ") for text in (*region.lines, "", region.spec)]
        lines += ["", "Left to PyTorch"] * bool(self.left)
        lines += [
            f"    {count} x {name}: {reason}" for (name, reason), count in self.left.most_common()
        ]
        return "\n".join(lines)


def _amount(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _source_lines(nodes: Iterable[fx.Node]) -> list[str]:
    """For each node, the innermost frame that is not PyTorch's own, if it has one."""
    lines = []
    for node in nodes:
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        theirs = [
            each for each in frames if not Path(each[0]).is_relative_to(Path(torch.__file__).parent)
        ]
        lines += [
            f"{Path(path).name}:{line}: {code}" for path, line, code in (theirs or frames)[-1:]
        ]
    return lines


def explain(model: Callable[..., Any], *inputs: Any, **named: Any) -> Explanation:
    """Prints and returns the regions that `torch.compile(model, backend="normforge")` would fuse.

    It runs the model once, compiles nothing, and puts back buffers and random generators. Like
    `torch._dynamo.explain`, it empties the cache of compiled graphs.
    """
    from . import _backend  # noqa: PLC0415 (Dynamo is slow to import)
    from ._backend.flow import name_of  # noqa: PLC0415

    if not callable(model):
        raise TypeError(f"'model' must be a module or a function, not {type(model).__name__}")
    explanation, regions = Explanation(), dict[str, ExplainedRegion]()

    def observe(cut: _backend.Cut) -> None:
        for each in cut.regions:
            assert each.best is not None
            text = each.best.region().text
            region = regions.setdefault(text, ExplainedRegion(text))
            region.count += 1
            region.bytes_saved += round(each.saving)
            region.lines = list(
                dict.fromkeys(region.lines + _source_lines(s.node for s in each.members))
            )
        explanation.left.update((name_of(step.node), reason) for step, reason in cut.left.items())

    model = getattr(model, "_orig_mod", model)
    buffers = (
        {buffer: buffer.clone() for buffer in model.buffers()}
        if isinstance(model, nn.Module)
        else {}
    )
    token = _backend.observer.set(observe)
    torch.compiler.reset()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            torch.compile(model, backend=_backend.compile_graph)(*inputs, **named)
    finally:
        _backend.observer.reset(token)
        torch.compiler.reset()
        for buffer, before in buffers.items():
            buffer.data.copy_(before)
    explanation.regions = sorted(regions.values(), key=lambda region: -region.bytes_saved)
    print(explanation)  # noqa: T201
    return explanation
