"""Enters an eager call that has run in autograd's graph, and later runs its backward."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _core
from .._launchers import launchers_of
from ._autograd import Backward
from ._host import all_resolved, has_saving_hooks, host, needs_operator
from ._operators import backward_by_operator
from ._seeds import seed_as_tensor

Record = Callable[[tuple[Any, ...]], tuple[Tensor, ...]]


class _Function(torch.autograd.Function):
    forward = staticmethod(_core.node_forward)

    @staticmethod
    @_disable_dynamo
    def backward(*arguments: Any) -> Any:
        """Only compiled autograd calls this, and Dynamo cannot follow it into C."""
        return _core.node_backward(*arguments)


# Function.apply adds only what torch.func needs, and no call comes here while that is at work.
_apply = super(torch.autograd.Function, _Function).apply
# The engine calls a node's `apply`, which would only look `backward` up, in Python.
_node_type: Any = _Function._backward_cls
_node_type.apply = property(functools.partial(types.MethodType, _core.node_backward))


def _launch(
    backward: Backward, scalars: Sequence[float], tensors: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    launcher = launchers_of(host, backward.definition).backward
    masks = backward.wanted, backward.kept
    return launcher.run(*backward.layout, *masks, None, *all_resolved(tensors), *scalars)


def _as_tensors(loose: Sequence[_core.Floats]) -> list[Tensor]:
    return [torch.frombuffer(each.copy(), dtype=torch.float32) for each in loose]


def _any_backward(
    backward: Backward, noted: tuple[Any, ...], saved: Sequence[Any], grads: Sequence[Any]
) -> tuple[Tensor | None, ...]:
    end = 3 + len(backward.definition.scalars)
    (_, seed, shape), scalars, loose = noted[:3], noted[3:end], noted[end:]
    saved = (*saved, *_as_tensors(loose))
    if seed is not None:
        devices = [grad.device for grad in grads if grad is not None]
        saved = (seed_as_tensor(seed, devices[0]) if devices else None, *saved[1:])
    launch = backward_by_operator if needs_operator([*saved, *grads]) else _launch
    return None, *backward.gradients(scalars, saved, grads, launch, shape)


def _plain_backward(backward: Backward, has_host_seed: bool, saved_count: int) -> tuple[Any, ...]:
    """The rest of a node's arguments. y's gradient stands in for an input that was not kept."""
    definition, count = backward.definition, backward.output_count
    stand_ins = {place for place, dtype in backward.dropped if dtype is backward.y_dtype}
    if not definition.differentiable or len(stand_ins) < len(backward.dropped):
        return None, (), (), ()
    seed = count + saved_count + 1
    scalars = range(seed + 2, seed + 2 + len(definition.scalars))
    saved = [0 if place in stand_ins else count + place for place in range(saved_count)]
    saved[0] = seed if has_host_seed else saved[0]
    loose = range(scalars.stop, scalars.stop + len(backward.saves) - saved_count)
    return (
        launchers_of(host, definition).backward,
        (*backward.layout, backward.made, backward.kept, None),
        (*saved, *loose, *range(count), *scalars),
        tuple(backward.sources),
    )


def recorder_for(backward: Backward, first: int, seed: type | None, loose: bool) -> Record:
    """A function that gives a call's outputs, tracked.

    It takes one tuple: from `first` on, the inputs, the scalars, the seed, the outputs and the
    statistics. `seed` is the type of the seed, or None if the tuple has no place for one. With
    `loose` the statistics are `_core.Floats`, which the node holds itself.
    """
    definition = backward.definition
    inputs = range(first, first + len(definition.inputs))
    scalars = range(inputs.stop, inputs.stop + len(definition.scalars))
    y = scalars.stop + (seed is not None)
    outputs = range(y, y + backward.output_count)
    statistics = range(outputs.stop, outputs.stop + len(definition.statistics))
    places = [scalars.stop if seed is Tensor else -1, *inputs, *outputs]
    places += [] if loose else statistics
    shape = statistics.stop if backward.notes_shape else -1
    picks = (
        tuple([place for i, place in enumerate(inputs) if backward.wanted >> i & 1]),
        tuple([place if backward.saves[i] else -1 for i, place in enumerate(places)]),
        (scalars.stop if seed is bytes else -1, shape, *scalars, *(statistics if loose else ())),
        tuple(outputs),
    )
    otherwise = functools.partial(_any_backward, backward)
    plain = _plain_backward(backward, seed is bytes, len(places))
    record = _core.Node(host.native, _apply, picks, otherwise, *plain).record
    if not loose or not statistics:
        return (lambda call: record((*call, call[y].shape))) if shape >= 0 else record
    record_tensors = recorder_for(backward, first, seed, loose=False)

    def record_loose(call: tuple[Any, ...]) -> tuple[Tensor, ...]:
        if has_saving_hooks():
            return record_tensors((*call[: outputs.stop], *_as_tensors(call[outputs.stop :])))
        return record((*call, call[y].shape) if shape >= 0 else call)

    return record_loose
