"""Sends a call to a kernel, to an operator or to PyTorch's own operations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.compiler import is_dynamo_compiling

from .._definition import Definition, definition_of
from .._errors import UnavailableError
from .._stats import count_fallback
from ._availability import is_exporting, missing_kernel
from ._checks import MISPLACED, is_distributed, portable_trace, uncovered
from ._eager import launch_or_fall_back, try_launch
from ._host import is_onnx_export, is_transformed, needs_operator, wanting_gradients
from ._onnx import translate
from ._operators import library, spread, squeeze
from ._reference import fall_back
from ._seeds import draw_seed
from ._shards import Sharding, StrayTensorError, sharding_of
from ._writing import check_states, update_states


def _reason_to_fall_back(definition: Definition, tensors: Sequence[Tensor | None]) -> str | None:
    if is_transformed():
        return "torch.func and forward-mode gradients"
    lacking = definition.without_gradient
    if lacking and torch.is_grad_enabled() and wanting_gradients(tensors) & lacking:
        return "gradients of rope's cos and sin"
    return uncovered(tensors, shards=True)


def _by_operator(
    definition: Definition,
    inputs: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
    seed: Tensor | None,
) -> list[Tensor]:
    """The outputs, and then new values for the running statistics that were given."""
    x, reason = inputs[0], _reason_to_fall_back(definition, inputs)
    assert x is not None
    if not reason and is_fake(x):  # a graph that has been compiled can no longer fall back
        reason = missing_kernel(definition.key, inputs, scalars, *layout)
    if not reason:
        channel_dim, channels_last = layout
        if channels_last is None:
            has_dim = -x.ndim <= channel_dim < x.ndim  # or else the planner says so
            channels_last = has_dim and definition.channels_last_for(
                x.shape, x.stride(), channel_dim
            )
        try:
            results: list[Tensor] = torch.ops.normforge.forward(
                definition.key, scalars, channel_dim, channels_last, seed, *squeeze(inputs)
            )
            count = len(definition.outputs)
            return results[:count] + results[count + len(definition.statistics) :]
        except UnavailableError as error:
            reason = f"{definition.steps}: {error}"
    return fall_back(reason, definition, inputs, scalars, seed, layout)


def _on_shards(
    sharding: Sharding, tensors: Sequence[Tensor | None], scalars: Sequence[float]
) -> list[Tensor]:
    """As `_by_operator`, for DTensors. Those that a kernel cannot take as they are get gathered."""
    definition, layout = sharding.definition, sharding.layout
    if sharding.moves:
        count_fallback(f"gathering {MISPLACED}")

    def run(inputs: list[Tensor | None], seed: Tensor | None) -> Sequence[Tensor]:
        is_direct = seed is None and not definition.states
        results = try_launch(definition.key, inputs, scalars, *layout) if is_direct else None
        return results or _by_operator(definition, inputs, scalars, layout, seed)

    return sharding.run(run, tensors, scalars)


def _look_for_kernel(
    key: str, tensors: Sequence[Any], scalars: Sequence[float], layout: tuple[int, bool | None]
) -> str | Sharding | None:
    """Why no kernel can take these tensors where they are. Or else, of DTensors, their sharding."""
    if not is_distributed(tensors):
        return missing_kernel(key, tensors, scalars, *layout)
    try:
        sharding = sharding_of(definition_of(key), tensors, scalars, layout)
    except StrayTensorError:
        return "distributed tensors beside others"
    if sharding.moves or tensors[0].device_mesh.get_coordinate() is None:
        return MISPLACED
    with torch.no_grad():
        local = tensors[0].to_local()
    return missing_kernel(key, [local, *tensors[1:]], scalars, *sharding.layout) or sharding


def _composite(
    key: str,
    scalars: list[float],
    channel_dim: int,
    channels_last: bool | None,
    tensors: list[Tensor],
    given: int,
) -> list[Tensor]:
    definition, layout = definition_of(key), (channel_dim, channels_last)
    inputs = spread(tensors, given, len(definition.inputs))
    if is_onnx_export():
        return translate(definition, inputs, scalars, layout)
    if is_distributed(inputs):
        return _on_shards(sharding_of(definition, inputs, scalars, layout), inputs, scalars)
    seed = draw_seed(definition, scalars, tensors[0])
    return _by_operator(definition, inputs, scalars, layout, seed)


def _has_kernel(
    key: str,
    scalars: list[float],
    channel_dim: int,
    channels_last: bool | None,
    tensors: list[Tensor],
    given: int,
) -> Tensor:
    inputs = spread(tensors, given, len(definition_of(key).inputs))
    found = _look_for_kernel(key, inputs, scalars, (channel_dim, channels_last))
    if isinstance(found, str):
        count_fallback(found)
    return torch.empty(0 if isinstance(found, str) else 1, dtype=torch.bool, device="cpu")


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


def dispatch(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
    states: Sequence[int] = (),
) -> Sequence[Tensor]:
    """As `apply`, for a call that `try_launch` has turned down.

    `states` must be the definition's, which Dynamo could not look up here.
    """
    check_states(tensors, states)
    if is_onnx_export():
        return translate(definition_of(key), tensors, scalars, (channel_dim, channels_last))
    if not is_dynamo_compiling() and is_distributed(tensors):
        sharding = sharding_of(definition_of(key), tensors, scalars, (channel_dim, channels_last))
        return update_states(tensors, states, _on_shards(sharding, tensors, scalars))
    if is_dynamo_compiling() or (needs_operator(tensors) and not is_transformed()):
        results: list[Tensor] = torch.ops.normforge.apply(
            key, scalars, channel_dim, channels_last, *squeeze(tensors)
        )
        return update_states(tensors, states, results)
    definition, layout = definition_of(key), (channel_dim, channels_last)
    if reason := _reason_to_fall_back(definition, tensors):
        assert tensors[0] is not None
        seed = draw_seed(definition, scalars, tensors[0])
        results = fall_back(reason, definition, tensors, scalars, seed, layout)
        return update_states(tensors, states, results)
    return launch_or_fall_back(definition, tensors, scalars, layout)


def apply(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
) -> Sequence[Tensor]:
    """A kernel's outputs, from its inputs and scalars in the order of its slots."""
    if not is_dynamo_compiling():
        results = try_launch(key, tensors, scalars, channel_dim, channels_last)
        if results is not None:
            return results
    return dispatch(key, tensors, scalars, channel_dim, channels_last)


