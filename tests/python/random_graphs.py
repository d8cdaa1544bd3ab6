"""Seeded random programs of ATen operations, and their comparison with eager PyTorch.

A program is Python text, grown a line at a time. A line is kept if eager PyTorch accepts it,
with its gradients, and float64 shows it to be well conditioned.
"""

import itertools
import random
import re
import textwrap
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

from compiling import assert_as_accurate, counting, distance, strides_of

C = 8
DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
DYNAMIC = ((3, 5), (4, 7))
INPUTS = ("x", "y", "w", "b", "row", "mask", "mean", "var")

# {a}, {b} and {c} are tensors, {d} and {e} dimensions of {a}, and {k} a number.
POINTWISE = """
    {a} + {b}; {a} + {b}; {a} * {b}; {a} * {b}; {a} - {b}; {a} / ({b} * {b} + 1); {a} * {k}
    {k} - {a}; {a} + {k}; -{a}; {a}.tanh(); {a}.sigmoid(); {a}.relu(); F.gelu({a}); F.silu({a})
    {a}.abs(); {a} ** 2; {a}.sin(); ({a}.abs() + 1).rsqrt(); {a}.clamp(-1, 1); {a}.sign()
    torch.addcmul({a}, {b}, {c}); torch.maximum({a}, {b}); torch.where({a} > 0, {b}, {c})
    {a}.masked_fill(mask, {k}); {a} * (({b} > 0) & ~mask); {a} * w + b; {a} * row; {a} + y
    {a} + torch.zeros_like({b}); {a} * w.view(-1, 1, 1); {a}.clone(); {a} * {b}.size(0)
"""
CONVERSIONS = """
    {a}.to(F32, copy=True); {a}.to(BF16, copy=True); {a}.to(F16, copy=True); {a}.contiguous()
    ({a} + 1).type_as({b}); {a}.contiguous(memory_format=torch.channels_last); {a}.detach()
    ({a} > 0).to(F32); F.dropout({a}, 0.5, training=False)
"""
VIEWS = """
    {a}.transpose({d}, {e}); {a}.movedim({d}, -1); {a}.flatten({d}); {a}.flatten(0, {d})
    {a}.unflatten({d}, (2, -1)); {a}.unflatten({d}, (-1, 2)); {a}.unsqueeze({d}); {a}.squeeze({d})
    {a}.reshape({b}.shape); {a}.expand_as({b}); {a}.view_as({b}); {a}[None, ..., :4]; {a}[..., 1::2]
    {a}[..., 4:][None]; {a}.chunk(2, {d})[1]; {a}.select({d}, 1); {a}[1:]; {a}[:, None, :]
    {a}.unsqueeze({d}).expand(2, *{a}.unsqueeze({d}).shape); torch.broadcast_tensors({a}, {b})[0]
    {a}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
"""
JOINS = """
    torch.cat([{a}, {b}], {d}); torch.stack([{a}, {b}], {d})
    torch.cat({a}.chunk(2, {d})[::-1], {d})
    torch.cat([-{a}[..., 4:], {a}[..., :4]], -1) * {b} + {a}
    torch.stack([-{a}[..., 1::2], {a}[..., ::2]], -1).flatten(-2) * {b}
    torch.cat([{a}[..., :4] * {b}[..., 4:], {a}[..., 4:].sin() + w[:4]], -1)
    torch.cat([-{a}[..., :4][..., 2:], {a}[..., :4][..., :2]], -1) * {a}[..., :4]
    F.silu({a}.chunk(2, -1)[0]) * {a}.chunk(2, -1)[1]
"""
REDUCTIONS = """
    {a}.sum({d}); {a}.mean({d}, keepdim=True); {a} - {a}.mean({d}, keepdim=True); {a}.mean()
    {a}.mean(({d}, {e}), keepdim=True); {a}.amax({d}, keepdim=True); {a}.amin({d}); {a}.var({d})
    {a}.std({d}, keepdim=True, correction=0); torch.var_mean({a}, {d}, keepdim=True)[1]
    {a}.logsumexp({d}, keepdim=True); {a}.norm(dim={d}, keepdim=True); F.adaptive_avg_pool2d({a}, 1)
    {a} * {b}.sum({d}, keepdim=True); {a} * w.sum(); {a} + w.expand_as({a}).sum({d}, keepdim=True)
"""
NORMS = """
    F.layer_norm({a}, (8,), w, b); F.layer_norm({a}, {a}.shape[{d}:])
    F.rms_norm({a}, (8,), w, 1e-6)
    F.group_norm({a}, 2, w, b); F.instance_norm({a}); F.batch_norm({a}, mean, var, w, b, True)
    F.batch_norm({a}, mean, var, training=True); F.batch_norm({a}, mean, var, w, b)
    {a}.softmax({d}); {a}.log_softmax({d}); F.normalize({a}, dim={d})
    {a} * ({a}.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
"""
OTHERS = """
    {a}.cumsum({d}); {a}.flip({d}); F.linear({a}, torch.outer(w, b), b); {a} @ torch.diag(w)
"""
CHANGES = """
    {a}.add_({b}); {a}.mul_({k}); {a}.relu_(); {a}.copy_({b}); {a}.masked_fill_(mask, 0)
    {a}.mul_({b}).add_(1); {a}[..., :4].mul_(2); {a}.transpose({d}, {e}).add_(1); {a}.zero_()
    {a}.detach().add_(1); mean.mul_(0.9).add_({a}.detach().mean(), alpha=0.1); y.add_({a})
    {a}.unsqueeze_(0); torch.add({a}, 1, out={b}); {a}.__setitem__(0, {k}) or {a}
"""
WEIGHTS = {POINTWISE: 9, CONVERSIONS: 2, VIEWS: 4, JOINS: 2, REDUCTIONS: 3, NORMS: 3}
WEIGHTS |= {OTHERS: 1, CHANGES: 3}


