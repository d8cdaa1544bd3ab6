"""A kernel's graph in operations that PyTorch's ONNX exporters translate to standard operators.

Unlike _reference.py, this aims at a small graph. Each value has a shape that broadcasts against x,
so most steps need no reshaping. What depends on no tensor is a Python number, which removes absent
tensors and dropout that is off. A norm is PyTorch's own operator, with its weight and its bias.

Extents may be symbolic or traced. Decisions are made on those of the example, and nothing else is
asked of a real extent, so that a dynamic one stays dynamic even where the example's is 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .._call import Call
from .._definition import DOUBLED, PER_BLOCK, PER_PAIR, SWIZZLED, Definition, Node, Slot
from .._frame import ALL_AXES, CHANNEL, GROUP, MEMBER, POSITION, ROWS, SAMPLE
from .._stats import count_fallback
from . import _plain
from ._formats import rounded, stored
from ._host import ONNX_EXPORT, example_view, untraced
from ._layout import permutations
from ._pairs import by_member, partners
from ._reference import check_loosely, effective_scalars, pointwise

# ---- Operations that an exporter lacks, or translates to a formula that loses their meaning


def _copysign(size: Tensor, sign: Tensor) -> Tensor:
    return torch.where((sign < 0) | (sign.reciprocal() < 0), -size.abs(), size.abs())


def _truncated(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """C's exact remainder, and where its quotient is one above the floor."""
    rest = torch.fmod(a, b)
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _mod(a: Tensor, b: Tensor) -> Tensor:
    rest, is_above = _truncated(a, b)
    return torch.where(is_above, rest + b, rest)


def _floordiv(a: Tensor, b: Tensor) -> Tensor:
    rest, is_above = _truncated(a, b)
    return torch.where(b == 0, a / b, ((a - rest) / b).round() - is_above.to(rest.dtype))


def _sum(value: Tensor, dims: list[int]) -> Tensor:
    return value.sum(dims, keepdim=True)


def _maximum(value: Tensor, dims: list[int]) -> Tensor:
    """ONNX Runtime's ReduceMax may pass over a NaN, which a sum does not."""
    return value.amax(dims, keepdim=True) + _sum(torch.where(value.isnan(), value, 0), dims)


_SPELT_OUT: dict[str, Callable[..., Tensor]] = {
    "copysign": _copysign,
    "expm1": lambda a: a.exp() - 1,
    "floordiv": _floordiv,
    "mod": _mod,
    "normal_cdf": lambda a: (torch.erf(a / math.sqrt(2)) + 1) * 0.5,
}

# The number that changes nothing, as either argument.
_NEUTRAL = {"add": 0.0, "mul": 1.0, "min": math.inf, "max": -math.inf}


# ---- The graph

_Reduction = Callable[[Tensor, list[int]], Tensor]


class _Norm(NamedTuple):
    """A norm that has not been emitted yet, since its weight and its bias may follow."""

    node: Node
    source: Tensor
    eps: float
    weight: Tensor | None = None
    bias: Tensor | None = None


def _moved(tensor: Tensor, source: int, target: int) -> Tensor:
    return tensor if source == target else tensor.movedim(source, target)


