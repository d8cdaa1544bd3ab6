"""Sends a call that C could not take at once to a kernel, an operator or PyTorch's operations."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._definition import Definition, definition_of
from .._errors import UnavailableError
from .._frame import lies_channels_last
from .._stats import count_fallback
from . import _reference
from ._autograd import Call, gradients, keep, launch_backward, launch_forward, needs_operator
from ._host import is_transformed
from ._operators import library, run_backward, run_forward, spread, squeeze


def uncovered(tensors: Sequence[Tensor | None]) -> str | None:
    """What about these tensors no kernel handles, if anything."""
    for tensor in tensors:
        if tensor is None:
            continue
        if tensor.dtype is torch.float64:
            return "float64 tensors"
        if not (tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and not torch.version.hip)):
            return f"tensors on {tensor.device.type}"
        if tensor.is_nested or tensor.layout is not torch.strided:
            return "nested, sparse and mkldnn tensors"
        if type(tensor).__name__ == "DTensor":
            return "distributed tensors"
    return None


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, seed: Tensor | None, *tensors: Tensor | None
    ) -> tuple[Tensor, ...]:
        results = launch_forward(call, seed, tensors, True)
        keep(ctx, call, seed, tensors, results)
        return results[: len(call.definition.outputs)]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return (
            None,
            None,
            *gradients(ctx, grads, run_backward if needs_operator(grads) else launch_backward),
        )


def _run_eagerly(
    call: Call, seed: Tensor | None, tensors: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    if torch.is_grad_enabled() and any([t is not None and t.requires_grad for t in tensors]):
        results: tuple[Tensor, ...] = _Function.apply(call, seed, *tensors)  # type: ignore[no-untyped-call]
        return results
    return launch_forward(call, seed, tensors, False)


def _draw_seed(definition: Definition, scalars: Sequence[float], x: Tensor) -> Tensor | None:
    """From PyTorch's generator, as a tensor: so checkpointing and CUDA graphs replay it rightly."""
    chances = [scalars[index] for index in definition.probabilities]
    for index, chance in zip(definition.probabilities, chances, strict=True):
        if not 0 <= chance <= 1:
            raise ValueError(
                f"'{definition.scalars[index].name}' must be from 0 to 1, not {chance}"
            )
    return (
        torch.randint(2**63 - 1, (), dtype=torch.int64, device=x.device) if any(chances) else None
    )


def _route(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
    run: Callable[[Call, Tensor | None, Sequence[Tensor | None]], Sequence[Tensor]],
) -> Sequence[Tensor]:
    x, (channel_dim, channels_last) = tensors[0], layout
    assert x is not None
    seed = _draw_seed(definition, scalars, x) if definition.probabilities else None
    reason = "torch.func and forward-mode gradients" if is_transformed() else uncovered(tensors)
    if not reason:
        if channels_last is None:
            has_dim = -x.ndim <= channel_dim < x.ndim  # or else the planner says so
            channels_last = has_dim and lies_channels_last(x.shape, x.stride(), channel_dim)
        try:
            return run(Call(definition, scalars, channel_dim, channels_last), seed, tensors)
        except UnavailableError as error:
            reason = f"{definition.steps}: {error}"
    checked = _reference.check_loosely(definition, tensors, channel_dim, channels_last)
    count_fallback(reason)
    return _reference.forward(checked, tensors, scalars, seed)


def _composite(
    key: str,
    scalars: list[float],
    channel_dim: int,
    channels_last: bool | None,
    tensors: list[Tensor],
    given: int,
) -> list[Tensor]:
    definition = definition_of(key)
    inputs = spread(tensors, given, len(definition.inputs))
    return list(_route(definition, inputs, scalars, (channel_dim, channels_last), run_forward))


# Dynamo records this one call. What it comes to is decided when the graph is traced further.
library.define(
    "apply(str kernel, float[] scalars, int channel_dim, bool? channels_last, Tensor[] tensors, int given) -> Tensor[]"
)
library.impl("apply", _composite, "CompositeImplicitAutograd")


def apply(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
) -> Sequence[Tensor]:
    """A kernel's outputs, from its inputs and scalars in the order of its slots."""
    if is_dynamo_compiling() or (needs_operator(tensors) and not is_transformed()):
        results: list[Tensor] = torch.ops.normforge.apply(
            key, scalars, channel_dim, channels_last, *squeeze(tensors)
        )
        return results
    return _route(definition_of(key), tensors, scalars, (channel_dim, channels_last), _run_eagerly)
