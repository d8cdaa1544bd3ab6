"""normforge.kernel on the streams and devices of libraries like CuPy and JAX, on the stand-in.

The stand-in runs a launch at once, so a capture serves as the witness. A launch reaches a graph
only through the stream that is capturing, and a wait for any stream spoils a capture.
"""

import contextlib
import ctypes
import weakref
from ctypes import byref, c_int32, c_uint, c_uint64, c_void_p

import numpy as np
import pytest

import normforge
from normforge import _core
from standin_arrays import Array, call, made

RELAXED, NON_BLOCKING = 2, 1
KERNEL = normforge.kernel("group_norm(2)")  # which has a workspace
X = np.random.default_rng(0).normal(size=(2, 4, 64)).astype("f")
GAMMA = np.arange(4, dtype="f")


@contextlib.contextmanager
def on_gpu(index):
    """Allocations within this are no concern of a capture, as if they came from a pool."""
    mode = c_uint(RELAXED)
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", index))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))
        call("cuThreadExchangeStreamCaptureMode", byref(mode))


def new_stream():
    with on_gpu(1):
        return made("cuStreamCreate", NON_BLOCKING)


class Plain:
    """An array API library that names no stream. Its default device is GPU 0."""

    __name__ = "plain"
    float32, uint8 = np.float32, np.uint8

    def __init__(self):
        self.made = []  # weak references
        self.kind = type("Array", (LibraryArray,), {"library": self})

    def array(self, values, gpu=1):
        with on_gpu(gpu):
            array = self.kind(values, gpu)
        self.made.append(weakref.ref(array))
        return array

    def empty(self, shape, dtype, device=0):
        return self.array(np.zeros(shape, dtype), device)

    def transpose(self, array, order):
        return self.array(array.mirror.transpose(order).copy(), array.gpu)


class LibraryArray(Array):
    def __array_namespace__(self):
        return self.library

    @property
    def device(self):
        return self.gpu


class Entered(Plain):
    """As CuPy: `empty` uses the device that was entered, and an array names the current stream."""

    def __init__(self, stream):
        super().__init__()
        self.current = 0
        self.kind.device = property(lambda array: self.entering(array.gpu))
        self.kind.__cuda_array_interface__ = {"version": 3, "stream": stream.value}

    @contextlib.contextmanager
    def entering(self, gpu):
        self.current = gpu
        yield
        self.current = 0

    def empty(self, shape, dtype):
        return super().empty(shape, dtype, self.current)


class Exchanging(Plain):
    """It names its stream through DLPack's C exchange API."""

    def __init__(self, stream):
        super().__init__()

        @ctypes.CFUNCTYPE(ctypes.c_int, c_int32, c_int32, ctypes.POINTER(c_void_p))
        def current_stream(device_type, index, found):
            found[0] = stream.value if (device_type, index) == (2, 1) else None
            return 0

        self.function, self.name = current_stream, b"dlpack_exchange_api"
        self.table = (c_void_p * 7)(1, *[None] * 5, ctypes.cast(current_stream, c_void_p))
        capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        self.kind.__dlpack_c_exchange_api__ = capsule(("PyCapsule_New", ctypes.pythonapi))(
            self.table, self.name, None
        )


def assert_right(y):
    with on_gpu(1):
        np.testing.assert_allclose(y.get(), KERNEL(X, gamma=GAMMA), atol=1e-5)


@pytest.fixture(autouse=True, scope="module")
def _initialized():
    call("cuInit", 0)


@pytest.mark.parametrize("library", [Entered, Exchanging])
def test_a_call_goes_on_the_producers_stream_and_device(library):
    stream, graph = new_stream(), c_void_p()
    library = library(stream)
    x, gamma = library.array(X), library.array(GAMMA)
    assert_right(KERNEL(x, gamma=gamma))
    call("cuStreamBeginCapture_v2", stream, 0)
    y = KERNEL(x, gamma=gamma)
    assert _core.is_stream_capturing(1, stream.value)
    call("cuStreamEndCapture", stream, byref(graph))
    assert not _core.is_stream_capturing(1, stream.value)
    assert x.consumer == gamma.consumer == y.consumer == stream.value
    with on_gpu(1):
        assert not y.get().any()
        call("cuGraphLaunch", made("cuGraphInstantiateWithFlags", graph, c_uint64(0)), stream)
    assert y.gpu == 1
    assert_right(y)


LIBRARIES = {
    "no stream": lambda: (Plain(), Plain()),
    "two streams": lambda: (Entered(new_stream()), Entered(new_stream())),
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_any_other_call_waits(name):
    ours, other = LIBRARIES[name]()
    x, gamma, witness = ours.array(X), other.array(GAMMA), new_stream()
    assert_right(KERNEL(x, gamma=gamma))
    call("cuStreamBeginCapture_v2", witness, 0)
    try:
        with pytest.raises(ValueError, match="waiting for a kernel"):
            KERNEL(x, gamma=gamma)
    finally:
        with contextlib.suppress(AssertionError):
            call("cuStreamEndCapture", witness, byref(c_void_p()))


def test_the_workspace_lasts_until_the_wait_and_no_longer(monkeypatch):
    def alive():
        return [each().mirror.dtype for each in library.made if each()]

    library, seen = Plain(), []
    monkeypatch.setattr(_core, "wait_for_stream", lambda *where: seen.append((where, alive())))
    x = library.array(X)
    y = KERNEL(x)
    assert seen == [((1, 1), [np.float32, np.float32, np.uint8])]
    assert alive() == [x.mirror.dtype, y.mirror.dtype]


def test_a_result_with_other_strides_is_refused():
    channels_last = X.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    with pytest.raises(TypeError, match=r"plain allocated .* in place of"):
        KERNEL(Plain().array(channels_last))
