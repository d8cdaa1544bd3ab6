"""Reads a region from its outputs back to its inputs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .dimensions import TWO, Factor, UntranslatableError, atoms_of, flattened, new_dimension
from .table import JOINS, Place
from .terms import Array, Term, call, in_order, rounded
from .values import Operation, Value

# The most terms, and inputs and outputs, that stay within the limits of a spec.
_MOST_TERMS, _MOST_TENSORS = 150, 24


class Walk:
    """The terms of a region's outputs, and the dimensions of its tensors.

    `members` are the operations that it computes. It reads through the views between those, and
    through each view of a tensor from outside for which `sees_through` holds.
    """

    def __init__(
        self,
        members: Collection[Operation],
        outputs: Sequence[Value],
        sees_through: Callable[[Operation], bool],
    ) -> None:
        self.members, self._sees_through = members, sees_through
        self._joins = any(each.row is JOINS for each in members)
        self._is_tracked = any(value.requires_grad for value in outputs)
        self._pair = Factor(TWO)
        self.arrays: dict[Value, Array] = {}
        self.outputs = {value: self._array(value) for value in outputs}
        self.terms = list(in_order(array.term for array in self.outputs.values()))
        self.inputs: list[Value] = [term.data for term in self.terms if term.op == "input"]
        self.states: list[Value] = [
            state
            for term in self.terms
            if term.op == "normalize"
            for state in term.data.states
            if state
        ]
        has_pairs = any(term.op == "is_first" for term in self.terms)
        self.pair = atoms_of([self._pair])[0] if has_pairs else None
        self._check()

    def atoms(self, value: Value, dims: Sequence[int] | None = None) -> list[Factor]:
        shape = self.arrays[value].shape
        return atoms_of(flattened(shape if dims is None else [shape[dim] for dim in dims]))

    def _comes_from_members(self, value: Value) -> bool:
        made = value.producer
        if made is None or made in self.members:
            return made is not None
        return bool(made.row and made.row.is_view) and self._comes_from_members(made.operands[0])

    def _is_read_through(self, value: Value) -> bool:
        made = value.producer
        if self._comes_from_members(value):
            return True
        if made is None or not made.row or not made.row.is_view:
            return False
        source = made.operands[0]
        if (made.row.halves and not self._joins) or value.requires_grad != source.requires_grad:
            return False
        return self._sees_through(made) and (not source.is_hidden or self._is_read_through(source))

    def _array(self, value: Value) -> Array:
        if value not in self.arrays:
            read = self._computed if self._is_read_through(value) else self._input
            self.arrays[value] = read(value)
        return self.arrays[value]

    @staticmethod
    def _input(value: Value) -> Array:
        """A condition comes in as numbers."""
        term = Term("input", data=value)
        term = call("ne", term, 0) if value.dtype is torch.bool else term
        return Array(term, tuple(map(new_dimension, value.shape)))

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._argument(each) for each in argument]
        return self._array(argument) if isinstance(argument, Value) else argument

    def _computed(self, value: Value) -> Array:
        made = value.producer
        assert made is not None
        term, shape = made.row.make(Place(made, value, self._pair), *self._argument(made.arguments))
        if made.row.is_view or value.dtype is torch.bool:
            return Array(term, shape)
        term = rounded(term, value.dtype)
        is_cut_off = not value.requires_grad and any(each.requires_grad for each in made.operands)
        if self._is_tracked and is_cut_off:
            term = call("detach", term)
        return Array(term, shape)

    def _check(self) -> None:
        size = sum(term.op != "round" or term.data is not torch.float32 for term in self.terms)
        if size > _MOST_TERMS or len(self.inputs + self.states) + len(self.outputs) > _MOST_TENSORS:
            raise UntranslatableError("it is too large for one kernel")
        if any(term.op == "half" for term in self.terms):
            raise UntranslatableError("it takes half of the channels")
        if any(value.dtype is torch.bool for value in self.outputs):
            raise UntranslatableError("it gives a tensor of bool")
        if not all(value.is_dense for value in self.outputs):
            raise UntranslatableError("its result has gaps in memory")
        atoms = {value: self.atoms(value) for value in self.arrays}
        if any(len(set(own)) < len(own) for own in atoms.values()):
            raise UntranslatableError("it takes one tensor in two orders")
        count = len({atom for own in atoms.values() for atom in own})
        for value, own in atoms.items():
            made = value.producer
            if made and made in self.members and made.is_random and len(own) < count:
                raise UntranslatableError("it broadcasts the result of a dropout")
        self._check_states()

    def _check_states(self) -> None:
        if any(state not in self.states for each in self.members for state in each.states):
            raise UntranslatableError("the update of a running statistic would be lost")
        storages = [value.storage for value in self.inputs + self.states]
        if any(storages.count(state.storage) > 1 or state.producer for state in self.states):
            raise UntranslatableError("it also reads a running statistic that it updates")
