"""PyTorch as a host: its tensors, allocator, threads and streams."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _core
from .._call import View
from .._engine import Host

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def view_of(tensor: Tensor) -> View:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return View(dtype, str(tensor.device), tuple(tensor.shape), tensor.stride())


def is_recorded() -> bool:
    """Whether a tracer or a mode expects to see each operator that is called."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    )


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


# The opposite of the two functions above, and no autocast, in a form that C can test quickly.
_CONDITIONS = (
    *(torch._C._len_torch_dispatch_stack, 0),
    *(torch._C._is_torch_function_mode_enabled, False),
    *(torch._C._is_tracing, False),
    *(torch._C._are_functorch_transforms_active, False),
    *(functools.partial(getattr, forward_ad, "_current_level"), -1),
    *(torch._C._is_any_autocast_enabled, False),
)


def _export(tensor: Any) -> object:
    return torch.utils.dlpack.to_dlpack(tensor)


class TorchHost(Host):
    def __init__(self) -> None:
        self.empty_like = torch.empty_like
        self.native = _core.Host(
            export=_export,
            threads=torch.get_num_threads,
            stream=lambda index: torch.cuda.current_stream(index).cuda_stream,
            capturing=torch.cuda.is_current_stream_capturing,
            exchange=getattr(Tensor, "__dlpack_c_exchange_api__", None),
            library=os.fsencode(torch._C.__file__),
            plain_types=PLAIN_TYPES,
            conditions=_CONDITIONS,
            lazy=Tensor.is_neg,  # DLPack shows a lazily negated view as if it were not
            tracks="requires_grad",
            tracking=torch.is_grad_enabled,
        )

    def allocator(self, view: View) -> Callable[[], Tensor]:
        dtype, device = getattr(torch, view.dtype), torch.device(view.device)
        return functools.partial(
            torch.empty_strided, view.shape, view.strides, dtype=dtype, device=device
        )

    def copy(self, tensor: Any, view: View) -> Tensor:
        return self.allocator(view)().copy_(tensor.detach())


host = TorchHost()
