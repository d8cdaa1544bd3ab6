"""The drop-in layers beside the plain PyTorch that they replace, in time and peak memory.

A time is the median of interleaved rounds. A peak is the most that PyTorch's allocator holds
during one call, results included, above what it held before.
"""

import functools
import itertools
import statistics
import time

import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float16, float32, nn

import normforge
from normforge.compat import timm
from normforge.compat.comfy import manual_cast
from normforge.compat.fairseq import Fp32GroupNorm, Fp32LayerNorm
from normforge.compat.xformers import FusedBiasActivationDropout
from normforge.torch import FusedLinearWithGradAdd
from resident import keep_memory_resident

ROUNDS = 11
TOKENS, IMAGES = (16, 197, 768), (4, 128, 64, 64)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_megabytes(call):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    events.sort(key=lambda each: each.start_ns())
    return max(itertools.accumulate((each.nbytes() for each in events), initial=0)) / 1e6


def report(title, ours, plain):
    before = normforge.stats()
    for mine, other in zip(ours(), plain(), strict=True):
        error = (mine.float() - other.float()).norm() / other.float().norm()
        if not (error < 0.02 or "dropout" in title):
            raise SystemExit(f"{title}: off by {error:.1e}")
    after = normforge.stats()
    if after["fallbacks"] != before["fallbacks"] or after["launches"] == before["launches"]:
        raise SystemExit(f"{title}: no kernel ran")
    rounds = [(seconds(ours), seconds(plain)) for _ in range(ROUNDS)]
    mine, other = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    peaks = f"{peak_megabytes(ours):.1f} | {peak_megabytes(plain):.1f}"
    print(f"| {title} | {mine:.2f} | {other:.2f} | {other / mine:.1f} | {peaks} |", flush=True)


def compare(title, ours, plain, x, parameters=None):
    """Forward, and then backward too if `parameters` are given."""
    title += f", {'x'.join(map(str, x.shape))}"
    with torch.no_grad():
        report(f"{title} | F", lambda: [ours(x)], lambda: [plain(x)])
        grad = torch.randn_like(ours(x))
    if parameters is not None:
        x = x.detach().requires_grad_()

        def step(function):
            return torch.autograd.grad(function(x), [x, *parameters], grad)[:1]

        report(f"{title} | F+B", lambda: step(ours), lambda: step(plain))


def filled(module):
    for parameter in module.parameters():
        parameter.data.copy_(torch.randn(parameter.shape))
    return module


def rms_norm2d(x, _, weight):
    return x * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt() * weight[:, None, None]


def simple_norm(x, _, weight):
    return x * (x.var(-1, keepdim=True) + 1e-5).rsqrt() * weight


def fast_norm(fast, statement, shape, size, count):
    width = shape[1] if shape is IMAGES else shape[-1]
    parameters = [nn.Parameter(torch.randn(width)) for _ in range(count)]

    @torch.autocast("cpu", bfloat16)
    def ours(x):
        return fast(x, size, *parameters)

    def plain(x):
        return statement(x.bfloat16(), size, *[each.bfloat16() for each in parameters])

    compare(f"`{fast.__name__}`", ours, plain, torch.randn(shape), parameters)


def fp32_norm(module, statement, shape, size):
    def plain(x):
        return statement(x.float(), size, module.weight, module.bias).to(x.dtype)

    x, parameters = torch.randn(shape, dtype=bfloat16), list(filled(module).parameters())
    compare(f"`{type(module).__name__}`", module, plain, x, parameters)


def fused_dropout():
    module = filled(FusedBiasActivationDropout(0.1, "gelu", 3072))

    def plain(x):
        return F.dropout(F.gelu(x + module.bias), 0.1)

    compare("Bias, GELU and dropout", module, plain, torch.randn(1024, 3072), [module.bias])


def cast_layer(module, statement, x):
    def plain(x):
        return statement(x, *[each.to(x.dtype) for each in module.parameters()])

    stored = "fp8" if module.weight.itemsize == 1 else "f16"
    compare(f"`manual_cast.{type(module).__name__}`, {stored}", filled(module), plain, x)


def cast_layers():
    linear = manual_cast.Linear(3072, 3072, dtype=float8_e4m3fn)
    cast_layer(linear, F.linear, torch.randn(64, 3072))
    conv = manual_cast.Conv2d(640, 640, 3, padding=1, dtype=float16)
    cast_layer(conv, functools.partial(F.conv2d, padding=1), torch.randn(1, 640, 16, 16))
    tokens, images = (torch.randn(shape, dtype=bfloat16) for shape in (TOKENS, IMAGES))
    group_norm = manual_cast.GroupNorm(32, 128, dtype=float16)
    cast_layer(group_norm, lambda x, w, b: F.group_norm(x, 32, w, b), images)
    layer_norm = manual_cast.LayerNorm(768, dtype=float16)
    cast_layer(layer_norm, lambda x, w, b: F.layer_norm(x, (768,), w, b), tokens)
    rms_norm = manual_cast.RMSNorm(768, 1e-6, dtype=float8_e4m3fn)
    cast_layer(rms_norm, lambda x, w: F.rms_norm(x, (768,), w, 1e-6), tokens)


def linear_with_grad_add(dtype, rows, width):
    """Backward alone, into the parameters' accumulators."""
    x, grad = (torch.randn(rows, width, dtype=dtype) for _ in range(2))
    weight, bias = (nn.Parameter(torch.randn(s, dtype=dtype)) for s in ((width, width), (width,)))
    weight.main_grad = bias.main_grad = None
    totals = [torch.zeros(each.shape) for each in (weight, bias)]
    y = FusedLinearWithGradAdd.apply(x, weight, bias)

    def ours():
        y.backward(grad, retain_graph=True)
        return weight.main_grad, bias.main_grad

    def plain():
        return totals[0].add_(x.float().T @ grad.float()), totals[1].add_(grad.float().sum(0))

    name = "f32" if dtype is float32 else "bf16"
    report(f"`FusedLinearWithGradAdd`, {name}, {rows}x{width} | B", ours, plain)


def main():
    keep_memory_resident()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Layer and input | Pass | ms | Plain, ms | Times as fast | Peak MB | Plain, MB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    fast_norm(timm.fast_layer_norm, F.layer_norm, TOKENS, [768], 2)
    fast_norm(timm.fast_group_norm, F.group_norm, IMAGES, 32, 2)
    fast_norm(timm.fast_rms_norm, functools.partial(F.rms_norm, eps=1e-5), TOKENS, [768], 1)
    fast_norm(timm.fast_rms_norm2d, rms_norm2d, IMAGES, [128], 1)
    fast_norm(timm.fast_simple_norm, simple_norm, TOKENS, [768], 1)
    fp32_norm(Fp32LayerNorm(768), F.layer_norm, TOKENS, [768])
    fp32_norm(Fp32GroupNorm(32, 128), F.group_norm, IMAGES, 32)
    fused_dropout()
    cast_layers()
    linear_with_grad_add(float32, 512, 2048)
    linear_with_grad_add(bfloat16, 8192, 512)


if __name__ == "__main__":
    main()
