"""nft.patch on norms that it has to check before it replaces them."""

import functools
import random
import types

import pytest
import torch
import torch.nn.functional as F
from diffusers.models import normalization as diffusers_norms
from timm.layers import norm
from torch import nn
from torch.nn.utils import parametrize

import normforge.torch as nft
from patching import BF16, C, assert_matches, image, pair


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


NEAR_MISSES = {
    "eps outside": lambda m, x: affine(m, centred(x) / (x.std(-1, False, True) + m.epsilon)),
    "unbiased": lambda m, x: affine(m, centred(x) / (x.var(-1, True, True) + m.epsilon).sqrt()),
    "clamped result": lambda m, x: plain(m, x).clamp(-1e3, 1e3),
    "clamped input": lambda m, x: plain(m, x.clamp(-65504, 65504)),
    "clamped length": lambda m, x: affine(m, F.normalize(x, dim=-1) * C**0.5),  # zeros stay zeros
    "hides NaN": lambda m, x: plain(m, x).nan_to_num(),
    "on square inputs": lambda m, x: plain(m, x) * (2 if x.shape[1:-1][:1] == (C,) else 1),
    "on strided inputs": lambda m, x: plain(m, x) * (1 if x.is_contiguous() else 2),
    "detached": lambda m, x: affine(m, centred(x) / deviation(m, x).detach()),
    "in eval mode": lambda m, x: plain(m, x) * (1 if m.training else 2),
    "on large batches": lambda m, x: plain(m, x) * (1 if len(x) < 16 else 2),
    "dropout": lambda m, x: F.dropout(plain(m, x), 1e-9),
    "python random": lambda m, x: plain(m, x) * (random.random() > 1e-9),
    "records": lambda m, x: m.seen.append(len(x)) or plain(m, x),
    "in place": lambda m, x: x.copy_(plain(m, x)),
    "tuple": lambda m, x: (plain(m, x), x),
    "raises": lambda m, x: m.missing(x),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_skipped_and_undisturbed(name):
    module, calls = CustomNorm(NEAR_MISSES[name]), []
    module.register_forward_hook(lambda *_: calls.append(1))
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    report = nft.patch(nn.Sequential(module))
    assert not report.replaced
    assert report.skipped["0"].startswith("CustomNorm: it")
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


@torch.no_grad()
def test_an_unknown_rounding_order_is_left_alone():
    def formula(m, x):
        return F.layer_norm(x, (C,), m.gain + 1, m.shift, m.epsilon)  # rounds 1 + gain

    assert "rounds torch.bfloat16" in nft.patch(CustomNorm(formula).to(BF16)).skipped[""]
    original, patched = (module.to(BF16) for module in pair(CustomNorm(formula)))
    x = image().to(BF16)
    assert torch.equal(patched(x), original(x))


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
    assert "match none" in nft.patch(nn.LayerNorm(C)).skipped[""]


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


def test_no_form_is_chosen_that_ordinary_calls_would_miss():
    assert_matches(*pair(nn.InstanceNorm1d(C)), torch.randn(2, C, 5))
    scalar = CustomNorm(lambda m, x: affine(m, F.rms_norm(x, x.shape[-1:], None, m.epsilon)))
    scalar.gain, scalar.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
    assert list(nft.patch(scalar).skipped) == [""]


def test_reasons():
    class GatedNorm(nn.LayerNorm):
        def forward(self, x, gate=None):
            return super().forward(x if gate is None else x * gate)

    wrapped, computed = nn.LayerNorm(C), nn.LayerNorm(C)
    wrapped.forward = functools.partial(nn.LayerNorm.forward, wrapped)
    parametrize.register_parametrization(computed, "weight", nn.Softplus())
    model = nn.ModuleDict(
        {
            "keeps buffers": nn.BatchNorm2d(C),
            "wrapped": wrapped,
            "parametrized": computed,
            "gate": GatedNorm(C),
            "one dimension": diffusers_norms.FP32LayerNorm((4, C)),
            "already": nft.RMSNorm(C),
            "strides": norm.LayerNormExp2d(C),
        }
    )
    report = nft.patch(model)
    assert not report.replaced
    assert list(report.skipped) == list(model)
    assert all(name in reason for name, reason in report.skipped.items())
    for function in (nft.patch, nft.unpatch):
        with pytest.raises(TypeError, match=r"'model' must be a torch\.nn\.Module, not dict"):
            function({})
