"""A linear layer that adds its parameters' gradients straight into float32 accumulators."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import UnavailableError
from .._linear import add_column_sums, check_accumulator, check_restored, row_blocks
from .._stats import count_fallback
from ._cast import cast
from ._checks import check_tensor, uncovered
from ._host import host, is_transformed, needs_operator, resolved, view_of

_ADDMM_HAS_OUT_DTYPE = hasattr(torch.ops.aten.addmm, "dtype_out")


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


def _addmm_widens(x: Tensor) -> bool:
    """Whether `addmm` gives float32 from this 16-bit operand. Where it cannot, it raises."""
    if not (x.is_cuda and _ADDMM_HAS_OUT_DTYPE):
        return False
    if x.dtype is torch.bfloat16:
        return torch.cuda.get_device_capability(x.device) >= (8, 0)
    return not torch.backends.cuda.matmul.allow_fp16_accumulation


def _multiply_narrow(total: Tensor, x: Tensor, grad: Tensor) -> None:
    if _addmm_widens(x):
        torch.addmm(total, x.T, grad, out_dtype=torch.float32, out=total)
        return
    for x_block, grad_block in row_blocks(x, grad):
        total.addmm_(cast(x_block, torch.float32).T, cast(grad_block, torch.float32))


def _add_product(total: Tensor, x: Tensor, grad: Tensor) -> None:
    """total += x^T grad, with no product rounded to 16 bits."""
    if x.dtype is torch.float32 or not _by_kernels(_multiply_narrow, total, x, grad):
        total.addmm_(x.T.float(), grad.float())


class _Destination(enum.Enum):
    """`main_grad` takes a gradient exactly when `grad` would have."""

    NOWHERE = enum.auto()
    AUTOGRAD = enum.auto()
    MAIN_GRAD = enum.auto()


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
    """Checks both accumulators before it changes either. One that gets nothing is None."""
    for name, parameter in (("weight.main_grad", weight), ("bias.main_grad", bias)):
        if parameter is not None:
            _check_accumulator(name, parameter)
    with torch.no_grad():
        if weight is not None:
            _add_product(_accumulator(weight), x, grad)
        if bias is not None:
            _add_column_sums(_accumulator(bias), grad)


@torch._disable_dynamo  # type: ignore[attr-defined]
def _destinations(ctx: Any) -> list[_Destination]:
    """Of each tensor input's gradient, in the backward pass that is running.

    `needs_input_grad` is fixed in forward, and knows nothing of `inputs=` or of `autograd.grad`.
    """
    # True only in a backward() without `inputs`.
    is_whole = torch.autograd._is_checkpoint_valid()  # type: ignore[no-untyped-call]
    return [_destination(node, is_whole) for node, _ in ctx.next_functions]


def _destination(node: Any, is_whole: bool) -> _Destination:
    if node is None:
        return _Destination.NOWHERE
    if is_whole:
        return _Destination.MAIN_GRAD
    try:
        runs = torch._C._will_engine_execute_node(node)
    except RuntimeError:  # as it answers for a leaf whose gradient autograd.grad is to return
        return _Destination.AUTOGRAD
    if not runs:
        return _Destination.NOWHERE
    return _Destination.MAIN_GRAD if hasattr(node, "variable") else _Destination.AUTOGRAD


class _ToMainGrad(torch.autograd.Function):
    """The identity on a saved weight, so that second derivatives also reach `main_grad`."""

    @staticmethod
    def forward(saved: Tensor, owner: list[Tensor]) -> Tensor:  # noqa: ARG004
        return saved.view_as(saved)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:  # noqa: ARG004
        (ctx.weight,) = inputs[1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        if _destinations(ctx)[0] is not _Destination.MAIN_GRAD:
            return grads[0], None
        _check_accumulator("weight.main_grad", ctx.weight)
        _accumulator(ctx.weight).add_(grads[0].detach())
        return None, None


def _describe(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.device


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


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _check(x, weight, bias)
    return _rows(x) @ weight if bias is None else torch.addmm(bias, _rows(x), weight)


def _is_graphed(weight: Tensor, bias: Tensor | None) -> bool:
    """Whether a graph is being made that is to hold PyTorch's own operations for the layer."""
    if torch.compiler.is_compiling():
        return not _accumulates(weight, bias)
    return torch._C._is_tracing() and torch.onnx.is_in_onnx_export()


class FusedLinearWithGradAdd(torch.autograd.Function):
    """`apply(x, weight, bias=None, name=None)` is x @ weight + bias, for a weight of [in, out].

    If each parameter has a `main_grad` attribute, backward adds its gradient to that float32
    tensor, which it makes if it is None, and leaves `grad` alone. That happens only when `grad`
    would have changed, so never in `torch.autograd.grad`. `name` is ignored.
    """

    __module__ = "normforge.torch"

    @classmethod
    def apply(
        cls, x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
    ) -> Any:
        """Older releases of PyTorch take no keywords here."""
        if _is_graphed(weight, bias):
            return _product(x, weight, bias).view(*x.shape[:-1], weight.shape[1])
        return _apply_function(cls, x, weight, bias, name)

    @staticmethod
    def forward(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        name: str | None = None,  # noqa: ARG004
    ) -> Tensor:
        y = _product(x, weight, bias)
        # A view that a Function returns could not be changed in place.
        return torch.ops.aten._unsafe_view(y, [*x.shape[:-1], weight.shape[1]])  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:  # noqa: ARG004
        x, weight = inputs[:2]
        bias = inputs[2] if len(inputs) > 2 else None  # Dynamo fills in no defaults
        ctx.save_for_backward(x, weight)
        ctx.described = _describe(x), _describe(weight)
        ctx.parameters = weight, bias  # what a hook on saved tensors gives back has no main_grad

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad_y,), (x, weight) = grads, ctx.saved_tensors
        check_restored("x", ctx.described[0], _describe(x))
        check_restored("weight", ctx.described[1], _describe(weight))
        wants_x, wants_weight, wants_bias = (*ctx.needs_input_grad, False)[:3]
        owners = None
        if _accumulates(*ctx.parameters):
            places = (*_destinations(ctx), _Destination.NOWHERE)[1:3]
            wants_weight, wants_bias = [place is _Destination.AUTOGRAD for place in places]
            pairs = zip(ctx.parameters, places, strict=True)
            owners = [each if place is _Destination.MAIN_GRAD else None for each, place in pairs]
            if torch.is_grad_enabled() and weight.requires_grad:
                weight = _ToMainGrad.apply(weight, [ctx.parameters[0]])
        # Under autocast, forward's product was in the dtype of its result.
        grad_x = grad_y @ weight.to(grad_y.dtype).T if wants_x else None
        x, grad = _rows(x), _rows(grad_y)
        if ctx.needs_input_grad[1]:
            x = x.to(grad.dtype)
        if owners:
            _accumulate(owners[0], owners[1], x, grad)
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
