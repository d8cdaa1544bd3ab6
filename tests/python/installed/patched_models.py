"""Patches, runs and trains the models of prebuilt.py, where there is no compiler."""

import torch

import normforge
import normforge.torch as nft
from architectures import main_output
from comparing import assert_near
from prebuilt import models, use

for name, model, inputs in models():
    with torch.no_grad():
        wanted = main_output(model.eval()(**inputs))
    before = normforge.stats()
    assert nft.patch(model).replaced, name
    is_narrow = torch.is_autocast_enabled("cpu")
    assert_near(use(model, inputs), wanted, torch.bfloat16 if is_narrow else None)
    after = normforge.stats()
    assert after["launches"] > before["launches"], name
    assert after["fallbacks"] == after["compiles"] == 0, f"{name}: run ./dev regenerate"
