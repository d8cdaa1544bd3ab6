"""What the trials of a norm took for granted about the module, and whether that is still so.

The trials note each name that the norm's own code looks up. While those have the values that they
had, its code does what it did in the trials. Any other attribute may change freely.
"""

import inspect
from collections.abc import Iterable
from enum import Enum
from operator import attrgetter
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

_MISSING = object()
_PLAIN = (int, float, str, tuple, list, dict, torch.dtype, type(None))  # as an attribute of a class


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
    return not is_code and bool(getattr(value, "__dict__", None))


class Assumptions:
    """A pickled model holds these."""

    def __init__(self, module: nn.Module, names: Iterable[str]) -> None:
        self.empty: list[str] = []  # parameters that are None
        self.absent: list[str] = []  # names that the instance lacks, which includes methods
        self.values: dict[str, Any] = {}  # by a path of attributes
        for name in names:
            is_setting = isinstance(inspect.getattr_static(type(module), name, _MISSING), _PLAIN)
            if name in module._parameters:
                self.empty.append(name)
            elif name in vars(module) or name in module._buffers or is_setting:
                value = getattr(module, name)
                self.values[name] = _snapshot(value)
                if _has_settings(value):
                    self.values[f"{name}.__dict__"] = _snapshot(vars(value))
            else:
                self.absent.append(name)
        # Reading and comparing all the values are one step each, in C.
        values = tuple(self.values.values())
        self._read = attrgetter(*self.values) if values else None
        self._expected = values[0] if len(values) == 1 else values

    def _hold_when_traced(self, module: nn.Module) -> bool:
        """Dynamo guards the compiled graph on each attribute that this looks up."""
        for name in self.absent:
            getattr(module, name, None)  # it puts no guard on a search of __dict__
        for path, expected in self.values.items():
            found: Any = module
            for name in path.split("."):
                if not hasattr(found, name):
                    return False
                found = getattr(found, name)
            if isinstance(found, Tensor) or not (found is expected or found == expected):
                return False
        return True

    def hold(self, module: nn.Module) -> bool:
        for name in self.empty:
            if module._parameters.get(name, False) is not None:
                return False
        for name in self.absent:
            if name in module.__dict__ or name in module._parameters:
                return False
            if name in module._buffers or name in module._modules:
                return False
        if is_dynamo_compiling():
            return self._hold_when_traced(module)
        try:
            return self._read is None or (self._read(module) == self._expected) is True
        except (AttributeError, RuntimeError, ValueError):  # it is gone, or has become an array
            return False
