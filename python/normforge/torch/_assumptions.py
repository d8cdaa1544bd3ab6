"""What the trials of a norm took for granted about the module, and whether that is still so.

The trials note each name that the norm's own code looks up. While those have the values that they
had, its code does what it did in the trials. Any other attribute may change freely.

An assumption is a path and the value at its end. A path starts in the module's `__dict__`, and
each step is a key of a dict or an attribute of anything else. `...` says that nothing is there.
`_core.assumptions_hold` tests them in an eager call. A pickled model holds them.
"""

import inspect
from collections.abc import Iterable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any

from torch import Tensor, nn

Assumption = tuple[tuple[str, ...], Any]

_TABLES = ("_parameters", "_buffers", "_modules")


def _snapshot(value: Any) -> Any:
    """Equal to the value until a container in it is changed in place."""
    if type(value) in (list, tuple, set):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    return value


def _has_settings(value: Any) -> bool:
    """Whether it is an object like a configuration, whose own attributes may be changed."""
    is_code = inspect.isroutine(value) or isinstance(value, type | ModuleType | Enum)
    return not is_code and not isinstance(value, dict) and bool(getattr(value, "__dict__", None))


def _about(module: nn.Module, name: str) -> Iterator[Assumption]:
    """Follows the order in which a module looks for an attribute."""
    state = vars(module)
    if name in state:
        yield (name,), _snapshot(state[name])
        if _has_settings(state[name]):
            yield (name, "__dict__"), _snapshot(vars(state[name]))
    elif tables := [table for table in _TABLES if name in state[table]]:
        yield (tables[0], name), state[tables[0]][name]
    else:
        yield (name,), ...
        if not hasattr(type(module), name):
            yield from [((table, name), ...) for table in _TABLES]


def assumptions_of(module: nn.Module, names: Iterable[str]) -> tuple[Assumption, ...]:
    return tuple(each for name in names for each in _about(module, name))


def _is_same(found: Any, expected: Any) -> bool:
    if expected is ... or expected is None or isinstance(found, Tensor):
        return found is expected
    return found is expected or found == expected


def hold_when_compiled(module: nn.Module, assumptions: Iterable[Assumption]) -> bool:
    """For Dynamo, which guards the compiled graph on each attribute that this looks up."""
    for path, expected in assumptions:
        found: Any = getattr(module, path[0], ...)
        if path[0] in _TABLES:
            holds = _is_same(found.get(path[1], ...), expected)
        elif len(path) > 1:
            holds = all([_is_same(getattr(found, key, ...), expected[key]) for key in expected])
        else:  # what the instance lacks may be found on its class
            holds = _is_same(found if path[0] in module.__dict__ else ..., expected)
        if not holds:
            return False
    return True
