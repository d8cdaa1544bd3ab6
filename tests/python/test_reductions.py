"""Reductions, and the steps made of them, against formulas that share nothing with their graphs."""

import math

import pytest
import torch
import torch.nn.functional as F

import normforge.torch as nft
from comparing import FULL, as_tuple, assert_near, assert_same, by_reference, leaf, with_gradients
from formulas import CASES, C, tensors_for

F64 = torch.float64
IN_BOTH_LAYOUTS = CASES if FULL else ("nested", "side_by_side")


def call_of(case, channels_first=False):
    """It takes and gives tensors with their channels last, as the formula does."""
    kernel = nft.kernel(case.spec)

    def call(x, *rest):
        named = dict(zip(case.tensors, rest, strict=True))
        if not channels_first:
            return kernel(x, channel_dim=-1, **named)
        named = {name: t.mT.contiguous() if t.ndim == 3 else t for name, t in named.items()}
        results = as_tuple(kernel(x.mT.contiguous(), channel_dim=1, **named))
        assert all(result.is_contiguous() for result in results)
        return [result.mT if result.ndim == 3 else result for result in results]

    return call


@pytest.mark.parametrize(
    ("name", "channels_first"), [(n, False) for n in CASES] + [(n, True) for n in IN_BOTH_LAYOUTS]
)
def test_values_and_gradients(name, channels_first, device, kernels_run, falls_back):
    case = CASES[name]
    call, tensors = call_of(case, channels_first), tensors_for(case, device)
    expected = with_gradients(case.formula, *[tensor.cpu() for tensor in tensors], dtype=F64)
    with kernels_run(2):
        ours = with_gradients(call, *tensors)
    assert_near(ours, expected, floor=0.1)
    with falls_back():
        assert_near(with_gradients(call, *tensors, dtype=F64), expected, torch.float32)
    shapes = as_tuple(call(*[tensor.to("meta") for tensor in tensors]))
    assert [(t.shape, t.stride()) for t in shapes] == [
        (t.shape, t.stride()) for t in ours[: len(shapes)]
    ]


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(name):
    def twice(function, dtype):
        leaves = [leaf(tensor, dtype) for tensor in tensors]
        loss = sum(y.sin().sum() for y in as_tuple(function(*leaves)))
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in first), leaves)

    tensors = tensors_for(CASES[name])
    expected = twice(CASES[name].formula, F64)
    # The sine of a sum over all of x magnifies that sum's rounding.
    for ours, theirs in zip(twice(call_of(CASES[name]), None), expected, strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


def test_ties_share_a_gradient(kernels_run):
    case = CASES["nested"]
    x = torch.randint(-1, 2, (3, 4, C)).float()  # whose means over 4 positions are exact
    with kernels_run(2):
        ours = with_gradients(call_of(case), x, torch.ones(C))
    assert_near(ours, with_gradients(case.formula, x, torch.ones(C), dtype=F64), floor=0.1)


@pytest.mark.parametrize("name", ["l2_norm", "global_response_norm"])
def test_a_length_of_zero_has_a_finite_gradient(name):
    case = CASES[name]
    x, *rest = tensors_for(case)
    x[0, 1], x[1, :, 2] = 0, 0
    expected = with_gradients(case.formula, x, *rest, dtype=F64)
    assert_near(with_gradients(call_of(case), x, *rest), expected, floor=0.1)
    assert_near(with_gradients(call_of(case), x, *rest, dtype=F64), expected, torch.float32)


@pytest.mark.parametrize("by_operator", [False, True])
def test_a_gradient_for_a_reduced_output_alone(by_operator, kernels_run):
    """Backward has neither x nor any gradient of its shape."""
    kernel = nft.kernel('function(x) output "total" (reduce_sum(x)) return x end')
    x, grad = torch.randn(3, 5, C, requires_grad=True), torch.randn(3, 5)
    with kernels_run(2), torch.device("cpu") if by_operator else torch.enable_grad():
        kernel(x)[1].backward(grad)
    assert_same(x.grad, grad[..., None].expand_as(x))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_infinities_and_nan(name, kernels_run):
    x = 100 * torch.randn(4, 5)
    x[0, 1], x[1], x[2, 3] = -math.inf, -math.inf, math.nan
    expected = getattr(F, name)(x.double(), -1)
    with kernels_run(1):
        y = getattr(nft, name)(x, -1)
    with by_reference():
        by_graph = nft.kernel(name)(x)
    for each in (y, by_graph):
        assert each[0, 1] == expected[0, 1]
        torch.testing.assert_close(each, expected.float(), equal_nan=True)


def test_softmax_takes_pytorchs_arguments(kernels_run):
    x = torch.randn(5, 5, 5, 5).permute(2, 0, 3, 1)
    for dim in range(-4, 4):
        with kernels_run(1):
            y = nft.softmax(x, dim)
        assert y.is_contiguous()
        assert_near(y, F.softmax(x.double(), dim))
    with pytest.warns(UserWarning, match="Implicit dimension") as caught:
        assert_same(nft.softmax(x), nft.softmax(x, 1))
    assert caught[0].filename == __file__
    for narrow in (x.bfloat16(), x.long()):
        with kernels_run(1):
            y = nft.softmax(narrow, -1, dtype=torch.float32)
        assert_near(y, F.softmax(narrow.double(), -1), torch.float32)
    with pytest.raises(IndexError, match="'dim' must be from -4 to 3"):
        nft.log_softmax(x, 4)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("spec", "shape", "message"),
    [
        ('quantize "mxfp8"', (2, 48), "multiple of 32 channels, for the kernel's blocks"),
        ("swap { groups = 4 }", (2, 12), "multiple of 2 channels in each of 4 groups.*pairs"),
        ("swap { dim = 8 }", (2, 6), "at least 8 channels, for the kernel's dim"),
        ("softmax { groups = 4 }", (2, 6), "a multiple of 4 channels"),
        ("glu()", (2, 7), "an even number of channels"),
        ("groups = 2, glu()", (2, 6), "a multiple of 4 channels"),
        ("batch_norm()", (1, 6, 1), "more than one value for each channel in training"),
        ("rms_norm(), layer_norm()", (2, 6), "neither has a name"),
    ],
)
def test_bad_input(spec, shape, message, device):
    with pytest.raises(ValueError, match=message):
        nft.kernel(spec)(torch.zeros(shape, device=device))
