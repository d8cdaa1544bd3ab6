"""A region as a kernel, with the views that fit its tensors to the kernel's three dimensions."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ..._definition import Definition, definition_of, key_of_steps
from ..._frame import ALL_AXES, CHANNEL, POSITION, ROWS, SAMPLE
from .dimensions import Factor, Size, UntranslatableError
from .layout import Layout, layouts_of
from .spec import Spec
from .values import Operation, Value
from .walk import Walk

_MOST_DOUBTFUL = 3  # inputs for which a batch of one hides whether they have a batch


class Extent(NamedTuple):
    """Of an atom: `number`, or a dimension of an input over `number`."""

    number: int
    input: int = -1
    dim: int = 0


Shape = tuple[tuple[int, ...], ...]  # for each dimension, the atoms whose product it is


class Fit(NamedTuple):
    """How a tensor is made from another. Each step but the last may be left out."""

    split: Shape | None
    order: tuple[int, ...] | None
    spread: Shape | None  # what it is expanded to
    shape: Shape | None
    last_order: tuple[int, ...] | None = None
    is_dense: bool = False  # it is copied if need be, before `last_order`
    dtype: torch.dtype | None = None
    is_detached: bool = False

    def apply(self, tensor: Any, sizes: Callable[[Shape], list[Any]]) -> Any:
        tensor = tensor.detach() if self.is_detached else tensor
        tensor = tensor if self.dtype is None else tensor.to(self.dtype)
        tensor = tensor if self.split is None else tensor.reshape(sizes(self.split))
        tensor = tensor if self.order is None else tensor.permute(self.order)
        tensor = tensor if self.spread is None else tensor.expand(sizes(self.spread))
        tensor = tensor.contiguous() if self.is_dense else tensor
        tensor = tensor if self.shape is None else tensor.reshape(sizes(self.shape))
        return tensor if self.last_order is None else tensor.permute(self.last_order)


class Region(NamedTuple):
    """It holds no tensor. Its methods take tensors, or anything that behaves as those do."""

    text: str
    channels_last: bool
    extents: tuple[Extent, ...]
    inputs: tuple[tuple[str, Fit], ...]  # by the name of a slot, as are the outputs
    outputs: tuple[tuple[str, Fit], ...]

    @property
    def key(self) -> str:
        return key_of_steps(self.text, "region")

    @property
    def definition(self) -> Definition:
        return definition_of(self.key)

    @property
    def channel_dim(self) -> int:
        return 2 if self.channels_last else 1

    def _sizes(self, inputs: Sequence[Any]) -> Callable[[Shape], list[Any]]:
        def extent(count: int, source: int, dim: int) -> Any:
            if source < 0:
                return count
            return inputs[source].size(dim) if count == 1 else inputs[source].size(dim) // count

        extents = [extent(*each) for each in self.extents]
        return lambda shape: [
            math.prod([extents[atom] for atom in dim[1:]], start=extents[dim[0]]) if dim else 1
            for dim in shape
        ]

    def arguments(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The kernel's, by name."""
        sizes = self._sizes(inputs)
        return {
            name: fit.apply(t, sizes) for (name, fit), t in zip(self.inputs, inputs, strict=True)
        }

    def results(self, inputs: Sequence[Any], made: dict[str, Any]) -> list[Any]:
        """The region's outputs, from the kernel's."""
        sizes = self._sizes(inputs)
        return [fit.apply(made[name], sizes) for name, fit in self.outputs]


def _unless_in_order(order: Sequence[int]) -> tuple[int, ...] | None:
    return None if list(order) == sorted(order) else tuple(order)


