"""A kernel's launchers for one array library. Each plan is made once, and then run from C."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from . import _core
from ._call import Call, Host, Launch, views_of
from ._definition import Definition, remembered
from ._errors import UnavailableError


def _refuse(message: str, *_: object) -> NoReturn:
    raise UnavailableError(message)


class Launchers:
    """A kernel's launchers. Each takes the channel dimension, the layout, and then:

    forward: whether to make statistics, offset, seed, the inputs and the scalars. It gives the
    outputs and then any statistics. A layout of None is read from x.

    into: as forward, and then a destination or None for each output.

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
        outputs = [slot.name for slot in definition.outputs]
        self.forward = self._launcher(inputs + scalars, False)
        self.into = self._launcher(inputs + scalars + outputs, False, len(outputs))
        self.backward = self._launcher(inputs + results + scalars, True)

    def _launcher(self, names: list[str], backward: bool, destinations: int = 0) -> _core.Launcher:
        planner = functools.partial(self._plan, names, backward)
        return _core.Launcher(self.host.native, planner, destinations=destinations)

    def _plan(
        self,
        names: list[str],
        backward: bool,
        given: tuple[Any, ...],
        raw: Sequence[Any],
        threads: int,
    ) -> Launch:
        views = views_of(names, raw)
        try:
            call = Call(self.definition, views, given[0], given[1], backward)
            results = call.gradients(given[2]) if backward else call.outputs(given[2])
            kept = given[3] if backward else -1
            return call.plan(
                self.host, results, call.places(len(given) - len(views)), threads, kept
            )
        except UnavailableError as error:
            # Remembered, since a compile may be slow to fail.
            return functools.partial(_refuse, str(error))


launchers_of = remembered(Launchers)
