"""Kernels on NumPy arrays, and on those of any other library that speaks DLPack."""

import functools
import importlib
import itertools
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from ._call import Call, Host, Launch, plain_views
from ._definition import definition_of, key_of_text, keys_of_file, remembered
from ._errors import UnavailableError
from ._gpu_host import GpuHost, gpu_host_of
from ._host import PLAIN_HOST, ArrayHost, export, host_of
from ._launchers import launchers_of
from ._parameters import Parameters, integer


def _namespace_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])


def _host_for(x: Any) -> tuple[Host, Callable[[Any], Any] | None]:
    """Where results are allocated, and what then makes them arrays of the library of x.

    On the CPU that is NumPy, since another library's own arrays may be immutable.
    """
    if hasattr(x, "resolve_neg"):
        return _torch_host().host, None
    namespace = _namespace_of(x)
    if hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] not in (1, 3):
        if not hasattr(namespace, "empty"):
            raise TypeError(
                f"'x' is not on the CPU, and {type(x).__name__} offers no way to allocate"
            )
        return gpu_host_of(namespace), None
    numpy = sys.modules.get("numpy") or importlib.import_module("numpy")
    return host_of(numpy), None if namespace is numpy else getattr(namespace, "from_dlpack", None)


def _readable(name: str, array: Any, host: Host) -> Any:
    """The array, or for PyTorch's lazy tensors one whose memory holds their values."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"'{name}' must be an array with __dlpack__, not {type(array).__name__}")
    if hasattr(array, "resolve_neg"):
        return _torch_host().readable(name, array)
    if not isinstance(host, ArrayHost):
        raise TypeError(f"'{name}' must be a torch.Tensor, as x is, not {type(array).__name__}")
    return array


def _check_export(name: str, array: Any) -> None:
    try:
        export(array)
    except BufferError as error:
        raise TypeError(f"'{name}' cannot be shared through DLPack: {error}") from None


def _torch_host() -> Any:
    return importlib.import_module("normforge.torch._host")


def _counter(name: str, value: Any) -> bytes:
    count = integer(name, value)
    if not 0 <= count < 1 << 64:
        raise ValueError(f"'{name}' must be from 0 to 2**64 - 1, not {count}")
    return count.to_bytes(8, sys.byteorder)


def _plan_shortcut(
    key: str, into: bool, given: tuple[Any, ...], raw: Sequence[Any], threads: int
) -> Launch | None:
    (channel_dim, channels_last, random), definition = given[:3], definition_of(key)
    views = plain_views(definition, given, raw, into)
    if random or views is None:
        return None
    try:
        call = Call(definition, views, channel_dim, channels_last)
        return call.plan(
            host_of(sys.modules["numpy"]), call.outputs(False), call.places(3), threads
        )
    except (TypeError, ValueError, UnavailableError):
        return None


@remembered
def _shortcut_of(key: str, kind: Any) -> _core.Keywords | None:
    """For calls on NumPy's own arrays that drop nothing. It leaves any trouble to the usual way."""
    numpy, parameters = sys.modules.get("numpy"), Parameters(definition_of(key))
    if numpy is None or kind is not numpy.ndarray:
        return None
    plain: dict[str, Any] = {"plain_types": (kind,), "lazy": lambda _: False}
    host = _core.Host(**PLAIN_HOST | plain)

    @functools.cache
    def launcher_of(key: str, into: bool) -> _core.Launcher:
        planner = functools.partial(_plan_shortcut, key, into)
        return _core.Launcher(host, planner, destinations=into * len(parameters.outputs))

    return parameters.keywords(launcher_of)


def _launch(
    host: Host, run: Callable[[], tuple[Any, ...]], arrays: Sequence[tuple[str, Any]]
) -> tuple[Any, ...]:
    """`arrays` are all that `run` is given, with their names."""
    present = [(name, array) for name, array in arrays if array is not None]
    try:
        return host.run(run, [array for _, array in present]) if type(host) is GpuHost else run()
    except BufferError:
        for name, array in present:
            _check_export(name, array)
        raise


class Kernel:
    """A fused kernel for NumPy's and other DLPack arrays. Its repr says what a call takes.

    `spec` is its steps and any settings, or a whole spec that defines one kernel.
    """

    __module__ = "normforge"

    def __init__(self, spec: str) -> None:
        self.__setstate__({"_key": key_of_text(spec)})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parameters"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._key: str = state["_key"]
        self._parameters = Parameters(definition_of(self._key))

    def __repr__(self) -> str:
        return f"Kernel({definition_of(self._key)})"

    def __call__(
        self,
        x: Any,
        /,
        *,
        channel_dim: int | None = None,
        training: bool = True,
        seed: int | None = None,
        offset: int = 0,
        **arguments: Any,
    ) -> Any:
        """Gives y, or a tuple of y and the other outputs, as arrays of the library of x.

        `arguments` are the kernel's tensors and scalars, and `out`: an array to write y to, or a
        dict of arrays by output. Dropout draws from `seed` and `offset`, with a fresh seed by
        default. Unless `training`, it drops nothing, and batch_norm reads its running statistics.
        """
        usual = seed is None and type(offset) is int and not offset
        if usual and (shortcut := _shortcut_of(self._key, x.__class__)):
            given = arguments if channel_dim is None else arguments | {"channel_dim": channel_dim}
            found = shortcut.offer((x,), given, training)
            if found is not None:
                return found
        parameters = self._parameters
        definition = definition_of(parameters.keys[bool(training)])
        tensors, scalars = parameters.sort(arguments, training)
        destinations = parameters.destinations(arguments) or []
        host, convert = _host_for(x)
        inputs = [("x", _readable("x", x, host))] + [
            (name, None if tensor is None else _readable(name, tensor, host))
            for name, tensor in zip(parameters.tensors, tensors, strict=True)
        ]
        into = [None if each is None else _readable("out", each, host) for each in destinations]
        if seed is None:
            seed = secrets.randbits(64) if definition.probabilities else 0
        launchers = launchers_of(host, definition)
        run = functools.partial(
            (launchers.into if into else launchers.forward).run,
            *(parameters.channels_in(channel_dim), None, False),
            *(_counter("offset", offset), _counter("seed", seed)),
            *(array for _, array in inputs),
            *scalars,
            *into,
        )
        made = _launch(host, run, inputs + [("out", each) for each in into])
        written = [(tensors[index - 1], inputs[index][1]) for index in definition.states]
        for array, used in (*written, *zip(destinations, into, strict=True)):
            if array is not used:
                _torch_host().note_written(array, used)
        results = tuple(
            (convert(result) if convert else result) if destination is None else destination
            for result, destination in itertools.zip_longest(made, destinations)
        )
        return results[0] if len(results) == 1 else results


def kernel(spec: str) -> Kernel:
    """A kernel from its steps and any settings, as in `'residual(), rms_norm { eps = 1e-6 }'`."""
    return Kernel(spec)


def load(path: str | os.PathLike[str]) -> dict[str, Kernel]:
    """The kernels of a spec file, by name."""
    return {name: Kernel(key) for name, key in keys_of_file(path).items()}
