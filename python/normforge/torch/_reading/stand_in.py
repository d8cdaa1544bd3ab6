"""A copy of a module to run its forward on, and surroundings in which that disturbs nothing."""

import contextlib
import copy
import functools
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from .._host import is_recorded

# Where accelerate keeps the forward that it has wrapped, and calls it from.
WRAPPED_FORWARD = "_old_forward"

_NOT_ITS_OWN = frozenset(vars(nn.Module())) | {
    *("forward", "_compiled_call_impl", "_normforge", "_hf_hook", WRAPPED_FORWARD)
}
_TAIL = ("drop", "act")
_ITSELF = object()  # in copied attributes, where one led back to the module

_Result = TypeVar("_Result")


class NotReplaceableError(Exception):
    """Its message is the reason that the report gives."""


class ForwardError(NotReplaceableError):
    """The module does not take this call."""


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """Those that its own class gave it, apart from parameters, buffers and submodules."""
    return {name: value for name, value in vars(module).items() if name not in _NOT_ITS_OWN}


def tensors_of(module: nn.Module) -> dict[str, Tensor | None]:
    return {**module._parameters, **module._buffers}


def has_tail(module: nn.Module) -> bool:
    """Whether it should end in `act(drop(y))`, as timm's norms with an activation do."""
    return module._modules.keys() == set(_TAIL)


class _InTail(NamedTuple):
    """What `drop` and `act` give in a stand-in. Forward can do nothing with it but pass it on."""

    name: str
    value: Any


@functools.cache
def _noting(kind: type[nn.Module]) -> type[nn.Module]:
    """A subclass whose instances note each attribute that is looked up on them."""

    def look_up(self: nn.Module, name: str) -> Any:
        # Module.__getattr__ reads __dict__ only to find the tables of parameters and the like.
        if name != "__dict__" or sys._getframe(1).f_globals is not vars(nn.modules.module):
            object.__getattribute__(self, "_normforge").add(name)
        return kind.__getattribute__(self, name)

    return type(kind.__name__, (kind,), {"__getattribute__": look_up})


def _new(kind: type, attributes: dict[str, Any], training: bool) -> nn.Module:
    module = object.__new__(_noting(kind))
    object.__setattr__(module, "_normforge", set())
    nn.Module.__init__(module)
    vars(module).update(copy.deepcopy(attributes, {id(_ITSELF): module}), training=training)
    return module


def _copied_attributes(module: nn.Module) -> dict[str, Any]:
    attributes = attributes_of(module)
    if held := [name for name, value in attributes.items() if isinstance(value, Tensor)]:
        raise NotReplaceableError(f"it keeps tensors that are not parameters ({', '.join(held)})")
    try:
        return copy.deepcopy(attributes, {id(module): _ITSELF})
    except Exception as error:
        raise NotReplaceableError(f"it cannot be copied for a check: {error}") from error


class StandIn:
    """Has the class and the attributes that a module had, but none of its tensors or hooks.

    A tail is left out. Any other submodule, such as an activation, is run as a part of forward.
    """

    def __init__(
        self, module: nn.Module, kind: type[nn.Module], forward: Callable[..., Any]
    ) -> None:
        self.kind, self.forward, self.attributes = kind, forward, _copied_attributes(module)
        self.parameters, self.buffers = tuple(module._parameters), tuple(module._buffers)
        self._has_tail = has_tail(module)
        self.parts: dict[str, tuple[type[nn.Module], dict[str, Any]]] = {}
        for name, child in () if self._has_tail else module._modules.items():
            if child is None or tensors_of(child) or child._modules:
                raise NotReplaceableError(f"it has submodules ({', '.join(module._modules)})")
            self.parts[name] = type(child), _copied_attributes(child)

    def run(
        self, training: bool, arguments: Sequence[Any], tensors: Sequence[Any], names: set[str]
    ) -> Tensor:
        """Adds to `names` the attributes that forward looks up, whether or not it finds them."""
        module = _new(self.kind, self.attributes, training)
        given = iter(tensors)
        tables: Any = module._parameters, module._buffers, module._modules
        tables[0].update(zip(self.parameters, given, strict=False))
        tables[1].update(zip(self.buffers, given, strict=False))
        # A part is not called as a module is, which would run the global hooks.
        tables[2].update({name: _new(*part, training).forward for name, part in self.parts.items()})
        tables[2].update({n: functools.partial(_InTail, n) for n in _TAIL if self._has_tail})

        def state() -> object:
            return repr(attributes_of(module)), [list(map(id, each.values())) for each in tables]

        before, looked_up = state(), vars(module)["_normforge"]
        looked_up.clear()
        try:
            y = self.forward(module, *arguments)
        finally:
            found = looked_up | (self.attributes.keys() if "__dict__" in looked_up else set())
            names |= {name for name in found - _NOT_ITS_OWN if not name.startswith("__")}
            names |= found & {"training"}
        if state() != before:
            raise NotReplaceableError("its forward changes its attributes")
        for name in reversed(_TAIL) if self._has_tail else ():
            if not isinstance(y, _InTail) or y.name != name:
                raise NotReplaceableError("it is not a norm followed by its drop and its act")
            y = y.value
        if not isinstance(y, Tensor) or y.shape != arguments[0].shape:
            raise ForwardError("it gives no single tensor of its input's shape")
        return y


def _is_of_another_thread(record: logging.LogRecord) -> bool:
    return not str(record.threadName).startswith(__name__)


def isolated(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls it on a new thread, which has none of the caller's modes, tracers or hooks.

    Any error becomes a reason, since one odd module must not leave a model half patched.
    """
    # Fake tensors log each operation that fails, as one does on an input that forward refuses.
    logging.getLogger("torch._subclasses.fake_tensor").addFilter(_is_of_another_thread)
    try:
        with (
            # All threads share the modes of torch.export.
            _disable_current_modes() if is_recorded() else contextlib.nullcontext(),
            warnings.catch_warnings(),
            ThreadPoolExecutor(1, __name__) as thread,
        ):
            warnings.simplefilter("ignore")
            return thread.submit(function, *arguments).result()
    except NotReplaceableError:
        raise
    except Exception as error:
        raise NotReplaceableError(f"it could not be read: {error!r}") from error
