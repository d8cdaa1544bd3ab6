"""What forward saves and how backward uses it, for eager calls and for the operators alike."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._definition import STATE, Definition, remembered
from .._errors import UnavailableError
from .._stats import count_fallback
from . import _reference
from ._host import DTYPES, INPUT_DTYPES, is_transformed


class Backward:
    """What is known of a call's backward without its extents. Get one from `backward_of`.

    Forward saves the seed, the inputs, the outputs and the statistics, with None for each that
    backward does not read. `wanted` is the mask of the inputs that want a gradient.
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
        self.y_dtype: torch.dtype | None = None  # known if the kernel has a backward
        # By input, the earlier one whose gradient is the very same tensor, where there is one.
        self.kept, self.twins = self._survey() if wanted and definition.differentiable else (0, {})
        self.made = wanted & ~sum(1 << index for index in self.twins)
        # For each gradient that is wanted, its place among those that are made. Autograd copies a
        # tensor that it is given twice before it changes it, or makes it a leaf's own.
        firsts = [
            self.twins.get(index, index) for index in range(len(dtypes)) if wanted >> index & 1
        ]
        self.sources = [(self.made & (1 << first) - 1).bit_count() for first in firsts]
        keeps = [self.kept >> slot.number & 1 for slot in definition.inputs + definition.outputs]
        self.dropped = [
            (1 + i, dtype)
            for i, dtype in enumerate(dtypes)
            if dtype and not keeps[i] and i not in definition.states
        ]
        # Whether the shape of y must be noted, since the gradients that come may all lack it.
        self.notes_shape = bool(self.dropped) and not all(s.is_whole for s in definition.outputs)
        self.saves = [1, *keeps, *[1] * len(definition.statistics)]

    def _survey(self) -> tuple[int, dict[int, int]]:
        """The slots to keep, and the twins.

        Only a whole input is ever dropped. A running statistic is neither kept nor needed.
        """
        definition, inputs = self.definition, self.definition.inputs
        dtypes = [None if dtype is None else INPUT_DTYPES[dtype] for dtype in self.dtypes]
        variant = definition.variant(dtypes, self.layout[1], True)
        self.y_dtype = DTYPES[variant.slots[definition.outputs[0].name].dtype]
        names = [slot.name for slot, dtype in zip(inputs, dtypes, strict=True) if dtype]
        names += [slot.name for slot in definition.keepable]
        names += [f"grad_{slot.name}" for slot in definition.outputs]
        names += [f"grad_{slot.name}" for i, slot in enumerate(inputs) if self.wanted >> i & 1]
        small = sum(1 << slot.number for slot in inputs if not slot.is_whole and slot.role != STATE)
        reads, stores = variant.describe_backward(names)
        nodes = dict(stores)
        firsts: dict[object, int] = {}
        twins = {}
        for index, slot in enumerate(inputs):
            if self.wanted >> index & 1 and slot.is_whole:  # so their layouts are the same
                gradient = variant.slots[f"grad_{slot.name}"]
                first = firsts.setdefault((nodes[gradient.number], gradient.dtype), index)
                if first != index:
                    twins[index] = first
        return reads | small, twins

    def gradients(
        self,
        scalars: Sequence[float],
        saved: Sequence[Tensor | None],
        grads: Sequence[Tensor | None],
        launch: Callable[["Backward", Sequence[float], list[Tensor | None]], Sequence[Tensor]],
        shape: Sequence[int] | None,
    ) -> Sequence[Tensor | None]:
        """One for each input that wants one.

        `launch` runs the kernel on what was saved and then `grads`. An input that was not kept is
        zeros there, which take no memory. `shape` is that of y, if `notes_shape`.
        """
        definition = self.definition
        if not definition.differentiable:
            raise RuntimeError(
                "a kernel that quantizes has no gradient; call it under torch.no_grad()"
            )
        given = [grad for grad in grads if grad is not None]
        if not given:
            return [None] * self.wanted.bit_count()
        tensors, like = list(saved), given[0]
        shape = like.shape if shape is None else shape
        for place, dtype in self.dropped:
            tensors[place] = torch.zeros((), dtype=dtype, device=like.device).expand(shape)
        if torch.is_grad_enabled():
            reason = "gradients that are differentiated again"
        elif is_transformed() or any(map(torch._C._functorch.is_legacy_batchedtensor, given)):
            reason = "batched gradients"
        else:
            try:
                return launch(self, scalars, [*tensors, *grads])
            except UnavailableError as error:
                reason = f"the gradient of {definition.steps}: {error}"
        count_fallback(reason)
        end = 1 + len(self.dtypes)
        seed, inputs, outputs = tensors[0], tensors[1:end], tensors[end : end + self.output_count]
        call = _reference.check_loosely(definition, inputs, *self.layout)
        return _reference.backward(call, inputs, scalars, seed, outputs, grads, self.wanted)


backward_of = remembered(Backward)
