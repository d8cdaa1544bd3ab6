"""Whether this machine has a kernel for a call, or can compile one, asked before the call runs."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._guards import CompileContext
from torch._subclasses.fake_tensor import is_fake

from .._call import Call, View, frame_for, seed_view
from .._definition import Definition, definition_of
from .._errors import UnavailableError
from .._frame import Shape
from .._placement import placement_of
from ._host import example_view, host


def is_exporting() -> bool:
    if hasattr(torch.compiler, "is_exporting"):
        return torch.compiler.is_exporting()
    # In the releases that lack it, nothing but torch.export makes this true outside Dynamo.
    return not torch.compiler.is_dynamo_compiling() and torch.compiler.is_compiling()


def dense_views(
    definition: Definition,
    dtypes: Sequence[torch.dtype | None],
    device: str,
    shape: Shape,
    channels_last: bool,
    seeded: bool,
) -> dict[str, View | None]:
    """The seed and the inputs of a made-up call, whose x has its channels in dimension 1."""
    frame = frame_for(definition, View("", device, shape, ()), 1, channels_last)
    views: dict[str, View | None] = {"seed": seed_view(device) if seeded else None}
    for slot, dtype in zip(definition.inputs, dtypes, strict=True):
        placement, name = placement_of(frame, slot), str(dtype).removeprefix("torch.")
        views[slot.name] = View(name, device, *placement.dense(placement.shape)) if dtype else None
    return views


@functools.lru_cache(maxsize=1024)
def why_unavailable(
    key: str,
    dtypes: tuple[torch.dtype | None, ...],
    device: str,
    channels: int,
    channels_last: bool,
    seeded: bool = False,
) -> str | None:
    """Why there is no such kernel, or None.

    It plans an empty batch, which takes the module that a real one will and is never tuned.
    """
    definition = definition_of(key)
    try:
        views = dense_views(definition, dtypes, device, (0, channels, 2), channels_last, seeded)
        call = Call(definition, views, 1, channels_last)
        call.plan(host, call.outputs(True), call.places(0), 1)
    except UnavailableError as error:
        return f"{definition.steps}: {error}"
    except (TypeError, ValueError, RuntimeError):
        pass  # no reason to fall back: the call itself raises this, with its own shapes
    return None


def _runs_here(x: Tensor) -> bool:
    """An exported program may run on another machine, and a fake tensor's call runs nowhere."""
    if x.is_meta or is_exporting():
        return False
    return not is_fake(x) or CompileContext.current_compile_id() is not None


def missing_kernel(
    key: str,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
) -> str | None:
    """Why this call will find no kernel, or None. A symbolic extent stays symbolic."""
    x = tensors[0]
    if x is None or not -x.ndim <= channel_dim < x.ndim or not _runs_here(x):
        return None
    definition, (_, device, shape, strides, _) = definition_of(key), example_view(x)
    if channels_last is None:
        channels_last = definition.channels_last_for(shape, strides, channel_dim)
    dtypes = tuple([None if tensor is None else tensor.dtype for tensor in tensors])
    seeded = any([scalars[index] > 0 for index in definition.probabilities])
    return why_unavailable(key, dtypes, device, shape[channel_dim], channels_last, seeded)
