"""PyTorch as a host: its tensors, allocator, threads and streams."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._call import BYTE_FLOATS, NAMES, Host, View
from .._definition import Definition

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# The dtypes that a kernel computes from, and those that it can also read a parameter in.
SPEC_DTYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
STORED = SPEC_DTYPES | {torch.float8_e4m3fn: "f8e4m3", torch.float8_e5m2: "f8e5m2"}
# Every dtype of a kernel's inputs.
INPUT_DTYPES = STORED | {torch.int32: "i32", torch.int64: "i64"}


def dtype_named(name: str) -> torch.dtype:
    """Older releases lack some formats of one byte."""
    return getattr(torch, name, torch.uint8) if name in BYTE_FLOATS else getattr(torch, name)


DTYPES = {short: dtype_named(name) for short, name in NAMES.items()}


# Whether a hook sees what is saved for backward. A release that cannot tell says yes. Such a hook
# gets only tensors, as a checkpoint may repeat a call by another route and compare what both save.
has_saving_hooks: Callable[[], object] = functools.partial(
    getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", bool), True
)


def round_step(dtype: torch.dtype) -> str:
    """In a spec's list of steps."""
    return "" if dtype is torch.float32 else f'round "{SPEC_DTYPES[dtype]}", '


def view_of(tensor: Tensor) -> View:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return View(dtype, str(tensor.device), tuple(tensor.shape), tensor.stride())


def input_views(
    definition: Definition,
    tensors: Sequence[Tensor | None],
    view: Callable[[Tensor], View] = view_of,
) -> dict[str, View | None]:
    pairs = zip(definition.inputs, tensors, strict=True)
    return {slot.name: None if tensor is None else view(tensor) for slot, tensor in pairs}


def wanting_gradients(tensors: Sequence[Tensor | None]) -> int:
    """As a mask."""
    return sum([1 << i for i, t in enumerate(tensors) if t is not None and t.requires_grad])


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Hides work from TorchScript's tracer, under which even an extent is a tensor."""
    if not is_jit_tracing():
        yield
        return
    native: Any = torch._C
    state = native._get_tracing_state()
    native._set_tracing_state(None)
    try:
        yield
    finally:
        native._set_tracing_state(state)


def example_of(size: Any) -> int:
    """An extent that depends on data has no example, and passes for 2."""
    value = size if isinstance(size, int) else size.node.hint
    return 2 if value is None else int(value)


def example_view(tensor: Tensor) -> View:
    """With the extents of the example that is being traced. Unlike `int`, it fixes none of them."""
    with untraced():
        dtype, device, shape, strides, _ = view_of(tensor)
    return View(dtype, device, tuple(map(example_of, shape)), tuple(map(example_of, strides)))


def is_jit_tracing() -> bool:
    return not is_dynamo_compiling() and torch._C._is_tracing()


ONNX_EXPORT = "export to ONNX"  # as a reason to fall back


def is_onnx_export() -> bool:
    """Dynamo is not told. It records our operator, which the exporter goes on to trace."""
    if is_dynamo_compiling():
        return False
    onnx = sys.modules.get("torch.onnx")  # which is slow to import
    return onnx is not None and bool(onnx.is_in_onnx_export())


def is_recorded() -> bool:
    """Whether a tracer or a mode expects to see each operator that is called."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    )


def needs_operator(tensors: Sequence[Tensor | None]) -> bool:
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in PLAIN_TYPES or tensor.is_meta):
            return True
    return is_recorded()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


# The opposite of is_recorded and is_transformed, in a form that C can test quickly.
_CONDITIONS = (
    *(torch._C._len_torch_dispatch_stack, 0),
    *(torch._C._is_torch_function_mode_enabled, False),
    *(torch._C._is_tracing, False),
    *(torch._C._are_functorch_transforms_active, False),
    *(functools.partial(vars(forward_ad).get, "_current_level"), -1),
)

# The functions that autocast runs in float32, which depends on the device and on PyTorch's release.
_WIDENED = frozenset(
    (name.partition(".")[0], device)
    for name in ("layer_norm", "rms_norm", "group_norm", "softmax.int", "log_softmax.int")
    for device in ("cpu", "cuda")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device.upper()}")
)

# With no argument the function asks about CUDA, and is quicker.
_AUTOCAST_STATES: dict[str, Callable[[], bool]] = {
    "cpu": functools.partial(torch.is_autocast_enabled, "cpu"),
    "cuda": torch.is_autocast_enabled,
}


def is_widened(name: str, x: Tensor) -> bool:
    """Whether autocast makes the result of this function float32."""
    if x.dtype is torch.float32:
        return False
    return (name, x.device.type) in _WIDENED and torch.is_autocast_enabled(x.device.type)


def resolved(tensor: Tensor) -> Tensor:
    """A tensor whose memory holds its values, unlike a lazily negated view or lazy zeros."""
    return tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor


def all_resolved(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else resolved(tensor) for tensor in tensors]


def readable(name: str, tensor: Tensor) -> Tensor:
    """For `normforge.kernel`, which knows nothing of autograd or of the dispatcher."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(f"'{name}' requires a gradient, for which use normforge.torch.kernel")
    if type(tensor) not in PLAIN_TYPES or tensor.is_meta or tensor.layout is not torch.strided:
        raise TypeError(f"'{name}' is no plain tensor, for which use normforge.torch.kernel")
    return resolved(tensor.detach())


