"""Paddle as a host: its tensors, allocator, threads and streams."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core, libpaddle

from .. import _core
from .._call import Host, View
from .._host import PLAIN_HOST

SPEC_DTYPES = {paddle.float32: "f32", paddle.float16: "f16", paddle.bfloat16: "bf16"}


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("paddle.")


def view_of(tensor: Any) -> View:
    place = tensor.place
    device = f"cuda:{place.gpu_device_id()}" if place.is_gpu_place() else "cpu"
    return View(dtype_of(tensor), device, tuple(tensor.shape), tuple(tensor.strides))


def uncovered(*tensors: Any) -> str | None:
    """Why no kernel can take these, of which any may be None."""
    if not paddle.in_dynamic_mode():
        return "static graphs"
    for tensor in tensors:
        if tensor is None:
            continue
        if not isinstance(tensor, paddle.Tensor):
            raise TypeError(f"expected a paddle.Tensor, not {type(tensor).__name__}")
        if tensor.dtype not in SPEC_DTYPES:
            return f"{dtype_of(tensor)} tensors"
        if not tensor.is_dense() or not tensor._is_initialized() or 0 in tensor.shape:
            return "sparse, distributed, empty or unallocated tensors"
        place = tensor.place
        if not (
            place.is_cpu_place() or (place.is_gpu_place() and not core.is_compiled_with_rocm())
        ):
            return f"tensors on {place}"
    return None


def save(ctx: Any, *tensors: Any) -> None:
    """Unlike Paddle's operators, a PyLayer does not notice that what it saved was overwritten."""
    ctx.save_for_backward(*tensors)
    ctx.versions = [getattr(tensor, "inplace_version", 0) for tensor in tensors]


def restore(ctx: Any) -> Any:
    tensors = ctx.saved_tensor()
    for tensor, version in zip(tensors, ctx.versions, strict=True):
        if getattr(tensor, "inplace_version", 0) > version:
            raise RuntimeError("a tensor that backward needs was changed in place; change a clone")
    return tensors


def wants_gradient(tensor: Any) -> bool:
    return tensor is not None and not tensor.stop_gradient


class PaddleHost(Host):
    def __init__(self) -> None:
        settings = {
            "export": paddle.utils.dlpack.to_dlpack,
            "stream": lambda index: paddle.device.cuda.current_stream(index).cuda_stream,
            "capturing": core.is_cuda_graph_capturing,
            "exchange": getattr(paddle.Tensor, "__dlpack_c_exchange_api__", None),
            "library": os.fsencode(libpaddle.__file__),
            "plain_types": (paddle.Tensor,),
        }
        # Paddle sets OpenMP's thread count, and has no function that reads it.
        if threads := getattr(ctypes.PyDLL(libpaddle.__file__), "omp_get_max_threads", None):
            settings["states"] = (threads,)
        self.native = _core.Host(**PLAIN_HOST | settings)

    def allocator(self, view: View) -> Callable[[], Any]:
        """Every call here has its channels last, so every result is contiguous."""
        kind, _, index = view.device.partition(":")
        place = paddle.CUDAPlace(int(index)) if kind == "cuda" else paddle.CPUPlace()
        dtype = getattr(paddle, view.dtype)
        return functools.partial(paddle._C_ops.empty, list(view.shape), dtype, place)

    def copy(self, tensor: Any, view: View) -> Any:  # noqa: ARG002
        # contiguous() moves the very tensor that it is given, so it gets a view of its own.
        return tensor.detach().transpose(list(range(tensor.ndim))).contiguous()


host = PaddleHost()
