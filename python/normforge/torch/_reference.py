"""A kernel's graph in PyTorch's operations: for what no kernel covers, and second derivatives."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from .._call import NAMES, Call, View
from .._definition import Definition, Node, Slot
from .._frame import ALL_AXES, GROUP, MEMBER, POSITION, SAMPLE
from .._stats import count_fallback
from ._host import input_views, view_of
from ._philox import draw

_AXES = (SAMPLE, POSITION, GROUP, MEMBER)  # the dimensions of every value here

# The others have PyTorch's names.
_RENAMED: dict[str, Callable[..., Tensor]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "mod": torch.remainder,
    "floordiv": functools.partial(torch.div, rounding_mode="floor"),
    "normal_cdf": torch.special.ndtr,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
}

_ORDINARY_PROBABILITY = ctypes.c_float(0.99).value


def check_loosely(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    channel_dim: int,
    channels_last: bool | None,
    view: Callable[[Tensor], View] = view_of,
) -> Call:
    """As `Call`, with float64 passing for float32."""
    for slot, tensor in zip(definition.inputs, tensors, strict=True):
        if tensor is not None and (tensor.is_nested or tensor.layout is not torch.strided):
            raise TypeError(f"'{slot.name}' must be a strided tensor, not a nested or sparse one")
    views = input_views(definition, tensors, view)
    for name, each in views.items():
        if each and each.dtype == "float64":
            views[name] = each._replace(dtype="float32")
    return Call(definition, views, channel_dim, channels_last)


def effective_scalars(definition: Definition, scalars: Sequence[float]) -> list[float]:
    """As the runtime passes them to a kernel.

    A draw has 16 bits, so a probability near 1 becomes the one that a draw can realize. Otherwise
    1 / (1 - p) would not keep the mean.
    """
    values = list(scalars)
    for index in definition.probabilities:
        p = ctypes.c_float(values[index]).value
        if _ORDINARY_PROBABILITY < p < 1:
            values[index] = min(math.floor(65536 * p + 0.5), 65535) / 65536
    return values


def _normalize(node: Node, value: Tensor, eps: Tensor) -> Tensor:
    dims = [dim for dim, axis in enumerate(_AXES) if node.over & axis]
    count = math.prod(value.shape[dim] for dim in dims)
    wide = value if value.device.type == "mps" else value.double()  # whose squares cannot overflow
    centred = wide - wide.mean(dims, keepdim=True) if node.about_mean else wide
    spread = centred.square().sum(dims, keepdim=True) / (1, count, count - 1)[node.divisor]
    return ((centred if node.centred else wide) * torch.rsqrt(spread + eps)).to(value.dtype)


def _round(value: Tensor, dtype: str) -> Tensor:
    """The gradient passes through unrounded."""
    if dtype == "f32":
        return value
    fixed = value.detach()
    rounded = fixed.to(getattr(torch, NAMES[dtype])).to(value.dtype)
    return torch.where(fixed.isfinite(), value + (rounded - fixed), value)


def pointwise(node: Node, args: Sequence[Tensor]) -> Tensor:
    if node.op == "round":
        return _round(args[0], node.dtype)
    if node.op == "where" and args[0].dtype is not torch.bool:
        return torch.where(args[0].bool(), args[1], args[2])
    return (_RENAMED.get(node.op) or getattr(torch, node.op))(*args)


def stored(value: Tensor, dtype: str) -> Tensor:
    """As an output of this dtype holds it. Where x is float64, so is an output of f32."""
    if dtype in ("i8", "f8e4m3"):
        value = value.round().clamp(-128, 127) if dtype == "i8" else value.clamp(-448, 448)
    return value if dtype == "f32" else value.to(getattr(torch, NAMES[dtype]))


class _Evaluation:
    def __init__(
        self,
        call: Call,
        tensors: Sequence[Tensor | None],
        scalars: Sequence[float],
        seed: Tensor | None,
    ) -> None:
        x = tensors[0]
        assert x is not None
        self.call, self.seed, self.device = call, seed, x.device
        self.is_double = x.dtype == torch.float64
        self.dtype = torch.float64 if self.is_double else torch.float32
        samples, positions, channels = call.frame.extents
        self.extents = (samples, positions, call.frame.groups, channels // call.frame.groups)
        self.loads = {
            slot.number: self._constant(slot.value) if tensor is None else self.enter(slot, tensor)
            for slot, tensor in zip(call.definition.inputs, tensors, strict=True)
        }
        values = effective_scalars(call.definition, scalars)
        for slot, value in zip(call.definition.scalars, values, strict=True):
            self.loads[slot.number] = self._constant(value)

    def _constant(self, value: float) -> Tensor:
        return torch.full((1, 1, 1, 1), value, dtype=self.dtype, device=self.device)

    def _shape(self, axes: int) -> list[int]:
        return [
            extent if axes & axis else 1 for axis, extent in zip(_AXES, self.extents, strict=True)
        ]

    def enter(self, slot: Slot, tensor: Tensor) -> Tensor:
        frame = self.call.frame
        covered = frame.covered(slot.axes)
        tensor = tensor.to(self.dtype).reshape(
            [covered.get(dim, 1) for dim in range(len(frame.shape))]
        )
        return tensor.movedim(frame.channel_dim, -1).reshape(self._shape(slot.axes))

    def leave(self, slot: Slot, value: Tensor) -> Tensor:
        frame, dtype = self.call.frame, self.call.variant.slots[slot.name].dtype
        value = stored(value.to(self.dtype), dtype).expand(self._shape(slot.axes))
        if slot.axes != ALL_AXES:
            return value.reshape(frame.shape_of(slot.axes))
        dims = list(range(len(frame.shape)))
        moved = [frame.shape[dim] for dim in dims if dim != frame.channel_dim]
        value = value.reshape([*moved, frame.extents[2]]).movedim(-1, frame.channel_dim)
        value = value.permute(frame.order).clone(memory_format=torch.contiguous_format)
        return value.permute([frame.order.index(dim) for dim in dims])

    def _compute(self, node: Node, args: Sequence[Tensor]) -> Tensor:
        match node.op:
            case "constant":
                return self._constant(node.constant)
            case "load":
                return self.loads[node.slot]
            case "normalize":
                return _normalize(node, args[0].expand(self.extents), args[1])
            case "peak":
                return args[0].expand(self.extents).abs().amax((2, 3), keepdim=True)
            case "draw" if self.seed is not None:
                shape = self._shape(node.axes)
                return draw(self.seed, node.slot, shape, node.axes, self.call.frame.channels_last)
            case "draw":
                return self._constant(0)
        return pointwise(node, args)

    def _where_used(self) -> dict[int, Tensor | None]:
        """For each node, where its value reaches an output. None is everywhere."""
        nodes = self.call.variant.nodes
        values: list[Tensor] = []
        with torch.no_grad():
            for node in nodes:
                values.append(self._compute(node, [values[i] for i in node.args]))
        used: dict[int, Tensor | None] = dict.fromkeys(self.call.variant.stores.values())
        for index, node in reversed(list(enumerate(nodes))):
            for position, arg in enumerate(node.args if index in used else ()):
                here = None if node.over else used[index]
                if node.op == "where" and position:
                    taken = values[node.args[0]].bool() == (position == 1)
                    here = taken if here is None else here & taken
                before = used.get(arg, here)
                used[arg] = None if here is None or before is None else here | before
        return used

    def run(self, cuts: Mapping[int, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Each node's value. One in `cuts` goes on as that tensor; the second list has its own."""
        nodes = self.call.variant.nodes
        tracked = torch.is_grad_enabled() and any(
            load.requires_grad for load in self.loads.values()
        )
        used = self._where_used() if tracked and any(node.op == "where" for node in nodes) else {}
        values: list[Tensor] = []
        replaced: list[Tensor] = []
        for index, node in enumerate(nodes):
            args: list[Tensor] = [values[i] for i in node.args]
            # PyTorch gives an untaken branch a zero gradient, which an infinity there makes NaN.
            if (mask := used.get(index)) is not None and not node.over:
                args = [torch.where(mask, a, a.detach()) if a.requires_grad else a for a in args]
            value = self._compute(node, args)
            if index in cuts:
                replaced.append(value)
            values.append(cuts.get(index, value))
        return values, replaced


