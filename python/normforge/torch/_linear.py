"""A linear layer that adds its parameters' gradients straight into float32 accumulators."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import UnavailableError
from .._linear import add_column_sums, check_accumulator, row_blocks
from .._stats import count_fallback
from ._cast import cast
from ._checks import check_tensor, uncovered
from ._host import host, is_transformed, needs_operator, resolved, view_of

_ADDMM_WIDENS = hasattr(torch.ops.aten.addmm, "dtype_out")  # and only on CUDA


def _by_kernels(add: Callable[..., None], total: Tensor, *operands: Tensor) -> bool:
    """Whether `add` could run. Its kernels are called directly, unseen by autograd and tracers."""
    if torch.compiler.is_compiling():
        return False
    tensors = (total, *operands)
    reason = uncovered(tensors)
    if torch.is_grad_enabled() or is_transformed() or needs_operator(tensors):
        reason = "a linear layer's gradients that are traced or differentiated again"
    if not reason:
        try:
            add(total, *map(resolved, operands))
        except UnavailableError as error:
            reason = f"a linear layer's gradients: {error}"
    if reason:
        count_fallback(reason)
    return not reason


def _sum_columns(total: Tensor, rows: Tensor) -> None:
    add_column_sums(host, rows, total)
    torch.autograd.graph.increment_version(total)


def _add_column_sums(total: Tensor, rows: Tensor) -> Tensor:
    if not _by_kernels(_sum_columns, total, rows):
        total += rows.sum(0, dtype=torch.promote_types(rows.dtype, torch.float32))
    return total


def _multiply_narrow(total: Tensor, x: Tensor, grad: Tensor) -> None:
    if x.is_cuda and _ADDMM_WIDENS:
        torch.addmm(total, x.T, grad, out_dtype=torch.float32, out=total)
        return
    for x_block, grad_block in row_blocks(x, grad):
        total.addmm_(cast(x_block, torch.float32).T, cast(grad_block, torch.float32))


def _add_product(total: Tensor, x: Tensor, grad: Tensor) -> None:
    """total += x^T grad, with no product rounded to 16 bits."""
    if x.dtype is torch.float32 or not _by_kernels(_multiply_narrow, total, x, grad):
        total.addmm_(x.T.float(), grad.float())


def _accumulates(*parameters: Tensor | None) -> bool:
    return all([each is None or hasattr(each, "main_grad") for each in parameters])


def _check_accumulator(name: str, parameter: Any) -> None:
    check_tensor(name, parameter.main_grad)
    if parameter.main_grad is not None:
        view = view_of(parameter.main_grad)
        check_accumulator(name, view, parameter.shape, str(parameter.device))


def _accumulator(parameter: Any) -> Any:
    if parameter.main_grad is None:
        parameter.main_grad = parameter.new_zeros(parameter.shape, dtype=torch.float32)
    return parameter.main_grad


# A compiled backward could not make or write a tensor that is only an attribute.
@torch._disable_dynamo  # type: ignore[attr-defined]
def _accumulate(weight: Tensor | None, bias: Tensor | None, x: Tensor, grad: Tensor) -> None:
    """Checks both accumulators before it changes either. A frozen parameter is given as None."""
    for name, parameter in (("weight.main_grad", weight), ("bias.main_grad", bias)):
        if parameter is not None:
            _check_accumulator(name, parameter)
    with torch.no_grad():
        if weight is not None:
            _add_product(_accumulator(weight), x, grad)
        if bias is not None:
            _add_column_sums(_accumulator(bias), grad)


def _check(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, tensor in (("x", x), ("weight", weight), ("bias", bias)):
        check_tensor(name, tensor, optional=name == "bias")
        if tensor is not None and not tensor.is_floating_point():
            raise TypeError(f"'{name}' must have a floating-point dtype, not {tensor.dtype}")
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[:1]:
        raise ValueError(
            "'weight' must have shape (in, out) for an x of shape (..., in), "
            f"not {tuple(weight.shape)} for {tuple(x.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[1:]:
        raise ValueError(f"'bias' must have shape ({weight.shape[1]},), not {tuple(bias.shape)}")


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


class FusedLinearWithGradAdd(torch.autograd.Function):
    """`apply(x, weight, bias=None, name=None)` is x @ weight + bias, for a weight of [in, out].

    If each parameter has a `main_grad` attribute, backward adds its gradient to that float32
    tensor, which it makes if it is None, and leaves `grad` alone. `name` is ignored.
    """

    __module__ = "normforge.torch"

    @classmethod
    def apply(
        cls, x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
    ) -> Any:
        """Older releases of PyTorch take no keywords here."""
        if torch.compiler.is_compiling() and not _accumulates(weight, bias):
            return FusedLinearWithGradAdd.forward(x, weight, bias)
        return _apply_function(cls, x, weight, bias, name)

    @staticmethod
    def forward(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        name: str | None = None,  # noqa: ARG004
    ) -> Tensor:
        _check(x, weight, bias)
        y = _rows(x) @ weight if bias is None else torch.addmm(bias, _rows(x), weight)
        # A view that a Function returns could not be changed in place.
        return torch.ops.aten._unsafe_view(y, [*x.shape[:-1], weight.shape[1]])  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:  # noqa: ARG004
        x, weight, bias = (*inputs, None)[:3]  # Dynamo fills in no defaults
        ctx.save_for_backward(x, weight)
        ctx.parameters = weight, bias  # what a hook on saved tensors gives back has no main_grad

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad_y,), (x, weight) = grads, ctx.saved_tensors
        wants_x, wants_weight, wants_bias = (*ctx.needs_input_grad, False)[:3]
        # Under autocast, forward's product was in the dtype of its result.
        grad_x = grad_y @ weight.to(grad_y.dtype).T if wants_x else None
        x, grad = _rows(x), _rows(grad_y)
        if wants_weight:
            x = x.to(grad.dtype)
        if _accumulates(*ctx.parameters):
            weight, bias = ctx.parameters
            _accumulate(weight if wants_weight else None, bias if wants_bias else None, x, grad)
            return grad_x, None, None, None
        grad_weight = x.T @ grad if wants_weight else None
        grad_bias = None
        if wants_bias:
            wide = torch.promote_types(grad.dtype, torch.float32)
            sums = _add_column_sums(grad.new_zeros(grad.shape[1], dtype=wide), grad)
            grad_bias = sums.to(ctx.parameters[1].dtype)
        return (grad_x, grad_weight, grad_bias, None)[: len(ctx.needs_input_grad)]


@torch._disable_dynamo  # type: ignore[attr-defined]
def _apply_function(cls: type[FusedLinearWithGradAdd], *arguments: Any) -> Any:
    return super(FusedLinearWithGradAdd, cls).apply(*arguments)
