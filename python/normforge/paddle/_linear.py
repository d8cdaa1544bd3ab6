"""A linear layer that adds its parameters' gradients into f32 buffers."""

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.autograd import PyLayer
from paddle.nn.functional.common import linear as plain_linear

from .. import _linear
from .._call import COMPUTED, SHORT_NAMES, Host
from .._definition import definition_of, key_of_steps
from .._errors import UnavailableError
from .._launchers import launchers_of
from .._stats import count_fallback
from ._host import dtype_of, host, restore, save, uncovered, view_of, wants_gradient
from ._passes import requested_gradients


def _is_narrow_on_cpu(tensor: Any) -> bool:
    """Paddle has no matrix product for these."""
    return not uncovered(tensor) and tensor.dtype != paddle.float32 and tensor.place.is_cpu_place()


def _by_kernel(function: Any, tensor: Any, argument: Any) -> tuple[Any] | None:
    """None, and a counted fallback, if Paddle's operations are to do it."""
    reason = uncovered(tensor)
    if not reason and paddle.is_grad_enabled():
        reason = "gradients that are differentiated again"
    try:
        if not reason:
            return (function(host, tensor, argument),)
    except UnavailableError as error:
        reason = f"a linear layer: {error}"
    count_fallback(reason)
    return None


def _launch_cast(host: Host, tensor: Any, dtype: str) -> Any:
    cast = definition_of(key_of_steps(f'out_dtype = "{SHORT_NAMES[dtype]}"', "cast"))
    return launchers_of(host, cast).forward.run(-1, True, False, None, None, tensor)[0]


def _cast(tensor: Any, dtype: str) -> Any:
    if dtype_of(tensor) == dtype:
        return tensor
    done = _by_kernel(_launch_cast, tensor, dtype) if dtype in COMPUTED else None
    return done[0] if done else tensor.astype(dtype)


def _rows(tensor: Any) -> Any:
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.unsqueeze(0)


def _blocks(*matrices: Any) -> Any:
    for blocks in _linear.row_blocks(*matrices):
        yield [_cast(block, "float32") for block in blocks]


def _widened_linear(x: Any, weight: Any, bias: Any) -> Any:
    bias = None if bias is None else _cast(bias, "float32")
    parts = [
        _cast(plain_linear(block, weight, bias), dtype_of(x)) for (block,) in _blocks(_rows(x))
    ]
    return paddle.concat(parts).reshape([*x.shape[:-1], weight.shape[1]])


def _add_product(total: Any, x: Any, grad: Any) -> None:
    """total += x^T grad, in f32."""
    if x.place.is_gpu_place() and dtype_of(grad) in ("float16", "bfloat16"):
        paddle._C_ops.fused_linear_param_grad_add(x, grad, total, None, True, False)
        return
    for left, right in _blocks(x, grad):
        total.addmm_(left.t(), right)


def _weight_gradient(x: Any, grad: Any) -> Any:
    if _is_narrow_on_cpu(grad):
        return sum(paddle.matmul(left, right, True) for left, right in _blocks(x, grad))
    return paddle.matmul(_cast(x, dtype_of(grad)), grad, True)


def _bias_gradient(grad: Any, dtype: str) -> Any:
    done = _by_kernel(_linear.column_sums, grad, dtype) if dtype in COMPUTED else None
    return done[0] if done else grad.astype("float64").sum(0).astype(dtype)


def prepare_main_grad(parameter: Any, device: str) -> None:
    if parameter.main_grad is None:
        parameter.main_grad = paddle.zeros_like(parameter, dtype="float32")
    if not parameter.main_grad._is_initialized():
        raise ValueError("'main_grad' has no memory; set it to None to have a new one")
    _linear.check_accumulator("main_grad", view_of(parameter.main_grad), parameter.shape, device)


def _accumulate(x: Any, grad: Any, weight: Any, bias: Any, transposed: bool) -> None:
    """A parameter that wants no gradient is None. Checks both buffers before it adds to either."""
    for parameter in (weight, bias):
        if parameter is not None:
            prepare_main_grad(parameter, view_of(grad).device)
    if weight is not None:
        if grad.place.is_gpu_place():  # under auto_cast, grad is narrower than x
            x = _cast(x, dtype_of(grad))
        _add_product(weight.main_grad, *((grad, x) if transposed else (x, grad)))
    if bias is not None and not _by_kernel(_linear.add_column_sums, grad, bias.main_grad):
        bias.main_grad.add_(grad.astype("float32").sum(0))


