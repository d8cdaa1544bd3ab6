"""Layers for Hugging Face's `kernels` package, in place of those that it would download.

transformers gives one mark to code that differs from model to model. So each layer goes by the code
that it replaces, and runs that code where no kernel does the same, or a compiler is tracing.
"""

import contextlib
import functools
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .._stats import count_fallback
from ..torch import Kernel
from ..torch._host import SPEC_DTYPES
from ..torch._reading.runner import Readers, Runner
from ..torch._reading.stand_in import NotReplaceableError, isolated

__all__ = ["MAPPING"]

# ---- Norms

_readers = Readers()
_runners = weakref.WeakKeyDictionary[nn.Module, Runner]()


def _normalize(module: nn.Module, *arguments: Tensor | None) -> Any:
    """As a patched module would."""
    own, y = type(module).forward, None
    if not is_compiling() and "_normforge" not in vars(module):
        if (runner := _runners.get(module)) is None:
            runner = _runners[module] = Runner(_readers)
            with contextlib.suppress(NotReplaceableError):
                runner.read(module, type(module), own)
        y = runner.run(module, arguments)
    return own(module, *arguments) if y is None else y


class Norm(nn.Module):
    can_torch_compile = True

    def forward(self, hidden_states: Tensor) -> Any:
        return _normalize(self, hidden_states)


class ZeroCenteredNorm(nn.Module):
    can_torch_compile = True

    def forward(self, x: Tensor) -> Any:
        return _normalize(self, x)


class GatedNorm(nn.Module):
    can_torch_compile = True

    def forward(self, hidden_states: Tensor, gate: Tensor | None = None) -> Any:
        return _normalize(self, hidden_states, gate)


# ---- Rotary embedding

# A sample is a token, and a position is a head. The halves of cos and sin need not be equal.
_ROTATION = """
local function rotate(x)
  local turned = where(lt(2 * index "channel", size "channel"), -swap(x), swap(x))
  return x * input("cos", "sample", "channel") + turned * input("sin", "sample", "channel")
end
out_dtype = "{}", rotate
"""


def _marked_function(kind: Any, *arguments: Any) -> Any:
    """`kernels` wraps it in a module, whose forward would send a call of its own back to us."""
    return kind.forward(None, *arguments)


def _probe(kind: type, dtype: torch.dtype, table_dtype: torch.dtype) -> Kernel | None:
    """None unless the marked function pairs each channel with that of the other half."""
    values = torch.arange(24, device="cpu").remainder(7).view(3, 1, 1, 8)  # exact in any dtype
    x, cos, sin = values[:1].to(dtype), values[1].to(table_dtype), values[2].to(table_dtype)
    found, _ = _marked_function(kind, x, x, cos, sin, 1)
    wanted = x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin
    if found.dtype not in SPEC_DTYPES or not torch.equal(found, wanted.to(found.dtype)):
        return None
    return Kernel(_ROTATION.format(SPEC_DTYPES[found.dtype]))


@functools.cache
def _rotation_like(kind: type, dtype: torch.dtype, table_dtype: torch.dtype) -> Kernel | None:
    try:
        return isolated(_probe, kind, dtype, table_dtype)
    except NotReplaceableError:  # as when its tables have another width
        return None


def _is_usual(x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> bool:
    if type(x) is not Tensor or x.dim() != 4 or heads not in (1, 2) or cos.dtype != sin.dtype:
        return False
    table = x.shape[3 - heads], x.shape[3]
    return cos.shape == sin.shape and cos.shape in ((1, *table), (x.shape[0], *table))


def _rotate(kernel: Kernel, x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> Tensor:
    by_token = x.transpose(heads, 2)
    y: Tensor = kernel(by_token.flatten(0, 1), cos=cos, sin=sin)
    y = y.view(by_token.shape).transpose(heads, 2)
    return y.contiguous() if x.is_contiguous() else y


class Rotary(nn.Module):
    can_torch_compile = True

    def forward(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
    ) -> Any:
        kind: Any = type(self)
        if not is_compiling():
            is_usual = all([_is_usual(x, cos, sin, unsqueeze_dim) for x in (q, k)])
            is_usual = is_usual and q.dtype == k.dtype and len(q) == len(k) and q.shape[3] % 2 == 0
            if is_usual and (kernel := _rotation_like(kind, q.dtype, cos.dtype)):
                cos, sin = (each.expand(len(q), -1, -1).flatten(0, 1) for each in (cos, sin))
                return tuple([_rotate(kernel, x, cos, sin, unsqueeze_dim) for x in (q, k)])
            count_fallback("a rotary embedding of an unusual kind")
        return _marked_function(kind, q, k, cos, sin, unsqueeze_dim)


# ----


class _Repository(NamedTuple):
    layer: type[nn.Module]

    def load(self) -> type[nn.Module]:
        return self.layer


MAPPING = {
    mark: dict.fromkeys(("cpu", "cuda"), _Repository(layer))
    for mark, layer in {
        "RMSNorm": Norm,
        "RMSNormZeroCentered": ZeroCenteredNorm,
        "RMSNormGated": GatedNorm,
        "rotary_pos_emb": Rotary,
    }.items()
}
