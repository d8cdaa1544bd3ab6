"""A tiny array library on the stand-in driver, and checks of the extension's route to a GPU.

test_standin.py runs it in a process of its own, since a process has one driver.
"""

import ctypes
import functools
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from numpy import float32, uint8  # the library's dtypes

import normforge
from normforge import _core, _host
from normforge._definition import definition_of
from normforge._launchers import Launchers

driver = ctypes.CDLL(os.environ["NORMFORGE_LIBCUDA"])
pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
DEVICE, allocations = 1, []
queries = c_uint64.in_dll(driver, "nf_standin_pointer_queries")


def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def made(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


class Array:
    def __init__(self, values, device=DEVICE):
        self.mirror, self.gpu = np.array(values), device
        self.address = made("cuMemAlloc_v2", c_size_t(self.mirror.nbytes))
        self.put(values)

    def put(self, values):
        self.mirror[...] = values
        call("cuMemcpyHtoD_v2", self.address, self.mirror.ctypes, c_size_t(self.mirror.nbytes))

    def get(self):
        call("cuMemcpyDtoH_v2", self.mirror.ctypes, self.address, c_size_t(self.mirror.nbytes))
        return self.mirror.copy()

    def __array_namespace__(self):
        return sys.modules[__name__]

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream=None):
        """NumPy's description of the mirror, pointed at the device."""
        self.consumer = stream
        capsule = self.mirror.__dlpack__()
        tensor = pointer_of(capsule, b"dltensor")
        c_uint64.from_address(tensor).value = self.address.value
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule


def empty(shape, dtype):
    allocations.append(dtype)
    return Array(np.zeros(shape, dtype))


def check_device_and_workspace():
    kernel = normforge.kernel("group_norm(2)")
    x = np.random.default_rng(0).normal(size=(2, 4, 64)).astype("f")
    np.testing.assert_allclose(kernel(Array(x)).get(), kernel(x), atol=1e-5)
    assert allocations == [float32, uint8]
    with pytest.raises(ValueError, match="'gamma' must be on cuda:1, as x is, not on cpu"):
        kernel(Array(x), gamma=np.ones(4, "f"))


def check_running_statistics_and_out():
    kernel, x = normforge.kernel("batch_norm()"), np.arange(24, dtype="f").reshape(6, 4)
    array, mean = Array(x), Array(np.zeros(4, "f"))
    assert kernel(array, running_mean=mean, out=array) is array
    np.testing.assert_allclose(array.get(), (x - x.mean(0)) / x.std(0), atol=1e-5)
    np.testing.assert_allclose(mean.get(), 0.1 * x.mean(0), rtol=1e-6)


def check_that_a_result_on_another_gpu_is_refused():
    """This library allocates on DEVICE wherever x is."""
    with pytest.raises(ValueError, match="is on GPU 1, but the plan is for GPU 0"):
        normforge.kernel("rms_norm()")(Array(np.ones((2, 64), "f"), device=0))


def check_stream_and_indirect_seed():
    """A captured run reaches the graph only through the stream, and reads its seed at a replay."""
    stream, host = made("cuStreamCreate", 1), _host.ArrayHost(sys.modules[__name__])
    host.native = _core.Host(
        **_host.PLAIN_HOST | {"stream": lambda index: index == DEVICE and stream.value}
    )
    ones, kernel = np.ones((4, 64), "f"), normforge.kernel("dropout()")
    x, y, seed = Array(ones), Array(0 * ones), Array(np.int64(0))
    host.allocator = lambda view: lambda: y  # nothing may be allocated during a capture
    forward = Launchers(host, definition_of(kernel._key)).forward
    run = functools.partial(forward.run, -1, None, False, None, seed, x, 0.5)
    graph = c_void_p()
    call("cuStreamBeginCapture_v2", stream, 0)
    run()
    call("cuStreamEndCapture", stream, byref(graph))
    assert not y.get().any()
    executable = made("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    for value in (1, 2, 3):
        seed.put(value)
        call("cuGraphLaunch", executable, stream)
        assert np.array_equal(y.get(), kernel(ones, seed=value))


def check_selection():
    stream, graph, n = made("cuStreamCreate", 1), c_void_p(), 20000
    host = _core.Host(**_host.PLAIN_HOST | {"stream": lambda _: stream.value})
    x = np.random.default_rng(0).permutation(n).astype("f")
    tensors = Array(x), Array(np.zeros(2, "f")), Array(np.zeros(2, np.int64))
    workspace = Array(np.zeros(1 << 14, uint8))
    problem = 0, (1, n, 1), (n, 1, 1), 1, (1, DEVICE)
    call("cuStreamBeginCapture_v2", stream, 0)
    _core.select(_core.open_selector(), host, *problem, (7, 9000), tensors, lambda _: workspace)
    call("cuStreamEndCapture", stream, byref(graph))
    assert not tensors[1].get().any()
    call("cuGraphLaunch", made("cuGraphInstantiateWithFlags", graph, c_uint64(0)), stream)
    assert tensors[1].get().tolist() == x[tensors[2].get()].tolist() == [7, 9000]


if __name__ == "__main__":
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", DEVICE))
    check_device_and_workspace()
    check_running_statistics_and_out()
    check_stream_and_indirect_seed()
    check_selection()
    assert queries.value == 0, "DLPack had named the device of every tensor"
    check_that_a_result_on_another_gpu_is_refused()
    assert queries.value > 0
    print(normforge.stats()["launches"])
