"""nft.LayerNorm, RMSNorm and GroupNorm against the PyTorch modules that they subclass."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import normforge
import normforge.torch as nft

CASES = [
    ("LayerNorm", (16,), {}),
    ("LayerNorm", (16,), {"bias": False, "eps": 0.1}),
    ("LayerNorm", ((2, 16),), {"elementwise_affine": False}),
    ("RMSNorm", (16,), {}),
    ("RMSNorm", (16,), {"elementwise_affine": False, "eps": 0.1}),
    ("GroupNorm", (4, 16), {}),
    ("GroupNorm", (4, 16), {"affine": False}),
]
PLAIN = [case for case in CASES if not case[2]]


def pair(name, arguments, options):
    torch.manual_seed(0)
    theirs, ours = (getattr(library, name)(*arguments, **options) for library in (nn, nft))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours, torch.randn(3, 16, 2, 16)


@pytest.mark.quick
@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_and_gradients_are_torchs(case):
    theirs, ours, x = pair(*case)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    x.requires_grad_()
    grad, before = torch.randn_like(x), normforge.stats()
    found, wanted = (
        (y := module(x), *torch.autograd.grad(y, [x, *module.parameters()], grad))
        for module in (ours, theirs)
    )
    assert_close(found, wanted, rtol=1e-5, atol=1e-5)
    with torch.no_grad():
        assert_close(ours(x), wanted[0])
    assert normforge.stats()["launches"] == before["launches"] + 3
    assert normforge.stats()["fallbacks"] == before["fallbacks"]


@pytest.mark.parametrize("case", PLAIN, ids=str)
@torch.no_grad()
def test_results_have_torchs_strides(case):
    theirs, ours, x = pair(*case)
    for strided in (
        x.contiguous(memory_format=torch.channels_last),
        x.transpose(1, 3),
        x[:, :, 0].transpose(1, 2),
        x.transpose(0, 2).contiguous().transpose(0, 2),
        x[:1].expand(3, -1, -1, -1),
    ):
        assert_close(ours(strided), theirs(strided), check_stride=True)


@pytest.mark.parametrize("case", PLAIN, ids=str)
@torch.no_grad()
def test_copies_and_traces(case):
    theirs, ours, x = pair(*case)
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert type(other) is type(ours)
        assert_close(other(x), theirs(x))
    assert_close(torch.fx.symbolic_trace(nn.Sequential(ours))(x), theirs(x))
    assert_close(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), theirs(x))
    assert_close(torch.export.export(ours, (x,)).module()(x), theirs(x))


@torch.no_grad()
def test_weights_that_are_computed():
    theirs, ours, x = pair(*PLAIN[0])
    for module in (theirs, ours):
        parametrize.register_parametrization(module, "weight", nn.Softplus())
        prune.l1_unstructured(module, "bias", 0.5)
    assert_close(ours(x), theirs(x))
