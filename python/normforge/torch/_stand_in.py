"""A copy of a module to experiment on, and surroundings in which that disturbs nothing."""

import contextlib
import copy
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module())) | {"forward", "_compiled_call_impl", "_normforge"}


class NotReplaceableError(Exception):
    """Its message is the reason that the report gives."""


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """Those that its own class gave it, apart from parameters, buffers and submodules."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_ATTRIBUTES}


def _noting(kind: type[nn.Module], names: set[str]) -> type[nn.Module]:
    """A subclass whose instances add to `names` each attribute that is looked up on them."""

    def look_up(self: nn.Module, name: str) -> Any:
        # Module.__getattr__ reads __dict__ only to find the tables of parameters and the like.
        if name != "__dict__" or sys._getframe(1).f_globals is not vars(nn.modules.module):
            names.add(name)
        return kind.__getattribute__(self, name)

    return type(kind.__name__, (kind,), {"__getattribute__": look_up})


class StandIn:
    """Has the module's class and attributes, but none of its tensors, submodules or hooks."""

    def __init__(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        self._looked_up: set[str] = set()
        self._read: set[str] = set()
        self.module = object.__new__(_noting(type(module), self._looked_up))
        nn.Module.__init__(self.module)
        try:
            memo: dict[int, Any] = {id(module): self.module}
            vars(self.module).update(copy.deepcopy(attributes_of(module), memo))
        except Exception as error:
            raise NotReplaceableError(f"it cannot be copied for a check: {error}") from error
        self.module._parameters.update(dict.fromkeys(module._parameters))
        self.module._buffers.update(dict.fromkeys(module._buffers))
        self.module._modules.update({name: nn.Identity() for name in module._modules})
        self.shapes = {name: p.shape for name, p in module._parameters.items() if p is not None}
        self.failure = ""
        self._forward, self._state = forward, repr(attributes_of(self.module))

    def __call__(
        self, x: Tensor, parameters: Mapping[str, Any], **attributes: Any
    ) -> Tensor | None:
        """None if forward raises, or gives anything but a tensor of the input's shape."""
        self.module._parameters.update(parameters)
        before = {name: getattr(self.module, name) for name in attributes}
        vars(self.module).update(attributes)
        version = x._version
        self._looked_up.clear()
        try:
            y = self._forward(self.module, x)
        except Exception as error:  # noqa: BLE001 (any refusal of a rank or a mix of dtypes)
            self.failure = f"{type(error).__name__}: {error}".splitlines()[0]
            return None
        finally:
            self._read |= self._looked_up
            vars(self.module).update(before)
        if x._version != version:
            raise NotReplaceableError("its forward overwrites its input")
        return y if isinstance(y, Tensor) and y.shape == x.shape else None

    def names_read(self) -> set[str]:
        """The attributes that forward has looked up, whether or not it found them."""
        names = self._read | (
            attributes_of(self.module).keys() if "__dict__" in self._read else set()
        )
        return {name for name in names - _MODULE_ATTRIBUTES if not name.startswith("__")}

    def check_unchanged(self) -> None:
        if repr(attributes_of(self.module)) != self._state:
            raise NotReplaceableError("its forward changes its attributes")


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Sets aside the caller's modes, puts back the random generators, and makes errors reasons."""
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    try:
        with (
            _disable_current_modes(),
            torch.device("cpu"),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
            if random.getstate() != python_state or not torch.get_rng_state().equal(torch_state):
                raise NotReplaceableError("its forward draws random numbers")
    except NotReplaceableError:
        raise
    except Exception as error:  # one odd module must not leave a model half patched
        raise NotReplaceableError(f"it could not be checked: {error!r}") from error
    finally:
        torch.set_rng_state(torch_state)
        random.setstate(python_state)


# What a norm might call of the operations that CUDA's autocast runs in float32.
_WIDENED = {"__pow__", "__rpow__", "pow", "rsqrt", "reciprocal", "__rtruediv__", "__rdiv__"} | {
    name
    for name in ("layer_norm", "rms_norm", "group_norm", "sum")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")
}


class _Widening(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        def widen(value: Any) -> Any:
            return value.float() if isinstance(value, Tensor) else value

        kwargs = kwargs or {}
        enabled = torch.is_autocast_enabled("cpu") and torch.is_autocast_enabled("cuda")
        if enabled and getattr(func, "__name__", "") in _WIDENED:
            return func(*map(widen, args), **{name: widen(v) for name, v in kwargs.items()})
        return func(*args, **kwargs)


@contextlib.contextmanager
def autocast_as(device: str, dtype: torch.dtype) -> Iterator[None]:
    """CUDA's is imitated on the CPU, as a model may move to a GPU after it is patched."""
    before = torch.is_autocast_enabled("cuda")
    torch.set_autocast_enabled("cuda", device == "cuda")
    try:
        with (
            torch.autocast("cpu", dtype, enabled=bool(device)),
            _Widening() if device == "cuda" else contextlib.nullcontext(),
        ):
            yield
    finally:
        torch.set_autocast_enabled("cuda", before)
