"""Sends a call to a kernel, to an operator or to PyTorch's own operations."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.compiler import is_dynamo_compiling

from .._definition import Definition, definition_of
from .._errors import UnavailableError
from .._frame import lies_channels_last
from .._stats import count_fallback
from ._autograd import Call, all_resolved
from ._availability import is_exporting, missing_kernel
from ._checks import portable_trace, uncovered
from ._eager import attempt, draw_seed, prepare
from ._host import is_onnx_export, is_transformed, needs_operator, view_of
from ._onnx import translate
from ._operators import library, run_forward, spread, squeeze
from ._reference import fall_back


def _reason_to_fall_back(tensors: Sequence[Tensor | None]) -> str | None:
    return "torch.func and forward-mode gradients" if is_transformed() else uncovered(tensors)


def _composite(
    key: str,
    scalars: list[float],
    channel_dim: int,
    channels_last: bool | None,
    tensors: list[Tensor],
    given: int,
) -> list[Tensor]:
    definition, x = definition_of(key), tensors[0]
    inputs = spread(tensors, given, len(definition.inputs))
    if is_onnx_export():
        return translate(definition, inputs, scalars, (channel_dim, channels_last))
    seed, reason = draw_seed(definition, scalars, x), _reason_to_fall_back(inputs)
    if not reason and is_fake(x):  # a graph that has been compiled can no longer fall back
        reason = missing_kernel(key, inputs, scalars, channel_dim, channels_last)
    if not reason:
        if channels_last is None:
            has_dim = -x.ndim <= channel_dim < x.ndim  # or else the planner says so
            channels_last = has_dim and lies_channels_last(x.shape, x.stride(), channel_dim)
        call = Call(definition, scalars, channel_dim, channels_last)
        try:
            return list(run_forward(call, seed, inputs))
        except UnavailableError as error:
            reason = f"{definition.steps}: {error}"
    return fall_back(reason, definition, inputs, scalars, seed, (channel_dim, channels_last))


def _has_kernel(
    key: str,
    scalars: list[float],
    channel_dim: int,
    channels_last: bool | None,
    tensors: list[Tensor],
    given: int,
) -> Tensor:
    inputs = spread(tensors, given, len(definition_of(key).inputs))
    if reason := missing_kernel(key, inputs, scalars, channel_dim, channels_last):
        count_fallback(reason)
    return torch.empty(0 if reason else 1, dtype=torch.bool, device="cpu")


_CALL = (
    "str kernel, float[] scalars, int channel_dim, bool? channels_last, Tensor[] tensors, int given"
)

# Dynamo records this one call. What it comes to is decided when the graph is traced further.
library.define(f"apply({_CALL}) -> Tensor[]")
library.impl("apply", _composite, "CompositeImplicitAutograd")

# Dynamo cannot trace the question, but it knows the shape of each result. So the answer is the
# length of this one, which nothing reads as the graph runs.
library.define(f"has_kernel({_CALL}) -> Tensor")
library.impl("has_kernel", _has_kernel, "CompositeImplicitAutograd")


def _run_eagerly(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
) -> Sequence[Tensor]:
    if reason := _reason_to_fall_back(tensors):
        assert tensors[0] is not None
        seed = draw_seed(definition, scalars, tensors[0])
        return fall_back(reason, definition, tensors, scalars, seed, layout)
    views = [None if tensor is None else view_of(tensor) for tensor in tensors]
    wanted = sum(1 << i for i, t in enumerate(tensors) if t is not None and t.requires_grad)
    runner = prepare(definition, layout, views, wanted if torch.is_grad_enabled() else 0)
    return runner.run(0, *all_resolved(tensors), *scalars)


def dispatch(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
) -> Sequence[Tensor]:
    """As `apply`, for a call that `attempt` has turned down."""
    if is_onnx_export():
        return translate(definition_of(key), tensors, scalars, (channel_dim, channels_last))
    if is_dynamo_compiling() or (needs_operator(tensors) and not is_transformed()):
        results: list[Tensor] = torch.ops.normforge.apply(
            key, scalars, channel_dim, channels_last, *squeeze(tensors)
        )
        return results
    return _run_eagerly(definition_of(key), tensors, scalars, (channel_dim, channels_last))


def apply(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
) -> Sequence[Tensor]:
    """A kernel's outputs, from its inputs and scalars in the order of its slots."""
    if not is_dynamo_compiling():
        results = attempt(key, tensors, scalars, channel_dim, channels_last)
        if results is not None:
            return results
    return dispatch(key, tensors, scalars, channel_dim, channels_last)


def offer(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
) -> Tensor | None:
    """The y of `apply`, for a caller that can do the same with PyTorch's own functions.

    Those are quicker than the kernel's graph in PyTorch's operations. So where no kernel can run,
    this counts a fallback and gives None, having drawn no random number.
    """
    if not is_dynamo_compiling():
        results = attempt(key, tensors, scalars, channel_dim, channels_last)
        if results is not None:
            return results[0]
    layout = channel_dim, channels_last
    if is_dynamo_compiling():
        if uncovered(tensors):
            return None
        if not is_exporting():
            answer = torch.ops.normforge.has_kernel(key, scalars, *layout, *squeeze(tensors))
            if answer.numel() == 0:
                return None
    elif reason := (
        portable_trace()
        or _reason_to_fall_back(tensors)
        or missing_kernel(key, tensors, scalars, *layout)
    ):
        count_fallback(reason)
        return None
    return dispatch(key, tensors, scalars, *layout)[0]
