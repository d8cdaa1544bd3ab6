"""NumPy, or any other library that speaks DLPack, as a host."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from ._call import BYTE_FLOATS, Host, View

# These libraries have no pool, and a thread takes about as long to start as this many elements do.
_ELEMENTS_PER_THREAD = 1 << 18


def export(array: Any) -> object:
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
    "export": export,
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

    def maker(self, shape: Sequence[int], dtype: Any) -> Callable[[], Any]:
        """Of contiguous arrays."""
        return functools.partial(self.namespace.empty, shape, dtype=dtype)

    def allocator(self, view: View) -> Callable[[], Any]:
        dtype = getattr(self.namespace, view.dtype, None)
        if dtype is None and view.dtype in BYTE_FLOATS:
            dtype = self.namespace.uint8
        if dtype is None:
            raise TypeError(
                f"a result is {view.dtype}, which {self.namespace.__name__} does not have"
            )
        dims = range(len(view.shape))
        order = sorted(dims, key=lambda dim: (-view.strides[dim], view.shape[dim] == 1))
        shape = [view.shape[dim] for dim in order]
        empty = self._padded_maker(shape, view.strides[order[0]] if order else 1, dtype)
        if order == list(dims):
            return empty
        back = [order.index(dim) for dim in dims]
        return lambda: self.namespace.transpose(empty(), back)

    def _padded_maker(self, shape: Sequence[int], step: int, dtype: Any) -> Callable[[], Any]:
        """Of arrays that are contiguous, except that the first dimension has the stride `step`."""
        inner = math.prod(shape[1:])
        if step <= inner or 0 in shape or shape[0] == 1:
            return self.maker(shape, dtype)
        empty = self.maker([shape[0], step], dtype)
        return lambda: self.namespace.reshape(empty()[:, :inner], shape)

    def copy(self, tensor: Any, view: View) -> Any:
        copied = self.allocator(view)()
        copied[...] = self.namespace.from_dlpack(tensor)
        return copied

    def write(self, target: Any, source: Any) -> None:
        is_own = isinstance(target, type(source))
        (target if is_own else self.namespace.from_dlpack(target))[...] = source

    def threads_for(self, elements: int, available: int) -> int:
        return max(1, min(available, elements // _ELEMENTS_PER_THREAD))


host_of = functools.cache(ArrayHost)
