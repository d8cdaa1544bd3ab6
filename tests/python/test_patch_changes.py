"""A module that is changed after nft.patch gives what the unpatched one does."""

import copy
import gc
import pickle
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from diffusers.models import normalization as diffusers_norms
from timm.layers import FilterResponseNormAct2d
from torch import nn
from torch.testing import assert_close
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import normforge.torch as nft
from comparing import FULL
from patching import BERT, NORMS, BertSelfOutput, C, assert_matches, counted, image, pair, resnet


class OptionalNorm(nn.Module):
    """It consults much that is easy to overlook."""

    factor = 1

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(C)), 1e-5
        self.dims, self.config = [-1], Settings()
        self.register_buffer("offset", None)

    def finish(self, y):
        return y * self.factor * self.config.gain

    def forward(self, x):
        y = x * torch.rsqrt(x.square().mean(self.dims, keepdim=True) + self.eps) * self.weight
        y = y if self.offset is None else y + self.offset
        return self.finish(self.after(y) if hasattr(self, "after") else y)


class Settings:
    def __init__(self):
        self.gain = 1


def ramp():
    return nn.Parameter(torch.linspace(-1, 2, C))


def setting(path, value):
    owner, _, name = path.rpartition(".")
    return lambda module: setattr(module.get_submodule(owner), name, copy.deepcopy(value))


def replacing(name, function):
    """A submodule gives way to a plain function."""
    return lambda module: (delattr(module, name), setattr(module, name, function))


def reshape_weight(module):
    module.weight.data = module.weight.data.view(C, 1, 1)


def resnet_without_weights():
    block = resnet(groups=4)
    block.norm1 = nn.GroupNorm(4, C, affine=False)
    return block


CHANGES = {
    "groups": (NORMS["timm GroupNorm"], setting("num_groups", 4)),
    "format": (NORMS["convnext"], setting("data_format", "channels_first")),
    "bias added": (lambda: diffusers_norms.RMSNorm(C, 1e-6), setting("bias", ramp())),
    "bias removed": (NORMS["diffusers rms"], setting("bias", None)),
    "weight registered": (
        lambda: diffusers_norms.FP32LayerNorm(C, elementwise_affine=False),
        lambda module: module.register_parameter("weight", ramp()),
    ),
    "weight reshaped": (NORMS["llama"], reshape_weight),
    "buffer": (OptionalNorm, setting("offset", torch.ones(C))),
    "submodule": (OptionalNorm, setting("after", nn.Tanh())),
    "attribute added": (OptionalNorm, setting("after", torch.sin)),
    "list in place": (OptionalNorm, lambda module: module.dims.append(-2)),
    "object in place": (OptionalNorm, lambda module: setattr(module.config, "gain", 3)),
    "class attribute hidden": (OptionalNorm, setting("factor", 2)),
    "number to tensor": (OptionalNorm, setting("factor", torch.arange(C))),
    "method hidden": (OptionalNorm, setting("finish", torch.sin)),
    "activation": (NORMS["timm LayerNormAct"], replacing("act", torch.sin)),
    "bert": (lambda: BertSelfOutput(BERT).eval(), replacing("dropout", torch.sin)),
    "resnet weight": (resnet_without_weights, setting("norm1.weight", ramp())),
    "resnet norm": (lambda: resnet(groups=4), replacing("norm2", torch.sin)),
}


@pytest.mark.parametrize("name", CHANGES)
@torch.no_grad()
def test_a_change_after_patching_takes_effect(name, monkeypatch):
    make, change = CHANGES[name]
    is_read_again = FULL or make is not OptionalNorm  # each change to which compiles a new kernel
    if not is_read_again:
        monkeypatch.setattr("normforge.torch._reading.runner._PROMPT_READINGS", 0)
    original, patched = pair(make())
    others = {"bert": [image()], "resnet": [torch.randn(2, 8)]}.get(name.split()[0], [])
    inputs = image(), *others
    torch.compiler.reset()
    compiled = torch.compile(patched, fullgraph=True, backend="eager")
    earlier = [copy.deepcopy(patched), pickle.loads(pickle.dumps(patched))]
    before = original(*inputs)
    for module in (patched, compiled, *earlier):
        _, launches, fallbacks = counted(module, *inputs)
        assert (launches > 0, fallbacks) == (True, 0)

    for module in (original, patched, *earlier):
        change(module)
    wanted = original(*inputs)
    assert not torch.allclose(wanted, before, atol=1e-2)
    later = [copy.deepcopy(patched), pickle.loads(pickle.dumps(patched))] if is_read_again else []
    for module in (patched, compiled, *earlier, *later):
        assert_close(module(*inputs), wanted, rtol=1e-5, atol=1e-5)


def test_a_deleted_attribute_is_missed():
    patched = pair(NORMS["timm GroupNorm"]())[1]
    del patched.num_groups
    with pytest.raises(AttributeError, match="num_groups"):
        patched(image())


def test_the_kernel_stays_through_changes():
    original, patched = pair(NORMS["timm GroupNorm"]())
    patched._is_hf_initialized, patched.num_channels = True, None
    patched.register_buffer("unused", torch.ones(1))
    for module in (original, patched):
        module.eval().weight, module.eps = ramp(), 0.5
    assert_matches(original, patched, image())
    original.num_groups = patched.num_groups = 4
    assert_matches(original, patched, image())


@torch.no_grad()
def test_a_module_that_keeps_changing_is_right_and_gets_its_kernel_back():
    original, patched = pair(LlamaRMSNorm(C))
    x = torch.randn(2, C)
    for step in range(12):
        original.variance_epsilon = patched.variance_epsilon = step / 4
        assert_close(patched(x), original(x))
    assert counted(patched, x)[1:] == (0, 1)
    for _ in range(256):
        patched(x)
    found, *counts = counted(patched, x)
    assert counts == [1, 0]
    assert_close(found, original(x))


@torch.no_grad()
def test_a_submodule_that_forward_calls_is_watched():
    original, patched = pair(FilterResponseNormAct2d(C))
    x = image()
    found, *counts = counted(patched, x)
    assert counts == [1, 0]
    assert_close(found, original(x))
    with patched.act.register_forward_hook(lambda _m, _x, y: y + 1):
        assert_close(patched(x), original(x) + 1)
    original.act = patched.act = nn.Dropout(0.5)
    assert (patched(x) == 0).float().mean() > 0.4


@pytest.mark.parametrize("shape", [(1, C), (C, 1, 1), (C, 1)], ids=str)
@pytest.mark.parametrize("dim", [-1, 1])
def test_a_weight_that_its_forward_reshapes(shape, dim):
    def forward(self, x):
        weight, bias = self.weight.view(-1), self.bias.view(-1)
        y = F.layer_norm(x.movedim(dim, -1), (C,), weight, bias, self.eps)
        return y.movedim(-1, dim)

    module = nn.LayerNorm(C)
    module.weight, module.bias = (nn.Parameter(torch.randn(shape)) for _ in range(2))
    module.forward = types.MethodType(forward, module)
    original, patched = pair(module)
    assert_matches(original, patched, image())
    program = torch.export.export(patched, (image(),))
    (call,) = [node for node in program.graph.nodes if "normforge" in str(node.target)]
    assert [tuple(each.meta["val"].shape) for each in call.args[4][1:]] == [(C,), (C,)]


def test_a_patched_model_that_is_gone_leaves_no_plans_behind():
    module = LlamaRMSNorm(C + 3)
    nft.patch(module)
    reader = weakref.ref(module._normforge.runners[""]._state[1])
    del module
    gc.collect()
    assert reader() is None
