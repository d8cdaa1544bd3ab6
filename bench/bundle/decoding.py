"""A decode of Stable Diffusion's VAE in bf16, with random weights, patched and not."""

import copy
import functools
from collections.abc import Callable

import torch

import normforge
import normforge.torch as nft

from ..suite.figures import Record
from ..suite.problems import Contender, relative_error, repeater
from ..suite.race import Rules, race
from .vae import LATENT_CHANNELS, WIDTHS, Decoder

LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def _checked(exact: Decoder, side: int, layout: str, device: str) -> Callable[[], Record]:
    """The patched model may be at most twice as far from float32 as the other is."""
    latents = torch.randn(1, LATENT_CHANNELS, side, side, device=device).bfloat16()
    wanted, before = exact(latents.float()), normforge.stats()
    plain = copy.deepcopy(exact).to(torch.bfloat16, memory_format=LAYOUTS[layout])  # type: ignore[call-overload]
    patched, latents = copy.deepcopy(plain), latents.contiguous(memory_format=LAYOUTS[layout])
    nft.patch(patched)
    calls = {"normforge": functools.partial(patched, latents)}
    calls["eager"] = functools.partial(plain, latents)
    errors = {name: relative_error(call().float(), wanted) for name, call in calls.items()}
    after, faults = normforge.stats(), {}
    if after["fallbacks"] != before["fallbacks"] or after["launches"] == before["launches"]:
        faults["normforge"] = "it ran PyTorch's own norms"
    elif not errors["normforge"] <= 2 * errors["eager"]:
        faults["normforge"] = f"its image has a relative error of {errors['normforge']:.1e}"
    row = {"title": f"{8 * side}x{8 * side}, {layout}", "errors": errors, "faults": faults}
    contenders = {name: Contender(repeater(call), list) for name, call in calls.items()}
    rules = Rules(5, 0.05, "events") if device == "cuda" else Rules(1, 0.001)
    return lambda: row | {"seconds": race(contenders, rules)}


def prepare(device: str) -> Callable[[], list[Record]]:
    widths, sides = (WIDTHS, (64, 128)) if device == "cuda" else ((64, 64, 32, 32), (2,))
    torch.manual_seed(0)
    with torch.device(device):
        exact = Decoder(widths).bfloat16().float().requires_grad_(False)
    rows = [_checked(exact, side, layout, device) for side in sides for layout in LAYOUTS]
    return lambda: [measure() for measure in rows]