class Translation:
    """One way to run some operations as a kernel. Its tensors are in the order of its region's."""

    def __init__(self, walk: Walk, layout: Layout, axes: dict[Value, int]) -> None:
        self.walk, self.layout, self._axes = walk, layout, axes
        self._atoms = layout.order
        if any(walk.atoms(state) != self._atoms_of(CHANNEL) for state in walk.states):
            raise UntranslatableError("it reorders the channels of a batch norm")
        self._spec = Spec(walk, layout, axes)
        self.inputs, self.outputs = [*axes, *walk.states], list(walk.outputs)
        self._extents = tuple(map(self._extent, self._atoms))

    def _extent(self, atom: Factor) -> Extent:
        if atom.size.is_fixed:
            return Extent(atom.size.example)
        for index, value in enumerate(self.inputs):
            for dim, size in enumerate(value.shape):
                rest: Size | None = size.over(atom.size)
                if rest and rest.is_fixed:
                    return Extent(rest.example, index, dim)
        raise UntranslatableError("it splits a dimension into two whose sizes both vary")

    def _shape(self, dimensions: Sequence[Sequence[Factor]]) -> Shape:
        return tuple(tuple(map(self._atoms.index, dimension)) for dimension in dimensions)

    def _atoms_of(self, axes: int) -> list[Factor]:
        return [atom for axis, own in self.layout.atoms.items() if axis & axes for atom in own]

    def _kernel_shape(self, axes: int) -> Shape:
        runs = (POSITION, CHANNEL) if self.layout.channels_last else (CHANNEL, POSITION)
        return self._shape([self._atoms_of(run & axes) for run in (SAMPLE, *runs)])

    def _fit_input(self, value: Value, is_reached: bool) -> Fit:
        own, axes = self.walk.atoms(value), self._axes[value]
        covered = self._atoms_of(axes)
        lacking = [atom for atom in covered if atom not in own]
        order = _unless_in_order([(own + lacking).index(atom) for atom in covered])
        split = self._shape([[atom] for atom in own]) + ((),) * len(lacking)
        return Fit(
            split if order or lacking else None,
            order,
            self._shape([[atom] for atom in covered]) if lacking else None,
            self._kernel_shape(axes),
            dtype=torch.float32 if value.dtype is torch.bool else None,
            is_detached=value.requires_grad and not is_reached,
        )

    def _fit_output(self, value: Value, is_tracked: bool) -> Fit:
        """It gets the very strides that PyTorch would give it."""
        wanted = self.walk.atoms(value, value.order)
        made = [atom for atom in self._atoms if atom in wanted]
        order = _unless_in_order([made.index(atom) for atom in wanted])
        return Fit(
            self._shape([[atom] for atom in made]) if order else None,
            order,
            None,
            self._shape([self.walk.atoms(value, [dim]) for dim in value.order]),
            _unless_in_order([value.order.index(dim) for dim in range(len(value.shape))]),
            is_dense=order is not None,
            is_detached=is_tracked and not value.requires_grad,
        )

    def _reached_by_gradients(self) -> set[Value]:
        """An input that none reaches must get no gradient, and not one of zeros."""
        reached, waiting = set(), [value for value in self.outputs if not value.is_dead_end]
        while waiting:
            value = waiting.pop()
            if value.requires_grad and value not in reached:
                reached.add(value)
                if value.producer and value not in self._axes:
                    waiting += value.producer.operands
        return reached

    def region(self) -> Region:
        is_tracked = any(value.requires_grad for value in self.outputs)
        in_grad_mode = any(each.in_grad_mode for each in self.walk.members)
        reached = self._reached_by_gradients() if in_grad_mode else set(self.inputs)
        fits = [self._fit_input(value, value in reached) for value in self._axes]
        fits += [Fit(None, None, None, None)] * len(self.walk.states)
        return Region(
            self._spec.text,
            self.layout.channels_last,
            self._extents,
            tuple(zip([self._spec.names[value] for value in self.inputs], fits, strict=True)),
            tuple((self._spec.outputs[v], self._fit_output(v, is_tracked)) for v in self.outputs),
        )


def _input_axes(walk: Walk, layout: Layout) -> Iterator[dict[Value, int]]:
    """With x first. An axis of one index may belong to a tensor or not.

    The likeliest choice comes first: the one that would also suit a larger batch.
    """
    present = ALL_AXES & ~layout.empty
    found = {value: layout.axes_of(walk.atoms(value)) for value in walk.inputs}
    whole = [value for value in walk.inputs if len(walk.atoms(value)) == len(layout.order)]
    x = min(whole, key=lambda value: (value.is_weight, value.dtype is torch.bool))
    axes = {x: ALL_AXES}
    for value, own in found.items():
        if own == present and (not value.is_weight or present & ROWS):
            axes[value] = ALL_AXES
        elif value is not x:
            may_have_batch = not value.is_weight and len(value.shape) > 1
            axes[value] = own | (layout.empty & SAMPLE if may_have_batch else 0)
    doubtful = [value for value in axes if value is not x and axes[value] & layout.empty & SAMPLE]
    doubtful = doubtful[:_MOST_DOUBTFUL]
    for lacks in itertools.product((0, SAMPLE), repeat=len(doubtful)):
        yield axes | {v: axes[v] & ~lack for v, lack in zip(doubtful, lacks, strict=True)}


def _halved_again(members: Collection[Operation]) -> set[Operation]:
    """The views that give a half of which a half is taken. A kernel has one kind of pair."""
    found = set()
    for value in [value for each in members for value in each.operands]:
        view, is_halved = value.producer, False
        while view and view.row and view.row.is_view:
            if view.row.halves and is_halved:
                found.add(view)
            is_halved |= view.row.halves
            view = view.operands[0].producer
    return found


def translations(
    members: Collection[Operation], outputs: Sequence[Value], may_see: Callable[[Operation], bool]
) -> Iterator[Translation]:
    """The best first. It gives at least one, or raises UntranslatableError.

    Reading through a view of an input saves that view, and shows where two inputs are one. But the
    view may also be what makes the input fit.
    """
    failure, gave = UntranslatableError(), False
    opaque = _halved_again(members)

    def sees_all(view: Operation) -> bool:
        return view not in opaque and may_see(view)

    for sees_through in (sees_all, lambda view: view.row.halves and sees_all(view)):
        try:
            walk = Walk(members, outputs, sees_through)
            for layout in layouts_of(walk):
                for axes in _input_axes(walk, layout):
                    yield Translation(walk, layout, axes)
                    gave = True
        except UntranslatableError as error:
            failure = error
        if gave:
            return
    raise failure
