"""explain: what the backend of torch.compile makes of a model."""

import contextlib
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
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
        count = sum(region.count for region in self.regions)
        saved = _amount(sum(region.bytes_saved for region in self.regions))
        regions, specs = _counted(count, "region"), _counted(len(self.regions), "spec")
        return f"{regions} with {specs}, saving {saved} of memory traffic"

    def __str__(self) -> str:
        lines = [repr(self)]
        for region in self.regions:
            lines += ["", f"{region.count} x this region, saving {_amount(region.bytes_saved)}"]
            lines += [textwrap.indent(text, "    ") for text in (*region.lines, "", region.spec)]
        lines += ["", "Left to PyTorch"] * bool(self.left)
        for (name, reason), count in self.left.most_common():
            lines.append(f"    {count} x {name}: {reason}")
        return "\n".join(lines)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _amount(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _source_lines(nodes: Iterable[fx.Node]) -> list[str]:
    """For each node, the innermost frame that is not PyTorch's own, if it has one."""
    lines, pytorch = [], Path(torch.__file__).parent
    for node in nodes:
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        theirs = [frame for frame in frames if not Path(frame[0]).is_relative_to(pytorch)]
        for path, line, code in (theirs or frames)[-1:]:
            lines.append(f"{Path(path).name}:{line}: {code}")
    return lines


@contextlib.contextmanager
def _leaving_no_trace(model: object) -> Iterator[None]:
    """In buffers, whether they are changed or replaced, or in the random generators."""
    buffers = [
        (module, name, buffer, buffer.detach().clone())
        for module in (model.modules() if isinstance(model, nn.Module) else ())
        for name, buffer in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    uses_gpus = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if uses_gpus else 0)):
            yield
    finally:
        for module, name, buffer, before in buffers:
            buffer.data.copy_(before)
            setattr(module, name, buffer)


def explain(model: Callable[..., Any], /, *inputs: Any, **named: Any) -> Explanation:
    """Prints and returns the regions that `torch.compile(model, backend="normforge")` would fuse.

    It runs the model once, compiles nothing, and puts back buffers and random generators. Like
    `torch._dynamo.explain`, it empties the cache of compiled graphs.
    """
    from . import _backend  # noqa: PLC0415 (Dynamo is slow to import)
    from ._backend.cut import Cut  # noqa: PLC0415
    from ._backend.flow import name_of  # noqa: PLC0415

    if not callable(model):
        raise TypeError(f"'model' must be a module or a function, not {type(model).__name__}")
    explanation, regions = Explanation(), dict[str, ExplainedRegion]()

    def observe(cut: Cut) -> None:
        for each in cut.regions:
            assert each.best is not None
            text = each.best.region().text
            region = regions.setdefault(text, ExplainedRegion(text))
            region.count += 1
            region.bytes_saved += round(each.saving)
            lines = _source_lines(step.node for step in each.members)
            region.lines = list(dict.fromkeys(region.lines + lines))
        explanation.left.update((name_of(step.node), reason) for step, reason in cut.left.items())

    model = getattr(model, "_orig_mod", model)
    token = _backend.observer.set(observe)
    torch.compiler.reset()
    try:
        with _leaving_no_trace(model):
            torch.compile(model, backend=_backend.compile_graph)(*inputs, **named)
    finally:
        _backend.observer.reset(token)
        torch.compiler.reset()
    explanation.regions = sorted(regions.values(), key=lambda region: -region.bytes_saved)
    print(explanation)  # noqa: T201
    return explanation
