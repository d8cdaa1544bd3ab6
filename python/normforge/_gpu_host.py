"""A DLPack library whose arrays are on a GPU, as a host.

A call returns at once only if it ran on the stream of every array that it touched. The library then
orders whatever reads a result, or reuses freed memory, after the kernel. Any other call waits for
its kernel, and holds its workspace and copies until then.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from . import _core
from ._call import View, holds, view_of
from ._host import PLAIN_HOST, ArrayHost, export

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's, for device and managed memory
_LEGACY_STREAM = 1  # as CUDA, DLPack and the CUDA array interface all spell it


class _Call(NamedTuple):
    gpu: int
    stream: int
    placement: dict[str, Any]  # the keywords that put a new array beside x
    allocated: list[Any]


# The plans that C keeps outlive a call, so their callbacks find the present one here.
_call: ContextVar[_Call] = ContextVar("call")


def _is_on_cuda(array: Any) -> bool:
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and locate()[0] in _CUDA_DEVICE_TYPES


def _stream_of(array: Any, gpu: int) -> int | None:
    """Where its library queues work on it, or None if the library does not say."""
    if not _is_on_cuda(array):
        return None
    stream = _core.current_stream(getattr(type(array), "__dlpack_c_exchange_api__", None), gpu)
    if stream is None:
        # A library raises what it likes for a dtype that this interface cannot spell.
        with contextlib.suppress(Exception):
            stream = array.__cuda_array_interface__.get("stream")
    return _LEGACY_STREAM if stream == 0 else stream


def _export(array: Any) -> object:
    """The producer has the call's stream wait for the array. No `stream` means the legacy one."""
    stream = _call.get().stream
    if stream == _LEGACY_STREAM or not _is_on_cuda(array):
        return export(array)
    try:
        return array.__dlpack__(max_version=(1, 0), stream=stream)
    except TypeError:
        return array.__dlpack__(stream=stream)


def _is_capturing() -> bool:
    call = _call.get()
    return _core.is_stream_capturing(call.gpu, call.stream)


class GpuHost(ArrayHost):
    """Its launchers run only within `run`."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace
        settings: dict[str, Any] = {
            "export": _export,
            "stream": lambda _: _call.get().stream,
            "capturing": _is_capturing,
        }
        self.native = _core.Host(**PLAIN_HOST | settings)
        self._view = _core.Launcher(self.native, lambda _, raw, __: lambda _: (view_of(raw[0]),))

    def maker(self, shape: Sequence[int], dtype: Any) -> Callable[[], Any]:
        empty = functools.partial(self.namespace.empty, shape, dtype=dtype)

        def make() -> Any:
            try:
                return empty(**_call.get().placement)
            except TypeError:  # it takes no device, and a launch refuses memory of another GPU
                return empty()

        return make

    def allocator(self, view: View) -> Callable[[], Any]:
        make = super().allocator(view)

        def allocate() -> Any:
            array = make()
            self._check_layout(self._view.run(array)[0], view)
            _call.get().allocated.append(array)
            return array

        return allocate

    def _check_layout(self, made: View, wanted: View) -> None:
        """A library without strided views, such as JAX, transposes by copying."""
        steps = zip(wanted.shape, wanted.strides, made.strides, strict=False)
        moved = 0 not in wanted.shape and any(size > 1 and a != b for size, a, b in steps)
        if moved or made.shape != wanted.shape or not holds(made.dtype, wanted.dtype):
            raise TypeError(f"{self.namespace.__name__} allocated {made} in place of {wanted}")

    def run(self, launch: Callable[[], tuple[Any, ...]], inputs: Sequence[Any]) -> tuple[Any, ...]:
        """`inputs` are the arrays that `launch` is given, x first."""
        x = inputs[0]
        gpu, device = x.__dlpack_device__()[1], getattr(x, "device", None)
        # CuPy allocates on the device that has been entered. The array API names it by a keyword.
        scope = device if isinstance(device, contextlib.AbstractContextManager) else None
        placement = {} if device is None or scope is not None else {"device": device}
        with contextlib.nullcontext() if scope is None else scope:
            call = _Call(gpu, _stream_of(x, gpu) or _LEGACY_STREAM, placement, [])
            token = _call.set(call)
            try:
                results = launch()
            finally:
                _call.reset(token)
            if any(_stream_of(each, gpu) != call.stream for each in (*inputs, *call.allocated)):
                _core.wait_for_stream(gpu, call.stream)
        return results


gpu_host_of = functools.cache(GpuHost)
