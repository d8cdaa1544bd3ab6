"""A program for test_patch.py to run where there is no compiler.

What has no kernel must run PyTorch's own functions.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import normforge._definition
import normforge.torch as nft
from comparing import assert_near, with_gradients
from normforge.compat import comfy, timm
from patching import BF16, WHOLE, C, counted, image, pair

normforge._definition._PACKS = b""  # as if the wheel had no prebuilt kernels

VIEWS = {"aten::as_strided", "aten::permute"}


def operators(function, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with_gradients(function, *inputs)
    return {event.name for event in profile.events() if event.name.startswith("aten::")}


def check(ours, theirs, *inputs, dynamic=False):
    """A seed gives the same dropout masks only if the module's own code draws them."""
    wanted = with_gradients(theirs, *inputs)
    found, launches, fallbacks = counted(with_gradients, ours, *inputs)
    assert fallbacks
    assert not launches
    assert_near(found, wanted)
    assert operators(ours, *inputs) <= operators(theirs, *inputs) | VIEWS
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_near(with_gradients(compiled, *inputs), wanted)


for make in WHOLE.values():
    module, inputs = make()
    original, patched = pair(module.train())
    check(patched, original, *inputs)

# An exported program may be meant for another machine.
for strict in (False, True) if hasattr(torch.compiler, "is_exporting") else (False,):
    assert "ops.normforge." in str(torch.export.export(patched, tuple(inputs), strict=strict).graph)

w, b = torch.randn(2, C)
for call in (
    lambda library: lambda x, w, b: library.layer_norm(x, (C,), w, b),
    lambda library: lambda x, w, b: library.rms_norm(x, (C,), w) + b,
    lambda library: lambda x, w, b: library.group_norm(x, 4, w, b),
):
    check(call(nft), call(F), image(), w, b, dynamic=True)

# PyTorch's own functions refuse this mix of dtypes.
x, halves = image(), (w.to(BF16), b.to(BF16))
found, *counts = counted(nft.layer_norm, x, (C,), *halves)
assert counts == [0, 1]
assert torch.equal(found, F.layer_norm(x, (C,), *(each.float() for each in halves)))

check(
    lambda x: timm.fast_simple_norm(x, [C]), lambda x: x / (x.var(-1, True, True) + 1e-5).sqrt(), x
)
linear = nn.Linear(C, 4).to(BF16)
found, *counts = counted(comfy.cast_bias_weight, linear, x)
assert counts == [0, 2]
assert_close(found, (linear.weight.float(), linear.bias.float()), rtol=0, atol=0)

# A kernel has no code but its graph, which a compiled call then holds.
compiled = torch.compile(nft.kernel("layer_norm(), tanh"), fullgraph=True, backend="aot_eager")
assert_near(with_gradients(compiled, x), with_gradients(lambda x: F.layer_norm(x, (C,)).tanh(), x))