def fall_back(
    reason: str,
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    seed: Tensor | None,
    layout: tuple[int, bool | None],
) -> list[Tensor]:
    """The kernel's outputs, counted as a fallback."""
    call = check_loosely(definition, tensors, *layout)
    count_fallback(reason)
    evaluation = _Evaluation(call, tensors, scalars, seed)
    values, _ = evaluation.run({})
    return [
        evaluation.leave(slot, values[call.variant.stores[slot.number]])
        for slot in call.definition.outputs
    ]


def _pull_back(
    seeds: Sequence[tuple[Tensor, Tensor]], to: Sequence[Tensor], differentiable: bool
) -> Sequence[Tensor | None]:
    live = [(value.expand_as(grad), grad) for value, grad in seeds if value.requires_grad]
    if not live:
        return [None] * len(to)
    values, grads = zip(*live, strict=True)
    return torch.autograd.grad(
        values, to, grads, retain_graph=True, create_graph=differentiable, allow_unused=True
    )


def backward(
    call: Call,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    seed: Tensor | None,
    outputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
    wanted: int,
) -> list[Tensor]:
    """The wanted gradients, which in grad mode are differentiable functions of what was kept.

    The graph is cut at each kept output. What comes after a cut then depends on that tensor alone,
    as in the gradient kernel, and the zeros that stand for dropped inputs reach no derivative.
    """

    def own(tensor: Tensor) -> Tensor:  # a node that nothing outside this function leads to
        return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()

    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [own(t) if t is not None and wanted >> i & 1 else t for i, t in enumerate(tensors)]
        evaluation = _Evaluation(call, inputs, scalars, seed)
        slots, stores = call.definition.outputs, call.variant.stores
        cuts = {
            stores[slot.number]: own(evaluation.enter(slot, output))
            for slot, output in zip(slots, outputs, strict=True)
            if output is not None
        }
        values, replaced = evaluation.run(cuts)
        seeds = [
            (values[stores[slot.number]], evaluation.enter(slot, grad))
            for slot, grad in zip(slots, grads, strict=True)
            if grad is not None
        ]
        for index, value in reversed(list(zip(sorted(cuts), replaced, strict=True))):
            (grad,) = _pull_back(seeds, [cuts[index]], differentiable)
            if grad is not None:
                seeds.append((value, grad))
        leaves = [t for i, t in enumerate(inputs) if t is not None and wanted >> i & 1]
        found = _pull_back(seeds, leaves, differentiable)
    return [torch.zeros_like(t) if g is None else g for t, g in zip(leaves, found, strict=True)]
