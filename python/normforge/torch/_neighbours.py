"""Establishes that a norm and its neighbours may run as one kernel."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module


def is_watched(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


class _Term:
    """A value in a symbolic run. It can be added and passed on, and any other use raises."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __add__(self, other: "_Term") -> "_Term":
        return _Term("+", self.parts, other.parts)

    def __bool__(self) -> bool:
        raise TypeError


@functools.cache
def residual_chain(forward: Callable[..., Any]) -> tuple[str, str, str] | None:
    """The names (a, b, c), if forward(self, x, r) is just self.c(self.b(self.a(x)) + r)."""
    if not isinstance(forward, FunctionType) or forward.__closure__:
        return None
    code, calls = forward.__code__, []
    if code.co_varnames[1 : code.co_argcount] != ("hidden_states", "input_tensor"):
        return None
    # With three names, all of them called on self, it can consult no global and no attribute.
    if len(code.co_names) != 3 or len(inspect.signature(forward).parameters) != 3:
        return None

    def call(name: str, value: _Term) -> _Term:
        calls.append(name)
        return _Term(name, value.parts)

    block = SimpleNamespace(**{name: functools.partial(call, name) for name in code.co_names})
    try:
        result = forward(block, _Term("x"), _Term("r")).parts
        first, second, third = calls
    except Exception:  # noqa: BLE001 (it did something else)
        return None
    branch = (second, (first, ("x",)))
    sums = [(third, ("+", branch, ("r",))), (third, ("+", ("r",), branch))]
    return (first, second, third) if result in sums and len(set(calls)) == 3 else None


def _assigned_call(statement: ast.stmt | None) -> tuple[str, str, str] | None:
    """The parts of `target = self.name(argument)`."""
    match statement:
        case ast.Assign(
            targets=[ast.Name(target)],
            value=ast.Call(ast.Attribute(ast.Name("self"), name), [argument], []),
        ):
            return target, name, ast.unparse(argument)
    return None


def _activated(
    body: Sequence[ast.stmt], after: ast.stmt | None, scale_shift: bool
) -> Iterator[str]:
    """A name for each use of a submodule whose result only `self.nonlinearity` can see."""
    for statement, following in zip(body, [*body[1:], after], strict=False):
        if isinstance(statement, ast.If):
            if ast.unparse(statement.test) == "self.time_embedding_norm == 'scale_shift'":
                (statement.orelse if scale_shift else statement.body).clear()  # it never runs
            yield from _activated(statement.body, following, scale_shift)
            yield from _activated(statement.orelse, following, scale_shift)
        elif call := _assigned_call(statement):
            target, name, _ = call
            if _assigned_call(following) == (target, "nonlinearity", target):
                yield name


@functools.cache
def activated_submodules(forward: Callable[..., Any], scale_shift: bool) -> frozenset[str]:
    """Those whose every result goes straight to `self.nonlinearity`, and nowhere else.

    There are none unless forward does nothing with self but read its attributes, as it will run on
    an object that is not the module.
    """
    if not isinstance(forward, FunctionType) or forward.__closure__:
        return frozenset()
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(forward.__code__))).body
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    if not isinstance(function, ast.FunctionDef) or forward.__code__.co_varnames[:1] != ("self",):
        return frozenset()
    activated = list(_activated(function.body, None, scale_shift))
    selves, reads = 0, []
    for node in ast.walk(function):
        match node:
            case ast.Name("self"):
                selves += 1
            case ast.Attribute(ast.Name("self"), name, ast.Load()):
                reads.append(name)
    if selves != len(reads) or not set(reads) <= set(forward.__code__.co_names):
        return frozenset()
    return frozenset(name for name in activated if activated.count(name) == reads.count(name))
