"""DTensors: which shards a kernel can take, and the placements of its results and gradients.

A dimension of x may stay sharded if no element of a result depends on another's place along it.
Every rank must decide alike, so only global shapes and placements count here.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._call import Call, View
from .._definition import INDEXED, PER_PAIR, SWIZZLED, Definition, Slot, definition_of
from .._frame import ALL_AXES, CHANNEL, POSITION, SAMPLE
from .._placement import placement_of
from ._checks import is_distributed
from ._host import dtype_named, view_of
from ._operators import library
from ._seeds import draw_seed

_Placements = tuple[Any, ...]  # one for each dimension of the mesh
_Run = Callable[[list[Tensor | None], Tensor | None], Sequence[Tensor]]


class StrayTensorError(TypeError):
    """A call mixes DTensors with plain tensors, or with those of another mesh."""


@functools.cache
def _dtensors() -> Any:
    """Slow to import, and already imported by whoever has one."""
    import torch.distributed.tensor  # noqa: PLC0415

    return torch.distributed.tensor


# ---- Seeds


def _seed_of_rank(seed: Tensor) -> Tensor:
    """An operator, so that a compiled graph, which ranks may share, holds no rank's number."""
    return seed ^ (torch.distributed.get_rank() * 0x9E3779B97F4A7C15 % 2**63)


library.define("seed_of_rank(Tensor seed) -> Tensor")
library.impl("seed_of_rank", _seed_of_rank, "CompositeExplicitAutograd")
torch.library.register_fake("normforge::seed_of_rank", torch.empty_like, lib=library)


def _agreed_seed(seed: Tensor, mesh: Any, differs: Sequence[bool]) -> Tensor:
    """One for each shard, and the same for its replicas, however the ranks were seeded."""
    api = _dtensors()
    own_seed: Tensor = torch.ops.normforge.seed_of_rank(seed)
    shared = [not own and mesh.size(dim) > 1 for dim, own in enumerate(differs)]
    if any(shared):
        placements = [api.Partial("max") if each else api.Replicate() for each in shared]
        own_seed = api.DTensor.from_local(own_seed, mesh, placements, run_check=False).full_tensor()
    return own_seed


# ---- Placements


def _axis_of(call: Call, dim: int) -> int:
    if dim == call.frame.channel_dim:
        return CHANNEL
    return SAMPLE if dim in call.frame.covered(SAMPLE) else POSITION


def _own_dim(call: Call, slot: Slot, shape: Sequence[int], dim: int) -> int | None:
    """A tensor's dimension for that of x. None if it is broadcast; negative if it is left out."""
    frame = call.frame
    if slot.holds_ids or slot.packing & PER_PAIR:
        if slot.packing & INDEXED and not slot.holds_ids:
            return None
        missing = len(frame.rows) + (not slot.holds_ids) - len(shape)
        own = dim - (dim > frame.channel_dim) - missing
        return own if own >= 0 and shape[own] == frame.shape[dim] else None
    covered = list(frame.covered(slot.axes))
    if dim not in covered:
        return None
    if slot.axes == ALL_AXES or tuple(shape) == frame.shape_of(slot.axes):
        return covered.index(dim)
    return dim - len(frame.shape) + len(shape)


def _crosses(call: Call, axis: int) -> bool:
    """Whether a part of this axis would give other results than it does within the whole."""
    definition, nodes = call.definition, call.variant.nodes
    packings = [slot.packing for slot in call.variant.slots.values()]
    # A kernel fixes its groups and its pairs, and may fix its width.
    is_fixed = definition.groups > 1 or definition.channels or definition.multiple or any(packings)
    return bool(
        (axis == CHANNEL and is_fixed)
        or any(packing & SWIZZLED for packing in packings)
        or any((node.over | node.counted) & axis for node in nodes)
        or any(node.op == "index" and node.axes & axis for node in nodes)
        or any(not slot.axes & axis for slot in definition.outputs)
    )


