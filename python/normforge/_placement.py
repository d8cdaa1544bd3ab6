"""The shape and strides that each of a kernel's tensors has in a frame, by its packing.

As in _frame.py, extents may be symbolic.
"""

import math
from collections.abc import Sequence

from ._definition import (
    BY_COLUMNS,
    DOUBLED,
    INDEXED,
    PER_BLOCK,
    PER_PAIR,
    STATISTIC,
    SWIZZLED,
    Slot,
)
from ._frame import ALL_AXES, MEMBER, ROWS, Frame, Shape


def _contiguous(shape: Sequence[int]) -> Shape:
    return tuple([math.prod([n or 1 for n in shape[dim + 1 :]]) for dim in range(len(shape))])


def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def is_one_to_one(shape: Shape, strides: Shape) -> bool:
    """Whether each dimension steps over all that those with smaller strides span."""
    span = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= span:
            return 0 in shape
        span += stride * (extent - 1)
    return True


class Placement:
    """Of a tensor that has one layout, in which it has this shape and these strides."""

    def __init__(self, shape: Shape, strides: Shape) -> None:
        self.shape, self._strides = shape, strides

    def __str__(self) -> str:
        """The shapes that it accepts, for a message."""
        return str(self.shape)

    def accepts(self, shape: Shape) -> bool:
        return shape == self.shape

    def dense(self, shape: Shape) -> tuple[Shape, Shape]:  # noqa: ARG002
        """The shape and strides of a result, or of a copy of a tensor of this shape."""
        return self.shape, self._strides

    def axis_strides(self, shape: Shape, strides: Shape) -> Shape | None:
        """By sample, position and channel. Empty if it is dense; None if a kernel needs a copy."""
        steps = zip(shape, strides, self._strides, strict=True)
        return () if all(extent < 2 or a == b for extent, a, b in steps) else None


class _OverAxes(Placement):
    def __init__(self, frame: Frame, axes: int) -> None:
        self.shape, self._frame, self._axes = frame.shape_of(axes), frame, axes

    def accepts(self, shape: Shape) -> bool:
        return self._frame.accepts(self._axes, shape)

    def dense(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, self._frame.dense_strides(self._axes, shape)

    def axis_strides(self, shape: Shape, strides: Shape) -> Shape | None:
        return self._frame.axis_strides(self._axes, shape, strides)


class _ByRow(Placement):
    """It has the dimensions `last` after some that broadcast against the rows."""

    def __init__(self, frame: Frame, *last: int) -> None:
        shape = (*frame.rows, *last)
        super().__init__(shape, _contiguous(shape))
        self._frame, self._last = frame, last

    def __str__(self) -> str:
        return f"{self.shape} or one whose rows broadcast to it"

    def accepts(self, shape: Shape) -> bool:
        if not len(self._last) <= len(shape) <= len(self.shape):
            return False
        pairs = zip(reversed(shape), reversed(self.shape), strict=False)
        fits = all(own == extent or own == 1 for own, extent in pairs)  # noqa: PLR1714
        return fits and shape[len(shape) - len(self._last) :] == self._last

    def axis_strides(self, shape: Shape, strides: Shape) -> Shape | None:
        steps = [0] * (len(self.shape) - len(shape))
        steps += [stride * (extent != 1) for extent, stride in zip(shape, strides, strict=True)]
        if not self._last:
            return self._frame.axis_strides(ROWS, self.shape, tuple(steps))
        frame = self._frame.with_channels(*self._last)
        steps.insert(frame.channel_dim, steps.pop())
        return frame.axis_strides(ALL_AXES, frame.shape, tuple(steps))


class _Table(Placement):
    def __init__(self, width: int) -> None:
        self.shape = (1, width)

    def __str__(self) -> str:
        return f"(length, {self.shape[1]}) for a length above 0"

    def accepts(self, shape: Shape) -> bool:
        return shape[1:] == self.shape[1:] and shape[0] != 0

    def dense(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, _contiguous(shape)

    def axis_strides(self, shape: Shape, strides: Shape) -> Shape | None:
        return (0, strides[0], 1) if strides[1] == 1 or shape[1] < 2 else None


def _of_blocks(frame: Frame, slot: Slot) -> Placement:
    rows, blocks = frame.count(ROWS), frame.extents[2] // slot.span
    if slot.packing & SWIZZLED:
        return Placement((_round_up(rows, 128) * _round_up(blocks, 4),), (1,))
    own = frame.with_channels(blocks)
    if not slot.packing & BY_COLUMNS:
        return _OverAxes(own, ALL_AXES)
    strides = list(_contiguous(frame.rows))
    strides.insert(frame.channel_dim, _round_up(rows, 4))
    return Placement(own.shape, tuple(strides))


def placement_of(frame: Frame, slot: Slot) -> Placement:
    if slot.role == STATISTIC:
        return Placement((frame.count(slot.axes),), (1,))
    if slot.holds_ids:
        return _ByRow(frame)
    if slot.packing & PER_PAIR:
        pairs = (slot.span or frame.count(MEMBER)) // 2
        return _Table(pairs) if slot.packing & INDEXED else _ByRow(frame, pairs)
    if slot.packing & PER_BLOCK:
        return _of_blocks(frame, slot)
    if slot.packing & DOUBLED:
        return _OverAxes(frame.with_channels(2 * frame.extents[2]), ALL_AXES)
    return _OverAxes(frame, slot.axes)
