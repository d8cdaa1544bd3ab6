"""nft.patch on norms that no library has."""

import functools
import random
import types

import pytest
import torch
import torch.nn.functional as F
from timm.layers import LayerScale
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import normforge.torch as nft
from comparing import FULL
from patching import C, assert_matches, counted, image, pair


class Custom(nn.Module):
    """Its name does not say that it is a norm, but its eps does."""

    def __init__(self, formula):
        super().__init__()
        self.shift, self.gain = nn.Parameter(torch.zeros(C)), nn.Parameter(torch.ones(C))
        self.formula, self.epsilon, self.seen = formula, 1e-5, []

    def forward(self, x):
        return self.formula(self, x)


class CustomNorm(Custom):
    pass


def plain(m, x):
    return F.layer_norm(x, (C,), m.gain, m.shift, m.epsilon)


def affine(m, n):
    return n * m.gain + m.shift


def centred(x):
    return x - x.mean(-1, keepdim=True)


def deviation(m, x):
    return (x.var(-1, correction=0, keepdim=True) + m.epsilon).sqrt()


def through_a_view(m, x):
    y = plain(m, x)
    y.view(-1).mul_(2)
    return y


def with_a_hook(m, x):
    y = plain(m, x)
    if y.requires_grad:
        y.register_hook(lambda grad: grad * 2)
    return y


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope, None


def with_no_grad(m, x):
    with torch.no_grad():
        spread = deviation(m, x)
    return affine(m, centred(x) / spread)