def write(target: Tensor, source: Tensor) -> None:
    """`copy_`, for formats of one byte too, of which either side may be uint8."""
    if source.dtype.itemsize == 1:
        target, source = target.view(torch.uint8), source.view(torch.uint8)
    target.copy_(source)


def note_written(tensor: Tensor, used: Tensor) -> None:
    """After a kernel has written to `used`, which is the tensor's memory or its resolved copy."""
    if tensor.is_neg() or tensor._is_zerotensor():
        tensor.detach().copy_(used)
    else:
        torch.autograd.graph.increment_version(tensor)


def allocator(view: View) -> Callable[[], Tensor]:
    dtype, device = dtype_named(view.dtype), torch.device(view.device)
    return functools.partial(
        torch.empty_strided, view.shape, view.strides, dtype=dtype, device=device
    )


# What Inductor's code allocates with: the same allocator, in half the time, past the dispatcher.
_empty_on_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_current_gpu = getattr(torch._C, "_cuda_getDevice", None)


_FLOAT8_CODES = {torch.float8_e4m3fn: 10, torch.float8_e5m2: 12}  # DLDataTypeCode
_CODE_OFFSET = 20  # in a DLTensor, after its data, device and rank


def _exporter() -> Callable[[Tensor], Any]:
    """to_dlpack. Older releases refuse small floats, which go as bytes. Inputs are relabelled."""
    to_dlpack: Callable[[Tensor], Any] = torch.utils.dlpack.to_dlpack  # type: ignore[attr-defined]
    with contextlib.suppress(RuntimeError, BufferError):
        to_dlpack(torch.empty(1, dtype=torch.float8_e4m3fn, device="cpu"))
        return to_dlpack
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def export(tensor: Tensor) -> Any:
        if tensor.dtype.itemsize > 1 or not tensor.dtype.is_floating_point:
            return to_dlpack(tensor)
        capsule = to_dlpack(tensor.detach().view(torch.uint8))
        code = ctypes.c_uint8.from_address(address_of(capsule, b"dltensor") + _CODE_OFFSET)
        code.value = _FLOAT8_CODES.get(tensor.dtype, code.value)
        return capsule

    return export


def _current_stream(gpu: int) -> int:
    """Slow, since it makes a Stream."""
    return int(torch.cuda.current_stream(gpu).cuda_stream)


class TorchHost(Host):
    def __init__(self) -> None:
        self.native = _core.Host(
            export=_exporter(),
            states=(torch.get_num_threads, *{_AUTOCAST_STATES[device] for _, device in _WIDENED}),
            stream=getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream),
            capturing=torch.cuda.is_current_stream_capturing,
            exchange=getattr(Tensor, "__dlpack_c_exchange_api__", None),
            library=os.fsencode(torch._C.__file__),
            plain_types=PLAIN_TYPES,
            conditions=_CONDITIONS,
            lazy=Tensor.is_neg,  # DLPack shows a lazily negated view as if it were not
            tracks="requires_grad",
            tracking=torch.is_grad_enabled,
            casting=torch._C._is_any_autocast_enabled,
        )

    def allocator(self, view: View) -> Callable[[], Tensor]:
        layout, anywhere = (view.shape, view.strides, dtype_named(view.dtype)), allocator(view)
        if view.device == "cpu" and _empty_on_cpu:
            return functools.partial(_empty_on_cpu, *layout)
        kind, _, index = view.device.partition(":")
        if kind == "cuda" and _empty_on_current_gpu and _current_gpu:
            here, gpu = functools.partial(_empty_on_current_gpu, *layout), int(index)
            return lambda: here() if _current_gpu() == gpu else anywhere()
        return anywhere

    def copy(self, tensor: Any, view: View) -> Tensor:
        return self.allocator(view)().copy_(tensor.detach())

    def write(self, target: Any, source: Any) -> None:
        write(target.detach(), source)


host = TorchHost()
