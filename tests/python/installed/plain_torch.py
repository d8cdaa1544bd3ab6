"""Runs the plain norms and their gradients on PyTorch's tensors, where there is no compiler."""

import itertools

import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
DTYPES = [(F32, F32), (F16, F16), (F16, F32), (BF16, BF16), (BF16, F32)]
TOLERANCE = {F32: 1e-5, F16: 1e-3, BF16: 8e-3}
FIRST, LAST = torch.contiguous_format, torch.channels_last
CALLS = [  # the function, its second argument, and the shape and format of x
    ("layer_norm", (96,), (3, 5, 96), FIRST),
    ("rms_norm", (96,), (3, 5, 96), FIRST),
    *(("group_norm", groups, (3, 96, 5, 7), f) for groups in (32, 1, 6, 96) for f in (FIRST, LAST)),
    ("group_norm", 4, (3, 96), FIRST),
]


def launches():
    return normforge.stats()["launches"]


def assert_near(found, wanted, what):
    error = (found.double() - wanted).norm() / wanted.norm()
    assert error <= TOLERANCE[found.dtype], (what, error)


def check(call, dtypes, given):
    name, size, shape, memory_format = call
    x = torch.randn(shape, dtype=dtypes[0]).contiguous(memory_format=memory_format)
    tensors = {"input": x} | {each: torch.randn(96, dtype=dtypes[1]) for each in given}
    exact = {key: tensor.double().requires_grad_() for key, tensor in tensors.items()}

    def run(module, input, **parameters):
        return getattr(module, name)(input, size, **parameters, eps=1e-5)

    ones = {"weight": torch.ones(96).double()}  # PyTorch cannot differentiate a bias alone
    wanted, start = run(F, **ones | exact), launches()
    assert_near(run(nft, **tensors), wanted, (call, dtypes, given))
    y = run(nft, **{key: tensor.requires_grad_() for key, tensor in tensors.items()})
    assert (y.dtype, y.stride()) == (x.dtype, x.stride())
    grad = torch.randn_like(y)
    y.backward(grad)
    wanted.backward(grad.double())
    for key, tensor in tensors.items():
        assert_near(tensor.grad, exact[key].grad, (call, dtypes, given, key))
    assert launches() == start + 3, (call, dtypes, given)


torch.manual_seed(0)
for call, dtypes, given in itertools.product(
    CALLS, DTYPES, [(), ("weight",), ("bias",), ("weight", "bias")]
):
    if call[0] != "rms_norm" or "bias" not in given:
        check(call, dtypes, given)

x = torch.randn(4, 50, requires_grad=True)
(found,) = torch.autograd.grad(nft.kernel("layer_norm()")(x).sin().sum(), x)
torch.testing.assert_close(found, torch.autograd.grad(F.layer_norm(x, (50,)).sin().sum(), x)[0])
assert nft.group_norm(torch.empty(0, 12, 3), 4).shape == (0, 12, 3)
assert normforge.stats() | {"launches": 0} == {"launches": 0, "compiles": 0, "fallbacks": 0}

y = nft.kernel("layer_norm(), relu()")(x)
torch.testing.assert_close(y, F.layer_norm(x, (50,)).relu())
assert normforge.stats()["fallbacks"] == 1