def try_outputs(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
    states: Sequence[int] = (),
) -> Sequence[Tensor] | None:
    """As `apply`, for a caller that can do the same with PyTorch's own functions.

    Those are quicker than the kernel's graph in PyTorch's operations. So where no kernel can run,
    this counts a fallback and gives None, having drawn no random number.
    """
    if is_dynamo_compiling():
        if uncovered(tensors, shards=True):
            return None
        if not is_exporting():
            answer = torch.ops.normforge.has_kernel(
                key, scalars, channel_dim, channels_last, *squeeze(tensors)
            )
            if answer.numel() == 0:
                return None
    elif results := try_launch(key, tensors, scalars, channel_dim, channels_last):
        return results
    elif found := (
        portable_trace()
        or _reason_to_fall_back(definition_of(key), tensors)
        or _look_for_kernel(key, tensors, scalars, (channel_dim, channels_last))
    ):
        if isinstance(found, str):
            count_fallback(found)
            return None
        check_states(tensors, states)
        return update_states(tensors, states, _on_shards(found, tensors, scalars))
    return dispatch(key, tensors, scalars, channel_dim, channels_last, states)


def try_apply(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None = None,
) -> Tensor | None:
    """The y of `try_outputs`."""
    outputs = try_outputs(key, tensors, scalars, channel_dim, channels_last)
    return None if outputs is None else outputs[0]
