"""The modules and comparisons that the tests of nft.patch share."""

import copy
import functools

import torch
from diffusers.models import normalization as diffusers_norms
from diffusers.models.resnet import ResnetBlock2D
from timm.layers import norm, norm_act
from torch import nn
from torch.testing import assert_close
from transformers import BertConfig
from transformers.models.bert.modeling_bert import BertSelfOutput
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.deberta.modeling_deberta import DebertaLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo.modeling_olmo import OlmoLayerNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

import normforge
import normforge.torch as nft
from comparing import FULL

C = 32  # one width, so that the cases share their kernels
F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
BERT = BertConfig(hidden_size=C, num_attention_heads=2, hidden_dropout_prob=0.5)


def image():
    """Its channels may be taken to be in dimension 1 or in the last."""
    return torch.randn(2, C, 3, C) * 2 + 1


def pair(module, **options):
    """The module with weights that matter, and a patched copy."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        if parameter.ndim == 1 or not module._modules:
            nn.init.normal_(parameter, 0.75, 0.5)
    patched = copy.deepcopy(module)
    report = nft.patch(patched, **options)
    assert report.replaced
    assert not report.skipped
    return module, patched


def counted(function, *arguments):
    before = normforge.stats()
    result = function(*arguments)
    after = normforge.stats()
    return result, after["launches"] - before["launches"], after["fallbacks"] - before["fallbacks"]


def result_and_gradients(module, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = module(*inputs)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    return y, *torch.autograd.grad(y, [*inputs, *module.parameters()], grad)


def assert_matches(original, patched, *inputs, kernels=1, strides=True):
    wanted = result_and_gradients(original, inputs)
    found, *counts = counted(result_and_gradients, patched, inputs)
    assert counts == [2 * kernels, 0]
    close = {"rtol": 1e-5, "atol": 1e-5, "check_stride": strides}
    assert_close(found[0], wanted[0], **close)
    assert_close(found[1:], wanted[1:], rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        assert_close(patched(*inputs), original(*inputs), **close)


def assert_rounds_alike(found, wanted):
    assert found.dtype is wanted.dtype
    assert found.isclose(wanted, 1e-5, 1e-6).float().mean() > 0.99
    assert_close(found, wanted, rtol=2**-6, atol=2**-6)


def timm_norms(source):
    return {
        f"timm {name}": functools.partial(kind, C)
        for name, kind in vars(source).items()
        if name.startswith(("Group", "LayerNorm", "Rms", "Simple"))
        and kind.__module__ == source.__name__
        and (FULL or not name.endswith("Fp32") or name in ("LayerNormAct2dFp32", "RmsNormFp32"))
    }


HUGGING_FACE = {
    "llama": lambda: LlamaRMSNorm(C),
    "t5": lambda: T5LayerNorm(C),
    "gemma": lambda: GemmaRMSNorm(C),
    "olmo": lambda: OlmoLayerNorm(C),
    "olmo2": lambda: Olmo2RMSNorm(C),
    "deberta": lambda: DebertaLayerNorm(C),
    "convnext": lambda: ConvNextLayerNorm(C),
    "convnext first": lambda: ConvNextLayerNorm(C, data_format="channels_first"),
    "diffusers rms": lambda: diffusers_norms.RMSNorm(C, 1e-6, bias=True),
    "diffusers fp32": lambda: diffusers_norms.FP32LayerNorm(C),
}
NORMS = {**HUGGING_FACE, **timm_norms(norm), **timm_norms(norm_act)}
WHOLE = {  # a module of each kind that patch makes, and its inputs
    "torch": lambda: (nn.LayerNorm(C), [image()]),
    "subclass": lambda: (Inherits(C), [image()]),
    "llama": lambda: (LlamaRMSNorm(C), [image().transpose(1, 2)]),
    "norm act": lambda: (norm_act.LayerNormAct2d(C), [image()]),
    "bert": lambda: (BertSelfOutput(BERT).eval(), [image(), image()]),
    "resnet": lambda: (resnet(groups=4), [image(), torch.randn(2, 8)]),
}
if not FULL:
    del WHOLE["subclass"]


class Inherits(nn.LayerNorm):
    pass


def resnet(**options):
    return ResnetBlock2D(in_channels=C, temb_channels=8, **options)