class Run(NamedTuple):
    inputs: list[torch.Tensor]  # as they are afterwards
    outputs: tuple[torch.Tensor, ...]
    gradients: dict[str, torch.Tensor | None]


@dataclass
class Program:
    """The inputs are those of INPUTS. `layout` is "tokens", "nchw" or "nhwc"."""

    body: str = ""
    returned: str = ""
    layout: str = "tokens"
    dtypes: dict[str, str] = field(default_factory=dict)  # by input, where it is not F32
    tracked: tuple[str, ...] = ()  # the inputs that require a gradient
    sizes: tuple[tuple[int, int], ...] = ((3, 5),)  # of the batch and the length, in each call

    @property
    def text(self):
        body = textwrap.indent(f"{textwrap.dedent(self.body)}\nreturn {self.returned},", "    ")
        return f"def program({', '.join(INPUTS)}):\n{body}\n"

    def __str__(self):
        return f"{replace(self, body='', returned='')!r}\n{self.text}"

    @property
    def narrowest(self):
        names = re.findall(r"B?F16", f"{self.text} {self.dtypes}")
        return DTYPES[min(names, default="F32")]

    def function(self, exact=False):
        scope = {"torch": torch, "F": F}
        exec(
            self.text, scope := scope | (dict.fromkeys(DTYPES, torch.float64) if exact else DTYPES)
        )
        return scope["program"]

    def inputs(self, batch, length):
        source = torch.Generator().manual_seed(batch)
        is_image = self.layout != "tokens"
        whole = (batch, C, length, C) if is_image else (batch, length, C)
        row = (batch, C, 1, 1) if is_image else (batch, 1, C)
        shapes = (whole, whole, C, C, row, whole, C, C)
        made = {n: torch.randn(s, generator=source) for n, s in zip(INPUTS, shapes, strict=True)}
        made["var"] = made["var"].abs() + 0.5
        if self.layout == "nhwc":
            made["x"] = made["x"].contiguous(memory_format=torch.channels_last)
        made = {name: t.to(DTYPES[self.dtypes.get(name, "F32")]) for name, t in made.items()}
        return made | {"mask": made["mask"] > 0}

    def run(self, function, size, exact=False):
        inputs = self.inputs(*size)
        if exact:
            inputs = {n: t.double() if t.is_floating_point() else t for n, t in inputs.items()}
        inputs |= {name: torch.nn.Parameter(inputs[name], False) for name in ("w", "b")}
        leaves = {name: inputs[name].requires_grad_() for name in self.tracked}
        inputs["y"] = inputs["y"].clone()  # it may be changed in place even if it has a gradient
        for tensor in inputs.values() if len(self.sizes) > 1 else ():
            for dim in range(tensor.ndim):
                if tensor.size(dim) in size:
                    torch._dynamo.maybe_mark_dynamic(tensor, dim)
        outputs = function(*inputs.values())
        ends = [t for t in (*outputs, inputs["y"]) if t.requires_grad]
        source = torch.Generator().manual_seed(1)
        grads = [torch.randn(t.shape, generator=source).bfloat16().to(t.dtype) for t in ends]
        found = (
            torch.autograd.grad(ends, list(leaves.values()), grads, allow_unused=True)
            if ends
            else []
        )
        return Run(list(inputs.values()), outputs, dict(zip(leaves, found, strict=False)))


# ---- Growing one


def _is_sound(program):
    bound = 1e-5 if program.narrowest is torch.float32 else 0.05
    for size in program.sizes:
        try:
            eager = program.run(program.function(), size)
            exact = program.run(program.function(exact=True), size, exact=True)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return False
        pairs = zip(_values(eager), _values(exact), strict=True)
        for ours, true in [pair for pair in pairs if pair[0] is not None]:
            if not 0 < ours.numel() < 20_000 or ours.ndim > 5 or not ours.abs().max() < 1e3:
                return False
            if not distance(ours, true) <= bound * max(true.norm(), ours.numel() ** 0.5):
                return False
    return True


