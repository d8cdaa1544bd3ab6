"""nft.patch on norms whose neighbours it may fuse."""

import functools

import pytest
import torch
from diffusers.models.resnet import TemporalResnetBlock
from timm.layers import activations, norm_act
from torch import nn
from torch.testing import assert_close
from transformers.models.bert.modeling_bert import BertSelfOutput
from transformers.models.roberta.modeling_roberta import RobertaSelfOutput

import normforge.torch as nft
from comparing import FULL, by_reference
from patching import BERT, BF16, WHOLE, C, assert_matches, assert_rounds_alike, image, pair, resnet


def operators(module, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        module(*inputs)
    return [event.name for event in profile.events()]


@pytest.mark.parametrize(
    "act",
    [
        *(nn.ReLU6, nn.SiLU, nn.Mish, nn.Hardswish, nn.Hardsigmoid, nn.SELU, nn.Sigmoid, nn.Tanh),
        *(nn.GELU, nn.ELU, nn.LeakyReLU, activations.GELU, activations.GELUTanh),
        *(functools.partial(nn.GELU, "tanh"), functools.partial(nn.LeakyReLU, 0.2), nn.PReLU),
    ],
)
@torch.no_grad()
def test_activations(act):
    module = norm_act.GroupNormAct(C, 4)
    module.act = act()
    original, patched = pair(module)
    x = image()
    # Each step has tests of its own. That the right one was chosen shows without a compile.
    if FULL or act is nn.SiLU:
        assert_close(patched(x), original(x))
        return
    program = torch.export.export(patched, (x,)).module()
    with by_reference():
        assert_close(program(x), original(x))


def test_norm_act_fuses_only_while_nothing_is_in_between():
    original, patched = pair(norm_act.GroupNormAct(C))
    x, seen = image(), []
    assert "aten::relu_" in operators(original, x)
    assert "aten::relu_" not in operators(patched, x)
    assert "aten::relu_" in operators(pair(original, fuse=False)[1], x)
    with patched.act.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].min())):
        assert_close(patched(x), original(x))
    assert seen[0] < 0
    for module in (original, patched):
        module.drop, module.act = nn.Softsign(), nn.Tanh()
    assert_matches(original, patched, x)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, 1),  # the time embedding's
        ({"skip_time_act": True, "up": True}, 0),
        ({"time_embedding_norm": "scale_shift"}, 2),
    ],
    ids=str,
)
def test_resnet_blocks(options, left):
    original, patched = pair(resnet(**options))
    inputs = image(), torch.randn(2, 8)
    assert operators(patched, *inputs).count("aten::silu") == left
    assert_matches(original, patched, *inputs, kernels=2)


def test_temporal_resnet_blocks():
    original, patched = pair(TemporalResnetBlock(C, temb_channels=8))
    inputs = torch.randn(2, C, 3, 2, 2), torch.randn(2, 3, 8)
    assert operators(patched, *inputs).count("aten::silu") == 1
    assert_matches(original, patched, *inputs, kernels=2)


@pytest.mark.parametrize(
    ("name", "child"),
    [("resnet", "norm1"), ("resnet", "nonlinearity"), ("bert", "dropout"), ("bert", "LayerNorm")],
)
def test_hooks_on_neighbours_still_run(name, child):
    module, inputs = WHOLE[name]()
    original, patched = pair(module)
    before = original(*inputs)
    for block in (original, patched):
        block.get_submodule(child).register_forward_hook(lambda _m, _x, y: y * 2 + 1)
    assert not torch.allclose(original(*inputs), before)
    assert_matches(original, patched, *inputs, kernels=1 + (name == "resnet"))


def test_global_hooks_see_every_neighbour():
    module, inputs = WHOLE["bert"]()
    patched, seen = pair(module)[1], []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        patched(*inputs)
    assert seen == [patched.dense, patched.dropout, patched.LayerNorm, patched]


@pytest.mark.parametrize("kind", [BertSelfOutput, RobertaSelfOutput])
def test_residual_blocks(kind):
    original, patched = pair(kind(BERT).eval())
    x, residual = image(), image()
    assert "aten::add" not in operators(patched, x, residual)
    assert_matches(original, patched, x, residual)
    assert_matches(original, patched, x, residual[0, 0])  # which broadcasts
    with torch.no_grad():
        with torch.autocast("cpu"):
            assert_rounds_alike(patched(x, residual), original(x, residual))
        inputs = x.to(BF16), residual.to(BF16)
        assert_rounds_alike(patched.to(BF16)(*inputs), original.to(BF16)(*inputs))


def test_residual_dropout():
    original, patched = pair(BertSelfOutput(BERT))
    original.dense = patched.dense = nn.Identity()
    x, residual = image().requires_grad_(), image().requires_grad_()
    torch.manual_seed(3)
    y = patched(x, residual)
    grad_x, grad_residual = torch.autograd.grad(y, (x, residual), image())
    kept = grad_x != 0
    assert 0.45 < kept.float().mean() < 0.55
    assert_close(y, original.LayerNorm(x * kept * 2 + residual))
    assert_close(grad_x, grad_residual * kept * 2)
    torch.manual_seed(3)
    assert torch.equal(patched(x, residual), y)
    assert not torch.equal(patched(x, residual), y)

    results = []
    for block in pair(original, fuse=False):
        torch.manual_seed(3)
        results.append(block(x, residual))
    assert_close(*results)


class PreNorm(BertSelfOutput):
    def forward(self, hidden_states, input_tensor):
        return self.LayerNorm(self.dropout(self.dense(hidden_states))) + input_tensor


class Scaled(BertSelfOutput):
    def forward(self, hidden_states, input_tensor):
        return self.LayerNorm(self.dropout(self.dense(hidden_states)) + input_tensor * 2)


class Reuses(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.nonlinearity = nn.GroupNorm(C, C), nn.SiLU()

    def forward(self, x, y):
        h = self.norm1(x)
        h = self.nonlinearity(h)
        return h + self.norm1(y)


@pytest.mark.parametrize("make", [lambda: PreNorm(BERT), lambda: Scaled(BERT), Reuses])
def test_blocks_that_only_look_alike_are_not_fused(make):
    assert list(nft.patch(make()).replaced) in (["LayerNorm"], ["norm1"])
