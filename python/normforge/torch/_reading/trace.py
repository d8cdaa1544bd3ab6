"""Runs a stand-in's forward on fake tensors, and sorts what it did into a kernel and updates."""

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._dynamo.source import LocalSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.overrides import TorchFunctionMode

from .._layout import is_channels_last_image
from .._translate.dimensions import UntranslatableError
from .._translate.tape import Tape
from .._translate.values import Operation, Value
from .stand_in import ForwardError, NotReplaceableError, StandIn


class Example(NamedTuple):
    """A tensor without its data."""

    dtype: torch.dtype
    device: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    # Guards ask these three of a tensor.

    def size(self) -> tuple[int, ...]:
        return self.shape

    def stride(self) -> tuple[int, ...]:
        return self.strides

    def storage_offset(self) -> int:
        return 0

    def meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")


class Situation(NamedTuple):
    """All that may differ between two calls of a module whose attributes stay the same."""

    training: bool
    autocast: tuple[torch.dtype | None, ...]  # on the CPU and on CUDA
    arguments: tuple[Any, ...]  # an Example for each tensor
    tensors: tuple[Example | None, ...]  # the parameters, and then the buffers


class _Corrections(TorchFunctionMode):
    """Of two things that a trace would get wrong."""

    saw_function = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The forward of an autograd function runs with neither kind of gradient. It is taken to
        # have that of its operations, which `examine` checks.
        is_in_function = not torch._C._is_fwd_grad_enabled()
        self.saw_function |= is_in_function
        with torch.enable_grad() if is_in_function else contextlib.nullcontext():
            result = func(*args, **(kwargs or {}))
        if func in (torch.batch_norm, nn.functional.batch_norm):
            # The fake operator follows any order of its input, and the real one knows two.
            if not is_channels_last_image(result.shape, result.stride()):
                return result.contiguous()
            formats = {4: torch.channels_last, 5: torch.channels_last_3d}
            return result.contiguous(memory_format=formats[result.ndim])
        return result


@contextlib.contextmanager
def _casting(autocast: Sequence[torch.dtype | None]) -> Iterator[None]:
    """Unlike torch.autocast, it needs no GPU. The thread is the trace's own."""
    for device, dtype in zip(("cpu", "cuda"), autocast, strict=True):
        torch.set_autocast_enabled(device, dtype is not None)
        if dtype is not None:
            torch.set_autocast_dtype(device, dtype)
    try:
        yield
    finally:
        for device in ("cpu", "cuda"):
            torch.set_autocast_enabled(device, False)


def _ancestors(values: Sequence[Value]) -> set[Operation]:
    found: set[Operation] = set()
    waiting = list(values)
    while waiting:
        if (made := waiting.pop().producer) and made not in found:
            found.add(made)
            waiting += made.operands
    return found


def _count(value: Value) -> int:
    return math.prod(size.example for size in value.shape)


