"""FusedLinearWithGradAdd for PyTorch, beside a product and a sum in float64."""

import pytest
import torch
from torch import bfloat16, float16, float32, float64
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


def checkpointed(reentrant):
    return lambda f, x, *rest: checkpoint(lambda x: f(x, *rest), x, use_reentrant=reentrant)


def compiled(function, *given):
    torch._dynamo.reset()
    return torch.compile(lambda *given: 1 * function(*given), backend="aot_eager")(*given)


def penalty(loss, x, *_):
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    first.square().sum().backward()


def second_derivative(loss, x, weight, _):
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), weight)


ROUTES = {
    "eager": lambda function, *given: function(*given),
    "checkpoint": checkpointed(False),
    "reentrant": checkpointed(True),
    "compiled": compiled,
}
PASSES = {
    "backward": lambda loss, *_: loss.backward(),
    "backward to x": lambda loss, x, *_: loss.backward(inputs=[x]),
    "backward to weight": lambda loss, x, weight, bias: loss.backward(inputs=[weight]),
    "backward to bias": lambda loss, x, weight, bias: loss.backward(inputs=[x, bias]),
    "grad of x": lambda loss, x, *_: torch.autograd.grad(loss, x),
    "grad of weight": lambda loss, x, weight, bias: torch.autograd.grad(loss, weight),
    "grad of all": lambda loss, *given: torch.autograd.grad(loss, given),
    "penalty": penalty,
    "second derivative": second_derivative,
}
# PyTorch allows a reentrant checkpoint only a whole backward, and a compiled graph no second one.
CASES = [(route, name) for route in ("eager", "checkpoint") for name in PASSES]
CASES += [("reentrant", "backward"), ("compiled", "grad of x"), ("compiled", "grad of all")]


@pytest.mark.parametrize(("route", "name"), CASES)
def test_main_grad_changes_when_grad_would(route, name):
    ours = tensors((6,))[:3]
    theirs = [leaf(each) for each in ours]
    accumulating(*ours[1:])
    actual = PASSES[name](ROUTES[route](linear, *ours).square().sum(), *ours)
    assert_near(actual or (), PASSES[name](plain(*theirs).square().sum(), *theirs) or ())
    assert ours[1].grad is ours[2].grad is None
    totals = ours[0].grad, ours[1].main_grad, ours[2].main_grad
    for total, reference in zip(totals, theirs, strict=True):
        assert (total is None) == (reference.grad is None)
        if total is not None:
            assert_near(total, reference.grad)


def test_a_computed_weight_with_a_main_grad():
    x, source, _, grad = tensors((6,))
    weight = source.clone()
    accumulating(weight)
    assert_near(torch.autograd.grad(linear(x, weight), source, grad), exact_gradients(x, grad)[0])
    assert weight.main_grad is None
    linear(x, weight).backward(grad)
    assert_near(weight.main_grad, exact_gradients(x, grad)[0])


@pytest.mark.parametrize("pack", [torch.Tensor.bfloat16, lambda saved: saved[:256]])
def test_a_saved_tensor_that_a_hook_changed(pack):
    x, weight, bias, grad = tensors((300,))
    accumulating(weight, bias)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed):
        y = linear(x, weight, bias)
    with pytest.raises(RuntimeError, match="'x' was saved for backward as"):
        y.backward(grad)
    assert weight.main_grad is bias.main_grad is None


@pytest.mark.skipif(not hasattr(torch.ops.aten.addmm, "dtype_out"), reason="needs out_dtype")
@pytest.mark.parametrize("narrow_sums", [False, True])
@pytest.mark.parametrize("capability", [(7, 5), (8, 0)])
@pytest.mark.parametrize("dtype", [bfloat16, float16])
def test_out_dtype_only_where_cuda_has_it(dtype, capability, narrow_sums, monkeypatch):
    """CPU tensors pose as CUDA's, and addmm refuses what PyTorch's CUDABlas.cpp does."""
    refused, calls = capability < (8, 0) if dtype is bfloat16 else narrow_sums, []

    def addmm(total, left, right, *, out_dtype, out):
        if refused:
            raise RuntimeError(f"gemm input type {dtype} and output type float is not supported")
        calls.append(out_dtype)
        out.copy_(total + left.float() @ right.float())

    x, weight, _, grad = tensors((6,), dtype)
    accumulating(weight)
    y = linear(x, weight)
    monkeypatch.setattr(torch._C, "_get_cublas_allow_fp16_accumulation", lambda: narrow_sums)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch, "addmm", addmm)
    y.backward(grad)
    assert calls == ([] if refused else [float32])
    assert_near(weight.main_grad, exact_gradients(x, grad)[0])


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
