"""Calls on plain tensors: straight to C, or through an autograd function for a gradient."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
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
from ._autograd import Backward, backward_of
from ._host import (
    DTYPES,
    all_resolved,
    host,
    input_views,
    needs_operator,
    note_written,
    wanting_gradients,
)
from ._operators import backward_by_operator
from ._reference import fall_back
from ._seeds import draw_eager_seed, draw_seed, seed_as_tensor, usually_on_host
from ._writing import update_states


def _picker(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """An itemgetter that always gives a tuple."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


# ---- Autograd


class Recorder:
    """Enters a call that has run in autograd's graph, and later runs its backward.

    It takes one tuple: from `first` on, the inputs, the scalars, the seed, the outputs and the
    statistics. `seed` is the type of the seed, or None if the tuple has no place for one.
    """

    def __init__(self, backward: Backward, first: int, seed: type | None) -> None:
        self.backward, definition, wanted = backward, backward.definition, backward.wanted
        inputs = range(first, first + len(definition.inputs))
        end, seeded = inputs.stop + len(definition.scalars), seed is not None
        self.has_host_seed = seed is bytes  # which is kept as the last of the scalars
        self.scalars = slice(inputs.stop, end + self.has_host_seed)
        self.outputs = slice(end + seeded, end + seeded + backward.output_count)
        results = range(self.outputs.start, self.outputs.stop + len(definition.statistics))
        places = zip(
            [end if seed is Tensor else -1, *inputs, *results], backward.saves, strict=True
        )
        self.saved = _picker([place if saves else -1 for place, saves in places])  # a None is last
        self.tracked = _picker([place for i, place in enumerate(inputs) if wanted >> i & 1])
        self._launcher = launchers_of(host, definition).backward
        self._offer = functools.partial(
            self._launcher.offer, *backward.layout, backward.made, backward.kept, None
        )
        self._share = _picker(backward.sources)

    def record(self, call: tuple[Any, ...]) -> tuple[Tensor, ...]:
        return _apply_function((self, call), *self.tracked(call))

    def try_backward(
        self, scalars: Sequence[float], saved: Sequence[Any], grads: Sequence[Any]
    ) -> Sequence[Tensor | None] | None:
        """The wanted gradients, or None if the call is anything but plain."""
        grad, backward = grads[0], self.backward
        if grad is None or torch.is_grad_enabled() or not backward.definition.differentiable:
            return None
        if backward.dropped:  # any tensor of its shape and dtype will do for such an input
            saved = list(saved)
            for place, dtype in backward.dropped:
                same = dtype is grad.dtype
                saved[place] = grad if same else grad.new_zeros((), dtype=dtype).expand_as(grad)
        try:
            made = self._offer(*saved, *grads, *scalars)
        except UnavailableError:
            return None
        return made and self._share(made)

    def launch_backward(
        self, backward: Backward, scalars: Sequence[float], tensors: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        masks = backward.wanted, backward.kept
        return self._launcher.run(*backward.layout, *masks, None, *all_resolved(tensors), *scalars)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, done: tuple[Recorder, tuple[Any, ...]], *_: Tensor) -> tuple[Tensor, ...]:
        """Its other arguments are the inputs that want a gradient."""
        recorder, call = done
        shape = call[recorder.outputs.start].shape if recorder.backward.notes_shape else None
        ctx.call = recorder, call[recorder.scalars], shape
        ctx.save_for_backward(*recorder.saved((*call, None)))
        ctx.set_materialize_grads(False)
        return call[recorder.outputs]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        recorder, scalars, shape = ctx.call
        saved = ctx.saved_tensors  # a checkpoint unpacks only once
        if recorder.has_host_seed:
            scalars, saved = scalars[:-1], (scalars[-1], *saved[1:])
        found = recorder.try_backward(scalars, saved, grads)
        if found is None:
            if recorder.has_host_seed:
                devices = [grad.device for grad in grads if grad is not None]
                saved = (seed_as_tensor(saved[0], devices[0]) if devices else None, *saved[1:])
            is_seen = needs_operator([*saved, *grads])
            launch = backward_by_operator if is_seen else recorder.launch_backward
            found = recorder.backward.gradients(scalars, saved, grads, launch, shape)
        return None, *found


# Function.apply adds only what torch.func needs, and no call comes here while that is at work.
_apply_function: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Function).apply

_recorder_of = remembered(Recorder)


def _recorder_for(call: Call, wanted: int, first: int, seed: type | None) -> Recorder:
    dtypes = tuple([None if dtype is None else DTYPES[dtype] for dtype in call.dtypes])
    layout = call.frame.channel_dim, call.frame.channels_last
    return _recorder_of(backward_of(call.definition, *layout, dtypes, wanted), first, seed)


# ---- Forward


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
        kind is bytes: _recorder_for(call, wanted, first, kind).record
        for kind in (bytes, Tensor)
        if wanted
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
        launch = call.plan(host, call.outputs(bool(wanted)), call.places(first), threads)
        if into:
            launch = _into_with_seed(call, first) if random else launch
            finish = functools.partial(_note_destinations, len(definition.outputs))
        elif random:
            return _with_seed(call, launch, wanted, first)
        elif wanted:
            finish = _recorder_for(call, wanted, first, None).record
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
    recorder = _recorder_for(call, wanted, 0, Tensor) if wanted else None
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
        return recorder.record((*used, *scalars, seed, *results)) if recorder else results
    found = fall_back(reason, definition, used, scalars, seed, layout)
    return update_states(tensors, definition.states, found)