class Sharding:
    """How one call is shared out. `moves` is whether some tensor must first be gathered."""

    def __init__(
        self,
        key: str,
        views: tuple[View | None, ...],
        placements: tuple[_Placements | None, ...],
        drawn: tuple[int, ...],
        layout: tuple[int, bool | None],
    ) -> None:
        self.definition = definition = definition_of(key)
        names = [slot.name for slot in definition.inputs]
        self._call = call = Call(definition, dict(zip(names, views, strict=True)), *layout)
        self.layout = layout[0], call.frame.channels_last
        nodes = call.variant.nodes
        self._draws = [n.axes for n in nodes if n.op == "draw" and nodes[n.args[0]].slot in drawn]
        given = [(s, v) for s, v in zip(definition.inputs, views, strict=True) if v]
        self._dims = [self._kept_dim(each, given) for each in placements[0] or ()]
        self._inputs = [self._placements(slot, view.shape) for slot, view in given]
        self._gradients = list(map(self._of_gradient, self._inputs))
        self.moves = any(
            has != wanted and not has.is_replicate()
            for own, all_wanted in zip(filter(None, placements), self._inputs, strict=True)
            for has, wanted in zip(own, all_wanted, strict=True)
        )
        results = list(zip(definition.outputs, call.outputs(False).values(), strict=True))
        for index in definition.states:
            if view := views[index]:
                slot = definition.inputs[index]
                dense = placement_of(call.frame, slot).dense(view.shape)
                results.append((slot, View(view.dtype, view.device, *dense)))
        self._results = [(view, self._placements(slot, view.shape)) for slot, view in results]

    def _kept_dim(self, placement: Any, given: Sequence[tuple[Slot, View]]) -> int | None:
        """The dimension of x that stays sharded along one of the mesh."""
        if type(placement) is not _dtensors().Shard:
            return None
        dim: int = placement.dim % len(self._call.frame.shape)
        axis = _axis_of(self._call, dim)
        # One seed cannot give the shards one mask for drop_path and several for dropout.
        if _crosses(self._call, axis) or len({bool(axes & axis) for axes in self._draws}) > 1:
            return None
        owns = [_own_dim(self._call, slot, view.shape, dim) for slot, view in given]
        return None if any(own is not None and own < 0 for own in owns) else dim

    def _placements(self, slot: Slot, shape: Sequence[int]) -> _Placements:
        owns = [None if d is None else _own_dim(self._call, slot, shape, d) for d in self._dims]
        return tuple(_dtensors().Replicate() if d is None else _dtensors().Shard(d) for d in owns)

    def _of_gradient(self, placements: _Placements) -> _Placements:
        """Each shard of x gives a part of the gradient of a tensor that all of them read."""
        return tuple(
            _dtensors().Partial() if dim is not None and each.is_replicate() else each
            for dim, each in zip(self._dims, placements, strict=True)
        )

    @staticmethod
    def _local(tensor: Any, placements: _Placements, gradient: _Placements) -> Tensor:
        if tensor.placements != placements:
            tensor = tensor.redistribute(placements=placements)
        local: Tensor = tensor.to_local(grad_placements=gradient)
        return local

    def _seed(self, scalars: Sequence[float], x: Tensor, mesh: Any) -> Tensor | None:
        seed = draw_seed(self.definition, scalars, x)
        if seed is None or not self._draws:
            return seed
        axes = [0 if dim is None else _axis_of(self._call, dim) for dim in self._dims]
        return _agreed_seed(seed, mesh, [bool(axis & self._draws[0]) for axis in axes])

    def run(self, run: _Run, tensors: Sequence[Any], scalars: Sequence[float]) -> list[Tensor]:
        """`run` takes this rank's tensors and seed. It gives the outputs and any new states."""
        mesh, wanted = tensors[0].device_mesh, zip(self._inputs, self._gradients, strict=True)
        inputs = [None if each is None else self._local(each, *next(wanted)) for each in tensors]
        x = inputs[0]
        assert x is not None
        if mesh.get_coordinate() is None:  # a rank outside the mesh holds only empty tensors
            results: Sequence[Tensor] = [x.to(dtype_named(view.dtype)) for view, _ in self._results]
        else:
            results = run(inputs, self._seed(scalars, x, mesh))
        return [
            _dtensors().DTensor.from_local(
                local, mesh, own, run_check=False, shape=torch.Size(view.shape), stride=view.strides
            )
            for local, (view, own) in zip(results, self._results, strict=True)
        ]


_remembered_sharding = functools.lru_cache(maxsize=512)(Sharding)


def _view(tensor: Tensor) -> View:
    """float64 passes for float32, as in any call that falls back."""
    view = view_of(tensor)
    return view._replace(dtype="float32") if view.dtype == "float64" else view


def sharding_of(
    definition: Definition,
    tensors: Sequence[Any],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
) -> Sharding:
    """Of a call that has some DTensor. It raises if the call is wrong."""
    mesh = next(each.device_mesh for each in tensors if is_distributed([each]))
    for slot, each in zip(definition.inputs, tensors, strict=True):
        if each is not None and getattr(each, "device_mesh", None) != mesh:
            raise StrayTensorError(
                f"'{slot.name}' must be a DTensor on the same mesh as the others"
            )
    views = tuple([None if each is None else _view(each) for each in tensors])
    placements = tuple([None if each is None else each.placements for each in tensors])
    drawn = tuple([definition.scalars[i].number for i in definition.probabilities if scalars[i]])
    is_fixed = all(type(n) is int for view in views if view for n in view.shape + view.strides)
    make = _remembered_sharding if is_fixed else Sharding
    return make(definition.key, views, placements, drawn, layout)
