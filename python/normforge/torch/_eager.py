"""Calls on plain tensors: straight to C, or through an autograd function for a gradient."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._call import View, check, view_of
from .._definition import Definition, definition_of
from .._engine import Argument, engine_of, plan_forward
from .._errors import UnavailableError
from . import _reference
from ._autograd import Recipe, gradients, launch_backward, recipe_of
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


class Runner:
    """Runs calls that match a recipe, with as little Python as may be. Get one from `prepare`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, engine = recipe, engine_of(host, recipe.definition)
        wanted, layout = recipe.wanted, recipe.layout
        self.forward = functools.partial(engine.forward.run, *layout, bool(wanted), None)
        self.backward = functools.partial(
            engine.backward.offer, *layout, wanted, recipe.slots, None
        )
        # From a None and the wanted gradients, to one for each argument of _Function.forward.
        places = [(wanted & (2 << i) - 1).bit_count() for i in range(len(recipe.dtypes))]
        self.place = itemgetter(0, 0, 0, *[p * (wanted >> i & 1) for i, p in enumerate(places)])

    def run(self, first: int, *arguments: Any) -> Sequence[Tensor]:
        """The inputs start at `first`, and the scalars follow them."""
        recipe = self.recipe
        definition, end = recipe.definition, first + len(recipe.dtypes)
        tensors, scalars = arguments[first:end], arguments[end:]
        seed = draw_seed(definition, scalars, tensors[0]) if definition.probabilities else None
        try:
            if recipe.wanted:
                return _apply_function(self, scalars, seed, *tensors)
            return self.forward(seed, *tensors, *scalars)
        except UnavailableError as error:
            reason = f"{definition.steps}: {error}"
        return _reference.fall_back(reason, definition, tensors, scalars, seed, recipe.layout)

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
            return self.backward(*saved, *grads, *scalars)
        except UnavailableError:
            return None


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, runner: Runner, scalars: Sequence[float], *tensors: Tensor | None
    ) -> tuple[Tensor, ...]:
        """`tensors` are the seed and the inputs."""
        results = runner.forward(*tensors, *scalars)
        ctx.runner = runner
        runner.recipe.keep(ctx, scalars, (None, *tensors, *results))
        return results[: runner.recipe.output_count]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        runner, saved = ctx.runner, ctx.saved_tensors  # which a checkpoint unpacks only once
        found = runner.attempt_backward(ctx.scalars, saved, grads)
        if found is None:
            launch = run_backward if needs_operator([*saved, *grads]) else launch_backward
            found = gradients(runner.recipe, ctx.scalars, saved, grads, launch)
        return runner.place((None, *found))


# Function.apply adds only what torch.func needs, and no call comes here while that is at work.
_apply_function: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Function).apply

_runner_of = functools.cache(Runner)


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
) -> _core.Plan | Callable[..., Any] | None:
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
    try:
        if not wanted and not random:
            arguments = {slot.name: Argument(first + i, views[i]) for i, slot in enumerate(slots)}
            with contextlib.suppress(UnavailableError):
                plan = plan_forward(host, definition, arguments, layout, False, threads)
                if isinstance(plan, _core.Plan):
                    return plan
        runner = prepare(definition, layout, views[: end - first], wanted)
    except (TypeError, ValueError):
        return None
    return functools.partial(runner.run, first)


@functools.cache
def _launcher_of(key: str) -> tuple[Callable[..., Any], Sequence[int]]:
    definition = definition_of(key)

    def plan(given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> Any:
        return plan_call(definition, given[:2], given, raw, threads, random=given[2])

    return _core.Launcher(host.native, plan).offer, definition.probabilities


def attempt(
    key: str,
    tensors: Sequence[Any],
    scalars: Sequence[float],
    channel_dim: int,
    channels_last: bool | None,
) -> tuple[Tensor, ...] | None:
    """A kernel's outputs, or None if the call is anything but plain and right."""
    launch, probabilities = _launcher_of(key)
    random = False
    for index in probabilities:
        random = random or scalars[index] != 0
    return launch(channel_dim, channels_last, random, *tensors, *scalars)  # type: ignore[no-any-return]
