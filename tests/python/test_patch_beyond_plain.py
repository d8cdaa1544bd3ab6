"""nft.patch on norms with gates, buffers or several reductions, and on whole architectures.

NORMFORGE_TEST_FULL=1 runs the kernel of every norm, in more layouts and in bf16, and every model.
"""

import copy
import itertools
import re

import pytest
import torch
from diffusers.models.autoencoders.autoencoder_kl_qwenimage import QwenImageRMS_norm
from diffusers.models.autoencoders.autoencoder_kl_wan import WanRMS_norm
from timm import layers
from torch import nn
from torch.testing import assert_close
from transformers.models.cohere.modeling_cohere import CohereLayerNorm
from transformers.models.convnextv2.modeling_convnextv2 import ConvNextV2GRN
from transformers.models.mamba2.modeling_mamba2 import Mamba2RMSNormGated
from transformers.models.nemotron.modeling_nemotron import NemotronLayerNorm1P
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextRMSNormGated

import normforge
import normforge.torch as nft
from architectures import ARCHITECTURES, build, main_output
from comparing import FULL, assert_near
from patching import BF16, C, assert_matches, assert_rounds_alike, counted, image, pair

OTHERS = {
    "cohere": lambda: CohereLayerNorm((3, C)),
    "evonorm b0": lambda: layers.EvoNorm2dB0(C),
    "batch norm act": lambda: layers.BatchNormAct2d(C, act_layer=nn.SiLU),
    "mamba2": lambda: Mamba2RMSNormGated(C, C // 2),
    "qwen3 next": lambda: Qwen3NextRMSNormGated(C),
    "wan": lambda: WanRMS_norm(C, bias=True),
    "qwen image": lambda: QwenImageRMS_norm(C),
    "grn": lambda: ConvNextV2GRN(C),
    "timm grn": lambda: layers.grn.GlobalResponseNorm(C, channels_last=False),
    "evonorm b1": lambda: layers.EvoNorm2dB1(C),
    "evonorm b2": lambda: layers.EvoNorm2dB2(C),
    "evonorm s0": lambda: layers.EvoNorm2dS0(C, 4),
    "evonorm s1": lambda: layers.EvoNorm2dS1(C, 4),
    "evonorm s2a": lambda: layers.EvoNorm2dS2a(C, 4),
    "filter response": lambda: layers.FilterResponseNormTlu2d(C),
    "frozen batch norm": lambda: layers.norm_act.FrozenBatchNormAct2d(C),
    "batch norm": lambda: nn.BatchNorm2d(C),
    "instance norm": lambda: nn.InstanceNorm2d(C, affine=True),
    "tracked instance norm": lambda: nn.InstanceNorm2d(C, affine=True, track_running_stats=True),
}
GATED = ("mamba2", "qwen3 next")


@pytest.mark.parametrize("name", OTHERS)
def test_results_gradients_and_buffers(name):
    original, patched = pair(OTHERS[name]())  # which checks its spec, and compiles nothing
    if not FULL and name not in ("cohere", "evonorm b0", "batch norm act", "mamba2"):
        return
    orders = [(0, 1, 2, 3), *[(0, 2, 3, 1)] * FULL]
    if name == "batch norm act" or (FULL and not name.startswith("evonorm s")):
        orders.append((2, 1, 0, 3))  # in which groups of channels make no kernel
    modes, batches = ((True, False), (2, 1)) if FULL else ((True,), (2,))
    for training, order, batch in itertools.product(modes, orders, batches):
        back = [order.index(dim) for dim in range(4)]
        inputs = [image()[:batch].permute(order).contiguous().permute(back) for _ in range(2)]
        modules = original.train(training), patched.train(training)
        assert_matches(*modules, *inputs[: 1 + (name in GATED)], strides=batch > 1)
        assert_close(list(patched.buffers()), list(original.buffers()))


@pytest.mark.parametrize("name", ["nemotron", *(OTHERS if FULL else ())])
@torch.no_grad()
def test_in_16_bits(name):
    module = NemotronLayerNorm1P(C) if name == "nemotron" else OTHERS[name]()
    original, patched = (each.to(BF16).eval() for each in pair(module))
    inputs = [image().to(BF16) for _ in range(1 + (name in GATED))]
    found, *counts = counted(patched, *inputs)
    assert counts == [1, 0]
    wanted = original(*inputs)
    if name == "instance norm":  # whose statistics PyTorch rounds to 16 bits
        exact = original.double()(inputs[0].double())
        assert (found - exact).norm() <= (wanted - exact).norm()
    else:
        assert_rounds_alike(found, wanted)


@torch.no_grad()
def test_a_gate_may_be_named_or_left_out_and_a_compiler_sees_the_forward():
    original, patched = pair(Mamba2RMSNormGated(C, C // 2))
    x, gate = image(), image()
    found, *counts = counted(lambda: patched(x, gate=gate))
    assert counts == [1, 0]
    assert_close(found, original(x, gate))
    with normforge.record() as used:
        patched(x, gate)
    with normforge.record() as for_one_row:
        patched(x[:1, :1, :1], gate[:1, :1, :1])
    assert len({re.sub("shapes = .*", "", each.spec) for each in (used, for_one_row)}) == 1
    assert_close(patched(x, None), original(x))
    torch.compiler.reset()
    assert_close(torch.compile(patched, fullgraph=True, backend="eager")(x, gate), found)
    assert "normforge" not in str(torch.export.export(patched, (x, gate)).graph)


@torch.no_grad()
def test_a_batch_norm_that_averages_all_batches_runs_its_own_forward():
    original, patched = pair(layers.BatchNormAct2d(C, momentum=None))
    for x in (image(), image()):
        found, *counts = counted(patched, x)
        assert counts == [0, 1]
        assert torch.equal(found, original(x))
    assert_close(list(patched.buffers()), list(original.buffers()), rtol=0, atol=0)


def is_norm(module):
    """By its name, and so not by what patch makes of it. One that holds a norm is a block."""
    name = type(module).__name__.lower()
    is_weight_norm = type(module).__module__ == nn.utils.parametrizations.__name__
    holds_weights = any(list(child.parameters()) for child in module.children())
    return ("norm" in name or "grn" in name) and not is_weight_norm and not holds_weights


def test_nearly_every_norm_of_many_architectures_is_replaced():
    norms, left = 0, {}
    for name in ARCHITECTURES:
        model = build(name)[0]
        report = nft.patch(model)
        found = [path for path, module in model.named_modules() if is_norm(module)]
        assert found, name
        norms += len(found)
        left |= {(name, p): report.skipped.get(p) for p in found if p not in report.replaced}
    print(f"{norms - len(left)} of {norms} norms in {len(ARCHITECTURES)} architectures: {left}")
    assert len(left) <= 0.05 * norms


@pytest.mark.skipif(not FULL, reason="set NORMFORGE_TEST_FULL=1 to compile every model's kernels")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_patched_architecture_runs_its_kernels_and_matches(name, kernels_run):
    model, inputs = build(name)
    patched = copy.deepcopy(model)
    nft.patch(patched)

    def outcome(each):
        torch.manual_seed(1)
        y = main_output(each(**inputs))
        grad = torch.randn(y.shape)
        grads = torch.autograd.grad(y, list(each.parameters()), grad, allow_unused=True)
        with torch.no_grad():
            inferred = main_output(each.eval()(**inputs))
        return y, inferred, torch.cat([each.flatten() for each in grads if each is not None])

    with kernels_run():
        found = outcome(patched)
    assert_near(found, outcome(model))
