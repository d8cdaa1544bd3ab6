"""The calls that the wheel's prebuilt pack serves. As a program, it records python/prebuilt.lua.

installed/patched_models.py runs the same models with no compiler, so a change to what `patch` asks
for fails a test until `./dev regenerate` has recorded them again.
"""

import contextlib
import itertools
import re
import sys

import torch
from torch import nn

import normforge
import normforge.torch as nft
from architectures import build, main_output
from normforge.torch._regroup import regrouped

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
FORMATS = torch.contiguous_format, torch.channels_last
PRECISIONS = (F32, None), (BF16, None), (F16, None), (F32, BF16)  # of the weights, and of autocast
TEXT_MODELS = "llama", "qwen3", "gemma3", "olmo2", "gpt2", "t5", "bert"
IMAGE_MODELS = "vit", "convnext", "resnet", "unet"
OPTIONS = {"unet": {"width": 64, "groups": 32}}  # a kernel's groups are fixed

HEADING = """\
-- The kernels that a wheel carries for machines with no C compiler. `./dev regenerate` records them
-- from tests/python/prebuilt.py.
"""


def models():
    """Each model in each precision and format, with its inputs, and within its autocast."""
    kinds = [
        *itertools.product(TEXT_MODELS, FORMATS[:1]),
        *itertools.product(IMAGE_MODELS, FORMATS),
    ]
    for (name, memory_format), (dtype, narrow) in itertools.product(kinds, PRECISIONS):
        model, inputs = build(name, dtype, **OPTIONS.get(name, {}))
        nn.Module.to(model, memory_format=memory_format)
        for key, x in inputs.items():
            inputs[key] = x.contiguous(memory_format=memory_format) if x.dim() == 4 else x
        with torch.autocast("cpu", narrow) if narrow else contextlib.nullcontext():
            yield f"{name}, {dtype}, autocast to {narrow}, {memory_format}", model, inputs


def use(model, inputs):
    """Gives the result of inference. Then it trains, without dropout and with it."""
    with torch.no_grad():
        result = main_output(model.eval()(**inputs))
    for p in (0.0, 0.1):
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = p
        main_output(model.train()(**inputs)).float().sum().backward()
    return result


def call_functions():
    for dtype, memory_format in itertools.product((F32, BF16, F16), FORMATS):
        x = torch.randn(2, 64, 3, 8, dtype=dtype).contiguous(memory_format=memory_format)
        regrouped(x, 2, *torch.ones(2, 64), 1e-5)
        for kind in (F32, dtype):
            nft.layer_norm(x, (8,), *torch.ones(2, 8, dtype=kind))
            nft.rms_norm(x, (8,), torch.ones(8, dtype=kind))
            nft.group_norm(x, 32, *torch.ones(2, 64, dtype=kind))


def recorded_spec():
    """Without shapes, so that each kernel has only the module that serves every width."""
    with normforge.record() as used:
        call_functions()
        for _, model, inputs in models():
            nft.patch(model)
            use(model, inputs)
    _, *kernels = re.sub(r", shapes = .*\}", "", used.spec).strip().split("\n\n")
    assert all(each.startswith("kernel") and "channels =" not in each for each in kernels), kernels
    return "\n".join([HEADING, *sorted(kernels), ""])


if __name__ == "__main__":
    sys.stdout.write(recorded_spec())
