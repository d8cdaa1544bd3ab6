"""The dimensions of a region's tensors, as products of factors that they share.

A reshape or a broadcast says that two products run over the same indices. Unifying them splits
their factors until both are the same list of atoms.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class UntranslatableError(Exception):
    """Its message says why some operations are no kernel."""


class Size(NamedTuple):
    exact: Any  # an int, or a sympy expression where the size may change between calls
    example: int

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.exact, int)

    def over(self, other: "Size") -> "Size | None":
        """The quotient, if that is whole in every call."""
        if self.example % other.example:
            return None
        example = self.example // other.example
        if self.is_fixed and other.is_fixed:
            return fixed(example)
        exact = self.exact / other.exact
        exact = exact if exact.is_integer else exact.cancel()
        if not exact.is_integer:
            return None
        return Size(example if exact.is_number else exact, example)


def fixed(count: int) -> Size:
    return Size(count, count)


ONE, TWO = fixed(1), fixed(2)


class Factor:
    """A range of indices. It is an atom until it is found to be the product of `parts`."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.parts: Sequence[Factor] = ()


Dimension = tuple[Factor, ...]  # outermost first, and empty for an extent of 1


def new_dimension(size: Size) -> Dimension:
    return () if size == ONE else (Factor(size),)


def atoms_of(factors: Iterable[Factor]) -> list[Factor]:
    return [atom for each in factors for atom in (atoms_of(each.parts) if each.parts else [each])]


def flattened(dimensions: Iterable[Dimension]) -> Dimension:
    return tuple(factor for dimension in dimensions for factor in dimension)


def _divide(whole: Factor, first: Factor) -> bool:
    rest = whole.size.over(first.size)
    if rest:
        whole.parts = (first, *new_dimension(rest))
    return rest is not None


def unify(first: Dimension, second: Dimension) -> None:
    """Both have the same number of indices."""
    while (first := tuple(atoms_of(first))) and (second := tuple(atoms_of(second))):
        if first[0] is second[0]:
            first, second = first[1:], second[1:]
        elif not (_divide(second[0], first[0]) or _divide(first[0], second[0])):
            raise UntranslatableError("a reshape cuts across its dimensions")


def broadcast(shapes: Sequence[Sequence[Dimension]]) -> tuple[Dimension, ...]:
    result = []
    for place in range(-max(map(len, shapes), default=0), 0):
        found = [shape[place] for shape in shapes if len(shape) >= -place and shape[place]]
        for other in found[1:]:
            unify(found[0], other)
        result.append(found[0] if found else ())
    return tuple(result)
