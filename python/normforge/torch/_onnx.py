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

from .._call import NAMES, Call
from .._definition import Definition, Node, Slot
from .._frame import ALL_AXES, CHANNEL, GROUP, MEMBER, POSITION
from .._stats import count_fallback
from . import _plain
from ._host import ONNX_EXPORT, example_view, untraced
from ._layout import permutations
from ._reference import check_loosely, effective_scalars, pointwise, stored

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


def _peak(value: Tensor, dim: int) -> Tensor:
    """ONNX Runtime's ReduceMax may pass over a NaN, which a sum does not."""
    size = value.abs()
    total = size.sum(dim, keepdim=True)
    return torch.where(total.isnan(), total, size.amax(dim, keepdim=True))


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
        self.loads: dict[int, Tensor | float] = {
            slot.number: slot.value if tensor is None else self._enter(slot, tensor)
            for slot, tensor in zip(call.definition.inputs, tensors, strict=True)
        }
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
        if slot.axes & CHANNEL not in (GROUP, MEMBER):
            return value
        channel = torch.arange(self.channels, device=value.device)
        members = self.channels // self.frame.groups
        index = channel // members if slot.axes & GROUP else channel % members
        return value.index_select(value.ndim - self.x.ndim + self.dim, index)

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
        match node.op:
            case "constant":
                return node.constant
            case "load":
                return self.loads[node.slot]
            case "normalize":
                eps = self._number(node.args[1])
                assert eps is not None
                return _Norm(node, self._whole(node.args[0]), eps)
            case "peak":
                return _peak(self._whole(node.args[0]), self.dim)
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
            return args[0].to(getattr(torch, NAMES[node.dtype])).to(self.dtype)
        return _SPELT_OUT[node.op](*args) if node.op in _SPELT_OUT else pointwise(node, args)

    def output(self, slot: Slot) -> Tensor:
        """In the kernel's layout, on which a `view` that follows may depend."""
        index, dtype = self.kernel.stores[slot.number], self.kernel.slots[slot.name].dtype
        if slot.axes != ALL_AXES:  # the scale of each row
            return stored(self._tensor(index), dtype).squeeze(self.dim)
        value = stored(self._whole(index), dtype)
        forth, back = permutations(self.frame.order, self.x.ndim)
        if forth == sorted(forth):
            return value.clone(memory_format=torch.contiguous_format)
        return value.permute(forth).clone(memory_format=torch.contiguous_format).permute(back)


def translate(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
) -> list[Tensor]:
    """The kernel's outputs, counted as a fallback."""
    call = check_loosely(definition, tensors, *layout, view=example_view)
    count_fallback(ONNX_EXPORT)
    translation = _Translation(call, tensors, scalars)
    return [translation.output(slot) for slot in definition.outputs]
