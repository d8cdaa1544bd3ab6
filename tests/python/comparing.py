"""Ways to run a function with its gradients, and to compare the results."""

import os
from unittest import mock

import torch
from torch.autograd import forward_ad

FULL = os.environ.get("NORMFORGE_TEST_FULL") == "1"

# Relative, in the L2 norm: the contract's bound for gradients, or a few roundings to 16 bits.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2.0**-9, torch.bfloat16: 2.0**-6}


def by_reference():
    """Within this, calls take the package's fallback, whatever their dtypes."""
    return forward_ad.dual_level()


def scripted(function):
    """torch.jit.script. Where PyTorch no longer has it, the branches that it would compile."""
    if hasattr(torch.jit, "script"):
        return torch.jit.script(function)

    def call(*arguments):
        with mock.patch("torch.jit.is_scripting", return_value=True):
            return function(*arguments)

    return call


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def decoded(tensor):
    """With float4_e2m1fn_x2 as float32, which PyTorch cannot convert it to."""
    if "float4" not in str(tensor.dtype):
        return tensor
    pairs = tensor.view(torch.uint8).long()
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=tensor.device)
    return torch.cat([sizes, -sizes])[codes]


def leaf(tensor, dtype=None):
    return None if tensor is None else tensor.detach().to(dtype).requires_grad_()


def with_gradients(function, *tensors, dtype=None):
    """The outputs, and each tensor's gradient. Masks and incoming gradients are repeatable."""
    leaves = [leaf(tensor, dtype) for tensor in tensors]
    torch.manual_seed(1)
    outputs = as_tuple(function(*leaves))
    source = torch.Generator().manual_seed(2)
    grads = [torch.randn(y.shape, generator=source).bfloat16().to(y) for y in outputs]
    return *outputs, *torch.autograd.grad(outputs, [t for t in leaves if t is not None], grads)


def assert_near(actual, expected, dtype=None, floor=0.0):
    """`floor` is the size of an element's terms, for results in which those cancel."""
    pairs = zip(as_tuple(actual), as_tuple(expected), strict=True)
    for index, (ours, theirs) in enumerate(pairs):
        assert ours.shape == theirs.shape, f"result {index}"
        tolerance = TOLERANCES[dtype or ours.dtype]
        got, wanted = ours.detach().cpu().double(), theirs.detach().cpu().double()
        assert torch.equal(got.isnan(), wanted.isnan()), f"result {index}"
        error = (got - wanted).nan_to_num().norm()
        scale = wanted.nan_to_num().norm() + floor * wanted.numel() ** 0.5
        assert error <= tolerance * scale, f"result {index} is off by {error / scale:.1e}"


def assert_same(actual, expected):
    for index, pair in enumerate(zip(as_tuple(actual), as_tuple(expected), strict=True)):
        assert torch.equal(*pair), f"result {index}"
