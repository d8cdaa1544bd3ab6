"""Whole models, patched and not: outputs, gradients and 50 steps of training.

The pretrained models come from the Hugging Face hub. NORMFORGE_TEST_FULL=1 takes all five, and
trains them whole.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

import normforge.torch as nft
from comparing import FULL

NORMS = ("LayerNorm", "RMSNorm", "GroupNorm")


def tokens():
    return {"input_ids": torch.randint(100, 500, (1, 6))}


def llama():
    config = transformers.LlamaConfig(
        vocab_size=500,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config), tokens()


def convnext():
    config = transformers.ConvNextConfig(
        num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], layer_scale_init_value=0.5
    )
    return transformers.ConvNextModel(config), {"pixel_values": torch.randn(2, 3, 16, 16)}


def unet():
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(16, 16),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    )
    return model, {"sample": torch.randn(1, 3, 8, 8), "timestep": torch.tensor([10])}


RANDOM = {"llama": llama, "convnext": convnext, "unet": unet}
PRETRAINED = {
    "google-t5/t5-small": lambda: {**tokens(), "decoder_input_ids": tokens()["input_ids"]},
    "distilbert/distilgpt2": tokens,
    "google-bert/bert-base-uncased": tokens,
    "google/vit-base-patch16-224": lambda: {
        "pixel_values": torch.randn(1, 3, 32, 32),
        "interpolate_pos_encoding": True,
    },
    "facebook/wav2vec2-base-960h": lambda: {"input_values": torch.randn(1, 2000)},
}


def load(name):
    """In eval mode, which turns off dropout and its relatives."""
    if name in RANDOM:
        model, inputs = RANDOM[name]()
        for key, parameter in model.named_parameters():
            if "norm" in key:
                parameter.data += torch.randn_like(parameter) / 4
        return model.eval(), inputs
    if not FULL and name != "google-t5/t5-small":
        pytest.skip("set NORMFORGE_TEST_FULL=1 for the larger pretrained models")
    try:
        model = transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be had from the Hugging Face hub: {error}")
    return model.eval(), PRETRAINED[name]()


def patched_copy(model):
    patched = copy.deepcopy(model)
    report = nft.patch(patched)
    assert not report.skipped
    norms = {name for name, m in model.named_modules() if type(m).__name__.endswith(NORMS)}
    assert norms
    assert norms <= set(report.replaced)
    return patched


def distance(found, wanted):
    error = sum((a - b).square().sum() for a, b in zip(found, wanted, strict=True))
    return float((error / sum(b.square().sum() for b in wanted)).sqrt())


def gradients(model, inputs, target):
    y = model(**inputs)[0]
    found = torch.autograd.grad(F.mse_loss(y, target), list(model.parameters()), allow_unused=True)
    return y.detach(), [grad for grad in found if grad is not None]


def train(model, inputs, target, whole):
    """Short of the whole, it trains the vectors, which include every norm's parameters."""
    trained = [
        p for p in model.parameters() if p.requires_grad_(whole or p.ndim == 1).requires_grad
    ]
    optimizer, losses = None, []
    for _ in range(50):
        loss = F.mse_loss(model(**inputs)[0], target)
        loss.backward()
        if optimizer is None:  # a rate at which the first step takes off about a hundredth
            slope = sum(p.grad.square().sum() for p in trained if p.grad is not None)
            optimizer = torch.optim.SGD(trained, lr=float(f"{0.01 * loss.item() / slope:.0e}"))
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize("name", [*RANDOM, *PRETRAINED])
def test_a_patched_model_matches_and_trains_alike(name, kernels_run):
    model, inputs = load(name)
    patched = patched_copy(model)
    with torch.no_grad(), kernels_run():
        inferred = patched(**inputs)[0]
    target = torch.randn_like(inferred) * inferred.std()
    wanted, wanted_gradients = gradients(model, inputs, target)
    with kernels_run():
        found, found_gradients = gradients(patched, inputs, target)
    errors = distance([inferred, found], [wanted] * 2), distance(found_gradients, wanted_gradients)
    del found_gradients, wanted_gradients

    whole = FULL or name in RANDOM
    wanted_losses = train(model, inputs, target, whole)
    with kernels_run():
        losses = train(patched, inputs, target, whole)
    drift = float((losses / wanted_losses - 1).abs().max())
    print(f"{name}: outputs {errors[0]:.0e}, gradients {errors[1]:.0e}, losses {drift:.0e}")
    print(f"loss from {losses[0]:.4g} to {losses[-1]:.4g}")
    assert errors[0] < 1e-5
    assert errors[1] < 1e-4
    assert losses[-1] < 0.95 * losses[0]
    assert drift < 1e-3


@torch.no_grad()
def test_llama_in_16_bits_compiled_and_initialised_again(kernels_run):
    model, inputs = load("llama")
    patched = patched_copy(model)
    compiled = torch.compile(patched, fullgraph=True, backend="aot_eager")
    with kernels_run(5):
        assert_close(compiled(**inputs, use_cache=False)[0], model(**inputs)[0])
    with kernels_run(5):
        assert_close(patched.bfloat16()(**inputs)[0], model.bfloat16()(**inputs)[0])
    norm = patched.model.norm
    norm.weight = nn.Parameter(torch.zeros(32))
    patched._init_weights(norm)  # which goes by the name of the class
    assert norm.weight.eq(1).all()
