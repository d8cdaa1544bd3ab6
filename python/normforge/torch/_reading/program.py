"""One call of a kernel in place of a forward, with the views before it and the updates after it.

A program's sources are the call's arguments, and then the module's parameters and buffers.
"""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from ... import _core
from ..._call import Call, view_of
from ..._definition import definition_of
from ..._errors import UnavailableError
from .._eager import recorder_of, try_launch
from .._host import host

Steps = tuple[tuple[str, tuple[Any, ...]], ...]  # methods of a tensor, with their arguments


class Place(NamedTuple):
    """Among the sources, then the program's outputs, and then the results of its updates."""

    place: int


class Update(NamedTuple):
    target: Any  # an ATen operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Program(NamedTuple):
    key: str
    channel_dim: int
    channels_last: bool
    inputs: tuple[tuple[int, Steps], ...]  # for each slot, its source or -1
    scalars: tuple[float, ...]
    outputs: tuple[tuple[int, Steps], ...]  # by place among the kernel's, with the result first
    updates: tuple[Update, ...] = ()


def _after(tensor: Any, steps: Steps) -> Any:
    for name, arguments in steps:
        tensor = getattr(tensor, name)(*arguments)
    return tensor


def _update(updates: Sequence[Update], values: list[Any]) -> None:
    for target, args, kwargs in updates:
        filled = [values[each.place] if type(each) is Place else each for each in args]
        values.append(target(*filled, **kwargs))


def run(program: Program, launch: Callable[..., Any], sources: Sequence[Any]) -> Tensor | None:
    """`launch` is as `try_launch`, and so may give None. torch.compile can trace this."""
    key, channel_dim, channels_last, inputs, scalars, outputs, updates = program
    tensors = [None if place < 0 else _after(sources[place], steps) for place, steps in inputs]
    made = launch(key, tensors, scalars, channel_dim, channels_last)
    if made is None:
        return None
    results: list[Tensor] = [_after(made[place], steps) for place, steps in outputs]
    if updates:
        _update(updates, [*sources, *results])
    return results[0]


# ---- For a launcher, whose arguments hold the sources from `first` on, and end with None


def _run_given(program: Program, sources: slice, *given: Any) -> tuple[Tensor] | None:
    y = run(program, try_launch, given[sources])
    return None if y is None else (y,)


def _finisher(program: Program, call: Call, wanted: int, places: list[int], sources: slice) -> Any:
    """What follows the kernel, as a function of the launcher's arguments and then its results."""
    count = len(call.definition.outputs)
    count += len(call.definition.statistics) if wanted else 0
    pick, finish = itemgetter(*places, *range(-count, 0)), itemgetter(slice(-count, None))
    if wanted:
        record = recorder_of(call, wanted, 0, loose=call.has_few_statistics())
        finish = lambda done: record(pick(done))  # type: ignore[assignment]  # noqa: E731
    if not program.updates:
        return finish if wanted else None

    def finish_and_update(done: tuple[Any, ...]) -> Any:
        made = finish(done)
        results = [_after(made[place], steps) for place, steps in program.outputs]
        _update(program.updates, [*done[sources], *results])
        return made

    return finish_and_update


def plan(
    program: Program, sources: slice, given: tuple[Any, ...], raw: Sequence[Any], threads: int
) -> "_core.Outcome":
    """With no view to take, and the scalars among the arguments, C does all that it can."""
    definition, numbers = definition_of(program.key), given[sources.stop : -1]
    has_views = any(steps for _, steps in (*program.inputs, program.outputs[0]))
    if has_views or not set(program.scalars) <= set(numbers):
        return functools.partial(_run_given, program, sources)
    places = [
        sources.start + place if place >= 0 else len(given) - 1 for place, _ in program.inputs
    ]
    wanted = sum(1 << i for i, place in enumerate(places) if raw[place] and raw[place][3])
    if wanted & definition.without_gradient:
        return None
    places += [sources.stop + numbers.index(scalar) for scalar in program.scalars]
    slots = definition.inputs + definition.scalars
    named = {slot.name: place for slot, place in zip(slots, places, strict=True)}
    views = {name: view_of(raw[place]) for name, place in named.items()}
    try:
        call = Call(definition, views, program.channel_dim, program.channels_last)
        launch = call.plan(
            host, call.outputs(bool(wanted)), named, threads, loose=call.has_few_statistics()
        )
    except (TypeError, ValueError, UnavailableError):
        return None
    finish = _finisher(program, call, wanted, places, sources)
    if finish is None:
        return launch
    if isinstance(launch, _core.Plan):
        return launch, finish
    return lambda *arguments: finish(arguments + launch(*arguments))
