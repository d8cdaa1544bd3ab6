"""Norms whose casts are fused into their loads and stores."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._definition import key_of_steps
from .._parameters import number
from ..torch import _plain
from ..torch._apply import try_apply
from ..torch._checks import by_torch, check_parameters, checked_groups, checked_shape
from ..torch._functional import group_norm, layer_norm, over_last, rms_norm
from ..torch._host import SPEC_DTYPES, STORED, is_widened, round_step
from ..torch._layout import group_norm_input, rms_norm_result

# ---- The norms that PyTorch lacks, in its operations. TorchScript compiles these.


def plain_simple_norm(x: Tensor, shape: list[int], weight: Tensor | None, eps: float) -> Tensor:
    dims = [x.dim() - 1 - back for back in range(len(shape))]
    y = x / (x.var(dims, keepdim=True) + eps).sqrt()
    return y if weight is None else y * weight


def plain_rms_norm2d(x: Tensor, shape: list[int], weight: Tensor | None, eps: float) -> Tensor:
    y = torch.rms_norm(x.movedim(1, -1), shape, None, eps)
    return (y if weight is None else y * weight).movedim(-1, 1)


def _rms_norm2d(x: Tensor, shape: list[int], weight: Tensor | None, eps: float) -> Tensor:
    """As `plain_rms_norm2d`, in a form that every ONNX exporter takes and TorchScript does not."""
    last = x.dim() - 1
    y = _plain.rms_norm(x.movedim(1, last), shape, None, eps)
    return (y if weight is None else y * weight).movedim(last, 1)


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "layer_norm": _plain.layer_norm,
    "group_norm": _plain.group_norm,
    "rms_norm": _plain.rms_norm,
    "rms_norm2d": _rms_norm2d,
    "simple_norm": plain_simple_norm,
}
_UNCAST: dict[str, Callable[..., Tensor]] = {
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "rms_norm": rms_norm,
}


def _rounds(tensor: Tensor | None, taken: torch.dtype) -> bool:
    return tensor is not None and taken is not torch.float32 and tensor.dtype is not taken


def _kernel(
    step: str,
    options: str,
    x: Tensor,
    parameters: Sequence[Tensor | None],
    dtypes: tuple[torch.dtype, torch.dtype],
) -> tuple[str, Sequence[Tensor | None]]:
    """Its key, and the parameters that it takes."""
    taken, result = dtypes
    steps = f'backward = true, out_dtype = "{SPEC_DTYPES[result]}", '
    steps += round_step(taken) if _rounds(x, taken) else ""
    if not any([_rounds(parameter, taken) for parameter in parameters]):
        return key_of_steps(f"{steps}{step} {{{options}}}", step), parameters
    # The setting round_params would round them to the dtype that x is stored in.
    affine = "u"
    for term, parameter in zip((' * round(input("gamma"', ' + round(input("beta"'), parameters):  # noqa: B905
        if parameter is not None:
            affine += f'{term}, "channel"), {{ dtype = "{SPEC_DTYPES[taken]}" }})'
    steps += f"{step} {{{options}affine = false}}, function(u) return {affine} end"
    return key_of_steps(steps, step), [each for each in parameters if each is not None]


def _fused(
    name: str,
    x: Tensor,
    size: Any,
    parameters: Sequence[Tensor | None],
    eps: float,
    dtypes: tuple[torch.dtype, torch.dtype],
) -> Tensor | None:
    """None leaves the call to PyTorch."""
    if by_torch((x, *parameters), (*STORED, torch.float64)):
        return None
    step, options, dim = name, "", 1
    if name == "group_norm":
        options = f"groups = {checked_groups(x, size, parameters)}, "
    elif name == "rms_norm2d":
        if x.ndim < 2 or not isinstance(size, (list, tuple)) or tuple(size) != (x.shape[1],):
            raise ValueError(
                "'normalized_shape' must be (C,) for an input of shape (N, C, ...), "
                f"not {size} for {tuple(x.shape)}"
            )
        check_parameters(x, parameters, (x.shape[1],))
        step = "rms_norm"
    else:
        dim = -len(checked_shape(x, size, parameters))
    key, parameters = _kernel(step, options, x, parameters, dtypes)
    if dim == 1 or (dim == -1 and name == "simple_norm"):  # whose results lie as x does
        return try_apply(key, [x, *parameters], [number("eps", eps)], dim)
    y = over_last(key, -dim, x, parameters, eps)
    return rms_norm_result(x, y) if y is not None and name == "rms_norm" else y


def _needs_no_cast(
    name: str, x: Tensor, parameters: Sequence[Tensor | None], taken: torch.dtype
) -> bool:
    for tensor in (x, *parameters):
        if tensor is not None and not (isinstance(tensor, Tensor) and tensor.dtype in SPEC_DTYPES):
            return False
        if _rounds(tensor, taken):
            return False
    return name in _UNCAST and not is_widened(name, x)


def cast_norm(
    name: str,
    x: Tensor,
    size: Any,
    parameters: Sequence[Tensor | None],
    eps: float,
    taken: torch.dtype,
    result: torch.dtype,
) -> Tensor:
    """The norm of `x.to(taken)`, with its parameters cast alike, and rounded once to `result`.

    `size` is the normalized shape, or the number of groups.
    """
    if name == "group_norm":
        x = group_norm_input(x)
    if result is x.dtype and _needs_no_cast(name, x, parameters, taken):
        return _UNCAST[name](x, size, *parameters, eps)
    y = _fused(name, x, size, parameters, eps, (taken, result))
    if y is not None:
        return y
    parameters = [None if each is None else each.to(taken) for each in parameters]
    return _PLAIN[name](x.to(taken), size, *parameters, eps).to(result)
