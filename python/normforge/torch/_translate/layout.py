"""Shares a region's atoms among a kernel's axes: sample, position, group and member.

A kernel writes its results densely, so the atoms keep the order that they have in memory, and each
axis takes a run of them. What is left to choose is where to cut, and which layout that is.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._frame import CHANNEL, GROUP, MEMBER, POSITION, ROWS, SAMPLE
from .dimensions import Factor, UntranslatableError, atoms_of
from .terms import Norm
from .values import Value
from .walk import Walk

_ORDERS = {True: (SAMPLE, POSITION, GROUP, MEMBER), False: (SAMPLE, GROUP, MEMBER, POSITION)}

# A row is one thread's work, and is kept in the cache between passes.
_WIDEST_ROW = 1 << 17
# A reduction over positions pays for each of its results, so shorter ones must have channels.
_SHORTEST_PLANE = 4096
_LANES = 8
# For a small input, by whether it is a parameter.
_ODD_AXES = {True: {SAMPLE: 0.5, POSITION: 1}, False: {POSITION: 0.25, GROUP: 0.5}}


def norm_steps(norm: Norm) -> dict[int, str]:
    """The step for each set of axes that this norm can cover."""
    if norm.momentum is not None:
        return {ROWS: "batch_norm"}
    if not norm.centred:
        return {CHANNEL: "rms_norm", MEMBER: "rms_norm"}
    steps = {CHANNEL: "layer_norm", MEMBER: "layer_norm", POSITION: "instance_norm"}
    return steps | {POSITION | MEMBER: "group_norm"}


class _Tensor(NamedTuple):
    """Sets of atoms are masks, by the atoms' places in memory."""

    atoms: int
    gaps: int  # the atoms that do not merge with the one before
    is_packed: bool  # its innermost atom has a stride of 1
    item_bytes: int
    is_output: bool
    is_parameter: bool = False


class _Problem(NamedTuple):
    sizes: tuple[int, ...]
    varying: int
    tensors: tuple[_Tensor, ...]
    reductions: tuple[tuple[int, tuple[int, ...]], ...]  # with the axes that a norm may have
    pair: int  # its place, or -1


class Layout(NamedTuple):
    channels_last: bool
    atoms: dict[int, list[Factor]]  # by axis, in the order of memory
    cost: float  # in bytes that are read or written

    @property
    def order(self) -> list[Factor]:
        return [atom for atoms in self.atoms.values() for atom in atoms]

    @property
    def empty(self) -> int:
        """The axes that have one index."""
        return sum(axis for axis, atoms in self.atoms.items() if not atoms)

    def axes_of(self, atoms: Sequence[Factor]) -> int:
        return sum(axis for axis, own in self.atoms.items() if any(atom in own for atom in atoms))

    def extent(self, axes: int) -> int:
        """In the example."""
        return math.prod(
            a.size.example for axis, own in self.atoms.items() if axis & axes for a in own
        )


class _Cut:
    """One way to share the atoms."""

    def __init__(self, problem: _Problem, channels_last: bool, places: tuple[int, ...]) -> None:
        self.problem, self.channels_last, self.places = problem, channels_last, places
        bounds = itertools.pairwise((0, *places, len(problem.sizes)))
        self.masks = {
            axis: (1 << end) - (1 << start)
            for axis, (start, end) in zip(_ORDERS[channels_last], bounds, strict=True)
        }
        self.inner = _ORDERS[channels_last][-1]

    def axes(self, atoms: int) -> int:
        return sum(axis for axis, mask in self.masks.items() if mask & atoms)

    def atoms(self, axes: int) -> int:
        return sum(mask for axis, mask in self.masks.items() if axis & axes)

    def count(self, atoms: int) -> int:
        return math.prod(
            size for place, size in enumerate(self.problem.sizes) if atoms >> place & 1
        )

    def _suits_pairs(self) -> bool:
        pair, members = 1 << self.problem.pair, self.masks[MEMBER]
        is_last = self.problem.pair == len(self.problem.sizes) - 1
        return self.channels_last and (is_last or pair == members & -members)

    def is_possible(self) -> bool:
        problem, masks, present = self.problem, self.masks, self.axes(-1)
        if (
            not masks[self.inner]
            or self.atoms(CHANNEL) & problem.varying
            or present & CHANNEL == GROUP
        ):
            return False
        for over, allowed in problem.reductions:
            if self.atoms(self.axes(over)) != over:
                return False
            if allowed and all(axes & present != self.axes(over) for axes in allowed):
                return False
            if not present & CHANNEL and self.count(masks[POSITION]) < _SHORTEST_PLANE:
                return False
        if any(t.is_output and self.atoms(self.axes(t.atoms)) != t.atoms for t in problem.tensors):
            return False
        return problem.pair < 0 or self._suits_pairs()

    def _is_copied(self, tensor: _Tensor) -> bool:
        """Groups and members have one stride between them."""
        axes = self.axes(tensor.atoms)
        runs = [self.masks[SAMPLE], self.masks[POSITION], self.atoms(axes & CHANNEL)]
        if any(tensor.gaps & run & (run - 1) for run in runs) or self.atoms(axes) != tensor.atoms:
            return True
        return bool(axes & self.inner) and not tensor.is_packed

    def cost(self, trips: float = 1) -> float:
        """For so many trips over the inputs. A short loop wastes lanes."""
        slowness = max(1, _LANES / self.count(self.masks[self.inner]))
        total = 0.0
        for tensor in self.problem.tensors:
            times = (1 if tensor.is_output else trips) * slowness + 2 * self._is_copied(tensor)
            total += times * tensor.item_bytes * self.count(self.atoms(self.axes(tensor.atoms)))
        return total

    def crosses_rows(self) -> bool:
        return any(self.axes(over) & ROWS for over, _ in self.problem.reductions)

    def oddness(self) -> float:
        """Kernels are at their best with parameters over channels, and reductions within rows.

        What another small tensor varies over may be a length, which must not become the groups.
        """
        small = [t for t in self.problem.tensors if t.atoms != self.atoms(-1) and not t.is_output]
        return (
            sum(
                penalty
                for tensor in small
                for axis, penalty in _ODD_AXES[tensor.is_parameter].items()
                if self.axes(tensor.atoms) & axis
            )
            + self.crosses_rows() / 2
            + any(self.axes(over) == GROUP for over, _ in self.problem.reductions)
            + 4 * (self.count(self.atoms(CHANNEL)) > _WIDEST_ROW)
            + bool(self.masks[GROUP]) / 8
            + bool(self.masks[SAMPLE]) / 32
            + bool(self.masks[MEMBER]) / 64  # with none, one kernel serves every shape
        )


