"""How the dimensions of x, and of the tensors beside it, map to a kernel's axes.

Extents may be symbolic: they are compared and multiplied here, and never hashed.
"""

import itertools
import math
from collections.abc import Sequence

SAMPLE, POSITION, GROUP, MEMBER = 1, 2, 4, 8
ROWS, CHANNEL = SAMPLE | POSITION, GROUP | MEMBER
ALL_AXES = ROWS | CHANNEL

Shape = tuple[int, ...]


def lies_channels_last(shape: Sequence[int], strides: Sequence[int], channel_dim: int) -> bool:
    """The layout that a tensor has, or else the one that a contiguous copy of it would have."""
    channel_dim %= len(shape)
    if shape[channel_dim] != 1 and strides[channel_dim] == 1:
        return True
    positions = [dim for dim in range(1, len(shape)) if dim != channel_dim and shape[dim] != 1]
    if positions and strides[positions[-1]] == 1:
        return shape[channel_dim] == 1 and positions[-1] < channel_dim
    return not positions or positions[-1] < channel_dim


class Frame:
    """The first `sample_rank` dimensions before the channels' are samples, the rest positions."""

    def __init__(
        self,
        shape: Sequence[int],
        channel_dim: int,
        groups: int,
        channels_last: bool,
        sample_rank: int = 1,
    ) -> None:
        self.shape, self.groups, self.channels_last = tuple(shape), groups, channels_last
        self.channel_dim = channel = channel_dim % len(shape)
        first = min(sample_rank, channel)
        self._samples = list(range(first))
        self._positions = [*range(first, channel), *range(channel + 1, len(shape))]
        inner = [*self._positions, channel] if channels_last else [channel, *self._positions]
        self.order = self._samples + inner  # in memory
        self.extents = (
            math.prod(self.shape[:first]),
            math.prod(self.shape[first:channel] + self.shape[channel + 1 :]),
            self.shape[channel],
        )
        self._dense = self._pack({dim: dim for dim in self.order}, shape)

    @property
    def rows(self) -> Shape:
        """The shape without the channels."""
        return self.shape[: self.channel_dim] + self.shape[self.channel_dim + 1 :]

    def with_channels(self, channels: int) -> "Frame":
        """For a tensor that has the same rows, and another width."""
        shape = list(self.shape)
        shape[self.channel_dim] = channels
        return Frame(shape, self.channel_dim, 1, self.channels_last, len(self._samples))

    def with_sample_rank(self, rank: int) -> "Frame":
        return Frame(self.shape, self.channel_dim, self.groups, self.channels_last, rank)

    def covered(self, axes: int) -> dict[int, int]:
        """The dimensions of x that a tensor over these axes has, in order, with its extents."""
        dims = (self._samples if axes & SAMPLE else []) + (
            self._positions if axes & POSITION else []
        )
        extents = {dim: self.shape[dim] for dim in dims}
        if axes & CHANNEL:
            members = self.shape[self.channel_dim] // self.groups
            extents[self.channel_dim] = (self.groups if axes & GROUP else 1) * (
                members if axes & MEMBER else 1
            )
        return dict(sorted(extents.items()))

    def count(self, axes: int) -> int:
        """The elements of a tensor over these axes."""
        samples, positions, channels = self.extents
        return (
            (samples if axes & SAMPLE else 1)
            * (positions if axes & POSITION else 1)
            * (self.groups if axes & GROUP else 1)
            * (channels // self.groups if axes & MEMBER else 1)
        )

    def shape_of(self, axes: int) -> Shape:
        return self.shape if axes == ALL_AXES else tuple(self.covered(axes).values())

    def accepts(self, axes: int, shape: Sequence[int]) -> bool:
        """A tensor that lacks an axis has its own shape, or one that broadcasts to its place."""
        if tuple(shape) == self.shape_of(axes):
            return True
        covered, missing = self.covered(axes), len(self.shape) - len(shape)
        placed = [covered.get(dim, 1) for dim in range(min(missing, 0), len(self.shape))]
        return axes != ALL_AXES and [1] * missing + list(shape) == placed

    def _own_dims(self, axes: int, shape: Sequence[int]) -> dict[int, int]:
        """From the dimensions of x to the tensor's own, for those that can have a stride."""
        if axes == ALL_AXES:
            return {dim: dim for dim in range(len(shape))}
        theirs = [dim for dim, extent in self.covered(axes).items() if extent != 1]
        return dict(zip(theirs, (dim for dim, n in enumerate(shape) if n != 1), strict=True))

    def _pack(self, own: dict[int, int], shape: Sequence[int]) -> Shape:
        strides, step = [1] * len(shape), 1
        for dim in reversed(self.order):
            if dim in own:
                strides[own[dim]] = step
                step *= shape[own[dim]] or 1
        return tuple(strides)

    def dense_strides(self, axes: int, shape: Sequence[int]) -> Shape:
        if axes == ALL_AXES:
            return self._dense
        return (1,) if len(shape) == 1 else self._pack(self._own_dims(axes, shape), shape)

    def axis_strides(self, axes: int, shape: Shape, strides: Shape) -> Shape | None:
        """By sample, position and channel. Empty if it is dense; None if a kernel needs a copy."""
        if strides == self.dense_strides(axes, shape):
            return ()
        own = self._own_dims(axes, shape)
        innermost = (2 if axes & MEMBER else None) if self.channels_last else 1
        found = []
        for axis, dims in enumerate((self._samples, self._positions, [self.channel_dim])):
            long = [own[dim] for dim in dims if dim in own and shape[own[dim]] > 1]
            merges = all(
                strides[outer] == strides[inner] * shape[inner]
                for outer, inner in itertools.pairwise(long)
            )
            found.append(strides[long[-1]] if long else 1)
            if (not merges or (axis == innermost and found[-1] != 1)) and 0 not in shape:
                return None
        return tuple(found)
