"""What forward keeps and how backward uses it, for eager calls and for the operators alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._definition import Definition, remembered
from .._errors import UnavailableError
from .._frame import ALL_AXES
from .._launchers import launchers_of
from .._stats import count_fallback
from . import _reference
from ._host import STORED, host, is_transformed, resolved


class Call(NamedTuple):
    """All of a call but its tensors."""

    definition: Definition
    scalars: Sequence[float]
    channel_dim: int
    channels_last: bool


class Kept(NamedTuple):
    """What backward gets. An input that was not kept is zeros, which take no memory."""

    seed: Tensor | None
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor | None]
    statistics: Sequence[Tensor | None]
    slots: int  # that were kept, as a mask
    wanted: int  # the inputs that want a gradient, likewise


def all_resolved(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else resolved(tensor) for tensor in tensors]


def launch_backward(call: Call, kept: Kept, grads: Sequence[Tensor | None]) -> Sequence[Tensor]:
    tensors = all_resolved([kept.seed, *kept.inputs, *kept.outputs, *kept.statistics, *grads])
    return launchers_of(host, call.definition).backward.run(
        call.channel_dim, call.channels_last, kept.wanted, kept.slots, None, *tensors, *call.scalars
    )


class Recipe:
    """All that can be settled about a checked call without its extents. Get one from `recipe_of`.

    Forward saves the seed, the inputs, the outputs and the statistics, with None for each that
    backward does not read.
    """

    def __init__(
        self,
        definition: Definition,
        channel_dim: int,
        channels_last: bool,
        dtypes: tuple[torch.dtype | None, ...],
        wanted: int,
    ) -> None:
        self.definition, self.dtypes, self.wanted = definition, dtypes, wanted
        self.layout = (channel_dim, channels_last)
        self.output_count = len(definition.outputs)
        # By input, the earlier one whose gradient is the very same tensor, where there is one.
        self.slots, self.twins = self._survey() if wanted and definition.differentiable else (0, {})
        keeps = [self.slots >> slot.number & 1 for slot in definition.inputs + definition.outputs]
        self.dropped = [(1 + i, dtype) for i, dtype in enumerate(dtypes) if dtype and not keeps[i]]
        self._keeps = [1, *keeps, *[1] * len(definition.statistics)]

    def _survey(self) -> tuple[int, dict[int, int]]:
        """The slots to keep, which are the small ones and those that backward reads; the twins."""
        definition, inputs = self.definition, self.definition.inputs
        dtypes = [None if dtype is None else STORED[dtype] for dtype in self.dtypes]
        kernel = definition.variant(dtypes, self.layout[1], True)
        names = [slot.name for slot, dtype in zip(inputs, dtypes, strict=True) if dtype]
        names += [slot.name for slot in definition.keepable]
        names += [f"grad_{slot.name}" for slot in definition.outputs]
        names += [f"grad_{slot.name}" for i, slot in enumerate(inputs) if self.wanted >> i & 1]
        small = sum(1 << slot.number for slot in inputs if slot.axes != ALL_AXES)
        reads, stores = kernel.describe_backward(names)
        nodes = dict(stores)
        firsts: dict[object, int] = {}
        twins = {}
        for index, slot in enumerate(inputs):
            if self.wanted >> index & 1 and slot.axes == ALL_AXES:  # so their layouts are the same
                gradient = kernel.slots[f"grad_{slot.name}"]
                first = firsts.setdefault((nodes[gradient.number], gradient.dtype), index)
                if first != index:
                    twins[index] = first
        return reads | small, twins

    def choose(self, candidates: Sequence[Any], otherwise: Any) -> list[Any]:
        """Of all that forward may save, each one that it does, and `otherwise` for the rest."""
        pairs = zip(candidates, self._keeps, strict=True)
        return [each if kept else otherwise for each, kept in pairs]

    def restore(self, saved: Sequence[Tensor | None], grad: Tensor) -> Kept:
        tensors = list(saved)
        for place, dtype in self.dropped:
            tensors[place] = torch.zeros((), dtype=dtype, device=grad.device).expand(grad.shape)
        outputs = 1 + len(self.dtypes)
        statistics = outputs + self.output_count
        parts = tensors[1:outputs], tensors[outputs:statistics], tensors[statistics:]
        return Kept(tensors[0], *parts, self.slots, self.wanted)


recipe_of = remembered(Recipe)


def _by_reference(
    reason: str, call: Call, kept: Kept, grads: Sequence[Tensor | None]
) -> list[Tensor]:
    count_fallback(reason)
    checked = _reference.check_loosely(
        call.definition, kept.inputs, call.channel_dim, call.channels_last
    )
    return _reference.backward(
        checked, kept.inputs, call.scalars, kept.seed, kept.outputs, grads, kept.wanted
    )


def gradients(
    recipe: Recipe,
    scalars: Sequence[float],
    saved: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
    launch: Callable[[Call, Kept, Sequence[Tensor | None]], Sequence[Tensor]],
) -> Sequence[Tensor | None]:
    """One for each input that wants one."""
    call = Call(recipe.definition, scalars, *recipe.layout)
    if not call.definition.differentiable:
        raise RuntimeError("a kernel that quantizes has no gradient; call it under torch.no_grad()")
    given = [grad for grad in grads if grad is not None]
    if not given:
        return [None] * recipe.wanted.bit_count()
    kept = recipe.restore(saved, given[0])
    if torch.is_grad_enabled():
        return _by_reference("gradients that are differentiated again", call, kept, grads)
    if is_transformed() or any(map(torch._C._functorch.is_legacy_batchedtensor, given)):
        return _by_reference("batched gradients", call, kept, grads)
    try:
        return launch(call, kept, grads)
    except UnavailableError as error:
        return _by_reference(f"the gradient of {call.definition.steps}: {error}", call, kept, grads)
