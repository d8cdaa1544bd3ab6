"""Calls on plain tensors: straight to C, or through an autograd function for a gradient."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._call import View, check, view_of
from .._definition import Definition, definition_of, remembered
from .._errors import UnavailableError
from .._launchers import launchers_of
from .._parameters import Parameters
from .._planning import Argument, plan_forward
from . import _reference
from ._autograd import Recipe, gradients, launch_backward, recipe_of
from ._availability import seed_argument
from ._host import host, needs_operator
from ._operators import run_backward


def draw_seed(definition: Definition, scalars: Sequence[float], x: Tensor) -> Tensor | None:
    """From PyTorch's generator, as a tensor: so checkpointing and CUDA graphs replay it rightly."""
    random = False
    for index in definition.probabilities:
        if not 0 <= scalars[index] <= 1:
            name = definition.scalars[index].name
            raise ValueError(f"'{name}' must be from 0 to 1, not {scalars[index]}")
        random = random or scalars[index] > 0
    return torch.randint(2**63 - 1, (), device=x.device) if random else None


def _picker(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """An itemgetter that always gives a tuple."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Recorder:
    """Enters a call that has run in autograd's graph.

    It takes one tuple: from `first` on, the inputs, the scalars, the outputs and the statistics.
    The seed, if there is one, comes just before them.
    """

    def __init__(self, runner: "Runner", first: int, seeded: bool) -> None:
        recipe, definition = runner.recipe, runner.recipe.definition
        inputs = range(first, first + len(recipe.dtypes))
        start = inputs.stop + len(definition.scalars)
        results = range(start, start + recipe.output_count + len(definition.statistics))
        places = [first - 1 if seeded else -1, *inputs, *results]  # a None is put last
        self.runner, self.saved = runner, _picker(recipe.choose(places, -1))
        self.tracked = _picker([place for i, place in enumerate(inputs) if recipe.wanted >> i & 1])
        self.scalars = slice(inputs.stop, start)
        self.outputs = slice(start, start + recipe.output_count)

    def record(self, call: tuple[Any, ...]) -> tuple[Tensor, ...]:
        return _apply_function((self, call), *self.tracked(call))


class Runner:
    """Runs calls that match a recipe, with as little Python as may be. Get one from `prepare`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, engine = recipe, launchers_of(host, recipe.definition)
        wanted, layout = recipe.wanted, recipe.layout
        made = wanted & ~sum(1 << index for index in recipe.twins)
        self.forward = functools.partial(engine.forward.run, *layout, bool(wanted), None)
        self.backward = functools.partial(engine.backward.offer, *layout, made, recipe.slots, None)
        # From the gradients that are made to those that are wanted. Autograd copies a tensor that
        # it is given twice before it changes it, or makes it a leaf's own.
        sources = [recipe.twins.get(i, i) for i in range(len(recipe.dtypes)) if wanted >> i & 1]
        self.share = _picker([(made & (1 << source) - 1).bit_count() for source in sources])
        self._record = _recorder_of(self, 1, True).record

    def run(self, first: int, *arguments: Any) -> tuple[Tensor, ...]:
        """The inputs start at `first`, and the scalars follow them."""
        recipe = self.recipe
        definition, end = recipe.definition, first + len(recipe.dtypes)
        tensors, scalars = arguments[first:end], arguments[end:]
        seed = draw_seed(definition, scalars, tensors[0]) if definition.probabilities else None
        given = (seed, *arguments[first:])
        try:
            results = self.forward(*given)
        except UnavailableError as error:
            reason = f"{definition.steps}: {error}"
        else:
            return self._record(given + results) if recipe.wanted else results
        outputs = _reference.fall_back(reason, definition, tensors, scalars, seed, recipe.layout)
        return tuple(outputs)

    def attempt_backward(
        self, scalars: Sequence[float], saved: Sequence[Any], grads: Sequence[Any]
    ) -> Sequence[Tensor | None] | None:
        grad = grads[0]
        if grad is None or torch.is_grad_enabled() or not self.recipe.definition.differentiable:
            return None
        if self.recipe.dropped:  # any tensor of its shape and dtype will do for such an input
            saved = list(saved)
            for place, dtype in self.recipe.dropped:
                same = dtype is grad.dtype
                saved[place] = grad if same else grad.new_zeros((), dtype=dtype).expand_as(grad)
        try:
            made = self.backward(*saved, *grads, *scalars)
        except UnavailableError:
            return None
        return made and self.share(made)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, done: tuple[Recorder, tuple[Any, ...]], *_: Tensor) -> tuple[Tensor, ...]:
        """Its other arguments are the inputs that want a gradient."""
        recorder, call = done
        ctx.call = recorder.runner, call[recorder.scalars]
        ctx.save_for_backward(*recorder.saved((*call, None)))
        ctx.set_materialize_grads(False)
        return call[recorder.outputs]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (runner, scalars), saved = ctx.call, ctx.saved_tensors  # a checkpoint unpacks only once
        found = runner.attempt_backward(scalars, saved, grads)
        if found is None:
            launch = run_backward if needs_operator([*saved, *grads]) else launch_backward
            found = gradients(runner.recipe, scalars, saved, grads, launch)
        return None, *found