@functools.lru_cache(maxsize=4096)
def _ranked_cuts(problem: _Problem) -> list[tuple[float, _Cut]]:
    """With their costs, the best first. Cuts fall only where a tensor or a reduction changes."""
    count = len(problem.sizes)
    changes = 1 | 1 << count | (1 << problem.pair if 0 <= problem.pair < count - 1 else 0)
    for atoms in [tensor.atoms for tensor in problem.tensors] + [
        over for over, _ in problem.reductions
    ]:
        changes |= atoms ^ atoms << 1
    for tensor in problem.tensors:
        changes |= tensor.gaps
    changes |= 1 << problem.varying.bit_length() | 1 << max(
        0, count - 1 - (problem.pair == count - 1)
    )
    places = [place for place in range(count + 1) if changes >> place & 1]
    cuts = [
        _Cut(problem, channels_last, chosen)
        for channels_last in (True, False)
        for chosen in itertools.combinations_with_replacement(places, 3)
    ]
    costs = [(cut.cost(), cut) for cut in cuts if cut.is_possible()]
    least = min((cost for cost, _ in costs), default=1)
    return sorted(costs, key=lambda pair: 16 * pair[0] / least + pair[1].oddness())


def _strides_of(walk: Walk, value: Value) -> dict[Factor, int]:
    strides = {}
    for dim, stride in enumerate(value.strides):
        step = stride
        for atom in reversed(walk.atoms(value, [dim])):
            strides[atom], step = step, step * atom.size.example
    return strides


def _describe(walk: Walk, value: Value, order: Sequence[Factor], is_output: bool) -> _Tensor:
    strides = _strides_of(walk, value)
    own = [atom for atom in order if atom in strides]
    gaps = [b for a, b in itertools.pairwise(own) if strides[a] != strides[b] * b.size.example]
    is_packed = not own or strides[own[-1]] == 1
    if is_output:  # it is either just as the kernel leaves it, or a copy
        gaps, is_packed = [], is_packed and not gaps
    if value.dtype.itemsize == 1:  # a condition is converted
        return _Tensor(_mask(own, order), 0, False, 4, is_output)
    masks = _mask(own, order), _mask(gaps, order)
    is_parameter = value.is_weight and value.producer is None
    return _Tensor(*masks, is_packed, value.dtype.itemsize, is_output, is_parameter)


def _mask(atoms: Sequence[Factor], order: Sequence[Factor]) -> int:
    return sum(1 << order.index(atom) for atom in atoms)


def _problem(walk: Walk, order: Sequence[Factor], gives_all: bool) -> _Problem:
    tensors = [_describe(walk, value, order, False) for value in walk.inputs]
    tensors += [_describe(walk, value, order, True) for value in walk.outputs]
    if not gives_all:  # y is stored all the same
        tensors.append(_Tensor(_mask(order, order), 0, True, 4, True))
    reductions = [
        (
            _mask(atoms_of(term.over), order),
            tuple(norm_steps(term.data)) if term.op == "normalize" else (),
        )
        for term in walk.terms
        if term.over
    ]
    return _Problem(
        tuple(atom.size.example for atom in order),
        _mask([atom for atom in order if not atom.size.is_fixed], order),
        tuple(tensors),
        tuple(reductions),
        order.index(walk.pair) if walk.pair else -1,
    )


def layouts_of(walk: Walk) -> Iterator[Layout]:
    """The best first."""
    atoms = {atom for value in walk.arrays for atom in walk.atoms(value)}
    sources, results = (
        [v for v in side if len(walk.atoms(v)) == len(atoms)]
        for side in (walk.inputs, walk.outputs)
    )
    if not atoms or not sources:
        raise UntranslatableError("its result is larger than each of its inputs")
    orders = {tuple(walk.atoms(value, value.order)): None for value in results[:1] + sources[:1]}
    found = [
        (cost, order, cut)
        for order in orders
        for cost, cut in _ranked_cuts(_problem(walk, order, bool(results)))
    ]
    if not found:
        raise UntranslatableError("its dimensions do not fit a kernel's axes")
    least = min(cost for cost, _, _ in found)
    if len(orders) > 1:
        found.sort(key=lambda each: 16 * each[0] / least + each[2].oddness())
    for _, order, cut in found:
        runs = {
            axis: [atom for place, atom in enumerate(order) if mask >> place & 1]
            for axis, mask in cut.masks.items()
        }
        yield Layout(cut.channels_last, runs, cut.cost(1 + cut.crosses_rows() / 2))