class _Translation:
    def __init__(
        self, call: Call, tensors: Sequence[Tensor | None], scalars: Sequence[float]
    ) -> None:
        assert tensors[0] is not None
        self.x, self.frame, self.kernel = tensors[0], call.frame, call.variant
        self.dtype = torch.promote_types(self.x.dtype, torch.float32)
        self.dim, self.channels = call.frame.channel_dim, call.frame.extents[2]
        self.members = self.channels // self.frame.groups
        self.loads: dict[int, Tensor | float] = {}
        given = list(zip(call.definition.inputs, tensors, strict=True))
        if given[0][0].packing & DOUBLED:
            self.x, second = torch.split(self.x, self.channels, self.dim)
            self.second_half = self._enter(given[0][0], second)
        ids = next((tensor for slot, tensor in given if slot.holds_ids), None)
        tables = [t for slot, t in given if slot.packing & PER_PAIR and t is not None]
        for slot, tensor in [(given[0][0], self.x), *given[1:]]:
            if tensor is None or slot.holds_ids:
                self.loads[slot.number] = slot.value
            elif slot.packing & PER_PAIR:
                value = by_member(slot, tensor.to(self.dtype), self.members, ids, tables)
                value = _moved(self._ranked(value), self.x.ndim - 1, self.dim)
                self.loads[slot.number] = self._by_channel(value, MEMBER)
            else:
                self.loads[slot.number] = self._enter(slot, tensor)
        numbers = [slot.number for slot in call.definition.scalars]
        self.loads.update(zip(numbers, effective_scalars(call.definition, scalars), strict=True))
        self.values: list[Tensor | float | _Norm] = []
        for node in self.kernel.nodes:
            self.values.append(self._compute(node))

    def _shape(self, axes: int) -> list[int]:
        """Of a tensor over these axes that broadcasts against x, with no leading ones."""
        covered = self.frame.covered(axes)
        return [
            1 if dim not in covered else covered[dim] if dim == self.dim else self.x.size(dim)
            for dim in range(min(covered, default=self.x.ndim), self.x.ndim)
        ]

    def _enter(self, slot: Slot, tensor: Tensor) -> Tensor:
        value = tensor if tensor.dtype is self.dtype else tensor.to(self.dtype)
        if slot.axes == ALL_AXES:
            return value
        shape = self._shape(slot.axes)
        value = value if value.ndim == len(shape) == 1 else value.reshape(shape)
        return self._by_channel(value, slot.axes)

    def _by_channel(self, value: Tensor, axes: int) -> Tensor:
        """One that goes by group or by member is repeated for each channel."""
        if axes & CHANNEL not in (GROUP, MEMBER) or self.frame.groups == 1:
            return value
        channel = torch.arange(self.channels, device=value.device)
        index = channel // self.members if axes & GROUP else channel % self.members
        return value.index_select(value.ndim - self.x.ndim + self.dim, index)

    def _ranked(self, value: Tensor) -> Tensor:
        """With as many dimensions as x."""
        return value[(None,) * (self.x.ndim - value.ndim)] if value.ndim < self.x.ndim else value

    def _spread(self, value: Tensor, axes: int) -> Tensor:
        """With the rank of x, and its extent in each dimension that has one of these axes."""
        shape = self._shape(axes | CHANNEL if axes & CHANNEL else axes)
        return self._ranked(value).expand([1] * (self.x.ndim - len(shape)) + shape)

    # ---- Values that depend on other elements

    def _in_runs(self, value: Tensor, run: int) -> Tensor:
        """With the channels as two dimensions, of which the second has this extent."""
        sizes = [value.size(dim) for dim in range(self.x.ndim)]
        return value.reshape(*sizes[: self.dim], self.channels // run, run, *sizes[self.dim + 1 :])

    def _reduce_runs(self, reduce: _Reduction, value: Tensor, run: int, within: bool) -> Tensor:
        """Within each run of channels, or else across the runs. Each channel gets its result."""
        runs = self._in_runs(value, run)
        return reduce(runs, [self.dim + within]).expand_as(runs).flatten(self.dim, self.dim + 1)

    def _reduce(self, reduce: _Reduction, value: Tensor, node: Node) -> Tensor:
        value, over = self._spread(value, node.axes | node.over), node.over
        is_partial = over & CHANNEL in (GROUP, MEMBER)
        if dims := list(self.frame.covered(over & ROWS if is_partial else over)):
            value = reduce(value, dims)
        return (
            self._reduce_runs(reduce, value, self.members, bool(over & MEMBER))
            if is_partial
            else value
        )

    def _count(self, axes: int) -> Tensor | float:
        """A tensor if it depends on the rows, whose extents may be dynamic."""
        channels = float(self.frame.count(axes & CHANNEL))
        if not axes & ROWS:
            return channels
        ones = torch.ones(self._shape(axes & ROWS), dtype=self.dtype, device=self.x.device)
        return ones.sum() * channels

    def _total(self, terms: Tensor, node: Node) -> Tensor:
        total = self._reduce(_sum, terms, node)
        return total / (self._count(node.over) - (node.divisor - 1)) if node.divisor else total

    def _of_moments(self, node: Node, value: Tensor, eps: Tensor) -> Tensor:
        """A statistic, or a norm for which PyTorch has no operator."""
        mean = self._total(value, node._replace(divisor=1))
        centred = value - mean if node.about_mean else value
        variance = self._total(centred * centred, node)
        if node.op == "normalize":
            return (centred if node.centred else value) * torch.rsqrt(variance + eps)
        if node.statistic == "deviation":
            return torch.sqrt(variance + eps)
        return {"mean": mean, "variance": variance}[node.statistic]

    def _gathered(self, node: Node) -> Tensor | _Norm:
        if node.op == "normalize" and not node.over & SAMPLE:
            eps = self._number(node.args[1])
            assert eps is not None
            return _Norm(node, self._whole(node.args[0]), eps)
        terms = self._tensor(node.args[0])
        terms = terms if terms.dtype is self.dtype else terms.to(self.dtype)
        match node.op:
            case "sum":
                return self._total(terms, node)
            case "maximum" | "peak":
                return self._reduce(_maximum, terms.abs() if node.op == "peak" else terms, node)
            case "block_absmax":
                sizes = self._spread(terms.abs(), ALL_AXES)
                return self._reduce_runs(_maximum, sizes, node.span, True)
            case "swap":
                runs = self._in_runs(self._spread(terms, ALL_AXES), self.members)
                runs = runs.index_select(self.dim + 1, partners(node, self.members, runs.device))
                return runs.flatten(self.dim, self.dim + 1)
        return self._of_moments(node, terms, self._tensor(node.args[1]))

    def _index(self, axis: int) -> Tensor:
        shape = self._shape(axis)
        index = torch.arange(math.prod(shape), device=self.x.device).to(self.dtype)
        return self._by_channel(index.reshape(shape), axis)

    # ---- Each node

    def _tensor(self, index: int) -> Tensor:
        value = self.values[index]
        if isinstance(value, _Norm):
            value = self.values[index] = self._normalize(value)
        if isinstance(value, Tensor):
            return value
        dtype = torch.bool if isinstance(value, bool) else self.dtype
        return torch.full((), value, dtype=dtype, device=self.x.device)

    def _number(self, index: int) -> float | None:
        value = self.values[index]
        return None if isinstance(value, Tensor | _Norm) else value

    def _whole(self, index: int) -> Tensor:
        """With the shape of x. A value that covers every axis may still have been simplified."""
        value = self._tensor(index)
        fits = example_view(value).shape == self.frame.shape
        return (
            value if fits and self.kernel.nodes[index].axes == ALL_AXES else value.expand_as(self.x)
        )

    def _normalize(self, norm: _Norm) -> Tensor:
        node, source, eps, weight, bias = norm
        groups = 1 if node.over & GROUP else self.frame.groups
        if node.over & POSITION:
            groups = groups if node.over & MEMBER else self.channels
            batch = source.unsqueeze(0) if self.dim == 0 else _moved(source, self.dim, 1)
            y = _plain.group_norm(batch, groups, weight, bias, eps)
            return y.squeeze(0) if self.dim == 0 else _moved(y, 1, self.dim)
        last, width = self.x.ndim - 1, self.channels // groups
        rows = _moved(source, self.dim, last)
        outer = [rows.size(dim) for dim in range(last)]
        rows = rows if groups == 1 else rows.reshape(*outer, groups, width)
        if node.centred:
            y = _plain.layer_norm(rows, (width,), weight, bias, eps)
        elif node.divisor == 1:
            y = _plain.rms_norm(rows, (width,), weight, eps)
        else:
            about = rows - rows.mean(-1, keepdim=True) if node.about_mean else rows
            total = (about * about).sum(-1, keepdim=True)
            y = rows * torch.rsqrt((total / (width - 1) if node.divisor else total) + eps)
            y = y if weight is None else y * weight
        return _moved(y if groups == 1 else y.reshape(*outer, self.channels), last, self.dim)

    def _absorbed(self, op: str, norm: _Norm, other: int) -> _Norm | None:
        """The norm with a weight or a bias, if that is what this operation gives it."""
        term, is_per_head = self.values[other], not norm.node.over & (GROUP | POSITION)
        if not isinstance(term, Tensor) or self.kernel.nodes[other].axes != CHANNEL:
            return None
        if norm.bias is not None or (is_per_head and self.frame.groups > 1):
            return None
        if math.prod(example_view(term).shape) != self.channels:
            return None
        term = term if term.ndim == 1 else term.reshape(self.channels)
        if op == "mul" and norm.weight is None:
            return norm._replace(weight=term)
        return norm._replace(bias=term) if op == "add" and norm.node.centred else None

    def _simplified(self, node: Node) -> Tensor | float | _Norm | None:
        numbers = [self._number(index) for index in node.args]
        if node.op == "where" and numbers[0] is not None:
            return self.values[node.args[1 if numbers[0] else 2]]
        if None not in numbers:
            with untraced(), _disable_current_modes():
                known = [torch.tensor(number, dtype=self.dtype, device="cpu") for number in numbers]
                return pointwise(node, known).item()
        for this, other in (node.args, node.args[::-1]) if node.op in _NEUTRAL else ():
            value = self.values[this]
            if self._number(other) == _NEUTRAL[node.op]:
                return value
            if isinstance(value, _Norm) and (norm := self._absorbed(node.op, value, other)):
                return norm
        return None

    def _compute(self, node: Node) -> Tensor | float | _Norm:
        if node.gathers:
            return self._gathered(node)
        match node.op:
            case "constant":
                return node.constant
            case "load":
                return self.loads[node.slot]
            case "second_half":
                return self.second_half
            case "extent":
                return self._count(node.counted)
            case "index":
                return self._index(node.axes)
            case "detach":
                return self.values[node.args[0]]
            case "draw" if self._number(node.args[0]) == 0:
                return 0.0
            case "draw":  # ONNX has a generator of its own, so the masks are not the kernel's
                return (torch.rand(self._shape(node.axes), device=self.x.device) * 65536).floor()
            case "round" if node.dtype == "f32":
                return self.values[node.args[0]]
        if (value := self._simplified(node)) is not None:
            return value
        args = [self._tensor(index) for index in node.args]
        if node.op == "round":
            return rounded(args[0], node.dtype)
        return _SPELT_OUT[node.op](*args) if node.op in _SPELT_OUT else pointwise(node, args)

    def output(self, slot: Slot) -> Tensor:
        """In the kernel's layout, on which a `view` that follows may depend."""
        index, dtype = self.kernel.stores[slot.number], self.kernel.slots[slot.name].dtype
        value = (
            self._whole(index)
            if slot.axes == ALL_AXES
            else self._spread(self._tensor(index), slot.axes)
        )
        if slot.packing & PER_BLOCK or slot.axes & CHANNEL == GROUP:
            runs = self._in_runs(value, slot.span or self.members)
            value = runs.select(self.dim + 1, 0)
        elif slot.axes & CHANNEL == MEMBER:
            value = value.narrow(self.dim, 0, self.members)
        value = stored(value if value.dtype is self.dtype else value.to(self.dtype), dtype)
        forth, back = permutations(self.frame.order, self.x.ndim)
        if forth == sorted(forth):
            value = value.clone(memory_format=torch.contiguous_format)
        else:
            value = value.permute(forth).clone(memory_format=torch.contiguous_format).permute(back)
        covered = self.frame.covered(slot.axes)
        for dim in reversed(range(self.x.ndim)):
            value = value if dim in covered else value.squeeze(dim)
        return value


def _what_onnx_lacks(call: Call) -> str | None:
    definition, kernel = call.definition, call.variant
    for index in definition.states:
        if call.views[name := definition.inputs[index].name]:
            return f"no way to update '{name}'; export in eval mode, or pass {name}=None"
    if any(node.op == "binade" for node in kernel.nodes):
        return "no operator that finds a scale which is a power of two"
    if any(slot.dtype == "f4e2m1" for slot in definition.outputs):
        return "no operator that packs two 4-bit values in a byte"
    if any(slot.packing & SWIZZLED for slot in definition.outputs):
        return "no layout for swizzled scales"
    return None


def translate(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
) -> list[Tensor]:
    """The kernel's outputs, counted as a fallback."""
    call = check_loosely(definition, tensors, *layout, view=example_view)
    if lack := _what_onnx_lacks(call):
        raise NotImplementedError(f"cannot export the kernel ({definition.steps}): ONNX has {lack}")
    count_fallback(ONNX_EXPORT)
    translation = _Translation(call, tensors, scalars)
    return [translation.output(slot) for slot in definition.outputs]
