"""A record of tensors and of the ATen operations between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._host import example_of
from .dimensions import Size

_BATCH_NORMS = ("batch_norm", "native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


def _size(extent: Any) -> Size:
    exact = extent if isinstance(extent, int) else extent.node.expr
    example = example_of(extent)
    return Size(example if isinstance(exact, int) or exact.is_number else exact, example)


class Value:
    """A tensor as it is between two changes. Strides are those of the example that is traced."""

    def __init__(self, tensor: Tensor, producer: "Operation | None" = None) -> None:
        self.producer = producer
        # Whether it comes of parameters and buffers alone, and so has no batch.
        self.is_weight: bool = bool(producer and all(v.is_weight for v in producer.operands))
        # Whether it exists only within some call, so that no region can take it as an input.
        self.is_hidden = False
        # Whether no gradient comes back to it, though it may require one.
        self.is_dead_end = False
        self.describe(tensor)

    def describe(self, tensor: Tensor) -> None:
        self.dtype, self.device = tensor.dtype, tensor.device
        self.requires_grad = tensor.requires_grad
        # Subclasses, sparse or lazily negated tensors and sizes from data are left to PyTorch.
        self.is_plain = (
            type(tensor) is torch._subclasses.FakeTensor
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_neg())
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
    target: Any  # an overload of an operator
    arguments: list[Any]  # all of its schema's, in order, with a Value for each tensor
    operands: list[Value]
    writes: list[Value]
    results: list[Value] = field(default_factory=list)
    row: Any = None  # of the table, or None if it is left to PyTorch
    refusal: str = ""  # why it has no row
    in_grad_mode: bool = field(default_factory=torch.is_grad_enabled)

    @property
    def name(self) -> str:
        return str(self.target.overloadpacket.__name__)

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.target.tags

    @property
    def states(self) -> list[Value]:
        """The running statistics that it updates, of which its schema may not tell."""
        is_training = self.name in _BATCH_NORMS and self.arguments[5]
        return list(values_in(self.arguments[3:5])) if is_training else []
