"""Running statistics and `out`, on the routes whose results are all new tensors.

Operators and fallbacks change nothing, so their results are copied here to where a kernel would
have written them. torch.compile can trace all of it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._definition import definition_of
from ._checks import check_tensor, is_stand_in
from ._host import example_view, write
from ._reference import check_loosely


def _is_tracked(tensors: Sequence[Any]) -> bool:
    wanted = [isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors]
    return any(wanted) and torch.is_grad_enabled()


def check_states(tensors: Sequence[Tensor | None], states: Sequence[int]) -> None:
    if _is_tracked([tensors[index] for index in states]):
        raise RuntimeError(
            "a running statistic is changed in place, so it cannot require a gradient"
        )


def update_states(
    tensors: Sequence[Tensor | None], states: Sequence[int], results: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`results` end with a value for each of those tensors that is given. Gives the others."""
    given = [state for state in [tensors[index] for index in states] if state is not None]
    for place, state in enumerate(given):
        state.copy_(results[place - len(given)])
    return results[: -len(given)] if given else results


def check_destinations(
    key: str, tensors: Sequence[Tensor | None], channel_dim: int, destinations: Sequence[Any]
) -> None:
    """Before the call, so that a wrong one changes nothing."""
    for destination in destinations:
        check_tensor("out", destination)
    every = [*tensors, *destinations]
    if _is_tracked(every):
        raise RuntimeError(
            "functions with out=... arguments don't support automatic differentiation, but one of "
            "the arguments requires grad; call the kernel under torch.no_grad()"
        )
    if not is_dynamo_compiling() and not any(map(is_stand_in, every)):
        check_loosely(definition_of(key), tensors, channel_dim, None, example_view, destinations)


def deliver(
    names: Sequence[str], results: Sequence[Tensor], destinations: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """The results, with each that has a destination copied to it and replaced by it."""
    delivered = []
    for name, result, destination in zip(names, results, destinations, strict=True):
        if destination is not None:
            if is_dynamo_compiling():  # which `check_destinations` could not serve
                _check_alike(name, result, destination)
            write(destination, result)
        delivered.append(result if destination is None else destination)
    return tuple(delivered)


def _check_alike(name: str, result: Tensor, destination: Tensor) -> None:
    if (destination.shape, destination.device) != (result.shape, result.device):
        raise ValueError(f"'out' for '{name}' must have the shape and the device of that result")
    is_byte = result.dtype.itemsize == 1 and result.dtype.is_floating_point
    if destination.dtype != result.dtype and not (is_byte and destination.dtype == torch.uint8):
        raise TypeError(f"'out' for '{name}' must be {result.dtype}, not {destination.dtype}")