class Trace:
    """It must be made by `isolated`. `varying` are the dimensions of x that may have any extent.

    `sources` are the Values of the arguments, the parameters and the buffers. The kernel computes
    `outputs`, of which the first is the result, by `members`. PyTorch then runs `updates`.
    """

    def __init__(
        self, stand_in: StandIn, situation: Situation, varying: Collection[int] = ()
    ) -> None:
        self.names: set[str] = set()
        self._varying = varying
        self._record(stand_in, situation)
        self._check_changes(len(situation.arguments) + len(stand_in.parameters))
        self.updates = self._split_updates()
        self.members = _ancestors(self.outputs)
        self._check_members()

    def guards(self) -> str | None:
        """Python's test of whether it also holds for other arguments, as PyTorch writes one."""
        return self.shapes.produce_guards_expression(self._arguments, ignore_static=False)

    def is_general(self) -> bool:
        """Whether it holds for all extents above 1 of the dimensions that vary."""
        return not self.shapes.guards

    # ---- Recording

    def _fake(self, example: Any, place: int = -1, rank: int = 0) -> Any:
        """`place` is among the arguments, and `rank` is that of x."""
        if not isinstance(example, Example):
            return example
        shape: Sequence[Any] = example.shape
        strides: Sequence[Any] = example.strides
        if self._varying and place >= 0:
            dims = range(rank - len(shape), rank)
            sizes = [DimDynamic.DUCK if d in self._varying else DimDynamic.STATIC for d in dims]
            with torch._C._DisableTorchDispatch():
                meta = example.meta()
            shape, strides, _ = self.shapes.create_symbolic_sizes_strides_storage_offset(
                meta, LocalSource(f"t{place}"), symbolic_context=StatelessSymbolicContext(sizes)
            )
        return torch.empty_strided(shape, strides, dtype=example.dtype, device=example.device)

    def _record(self, stand_in: StandIn, situation: Situation) -> None:
        self.shapes, tape, corrections = ShapeEnv(), Tape(), _Corrections()
        rank = len(situation.arguments[0].shape)
        with FakeTensorMode(shape_env=self.shapes):
            arguments = [self._fake(each, i, rank) for i, each in enumerate(situation.arguments)]
            tensors = [self._fake(each) for each in situation.tensors]
            for each in arguments + tensors[: len(stand_in.parameters)]:
                if isinstance(each, Tensor) and each.is_floating_point():
                    each.requires_grad_()
            self._arguments: list[Any] = [each for each in arguments if isinstance(each, Tensor)]
            self.sources = [
                tape.value_of(each) if isinstance(each, Tensor) else None
                for each in arguments + tensors
            ]
            for value in filter(None, self.sources[len(arguments) :]):
                value.is_weight = True
            try:
                with _casting(situation.autocast), tape.recording(), corrections:
                    y = stand_in.run(situation.training, arguments, tensors, self.names)
            except NotReplaceableError:
                raise
            except UntranslatableError as error:
                raise NotReplaceableError(f"its forward cannot be traced: {error}") from error
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                raise ForwardError(f"its forward failed in the check: {cause}") from error
        self.operations, self.outputs = tape.operations, [tape.value_of(y)]
        self.has_function = corrections.saw_function

    # ---- Sorting

    def _check_changes(self, first_buffer: int) -> None:
        """The terms know a change in place only by the tensor that it was made through."""
        kept = {value.storage for value in self.sources[:first_buffer] if value}
        places: dict[Operation | None, int] = {each: i for i, each in enumerate(self.operations)}
        changed: dict[int, int] = {}

        def check_reading(values: Sequence[Value]) -> None:
            if any(changed.get(v.storage, -1) > places.get(v.producer, -1) for v in values):
                raise NotReplaceableError("it reads a tensor that it changed through a view")

        for place, operation in enumerate(self.operations):
            if operation.is_random:
                raise NotReplaceableError("its forward draws random numbers")
            if not operation.results:
                raise NotReplaceableError(f"it calls {operation.name}, which gives no tensor")
            check_reading(operation.operands)
            changed |= {value.storage: place for value in operation.writes}
        check_reading(self.outputs)
        if kept & changed.keys():
            raise NotReplaceableError("its forward overwrites its input or a parameter")

    def _split_updates(self) -> list[Operation]:
        """The changes to buffers, back to where they start from a reduction or from the kernel."""
        stored = {value.storage: value for value in self.sources if value}
        members = _ancestors(self.outputs)
        updates = {
            operation
            for operation in self.operations
            if any(value.storage in stored for value in operation.writes)
            and (operation not in members or operation.results[0].storage in stored)
        }
        written = [stored.get(value.storage) for each in updates for value in each.writes]
        largest = max(map(_count, filter(None, written)), default=0)
        for operation in reversed(self.operations):
            if operation not in updates:
                continue
            if operation.results[0].requires_grad and operation.writes:
                raise NotReplaceableError("it gives a buffer a gradient")
            for value in operation.operands:
                made = value.producer
                if made and all(_count(each) <= largest for each in made.operands):
                    updates.add(made)
                elif made and value not in self.outputs:
                    self.outputs.append(value)
        return [operation for operation in self.operations if operation in updates]

    def _check_members(self) -> None:
        for operation in self.operations:
            if operation in self.members and not operation.row:
                raise NotReplaceableError(f"it is no kernel: {operation.refusal}")
        stored = {value.storage for value in self.sources if value}
        if any(value.storage in stored or not value.producer for value in self.outputs):
            raise NotReplaceableError("it gives back a tensor that it was given")
        # Backward would read what the updates had changed.
        used = [
            {value.storage for each in side for value in each.operands}
            for side in (self.members, self.updates)
        ]
        written = {value.storage for each in self.operations for value in each.writes}
        if used[0] & used[1] & written & stored:
            raise NotReplaceableError("its result depends on a buffer that it changes")