# Function.apply adds only what torch.func needs, and no call comes here while that is at work.
_apply_function: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Function).apply

_runner_of, _recorder_of = remembered(Runner), remembered(Recorder)


def prepare(
    definition: Definition,
    layout: tuple[int, bool | None],
    views: Sequence[View | None],
    wanted: int,
) -> Runner:
    """Checks the inputs. `wanted` is the mask of those that want a gradient."""
    channels_last = check(definition, views, *layout).frame.channels_last
    dtypes = tuple([view and getattr(torch, view.dtype) for view in views])
    return _runner_of(recipe_of(definition, layout[0], channels_last, dtypes, wanted))


def plan_call(
    definition: Definition,
    layout: tuple[int, bool | None],
    given: tuple[Any, ...],
    raw: Sequence[Any],
    threads: int,
    random: bool = False,
) -> "_core.Outcome":
    """For arguments that end with the inputs and the scalars.

    It gives None for a call that is wrong, or that no kernel covers: `dispatch` tells which.
    """
    slots = definition.inputs + definition.scalars
    first, end = len(given) - len(slots), len(given) - len(definition.scalars)
    views = [view_of(each) for each in raw[first:]]
    if any(given[i] is not None and raw[i] is None for i in range(first, end)):
        return None
    if not all(isinstance(scalar, float | int) for scalar in given[end:]):
        return None
    wanted = sum(1 << i for i, each in enumerate(raw[first:end]) if each and each[3])
    arguments = {slot.name: Argument(first + i, views[i]) for i, slot in enumerate(slots)}
    if random and views[0]:  # this plan only shows that there is a kernel, before a seed is drawn
        arguments["seed"] = seed_argument(views[0].device)
    try:
        plan = plan_forward(host, definition, arguments, layout, bool(wanted), threads)
        direct = plan if isinstance(plan, _core.Plan) and not random else None
        if direct and not wanted:
            return direct
        runner = prepare(definition, layout, views[: end - first], wanted)
    except (TypeError, ValueError, UnavailableError):
        return None
    if direct:
        return direct, _recorder_of(runner, first, False).record
    return functools.partial(runner.run, first)


@remembered
def _launcher_of(key: str) -> tuple[_core.Launcher, Sequence[int]]:
    definition = definition_of(key)

    def plan(given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> Any:
        return plan_call(definition, given[:2], given, raw, threads, random=given[2])

    return _core.Launcher(host.native, plan, ignores_casting=True), definition.probabilities


@remembered
def keywords_of(key: str) -> _core.Keywords:
    return Parameters(definition_of(key)).keywords(_launcher_of(key)[0])


def attempt(
    key: str,
    tensors: Sequence[Any],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
) -> tuple[Tensor, ...] | None:
    """A kernel's outputs, or None if the call is anything but plain and right."""
    launcher, probabilities = _launcher_of(key)
    random = False
    for index in probabilities:
        random = random or scalars[index] != 0
    return launcher.offer(channel_dim, channels_last, random, *tensors, *scalars)