NEAR_MISSES = {
    "eps outside": lambda m, x: affine(m, centred(x) / (x.std(-1, False, True) + m.epsilon)),
    "unbiased": lambda m, x: affine(m, centred(x) / (x.var(-1, True, True) + m.epsilon).sqrt()),
    "clamped result": lambda m, x: plain(m, x).clamp(-1e3, 1e3),
    "clamped input": lambda m, x: plain(m, x.clamp(-65504, 65504)),
    "clamped length": lambda m, x: affine(m, F.normalize(x, dim=-1) * C**0.5),
    "detached": lambda m, x: affine(m, centred(x) / deviation(m, x).detach()),
    "no grad": with_no_grad,
    "gain twice": lambda m, x: plain(m, x) * m.gain,
    "function": lambda m, x: Doubled.apply(plain(m, x), 2),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_not_taken_for_plain_norms(name):
    assert "operations as one" in nft.patch(CustomNorm(NEAR_MISSES[name])).replaced[""]
    if FULL:
        assert_matches(*pair(CustomNorm(NEAR_MISSES[name])), image())


BRANCHES = {
    "on square inputs": lambda m, x: x.shape[1:-1][:1] == (C,),
    "on strided inputs": lambda m, x: not x.is_contiguous(),
    "in eval mode": lambda m, x: not m.training,
    "on large batches": lambda m, x: len(x) >= 16,
}


@pytest.mark.parametrize("name", BRANCHES)
@torch.no_grad()
def test_each_call_takes_its_own_branch(name):
    def formula(m, x):
        return F.rms_norm(x, (C,), m.gain, m.epsilon) if BRANCHES[name](m, x) else plain(m, x)

    original, patched = pair(CustomNorm(formula))
    inputs = [torch.randn(*shape, C) + 1 for shape in ((2, 3), (2, C), (17, 3), (1, 3), (5, 6))]
    for training in (True, False):
        for x in (*inputs, inputs[-1][:, ::2]):
            wanted = original.train(training)(x)
            found, *counts = counted(patched.train(training), x)
            assert counts == [1, 0]
            assert_close(found, wanted)
            with torch.device("cpu"):  # under which calls take the route that tracers take
                assert_close(patched(x), wanted)


@torch.no_grad()
def test_a_new_batch_size_or_length_is_not_read_again():
    calls = []
    patched = pair(CustomNorm(lambda m, x: calls.append(1) or plain(m, x)))[1]
    patched(torch.randn(2, 3, C))
    before = len(calls)
    for batch, length in ((3, 2), (7, 7), (4, C), (2, 100)):
        assert counted(patched, torch.randn(batch, length, C))[1:] == (1, 0)
    assert len(calls) == before


def test_a_first_call_may_be_checkpointed():
    original, patched = pair(CustomNorm(plain))
    x = image().requires_grad_()
    found = checkpoint(patched, x, use_reentrant=False)
    assert_close(*[torch.autograd.grad(y, x, x) for y in (found, original(x))])


UNREADABLE = {
    "cumsum": lambda m, x: plain(m, x).cumsum(-1),
    "reads a tensor's data": lambda m, x: plain(m, x) * (2 if x.max() > 100 else 1),
    "draws random": lambda m, x: F.dropout(plain(m, x), 1e-9),
    "random numbers": lambda m, x: plain(m, x) * (random.random() > 1e-9),
    "changes its attributes": lambda m, x: m.seen.append(len(x)) or plain(m, x),
    "overwrites its input": lambda m, x: x.copy_(plain(m, x)),
    "through a view": through_a_view,
    "no single tensor": lambda m, x: (plain(m, x), x),
    "missing": lambda m, x: m.missing(x),
    "its gradients": lambda m, x: Doubled.apply(plain(m, x), 3),
    "not those of its trace": with_a_hook,
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_no_kernel_does_is_skipped_and_undisturbed(name):
    module, calls = CustomNorm(UNREADABLE[name]), []
    module.register_forward_hook(lambda *_: calls.append(1))
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    report = nft.patch(nn.Sequential(module))
    assert not report.replaced
    assert report.skipped["0"].startswith("CustomNorm: it")
    assert name in report.skipped["0"]
    assert report.skipped["0"] in str(report)
    assert type(module) is CustomNorm
    assert (calls, module.seen, module.gain.grad, module.training) == ([], [], None, True)
    assert torch.equal(module.gain, torch.ones(C))
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


@pytest.mark.parametrize(
    "formula", [plain, lambda m, x: F.layer_norm(x, (C,), m.gain, m.shift, 1e-6)]
)
def test_an_unfamiliar_norm_is_replaced(formula):
    original, patched = pair(Custom(formula))
    original.epsilon = patched.epsilon = 0.5
    assert_matches(original, patched, image())


def test_what_only_has_vectors_for_parameters_is_left_unmentioned():
    report = nft.patch(nn.Sequential(Custom(affine), LayerScale(C), nn.PReLU()))
    assert (report.replaced, report.skipped) == ({}, {})


def test_an_instances_own_forward():
    def forward(self, x):
        return F.rms_norm(x, (C,), self.weight, self.eps)

    module = nn.LayerNorm(C, bias=False)
    module.forward = types.MethodType(forward, module)
    original, patched = pair(module)
    assert_matches(original, patched, image())
    nft.unpatch(patched)
    assert patched.forward == types.MethodType(forward, patched)


def test_a_forward_put_on_pytorchs_own_class_is_checked(monkeypatch):
    shipped = nn.LayerNorm.forward
    doubled = functools.wraps(shipped)(lambda self, x: shipped(self, x) * 2)
    monkeypatch.setattr(nn.LayerNorm, "forward", doubled)
    assert nft.patch(nn.LayerNorm(C)).replaced[""] == "LayerNorm: 2 operations as one"


class ShiftsOnLookup(nn.LayerNorm):
    def __getattr__(self, name):
        value = super().__getattr__(name)
        return value + 1 if name == "weight" else value


class ShiftsInProperty(nn.LayerNorm):
    @property
    def weight(self):
        return nn.Module.__getattr__(self, "weight") + 1


@pytest.mark.parametrize("kind", [ShiftsOnLookup, ShiftsInProperty])
def test_a_subclass_that_computes_its_weight_is_checked(kind):
    module = nn.LayerNorm(C)
    module.__class__ = kind
    assert_matches(*pair(module), image())


def test_an_instance_norm_is_not_taken_for_a_layer_norm():
    assert nft.patch(nn.InstanceNorm1d(C)).replaced[""] == "InstanceNorm1d: group_norm"
    assert_matches(*pair(nn.InstanceNorm1d(C)), torch.randn(2, C, 5))


def test_reasons():
    wrapped, computed = nn.LayerNorm(C), nn.LayerNorm(C)
    wrapped.forward = functools.partial(nn.LayerNorm.forward, wrapped)
    parametrize.register_parametrization(computed, "weight", nn.Softplus())
    model = nn.ModuleDict(
        {
            "processes": nn.SyncBatchNorm(C),
            "no shape yet": nn.LazyBatchNorm2d(),
            "wrapped": wrapped,
            "parametrized": computed,
            "already": nft.RMSNorm(C),
        }
    )
    report = nft.patch(model)
    assert not report.replaced
    assert list(report.skipped) == list(model)
    assert all(name in reason for name, reason in report.skipped.items())
    for function in (nft.patch, nft.unpatch):
        with pytest.raises(TypeError, match=r"'model' must be a torch\.nn\.Module, not dict"):
            function({})
