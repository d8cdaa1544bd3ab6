"""A kernel's graph in PyTorch's operations: for what no kernel covers, and second derivatives."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from .._call import Call, View
from .._definition import DOUBLED, OUTPUT, PER_BLOCK, PER_PAIR, SWIZZLED, Definition, Node, Slot
from .._frame import GROUP, MEMBER, POSITION, SAMPLE
from .._placement import placement_of
from .._stats import count_fallback
from ._formats import binade, rounded, stored, swizzled
from ._host import view_of
from ._layout import with_strides
from ._pairs import by_member, partners
from ._philox import draw

_AXES = (SAMPLE, POSITION, GROUP, MEMBER)  # the dimensions of every value here

# The others have PyTorch's names.
_RENAMED: dict[str, Callable[..., Tensor]] = {
    "binade": binade,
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
    destinations: Sequence[Tensor | None] = (),
) -> Call:
    """As `Call`, with float64 passing for float32."""
    slots = definition.inputs + definition.outputs
    views: dict[str, View | None] = {}
    for slot, tensor in zip(slots, [*tensors, *destinations], strict=False):
        if tensor is not None and (tensor.is_nested or tensor.layout is not torch.strided):
            raise TypeError(f"'{slot.name}' must be a strided tensor, not a nested or sparse one")
        each = None if tensor is None else view(tensor)
        # Only an x of float64 has results of float64.
        may_be_double = slot.role != OUTPUT or getattr(tensors[0], "dtype", None) is torch.float64
        is_double = each is not None and each.dtype == "float64" and may_be_double
        views[slot.name] = each._replace(dtype="float32") if each and is_double else each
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


def _dims(axes: int) -> list[int]:
    return [dim for dim, axis in enumerate(_AXES) if axes & axis]


def _total(node: Node, terms: Tensor) -> Tensor:
    dims = _dims(node.over)
    count = math.prod(terms.shape[dim] for dim in dims)
    return terms.sum(dims, keepdim=True) / (1, count, count - 1)[node.divisor]


def _maximum(node: Node, terms: Tensor) -> Tensor:
    if terms.numel() == 0:  # which amax refuses
        return terms.sum(_dims(node.over), keepdim=True) - (0 if node.op == "peak" else math.inf)
    return (terms.abs() if node.op == "peak" else terms).amax(_dims(node.over), keepdim=True)


def _of_moments(node: Node, value: Tensor, eps: Tensor) -> Tensor:
    """A norm's result, or one of its statistics."""
    wide = value if value.device.type == "mps" else value.double()  # whose squares cannot overflow
    mean = wide.mean(_dims(node.over), keepdim=True)
    centred = wide - mean if node.about_mean else wide
    variance = _total(node, centred.square())
    if node.op == "normalize":
        found = (centred if node.centred else wide) * torch.rsqrt(variance + eps)
    elif node.statistic == "deviation":
        found = torch.sqrt(variance + eps)
    else:
        found = {"mean": mean, "variance": variance}[node.statistic]
    return found.to(value.dtype)


