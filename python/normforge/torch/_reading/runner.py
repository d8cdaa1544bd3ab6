"""What a patched module calls. It finds the module's Reader again when its attributes change."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..._core import assumptions_hold
from ..._stats import count_fallback
from .._apply import try_outputs
from .._checks import portable_trace, uncovered
from .._neighbours import is_watched
from .assumptions import Assumption, assumptions_of, hold_when_compiled, settings_of
from .program import run
from .stand_in import NotReplaceableError, StandIn, has_tail, isolated, tensors_of

if TYPE_CHECKING:
    from .reader import Reader

# Reading takes as long as hundreds of calls, so a module that keeps changing is seldom read again.
_PROMPT_READINGS, _CALLS_BETWEEN_READINGS = 8, 256

_is_casting = torch._C._is_any_autocast_enabled


def _autocast_state() -> int:
    """As a number, which a launcher tells calls apart by."""
    state = 0
    for device in ("cpu", "cuda"):
        is_on = torch.is_autocast_enabled(device)
        state = 4 * state + (is_on and 1 + (torch.get_autocast_dtype(device) is torch.float16))
    return state


class Readers:
    """Those of one patched model and its copies. A pickle holds none of them."""

    def __init__(self) -> None:
        self._readers = weakref.WeakValueDictionary[object, "Reader"]()
        self._refusals: dict[object, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Readers, ()

    def __deepcopy__(self, _memo: object) -> "Readers":
        return self

    def get(self, module: nn.Module, kind: type, forward: Callable[..., Any]) -> "Reader":
        from .examine import examine  # noqa: PLC0415 (slow to import)
        from .reader import Reader  # noqa: PLC0415

        key = kind, forward, settings_of(module)
        if key in self._refusals:
            raise NotReplaceableError(self._refusals[key])
        if (reader := self._readers.get(key)) is None:
            try:
                stand_in = StandIn(module, kind, forward)
                findings = isolated(examine, stand_in, list(tensors_of(module).values()))
            except NotReplaceableError as error:
                self._refusals[key] = str(error)
                raise
            reader = self._readers[key] = Reader(stand_in, findings)
        return reader


class Runner:
    """Of one module. A copy of it has read nothing yet. Pickles name this class, and Readers."""

    def __init__(self, readers: Readers) -> None:
        self.readers = readers
        self._state: tuple[tuple[Assumption, ...], Reader | None] = (), None
        self._misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.readers,)

    def read(
        self, module: nn.Module, kind: type, forward: Callable[..., Any], tail: bool = False
    ) -> "Reader":
        """`kind` and `forward` are those that it had. `tail` says that the caller runs its tail."""
        self._code = kind, forward, tail
        if has_tail(module) != tail:
            raise NotReplaceableError("its submodules have changed")
        reader = self.readers.get(module, kind, forward)
        self._state = assumptions_of(module, reader.findings.names, reader.parts), reader
        return reader

    def _read_again(self, module: nn.Module) -> "Reader | None":
        self._misses += 1
        if self._misses > _PROMPT_READINGS and self._misses % _CALLS_BETWEEN_READINGS:
            return None
        try:
            return self.read(module, *self._code)
        except NotReplaceableError:
            return None

    def run(self, module: nn.Module, arguments: Sequence[Any], activation: str = "") -> Any:
        """None, counted as a fallback, leaves the call to the module's own forward."""
        assumptions, reader = self._state
        if is_dynamo_compiling():
            if reader is None or reader.parts or not hold_when_compiled(module, assumptions):
                return None
            return _run_traced(reader, module, arguments, activation)
        if reader is None or not assumptions_hold(module, assumptions):
            reader = self._read_again(module)
        if reader is None or (reader.parts and _has_special_part(module, reader.parts)):
            count_fallback(f"a {type(module).__name__} that has changed since it was patched")
            return None
        try:  # the tables are much quicker to read than attributes
            tensors = reader.pick_parameters(module._parameters)
            if reader.has_buffers:
                tensors += reader.pick_buffers(module._buffers)
        except KeyError:  # as after pruning, or in a replica
            tensors = tuple([getattr(module, name, ...) for name in reader.tensor_names])
        offer = reader.offers.get(activation) or reader.new_offer(activation)
        casting = _is_casting() and _autocast_state()
        results = offer(module.training, casting, *arguments, *tensors, *reader.ending)
        if results is not None:
            return results[0]
        return _run_traced(reader, module, arguments, activation)


def _has_special_part(module: Any, names: Sequence[str]) -> bool:
    parts = [module._modules[name] for name in names]
    return any([part.training != module.training or is_watched(part) for part in parts])


def _run_traced(reader: "Reader", module: nn.Module, arguments: Any, activation: str) -> Any:
    """For a call that the launcher has turned down, as it does under any tracer or mode."""
    tool = portable_trace()
    if not tool and reader.is_plain and len(arguments) == 1:
        x, table = arguments[0], module._parameters
        tensors = [table[n] if n in table else getattr(module, n, ...) for n in reader.tensor_names]
        given: list[Any] = [x, *[tensor for tensor in tensors if tensor is not None]]
        is_usable = all([isinstance(t, Tensor) and t.device == x.device for t in given])
        if is_usable and not uncovered(given, shards=True):
            program = reader.traced_program(module.training, x, tensors, activation)
            if program:
                return run(program, try_outputs, [x, *tensors])
    if not is_dynamo_compiling():
        count_fallback(tool or f"calls of {type(module).__name__} that have no kernel")
    return None
