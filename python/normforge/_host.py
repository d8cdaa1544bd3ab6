"""NumPy, or any other library that speaks DLPack, as a host."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _core
from ._call import View
from ._planning import Host

# These libraries have no pool, and a thread takes about as long to start as this many elements do.
_ELEMENTS_PER_THREAD = 1 << 18


def _export(array: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0))  # only this form shows a read-only array
    except TypeError:
        return array.__dlpack__()


@functools.cache
def _threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    available = _core.available_threads()
    return min(available, int(limit)) if limit.isdecimal() and int(limit) else available


# A library with no pool, no autograd and no stream but the legacy default one.
PLAIN_HOST: dict[str, Any] = {
    "export": _export,
    "states": (_threads,),
    "stream": lambda _: 0,
    "capturing": bool,
    "exchange": None,
    "library": b"",
    "plain_types": (),
    "conditions": (),
    "lazy": bool,
    "tracks": "",
    "tracking": bool,
    "casting": bool,
}


class ArrayHost(Host):
    """Allocates with a namespace's `empty`."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace
        self.native = _core.Host(**PLAIN_HOST)

    def allocator(self, view: View) -> Callable[[], Any]:
        dtype = getattr(self.namespace, view.dtype, None)
        if dtype is None:
            raise TypeError(
                f"a result is {view.dtype}, which {self.namespace.__name__} does not have"
            )
        dims = range(len(view.shape))
        order = sorted(dims, key=lambda dim: (-view.strides[dim], view.shape[dim] == 1))
        empty = functools.partial(
            self.namespace.empty, [view.shape[dim] for dim in order], dtype=dtype
        )
        if order == list(dims):
            return empty
        back = [order.index(dim) for dim in dims]
        return lambda: self.namespace.transpose(empty(), back)

    def copy(self, tensor: Any, view: View) -> Any:
        copied = self.allocator(view)()
        copied[...] = self.namespace.from_dlpack(tensor)
        return copied

    def threads_for(self, elements: int, available: int) -> int:
        return max(1, min(available, elements // _ELEMENTS_PER_THREAD))


host_of = functools.cache(ArrayHost)


def _namespace_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])


def readable(name: str, array: Any, host: Host) -> Any:
    """The array, or for PyTorch's lazy tensors one whose memory holds their values."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"'{name}' must be an array with __dlpack__, not {type(array).__name__}")
    if hasattr(array, "resolve_neg"):
        return _torch_host().readable(name, array)
    if not isinstance(host, ArrayHost):
        raise TypeError(f"'{name}' must be a torch.Tensor, as x is, not {type(array).__name__}")
    return array


def check_export(name: str, array: Any) -> None:
    try:
        _export(array)
    except BufferError as error:
        raise TypeError(f"'{name}' cannot be shared through DLPack: {error}") from None


def _torch_host() -> Any:
    return importlib.import_module("normforge.torch._host")


def host_for(x: Any) -> tuple[Host, Callable[[Any], Any] | None]:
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
        return host_of(namespace), None
    numpy = sys.modules.get("numpy") or importlib.import_module("numpy")
    return host_of(numpy), None if namespace is numpy else getattr(namespace, "from_dlpack", None)
