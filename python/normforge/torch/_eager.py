"""Calls on plain tensors: straight to C, or through an autograd function for a gradient."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from .. import _core
from .._call import Call, Launch, as_function, plain_views, seed_view
from .._definition import Definition, definition_of, remembered
from .._errors import UnavailableError
from .._launchers import launchers_of
from .._parameters import Parameters
from ._autograd import backward_of
from ._host import DTYPES, all_resolved, host, input_views, note_written, wanting_gradients
from ._node import Record, recorder_for
from ._reference import fall_back
from ._seeds import draw_eager_seed, draw_seed, usually_on_host
from ._writing import update_states

_recorder_of = remembered(recorder_for)


def recorder_of(
    call: Call, wanted: int, first: int, seed: type | None = None, loose: bool = False
) -> Record:
    dtypes = tuple([None if dtype is None else DTYPES[dtype] for dtype in call.dtypes])
    layout = call.frame.channel_dim, call.frame.channels_last
    return _recorder_of(backward_of(call.definition, *layout, dtypes, wanted), first, seed, loose)


def _with_seed(
    call: Call, launch: Launch, wanted: int, first: int
) -> Callable[..., tuple[Tensor, ...]]:
    """Runs a call that drops something.

    `launch` takes the usual kind of seed, bytes or a tensor. The other is planned if it comes.
    """
    definition, frame, is_saved = call.definition, call.frame, bool(wanted)
    usual, expects_bytes = as_function(host, launch), call.views["seed"] is None
    launcher, end = launchers_of(host, definition).forward, first + len(definition.inputs)
    other = functools.partial(launcher.run, frame.channel_dim, frame.channels_last, is_saved, None)
    records = {
        kind is bytes: recorder_of(call, wanted, first, kind) for kind in (bytes, Tensor) if wanted
    }

    def draw_and_run(*arguments: Any) -> tuple[Tensor, ...]:
        seed = draw_eager_seed(definition, arguments[end:], arguments[first], is_saved)
        is_bytes = type(seed) is bytes
        results = (
            usual(*arguments, seed)
            if is_bytes == expects_bytes
            else other(seed, *arguments[first:])
        )
        return records[is_bytes]((*arguments, seed, *results)) if wanted else results

    return draw_and_run


def _note_destinations(count: int, call: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """`call` ends with so many destinations, and then as many results."""
    for destination in call[-2 * count : -count]:
        if destination is not None:
            increment_version(destination)
    return call[-count:]


def _into_with_seed(call: Call, first: int) -> Callable[..., tuple[Tensor, ...]]:
    """Runs a call that has destinations, and drops something."""
    definition, frame = call.definition, call.frame
    launcher, end = launchers_of(host, definition).into, first + len(definition.inputs)

    def draw_and_run(*arguments: Any) -> tuple[Tensor, ...]:
        seed = draw_eager_seed(definition, arguments[end:], arguments[first], False)
        return launcher.run(
            frame.channel_dim, frame.channels_last, False, None, seed, *arguments[first:]
        )

    return draw_and_run


def plan_call(
    definition: Definition,
    layout: tuple[int, bool | None],
    given: tuple[Any, ...],
    raw: Sequence[Any],
    threads: int,
    random: bool = False,
    into: bool = False,
) -> "_core.Outcome":
    """A launcher's planner, for arguments that end as `plain_views` has them.

    It gives None for a call that is wrong, or that no kernel covers: `dispatch` tells which.
    """
    views = plain_views(definition, given, raw, into)
    if views is None:
        return None
    first = len(given) - len(views)
    wanted = sum([1 << i for i, each in enumerate(raw[first:]) if each and each[3]])
    if wanted & (-1 if into else definition.without_gradient):
        return None
    if random and views["x"]:
        device = views["x"].device
        views["seed"] = None if usually_on_host(device) else seed_view(device)
    finish: Callable[[tuple[Any, ...]], tuple[Tensor, ...]]
    try:
        call = Call(definition, views, *layout)
        loose = not random and call.has_few_statistics()
        launch = call.plan(
            host, call.outputs(bool(wanted)), call.places(first), threads, loose=loose
        )
        if into:
            launch = _into_with_seed(call, first) if random else launch
            finish = functools.partial(_note_destinations, len(definition.outputs))
        elif random:
            return _with_seed(call, launch, wanted, first)
        elif wanted:
            finish = recorder_of(call, wanted, first, loose=loose)
        else:
            return launch
    except (TypeError, ValueError, UnavailableError):
        return None
    if isinstance(launch, _core.Plan):
        return launch, finish
    return lambda *arguments: finish(arguments + launch(*arguments))


@remembered
def _launcher_of(key: str, into: bool) -> tuple[_core.Launcher, Sequence[int]]:
    definition = definition_of(key)

    def plan(given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> Any:
        return plan_call(definition, given[:2], given, raw, threads, given[2], into)

    count = into * len(definition.outputs)
    launcher = _core.Launcher(host.native, plan, ignores_casting=True, destinations=count)
    return launcher, definition.probabilities


@remembered
def keywords_of(key: str) -> _core.Keywords:
    return Parameters(definition_of(key)).keywords(lambda *which: _launcher_of(*which)[0])


def try_launch(
    key: str,
    tensors: Sequence[Any],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
    destinations: Sequence[Any] = (),
) -> tuple[Tensor, ...] | None:
    """A kernel's outputs, or None if the call is anything but plain and right."""
    launcher, probabilities = _launcher_of(key, bool(destinations))
    random = False
    for index in probabilities:
        random = random or scalars[index] != 0
    return launcher.offer(channel_dim, channels_last, random, *tensors, *scalars, *destinations)


def launch_or_fall_back(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[float],
    layout: tuple[int, bool | None],
) -> Sequence[Tensor]:
    """For tensors of plain types that `try_launch` turned down.

    Then the call is wrong, which this raises; or a tensor is lazy; or there is no kernel.
    """
    call = Call(definition, input_views(definition, tensors), *layout)
    wanted = wanting_gradients(tensors) if torch.is_grad_enabled() else 0
    record = recorder_of(call, wanted, 0, Tensor) if wanted else None
    used, layout = all_resolved(tensors), (layout[0], call.frame.channels_last)
    assert used[0] is not None
    seed = draw_seed(definition, scalars, used[0])
    launcher = launchers_of(host, definition).forward
    try:
        results = launcher.run(*layout, bool(wanted), None, seed, *used, *scalars)
    except UnavailableError as error:
        reason = f"{definition.steps}: {error}"
    else:
        for index in definition.states:
            state, copy = tensors[index], used[index]
            if state is not None and copy is not None and copy is not state:
                note_written(state, copy)
        return record((*used, *scalars, seed, *results)) if record else results
    found = fall_back(reason, definition, used, scalars, seed, layout)
    return update_states(tensors, definition.states, found)
