"""FusedLinearWithGradAdd for PyTorch, beside a product and a sum in float64."""

import pytest
import torch
from torch import bfloat16, float32, float64
from torch.utils.checkpoint import checkpoint

from comparing import assert_near, assert_same, leaf, with_gradients
from normforge.torch import FusedLinearWithGradAdd

linear = FusedLinearWithGradAdd.apply


def plain(x, weight, bias=0):
    return x @ weight + bias


def tensors(leading, dtype=float32, device="cpu"):
    """x, weight, bias and the gradient of y."""
    shapes = (*leading, 24), (24, 40), (40,), (*leading, 40)
    return [leaf(torch.randn(shape, device=device), dtype) for shape in shapes]


def exact_gradients(x, grad):
    x, grad = x.double().reshape(-1, 24), grad.double().reshape(-1, 40)
    return x.T @ grad, grad.sum(0)


def accumulating(*parameters):
    for parameter in parameters:
        parameter.main_grad = None


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("leading", [(), (5,), (2, 3, 4)])
def test_ordinary_gradients(leading, dtype, device, kernels_run):
    x, weight, bias, _ = tensors(leading, dtype, device)
    accumulating(weight)  # which is not every parameter
    with kernels_run(1):
        linear(x, weight, bias).relu_().sum().backward()
    assert weight.main_grad is None
    assert weight.grad is not None
    actual = with_gradients(linear, x, weight, bias)
    assert {each.dtype for each in actual} == {dtype}
    assert_near(actual, with_gradients(plain, x, weight, bias, dtype=float64))
    assert_near(with_gradients(linear, x, weight), with_gradients(plain, x, weight))


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("leading", [(), (2, 0), (3, 7), (20000,)])
def test_accumulation_is_in_float32(leading, dtype, device, kernels_run):
    x, weight, bias, grad = tensors(leading, dtype, device)
    weight.main_grad, bias.main_grad = None, torch.ones(40, device=device)
    total = bias.main_grad
    with kernels_run():
        for _ in range(2):
            linear(x, weight, bias=bias, name="projection").backward(grad)
    assert weight.grad is bias.grad is None
    assert bias.main_grad is total
    assert weight.main_grad.dtype == float32
    products, sums = exact_gradients(x, grad)
    assert_near((weight.main_grad, total), (2 * products, 1 + 2 * sums))
    assert_near(x.grad, 2 * grad.double() @ weight.double().T)


def test_autocast_checkpointing_and_a_broadcast_gradient(device, kernels_run):
    x, weight, bias, _ = tensors((6,), device=device)
    accumulating(weight, bias)
    with torch.autocast(device, bfloat16):
        y = checkpoint(linear, x, weight, bias, use_reentrant=False)
    with kernels_run():
        y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (bfloat16, float32)
    expected = exact_gradients(x.bfloat16(), torch.ones_like(y))
    assert_near((weight.main_grad, bias.main_grad), expected)


def test_frozen_and_absent_parameters():
    x, weight, bias, grad = tensors((6,))
    accumulating(weight, bias)
    linear(x, weight.requires_grad_(False), bias).backward(grad)
    assert weight.main_grad is None
    linear(x, weight.requires_grad_()).backward(grad)
    assert_near((weight.main_grad, bias.main_grad), exact_gradients(x, grad))


@pytest.mark.parametrize("count", [1, 2])
def test_compile(count):
    def call(*given):
        return 2 * FusedLinearWithGradAdd.apply(*given)

    x, *parameters, grad = tensors((6,))
    parameters, expected = parameters[:count], exact_gradients(x, 2 * grad)[:count]
    torch._dynamo.reset()
    whole = torch.__version__ >= "2.16"  # 2.4 cannot trace hasattr on a tensor
    torch.compile(call, backend="aot_eager", fullgraph=whole)(x, *parameters).backward(grad)
    assert_near([each.grad for each in parameters], expected)
    accumulating(*parameters)  # which the graph above must not outlive
    torch.compile(call, backend="aot_eager")(x, *parameters).backward(grad)
    assert_near([each.main_grad for each in parameters], expected)
    assert_near([each.grad for each in parameters], expected)


def test_float64_and_second_derivatives():
    x, weight, bias, grad = tensors((2,), float64)
    assert torch.autograd.gradcheck(linear, (x, weight, bias), fast_mode=True)
    assert torch.autograd.gradgradcheck(linear, (x, weight, bias), fast_mode=True)
    accumulating(weight, bias)
    linear(x, weight, bias).backward(grad)
    assert_near((weight.main_grad, bias.main_grad), exact_gradients(x, grad))


def test_errors_change_nothing():
    x, weight, bias, grad = tensors((6,))
    with pytest.raises(ValueError, match=r"'weight' must have shape \(in, out\)"):
        linear(x, weight.T)
    with pytest.raises(ValueError, match=r"'bias' must have shape \(40,\)"):
        linear(x, weight, bias[:1])
    with pytest.raises(TypeError, match="'x' must have a floating-point dtype"):
        linear(x.long(), weight)
    weight.main_grad = torch.zeros(24, 40)
    for wrong, message in (
        (torch.zeros(40).half(), "be float32"),
        (torch.zeros(4), "have shape"),
        (torch.zeros(80)[::2], "be contiguous"),
        (0, "be a torch.Tensor"),
    ):
        bias.main_grad = wrong
        with pytest.raises((TypeError, ValueError), match=f"'bias.main_grad' must {message}"):
            linear(x, weight, bias).backward(grad)
        assert_same(weight.main_grad, torch.zeros(24, 40))
