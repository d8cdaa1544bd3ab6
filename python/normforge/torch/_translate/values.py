"""A record of tensors and of the ATen operations between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._host import example_of
from .dimensions import Size


def _size(extent: Any) -> Size:
    exact = extent if isinstance(extent, int) else extent.node.expr
    example = example_of(extent)
    return Size(example if isinstance(exact, int) or exact.is_number else exact, example)


class Value:
    """A tensor as it is between two changes. Strides are those of the example that is traced."""

    def __init__(self, tensor: Tensor, producer: "Operation | None" = None) -> None:
        self.producer = producer
        # Whether it comes of parameters and buffers alone, and so has no batch.
        self.is_weight = bool(producer) and all(each.is_weight for each in self._operands())
        self.describe(tensor)

    def _operands(self) -> Sequence["Value"]:
        return self.producer.operands if self.producer else ()

    def describe(self, tensor: Tensor) -> None:
        self.dtype, self.device = tensor.dtype, tensor.device
        self.requires_grad = tensor.requires_grad
        # Subclasses, sparse tensors and extents that depend on data are left to PyTorch.
        self.is_plain = (
            type(tensor) is torch._subclasses.FakeTensor
            and tensor.layout is torch.strided
            and not tensor.is_nested
            and all(
                isinstance(n, int) or n.node.has_hint() for n in (*tensor.shape, *tensor.stride())
            )
        )
        self.shape = tuple(map(_size, tensor.shape)) if self.is_plain else ()
        self.strides = tuple(map(example_of, tensor.stride())) if self.is_plain else ()
        self.storage: int = tensor.untyped_storage()._cdata if self.is_plain else 0

    @property
    def order(self) -> list[int]:
        """Its dimensions, from the outermost in memory."""
        return sorted(
            range(len(self.shape)), key=lambda d: (-self.strides[d], -self.shape[d].example)
        )

    @property
    def is_dense(self) -> bool:
        step = 1
        for dim in reversed(self.order):
            if self.shape[dim].example > 1 and self.strides[dim] != step:
                return False
            step *= self.shape[dim].example
        return True

    @property
    def bytes(self) -> int:
        """Those that reading it takes from memory."""
        count = self.dtype.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            count *= size.example if stride else 1
        return count


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for each in argument:
            yield from values_in(each)


@dataclass(eq=False)
class Operation:
    target: torch._ops.OpOverload
    arguments: list[Any]  # all of its schema's, in order, with a Value for each tensor
    operands: list[Value]
    writes: list[Value]
    results: list[Value] = field(default_factory=list)
    row: Any = None  # of the table, or None if it is left to PyTorch
    refusal: str = ""  # why it has no row