def _values(run):
    return [*run.outputs, *run.inputs[:4], *run.gradients.values()]


def _line(chance, names, weights):
    table = chance.choices(list(WEIGHTS), weights)[0]
    template = chance.choice(re.split(r"; |\n +", table.strip()))
    recency = [1.6**place for place in range(len(names))]
    a, b, c = chance.choices(names, recency)[0], *chance.choices(names, k=2)
    d, e = chance.choice([-1, -1, 0, 1, 1, 2]), chance.choice([0, 1, 2, -1])
    text = template.format(a=a, b=b, c=c, d=d, e=e, k=chance.choice([0.3, -1.5, 2, 1]))
    line = f"v{len(names)} = {text}\n"
    return f"with torch.no_grad():\n    {line}" if chance.random() < 0.04 else line


def random_program(seed):
    chance = random.Random(seed)
    narrow = chance.choice([(), (), (), ("x", "y", "w", "b", "row", "mean", "var"), ("x", "row")])
    tracked = [name for name in INPUTS[:5] if chance.random() < 0.7]
    program = Program(
        layout=chance.choice(["tokens", "tokens", "nchw", "nhwc"]),
        dtypes=dict.fromkeys(narrow, chance.choice(["BF16", "BF16", "F16"])),
        tracked=tuple(tracked) if seed % 2 else (),
        sizes=chance.choice([((3, 5),), ((8, 8),), ((1, 5),), ((2, 1),), DYNAMIC, DYNAMIC]),
    )
    weights = [weight * chance.choice([0.3, 1, 1, 3]) for weight in WEIGHTS.values()]
    names, count = ["row", "w", "y", "x"], chance.randint(8, 18)
    while len(names) < count:
        made = [*names[4:], f"v{len(names)}"]
        longer = replace(
            program, body=program.body + _line(chance, names, weights), returned=", ".join(made)
        )
        if _is_sound(longer):
            program, names = longer, [*names, made[-1]]
    unread = [name for name in names[4:] if len(re.findall(rf"\b{name}\b", program.body)) == 1]
    kept = [n for n in names[4:-1] if chance.random() < (0.8 if n in unread else 0.1)]
    shorter = replace(program, returned=", ".join([*kept, names[-1]]))
    return shorter if _is_sound(shorter) else program


# ---- Checking one


def _aliases(run):
    storages = [tensor.untyped_storage().data_ptr() for tensor in (*run.inputs, *run.outputs)]
    pairs = itertools.combinations(enumerate(storages), 2)
    return [(i, j) for (i, first), (j, second) in pairs if first == second]


def _compare(program, found, eager, exact):
    def assert_close(what, *three):
        assert_as_accurate(*three, what, program.narrowest, scale=three[0].numel() ** 0.5)

    names = [*INPUTS, *program.returned.split(", ")]
    tensors = [[*run.inputs, *run.outputs] for run in (found, eager, exact)]
    for name, ours, theirs, true in zip(names, *tensors, strict=True):
        assert_close(name, ours, theirs, true)
        assert strides_of(ours) == strides_of(theirs), f"the strides of {name}"
        assert ours.requires_grad == theirs.requires_grad, f"whether {name} requires a gradient"
    assert _aliases(found) == _aliases(eager), "the tensors that share memory"
    for name, theirs in eager.gradients.items():
        ours, what = found.gradients[name], f"the gradient of {name}"
        assert (ours is None) == (theirs is None), f"whether there is {what}"
        if ours is not None:
            assert_close(what, ours, theirs, exact.gradients[name])


def check(program, backend="normforge"):
    """Gives the number of kernels that it launched."""
    torch.compiler.reset()
    function = torch.compile(program.function(), backend=backend)
    sizes = (program.sizes * 2)[:2]
    with counting() as counts:
        runs = [program.run(function, size) for size in sizes]  # the first must outlive the second
    for found, size in zip(runs, sizes, strict=True):
        eager = program.run(program.function(), size)
        _compare(program, found, eager, program.run(program.function(True), size, exact=True))
    assert not counts["fallbacks"]
    return counts["launches"]


def _mispredicts_strides(program):
    """Whether fake tensors, which the backend follows, get other strides than real ones."""
    function, inputs = program.function(), program.inputs(*program.sizes[0]).values()
    with FakeTensorMode() as mode:
        fakes = function(*map(mode.from_tensor, inputs))
    return list(map(strides_of, fakes)) != list(map(strides_of, function(*inputs)))


def fails_without_normforge(program):
    """PyTorch's own tracing does not keep every alias and stride."""
    try:
        check(program, "aot_eager" if program.tracked else "eager")
    except (AssertionError, RuntimeError):
        return True
    return _mispredicts_strides(program)
