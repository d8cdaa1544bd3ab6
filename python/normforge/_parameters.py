"""A kernel's parameters, and the way from a call's keyword arguments to their order."""

import operator
import sys
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from . import _core
from ._definition import Definition

_FAMILIAR = {"weight": "gamma", "bias": "beta", "epsilon": "eps"}  # as the frameworks say


def number(name: str, value: Any) -> float:
    if isinstance(value, (float, int)):
        return float(value)
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        raise TypeError(f"'{name}' must be a number, not {type(value).__name__}")
    if getattr(value, "ndim", 0) or getattr(value, "requires_grad", False):
        raise TypeError(f"'{name}' must be a number, which has no dimensions and no gradient")
    return float(value)


def integer(name: str, value: Any) -> int:
    if not isinstance(value, int) and not hasattr(value, "__index__"):
        raise TypeError(f"'{name}' must be an int, not {type(value).__name__}")
    return operator.index(value)


class Parameters:
    """Puts keyword arguments in the order of a kernel's slots. torch.compile can trace it."""

    def __init__(self, definition: Definition) -> None:
        self.tensors = tuple(slot.name for slot in definition.inputs[1:])
        # A plan may lack these, but a call that forgot one would lose a whole step.
        self.expected = tuple(s.name for s in definition.inputs if s.optional and not s.of_norm)
        self.scalars = tuple((slot.name, slot.value) for slot in definition.scalars)
        self.probabilities = tuple(definition.probabilities)
        self.channel_dim = definition.channel_dim
        self.outputs = tuple(slot.name for slot in definition.outputs)
        self.keys = definition.evaluation, definition.key  # by whether the call is training
        self.states = (), definition.states  # the same
        self.names = frozenset(self.tensors).union(name for name, _ in self.scalars)
        self.takes_out = "out" not in self.names  # as an option; a spec's own `out` comes first
        for name in self.names & {"channel_dim", "training"}:
            raise ValueError(f"'{name}' is an option of every call; give the argument another name")

    def sort(self, given: Mapping[str, Any], training: bool) -> tuple[list[Any], list[float]]:
        for name in given:
            if name not in self.names and name != "out":
                raise TypeError(self._no_such(name))
        for name in self.expected:
            if name not in given:
                raise TypeError(f"the tensor '{name}' is missing; to do without, pass {name}=None")
        scalars = [
            number(name, given[name]) if name in given else default
            for name, default in self.scalars
        ]
        if not training:
            for index in self.probabilities:
                scalars[index] = 0.0
        return [given.get(name) for name in self.tensors], scalars

    def destinations(self, given: Mapping[str, Any]) -> list[Any] | None:
        """From `out`: a tensor or None for each output. None if the call has no such option."""
        out = given.get("out") if self.takes_out else None
        if out is None:
            return None
        named = out if isinstance(out, Mapping) else {"y": out}
        for name in named:
            if name not in self.outputs:
                raise TypeError(
                    f"'out' names {name!r}, but the kernel gives {', '.join(self.outputs)}"
                )
        return [named.get(name) for name in self.outputs]

    def keywords(self, launcher_of: Callable[[str, bool], _core.Launcher]) -> _core.Keywords:
        """What `sort` and `destinations` do, in C, for arguments that need no converting.

        `launcher_of` takes a kernel's key, and whether the arguments end with destinations.
        """
        before = (self.channel_dim, None, False, None)
        named: dict[str, object] = dict.fromkeys(self.tensors)
        named |= dict.fromkeys(self.expected, ...) | dict(self.scalars)
        places = {sys.intern(name): place for place, name in enumerate(named, len(before))}
        return _core.Keywords(
            tuple(tuple(launcher_of(key, into) for key in self.keys) for into in (False, True)),
            {"channel_dim": 0, "training": -1, "out": -2} | places,
            (*before, *named.values()),
            tuple(places[self.scalars[index][0]] for index in self.probabilities),
            self.outputs,
        )

    def channels_in(self, given: int | None) -> int:
        return self.channel_dim if given is None else integer("channel_dim", given)

    def _no_such(self, name: str) -> str:
        if name in ("seed", "offset"):
            return f"a kernel for PyTorch takes no '{name}'; its masks follow torch.manual_seed"
        names = [*self.tensors, *(scalar for scalar, _ in self.scalars)]
        close = get_close_matches(_FAMILIAR.get(name, name), names, 1)
        return (
            f"the kernel has no argument '{name}'; "
            + (f"did you mean '{close[0]}'? It" if close else "it")
            + f" takes {', '.join(['x', *names])}"
        )
