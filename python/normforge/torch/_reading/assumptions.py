"""What a reading of a norm took for granted about the module, and whether that is still so.

A stand-in notes each name that the norm's own code looks up. While those have the values that they
had, its code does what it did when it was read. Any other attribute may change freely.

An assumption is a path and the value at its end. A path starts in the module's `__dict__`, and
each step is a key of a dict or an attribute of anything else. `...` says that nothing is there.
`_core.assumptions_hold` tests them in an eager call.
"""

import inspect
from collections.abc import Iterable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from .stand_in import attributes_of, has_tail, tensors_of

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
    elif not any(name in state[table] for table in _TABLES):
        yield (name,), ...
        if not hasattr(type(module), name):
            yield from [((table, name), ...) for table in _TABLES]


def assumptions_of(
    module: nn.Module, names: Iterable[str], parts: Iterable[str]
) -> tuple[Assumption, ...]:
    """There are none about its mode, its tensors or its tail, which each call reads."""
    found = [each for name in sorted({*names} - {"training"}) for each in _about(module, name)]
    for name in parts:
        path, part = ("_modules", name), module.get_submodule(name)
        found += [(path, part), ((*path, "__class__"), type(part))]
        found += [((*path, key), _snapshot(value)) for key, value in attributes_of(part).items()]
    return tuple(found)


class _Identity:
    """Equal only for one object, which it keeps, so that no other can take over its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _by_value(value: Any, looks_inside: bool = False) -> object:
    if isinstance(value, tuple | list | set | dict):
        return type(value), *map(_by_value, value.items() if isinstance(value, dict) else value)
    if isinstance(value, str | float | int):
        return type(value), value
    return _Identity(value), looks_inside and _has_settings(value) and _by_value(vars(value))


def settings_of(module: nn.Module) -> object:
    """Equal for modules of one class that differ only in the values and dtypes of their tensors."""
    children = () if has_tail(module) else module._modules.items()
    return (
        *[(name, _by_value(value, True)) for name, value in attributes_of(module).items()],
        *[(name, t if t is None else t.shape) for name, t in tensors_of(module).items()],
        *[(name, type(child), child is None or settings_of(child)) for name, child in children],
        has_tail(module),
        len(module._parameters),
    )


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