def _block_absmax(value: Tensor, span: int) -> Tensor:
    blocks = value.abs().reshape(*value.shape[:-1], value.shape[-1] // span, span)
    return blocks.amax(-1, keepdim=True).expand(blocks.shape).flatten(-2)


def _mask_for(node: Node, used: Tensor) -> Tensor:
    """Where a node's arguments count, given where its value does."""
    mixed = node.over or MEMBER * node.gathers
    for dim in _dims(~node.axes | mixed):
        used = used.any(dim, keepdim=True)
    return used


def _round(value: Tensor, dtype: str) -> Tensor:
    """The gradient passes through unrounded."""
    if dtype == "f32":
        return value
    fixed = value.detach()
    return torch.where(fixed.isfinite(), value + (rounded(fixed, dtype) - fixed), value)


def pointwise(node: Node, args: Sequence[Tensor]) -> Tensor:
    if node.op == "round":
        return _round(args[0], node.dtype)
    if node.op == "where" and args[0].dtype is not torch.bool:
        return torch.where(args[0].bool(), args[1], args[2])
    return (_RENAMED.get(node.op) or getattr(torch, node.op))(*args)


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
        self.loads: dict[int, Tensor] = {}
        self.second_halves: dict[int, Tensor] = {}
        given = list(zip(call.definition.inputs, tensors, strict=True))
        ids = next((tensor for slot, tensor in given if slot.holds_ids), None)
        tables = [t for slot, t in given if slot.packing & PER_PAIR and t is not None]
        for slot, tensor in given:
            if tensor is None or slot.holds_ids:
                self.loads[slot.number] = self._constant(slot.value)
            elif slot.packing & PER_PAIR:
                value = by_member(slot, tensor.to(self.dtype), self.extents[3], ids, tables)
                value = value.expand(*call.frame.rows, self.extents[3])
                self.loads[slot.number] = value.reshape(self._shape(slot.axes))
            elif slot.packing & DOUBLED:
                halves = tensor.tensor_split(2, call.frame.channel_dim)
                self.loads[slot.number] = self.enter(slot, halves[0])
                self.second_halves[slot.number] = self.enter(slot, halves[1])
            else:
                self.loads[slot.number] = self.enter(slot, tensor)
        values = effective_scalars(call.definition, scalars)
        for slot, scalar in zip(call.definition.scalars, values, strict=True):
            self.loads[slot.number] = self._constant(scalar)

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
        """With the dtype, shape and strides that the kernel gives it."""
        frame, dtype = self.call.frame, self.call.variant.slots[slot.name].dtype
        value = value.to(self.dtype).expand(self._shape(slot.axes)).flatten(2)
        if slot.packing & PER_BLOCK and dtype != "f4e2m1":
            value = value[..., :: slot.span]
        value, placement = stored(value, dtype), placement_of(frame, slot)
        kind = value.dtype
        value = value.view(torch.uint8) if kind.itemsize == 1 else value
        if slot.packing & SWIZZLED:
            return swizzled(value.flatten(0, 1)).view(kind)
        covered = frame.covered(slot.axes)
        rows = [covered.get(dim, 1) for dim in range(len(frame.shape)) if dim != frame.channel_dim]
        value = value.reshape([*rows, value.shape[2]]).movedim(-1, frame.channel_dim)
        value = with_strides(value.reshape(placement.shape), placement.dense(placement.shape)[1])
        return value.view(kind) if kind.itemsize == 1 else value

    def _gathered(self, node: Node, terms: Tensor, others: Sequence[Tensor]) -> Tensor:
        """A node that needs its first argument at other elements than its own."""
        terms = terms.to(self.dtype).expand(self._shape(node.axes | node.over))
        match node.op:
            case "sum":
                return _total(node, terms)
            case "maximum" | "peak":
                return _maximum(node, terms)
            case "block_absmax":
                return _block_absmax(terms, node.span)
            case "swap":
                return terms.index_select(3, partners(node, self.extents[3], self.device))
        return _of_moments(node, terms, others[0])

    def _compute(self, node: Node, args: Sequence[Tensor]) -> Tensor:
        if node.gathers:
            return self._gathered(node, args[0], args[1:])
        match node.op:
            case "constant":
                return self._constant(node.constant)
            case "load":
                return self.loads[node.slot]
            case "second_half":
                return self.second_halves[node.slot]
            case "extent":
                return self._constant(math.prod(self._shape(node.counted)))
            case "index":
                shape = self._shape(node.axes)
                return torch.arange(math.prod(shape), device=self.device).to(self.dtype).view(shape)
            case "draw" if self.seed is not None:
                shape = self._shape(node.axes)
                return draw(self.seed, node.slot, shape, node.axes, self.call.frame.channels_last)
            case "draw":
                return self._constant(0)
        return pointwise(node, args)

    def _where_used(self) -> dict[int, Tensor | None]:
        """For each node, where its arguments reach an output. None is everywhere."""
        nodes = self.call.variant.nodes
        values: list[Tensor] = []
        with torch.no_grad():
            for node in nodes:
                values.append(self._compute(node, [values[i] for i in node.args]))
        stores = self.call.variant.stores
        used: dict[int, Tensor | None] = {
            stores[s.number]: None for s in self.call.definition.outputs
        }
        for index, node in reversed(list(enumerate(nodes))):
            if (mask := used.get(index)) is not None:
                used[index] = _mask_for(node, mask)
            has_gradient = index in used and values[index].dtype is not torch.bool
            for position, arg in enumerate(node.args if has_gradient else ()):
                here = used[index]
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
            if (mask := used.get(index)) is not None:
                args = [torch.where(mask, a, a.detach()) if a.requires_grad else a for a in args]
            value = self._compute(node, args)
            if index in cuts:
                replaced.append(value)
            values.append(cuts.get(index, value))
        return values, replaced


def evaluate(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    seed: Tensor | None,
    layout: tuple[int, bool | None],
) -> list[Tensor]:
    """The outputs, and then new values for the running statistics that were given."""
    call = check_loosely(definition, tensors, *layout)
    evaluation, stores = _Evaluation(call, tensors, scalars, seed), call.variant.stores
    values, _ = evaluation.run({})
    results = [evaluation.leave(slot, values[stores[slot.number]]) for slot in definition.outputs]
    for index in definition.states:
        slot, state = definition.inputs[index], tensors[index]
        if state is not None:
            results.append(
                values[stores[slot.number]].detach().reshape(state.shape).to(state.dtype)
            )
    return results


def fall_back(
    reason: str,
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    seed: Tensor | None,
    layout: tuple[int, bool | None],
) -> list[Tensor]:
    """As `evaluate`, in the place of a kernel."""
    results = evaluate(definition, tensors, scalars, seed, layout)
    count_fallback(reason)
    return results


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
