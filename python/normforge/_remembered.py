"""Caches of what is made from a kernel's definition.

They are emptied together, so that a program that makes new kernels for ever does not keep the old.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

_clears: list[Callable[[], None]] = []


def remembered(function: Callable[..., _Result]) -> Callable[..., _Result]:
    cached = functools.cache(function)
    _clears.append(cached.cache_clear)
    return cached


def forget_all() -> None:
    for clear in _clears:
        clear()
