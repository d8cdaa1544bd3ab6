"""The kernels of the drop-in layers on the stand-in driver, against the f64 evaluator.

Each layer runs on the CPU, and the spec that it asks for goes to `normforge check`.
"""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32
from torch.utils._python_dispatch import TorchDispatchMode

import normforge.torch as nft
from comparing import FULL
from normforge._call import NAMES
from normforge._definition import definition_of
from normforge.compat import timm
from normforge.compat.comfy import cast_bias_weight, manual_cast
from normforge.compat.fairseq import Fp32GroupNorm, Fp32LayerNorm
from normforge.compat.xformers import Activation, FusedBiasActivationDropout
from normforge.torch._operators import spread

SHORT_NAMES = {getattr(torch, name): short for short, name in NAMES.items()}


class Specs(TorchDispatchMode):
    """Notes the spec of each kernel that is called, with a shape for it."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.normforge.forward.default:
            key, _, dim, channels_last, _, tensors, given = args
            definition = definition_of(key)
            inputs = spread(tensors, given, len(definition.inputs))
            dtypes = [None if each is None else SHORT_NAMES[each.dtype] for each in inputs]
            shape = tensors[0].movedim(dim, -1 if channels_last else 1).shape
            named = zip(definition.inputs[1:], dtypes[1:], strict=True)
            others = ", ".join(f'{slot.name} = "{dtype}"' for slot, dtype in named if dtype)
            layout, steps = "NHWC" if channels_last else "NCHW", key.split("\n", 2)[2]
            settings = f'dtype = "{dtypes[0]}", dtypes = {{ {others} }}, layout = "{layout}"'
            text = f'kernel "k" {{ backward = true, {settings}, {steps} }}'
            self.found.append((text, "x".join(map(str, shape))))
        return operator(*args, **kwargs or {})


def under_autocast(function, size, count):
    def call(x):
        with torch.autocast("cpu"):
            function(x, size, *[torch.ones(24)] * count)

    return call


def cast_from(stored):
    return lambda x: cast_bias_weight(manual_cast.Linear(50, 41, False, dtype=stored), x)


# What to call, and the dtype of its input.
CALLS = {
    "fast_layer_norm": (under_autocast(timm.fast_layer_norm, [24], 2), float32),
    "fp8_RMSNorm": (manual_cast.RMSNorm(24, dtype=float8_e4m3fn), bfloat16),
    "cast_e4m3": (cast_from(float8_e4m3fn), bfloat16),
    "smelu": (FusedBiasActivationDropout(0.1, "smelu", 24), bfloat16),
}
if FULL:
    CALLS |= {
        "fast_group_norm": (under_autocast(timm.fast_group_norm, 4, 2), float32),
        "fast_rms_norm2d": (under_autocast(timm.fast_rms_norm2d, [24], 1), float32),
        "fast_simple_norm": (under_autocast(timm.fast_simple_norm, [24], 1), bfloat16),
        "column_sums": (lambda x: nft.kernel("bias()")(x, bias=torch.ones(24)), bfloat16),
        "fast_rms_norm": (under_autocast(timm.fast_rms_norm, [24], 1), float32),
        "Fp32LayerNorm": (Fp32LayerNorm(24), bfloat16),
        "Fp32GroupNorm": (Fp32GroupNorm(4, 24), float16),
        "fp8_GroupNorm": (manual_cast.GroupNorm(4, 24, dtype=float8_e5m2), float16),
        "f16_LayerNorm": (manual_cast.LayerNorm(24, dtype=float16), bfloat16),
        "cast_e5m2": (cast_from(float8_e5m2), float16),
        "cast_f32": (cast_from(float32), bfloat16),
        "cast_bf16": (cast_from(bfloat16), float32),
    }
    CALLS |= {
        each.value: (FusedBiasActivationDropout(0.1, each, 24), float32) for each in Activation
    }


def check_on_cuda(text, shape, standin, folder):
    program = Path(standin["NORMFORGE_LIBCUDA"]).parents[1] / "bin" / "normforge"
    if not program.exists():
        pytest.skip("needs the CMake target `normforge`")
    (folder / "spec.lua").write_text(text)
    done = subprocess.run(
        [program, "check", folder / "spec.lua", "--target", "cuda", "--shape", shape],
        env=os.environ | standin,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    passed = [line.split() for line in done.stdout.splitlines() if line.startswith("ok")]
    assert [line[3:5] for line in passed] == [["cuda", "forward"], ["cuda", "backward"]]


@pytest.mark.parametrize("name", CALLS)
def test_on_the_stand_in(name, standin, tmp_path):
    call, dtype = CALLS[name]
    with torch.no_grad(), Specs() as specs:
        call(torch.ones(2, 24, 3, 24, dtype=dtype))
    ((text, shape),) = specs.found
    check_on_cuda(text, shape, standin, tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs paddlepaddle")
def test_paddles_norms_on_the_stand_in(standin, python, tmp_path):
    forms = python("""
        from normforge.paddle._norms import Norm, steps_of
        for norm in Norm(True, True), Norm(True, False), Norm(False, True):
            print("steps:", steps_of(norm, "bf16"))
    """)
    found = [line[6:] for line in forms.splitlines() if line.startswith("steps:")]
    assert len(found) == 3
    for steps in found:
        settings = 'dtype = "f16", param_dtype = "bf16", backward = true'
        check_on_cuda(f'kernel "k" {{ {settings}, {steps} }}', "6x24", standin, tmp_path)
