"""What forward keeps and how backward uses it, for eager calls and for the operators alike."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._call import NAMES
from .._definition import Definition
from .._engine import engine_of, gradient_absences
from .._errors import UnavailableError
from .._frame import ALL_AXES
from .._stats import count_fallback
from . import _reference
from ._host import PLAIN_TYPES, host, is_recorded, is_transformed

_ZERO = (0).to_bytes(8, sys.byteorder)
_SHORT_NAMES = {getattr(torch, name): short for short, name in NAMES.items()}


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


def _resolved(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [t.resolve_neg() if t is not None and t.is_neg() else t for t in tensors]


def launch_forward(
    call: Call, seed: Tensor | None, tensors: Sequence[Tensor | None], statistics: bool
) -> tuple[Tensor, ...]:
    return engine_of(host, call.definition).forward.run(
        call.channel_dim,
        call.channels_last,
        statistics,
        _ZERO if seed is None else seed,
        _ZERO,
        *_resolved(tensors),
        *call.scalars,
    )


def launch_backward(call: Call, kept: Kept, grads: Sequence[Tensor | None]) -> Sequence[Tensor]:
    return engine_of(host, call.definition).backward.run(
        call.channel_dim,
        call.channels_last,
        kept.wanted,
        kept.slots,
        _ZERO if kept.seed is None else kept.seed,
        _ZERO,
        *_resolved(kept.inputs),
        *call.scalars,
        *kept.outputs,
        *kept.statistics,
        *_resolved(grads),
    )


@functools.cache
def _slots_to_keep(
    definition: Definition, dtypes: tuple[torch.dtype | None, ...], channels_last: bool, wanted: int
) -> int:
    """The full-size tensors that backward reads, and all the small ones."""
    if not definition.differentiable:
        return 0
    kernel = definition.adapted([d and _SHORT_NAMES[d] for d in dtypes], channels_last, True)
    given = {slot.name: dtype for slot, dtype in zip(definition.inputs, dtypes, strict=True)}
    names = [slot.name for slot in definition.keepable]
    names += [f"grad_{slot.name}" for slot in definition.outputs]
    names += [f"grad_{slot.name}" for i, slot in enumerate(definition.inputs) if wanted >> i & 1]
    small = sum(1 << slot.number for slot in definition.inputs if slot.axes != ALL_AXES)
    return kernel.native.backward_reads(gradient_absences(kernel, given, names)) | small


def keep(
    ctx: Any,
    call: Call,
    seed: Tensor | None,
    tensors: Sequence[Tensor | None],
    results: Sequence[Tensor],
) -> None:
    definition, count = call.definition, len(call.definition.outputs)
    ctx.call, ctx.shape = call, results[0].shape
    ctx.dtypes = tuple([None if t is None else t.dtype for t in tensors])
    ctx.wanted = sum([1 << i for i, t in enumerate(tensors) if t is not None and t.requires_grad])
    ctx.slots = slots = _slots_to_keep(definition, ctx.dtypes, call.channels_last, ctx.wanted)
    pairs = zip(definition.inputs + definition.outputs, [*tensors, *results], strict=False)
    chosen = [tensor if slots >> slot.number & 1 else None for slot, tensor in pairs]
    ctx.save_for_backward(seed, *chosen, *results[count:])
    ctx.set_materialize_grads(False)


def _restore(ctx: Any, grad: Tensor) -> Kept:
    seed, *saved = ctx.saved_tensors
    inputs = [
        torch.zeros((), dtype=dtype, device=grad.device).expand(ctx.shape)
        if t is None and dtype
        else t
        for t, dtype in zip(saved, ctx.dtypes, strict=False)
    ]
    end = len(inputs) + len(ctx.call.definition.outputs)
    return Kept(seed, inputs, saved[len(inputs) : end], saved[end:], ctx.slots, ctx.wanted)


def _by_reference(
    reason: str, call: Call, kept: Kept, grads: Sequence[Tensor | None]
) -> list[Tensor]:
    count_fallback(reason)
    checked = _reference.check_loosely(
        call.definition, kept.inputs, call.channel_dim, call.channels_last
    )
    found = _reference.backward(
        checked, kept.inputs, call.scalars, kept.seed, kept.outputs, grads, kept.wanted
    )
    return found if torch.is_grad_enabled() else [grad.detach() for grad in found]


def gradients(
    ctx: Any,
    grads: Sequence[Tensor | None],
    launch: Callable[[Call, Kept, Sequence[Tensor | None]], Sequence[Tensor]],
) -> list[Tensor | None]:
    """One for each input of the kernel."""
    call: Call = ctx.call
    if not call.definition.differentiable:
        raise RuntimeError("a kernel that quantizes has no gradient; call it under torch.no_grad()")
    given = [grad for grad in grads if grad is not None]
    if not given:
        return [None] * len(ctx.dtypes)
    kept = _restore(ctx, given[0])
    found: Sequence[Tensor]
    if torch.is_grad_enabled():
        found = _by_reference("gradients that are differentiated again", call, kept, grads)
    elif is_transformed() or any(map(torch._C._functorch.is_legacy_batchedtensor, given)):
        found = _by_reference("batched gradients", call, kept, grads)
    else:
        try:
            found = launch(call, kept, grads)
        except UnavailableError as error:
            found = _by_reference(
                f"the gradient of {call.definition.steps}: {error}", call, kept, grads
            )
    rest = iter(found)
    return [next(rest) if kept.wanted >> i & 1 else None for i in range(len(ctx.dtypes))]


def needs_operator(tensors: Sequence[Tensor | None]) -> bool:
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in PLAIN_TYPES or tensor.is_meta):
            return True
    return is_recorded()
