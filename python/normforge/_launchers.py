"""A kernel's launchers for one array library. Each plan is made once, and then run from C."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _core
from ._call import check, view_of
from ._definition import Definition, Variant, remembered
from ._errors import UnavailableError
from ._planning import Argument, Copies, Host, Planning, plan_forward


def _refuse(message: str, *_: object) -> None:
    raise UnavailableError(message)


class Launchers:
    """A kernel's launchers. Each takes the channel dimension, the layout, and then:

    forward: whether to make statistics, offset, seed, the inputs and the scalars. It gives the
    outputs and then any statistics. A layout of None is read from x.

    backward: the inputs whose gradients are wanted and the slots that were kept, as masks; offset,
    seed, the inputs, the outputs, the statistics, the outputs' gradients and the scalars. An input
    that was not kept is any tensor of its shape and dtype, and an output is None. It gives the
    wanted gradients.

    Offset and seed are 8 bytes each, a tensor that holds them, or None for 0.
    """

    def __init__(self, host: Host, definition: Definition) -> None:
        self.host, self.definition = host, definition
        inputs = ["offset", "seed", *(slot.name for slot in definition.inputs)]
        results = [slot.name for slot in definition.outputs + definition.statistics]
        results += [f"grad_{slot.name}" for slot in definition.outputs]
        scalars = [slot.name for slot in definition.scalars]
        self._names = {False: inputs + scalars, True: inputs + results + scalars}
        self.forward = _core.Launcher(host.native, functools.partial(self._plan, False))
        self.backward = _core.Launcher(host.native, functools.partial(self._plan, True))

    def _plan(
        self, backward: bool, given: tuple[Any, ...], raw: Sequence[Any], threads: int
    ) -> _core.Plan | Callable[..., Any]:
        kernel, names = self.definition, self._names[backward]
        first = len(given) - len(names)
        arguments = {name: Argument(i, view_of(raw[i])) for i, name in enumerate(names, first)}
        try:
            if backward:
                outcome = self._plan_backward(arguments, given[:2], given[2], given[3], threads)
            else:
                outcome = plan_forward(self.host, kernel, arguments, given[:2], given[2], threads)
        except UnavailableError as error:
            # Remembered, since a compile may be slow to fail.
            return functools.partial(_refuse, str(error))
        if isinstance(outcome, Copies):
            return functools.partial(
                self._run_on_copies, self.backward if backward else self.forward, outcome
            )
        return outcome

    def _plan_backward(
        self,
        arguments: Mapping[str, Argument],
        layout: tuple[int, bool],
        wanted: int,
        kept: int,
        threads: int,
    ) -> _core.Plan | Copies:
        inputs = self.definition.inputs
        views = {name: each.view for name, each in arguments.items()}
        call = check(self.definition, [views[slot.name] for slot in inputs], *layout, backward=True)
        results = {
            f"grad_{slot.name}": call.result(f"grad_{slot.name}", view.shape)
            for index, slot in enumerate(inputs)
            if wanted >> index & 1 and (view := views[slot.name])
        }
        planning = Planning(self.host, call, arguments, results)
        outcome = planning.finish(True, threads)
        dropped = planning.reads & ~kept & sum([1 << slot.number for slot in inputs])
        if dropped and self._misses(call.variant, views, list(results), planning.reads, dropped):
            raise UnavailableError("the gradient kernel at hand reads a tensor that was not kept")
        return outcome

    def _misses(
        self,
        kernel: Variant,
        given: Mapping[str, object],
        wanted: Sequence[str],
        reads: int,
        dropped: int,
    ) -> bool:
        """Whether a wanted gradient would come from an input that is read but was not kept.

        A general kernel also reads what only unwanted gradients need, where any values will do.
        """
        needs, _ = kernel.describe_backward([*filter(given.get, given), *wanted])
        outputs = sum(1 << slot.number for slot in self.definition.outputs)
        return bool(needs & outputs & ~reads or needs & dropped)

    def _run_on_copies(
        self, launcher: _core.Launcher, copies: Copies, *given: Any
    ) -> tuple[Any, ...]:
        arguments = list(given)
        for position, view in copies.views.items():
            arguments[position] = self.host.copy(given[position], view)
        return launcher.run(*arguments)


launchers_of = remembered(Launchers)