def _describe(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.place


def _forward(ctx: Any, x: Any, weight: Any, bias: Any, transposed: bool) -> Any:
    matrix = weight.t() if transposed else weight
    if matrix.ndim != 2 or (bias is not None and list(bias.shape) != [matrix.shape[1]]):
        raise ValueError("'weight' must have shape [in, out], and 'bias' [out]")
    save(ctx, x, weight, bias)
    ctx.described, ctx.transposed = (_describe(x), _describe(weight)), transposed
    # Kept apart, since saved-tensor hooks give back copies without attributes.
    ctx.parameters = [weight] if bias is None else [weight, bias]
    ctx.wanted = [wants_gradient(tensor) for tensor in (x, weight, bias)]
    ctx.leaf_x = id(x) if x.is_leaf else None  # a reference would defeat offloading
    if _is_narrow_on_cpu(x):
        return _widened_linear(x, _cast(matrix, "float32"), bias)
    return plain_linear(x, matrix, bias)


def _wanted(ctx: Any, requested: Sequence[Any] | None) -> list[bool]:
    """Of x, the weight and the bias. A leaf that paddle.grad did not ask for must get None."""
    wanted: list[bool] = ctx.wanted
    if requested is None:
        return wanted
    leaves = [ctx.leaf_x, *(id(each) if each.is_leaf else None for each in ctx.parameters), None]
    asked = {None, *map(id, requested)}
    return [wants and leaf in asked for wants, leaf in zip(wanted, leaves, strict=False)]


def _input_gradient(ctx: Any, grad: Any, weight: Any) -> Any:
    if paddle.is_grad_enabled() and all(hasattr(each, "main_grad") for each in ctx.parameters):
        # By the layer itself, so that second derivatives also reach main_grad.
        layer = FusedLinearWithGradAdd if ctx.transposed else TransposedLinearWithGradAdd
        return layer.apply(_cast(grad, dtype_of(weight)), ctx.parameters[0])
    if _is_narrow_on_cpu(grad):
        wide = _cast(weight, "float32")
        return _widened_linear(grad, wide if ctx.transposed else wide.t(), None)
    # Under auto_cast, grad is narrower than the weight.
    return paddle.matmul(grad, _cast(weight, dtype_of(grad)), False, not ctx.transposed)


class FusedLinearWithGradAdd(PyLayer):  # type: ignore[misc]
    """`apply(x, weight, bias=None, name=None)` is x @ weight + bias.

    If every parameter has a `main_grad`, backward adds into those and gives them no gradient.
    `paddle.grad` leaves them alone, and returns the gradients that it is asked for.
    """

    __module__ = "normforge.paddle"

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any = None, name: str | None = None) -> Any:  # noqa: ARG004
        return _forward(ctx, x, weight, bias, False)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        x, weight, _ = restore(ctx)
        _linear.check_restored("x", ctx.described[0], _describe(x))
        _linear.check_restored("weight", ctx.described[1], _describe(weight))
        requested = requested_gradients()
        wanted, grads, rows = _wanted(ctx, requested), [None, None, None], (_rows(x), _rows(grad))
        if requested is None and all(hasattr(each, "main_grad") for each in ctx.parameters):
            owners = [ctx.parameters[-i] if wanted[1 + i] else None for i in (0, 1)]
            with paddle.no_grad():
                _accumulate(*rows, owners[0], owners[1], ctx.transposed)
        else:
            if wanted[1]:
                product = _weight_gradient(*rows)
                grads[1] = _cast(product.t() if ctx.transposed else product, dtype_of(weight))
            if wanted[2]:
                grads[2] = _bias_gradient(rows[1], dtype_of(ctx.parameters[1]))
        if wanted[0]:
            grads[0] = _cast(_input_gradient(ctx, grad, weight), dtype_of(x))
        return tuple(grads[: 1 + len(ctx.parameters)])


class TransposedLinearWithGradAdd(FusedLinearWithGradAdd):
    """The same layer for a weight of [out, in]."""

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any = None, name: str | None = None) -> Any:  # noqa: ARG004
        return _forward(ctx, x, weight, bias, True)
