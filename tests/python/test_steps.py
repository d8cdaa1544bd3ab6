"""Kernels against the fallback in PyTorch's operations, which shares only the graph with them."""

import re
from pathlib import Path

import pytest
import torch

import normforge.torch as nft
from comparing import FULL, as_tuple, assert_near, by_reference, decoded, with_gradients
from normforge._call import NAMES, View, frame_for
from normforge._definition import DOUBLED, definition_of
from normforge._placement import placement_of

SPECS = sorted((Path(__file__).parents[2] / "specs").glob("*.lua"))

ACTIVATIONS = """relu relu6 leaky_relu squared_relu star_relu smelu gelu gelu_tanh quick_gelu silu
    mish elu selu sigmoid tanh softplus hard_sigmoid hard_swish""".split()  # noqa: SIM905
MATHS = """abs(v) floor(v) sqrt(v*v+1) rsqrt(v*v+1) exp(v/4) expm1(v/4) log(v*v+1) log1p(v*v) erf(v)
    sin(v) cos(v) atan(v) min(v,x) max(v,x) pow(v*v+1,x/16) copysign(v,x) -v%3 x/(v*v+1)
    where(lt(v,0)&~eq(x,0)|ne(x,x),sqrt(-v+1e-2),v) gt(v,0)*v""".split()  # noqa: SIM905


def summed(terms):
    """Each term has a parameter of its own, whose gradient is that term's alone."""
    lines = [f'v = x * input("a{i}", "channel") y = y + ({term})' for i, term in enumerate(terms)]
    return f"function(x) local y, v = 0 {' '.join(lines)} return y end"


KERNELS = {
    "activations": summed(f"{name}(v)" for name in ACTIVATIONS),
    "maths": summed(MATHS),
    "layer_norm": 'bias(), dropout(0.3), residual(), output "sum", layer_norm()',
    "rms_norm": 'scale(), drop_path(0.5), rms_norm { groups = 4, axes = "member" }, gate(gelu)',
    "simple_norm": "simple_norm { zero_centered = true }, modulate(), dropout(0.2), dropout(0.2)",
    "l2_norm": 'l2_norm(), clamp(-0.2, 0.3), scale { axes = "position" }',
    "group_norm": 'group_norm(4), bias { axes = "group" }, dropout(0.5), silu()',
    "instance_norm": 'instance_norm(), clamp { axes = "channel" }, scale { axes = {} }',
}


def arguments_for(kernel, x, channel_dim):
    """A function of x and of the tensors that have gradients, and values for those."""
    definition = definition_of(kernel._key)
    frame = frame_for(definition, View("", "", tuple(x.shape), ()), channel_dim, True)
    tensors, fixed = {}, {}
    for index, slot in list(enumerate(definition.inputs))[1:]:
        value = torch.randn(placement_of(frame, slot).shape, device=x.device)
        value = value * 0 if slot.holds_ids else value.abs() if "_var" in slot.name else value
        kind = fixed if definition.without_gradient >> index & 1 else tensors
        kind[slot.name] = value.to(getattr(torch, NAMES[slot.dtype]))

    def call(x, *rest):
        others = {name: tensor.to(x.device) for name, tensor in fixed.items()}
        return kernel(x, channel_dim=channel_dim, **dict(zip(tensors, rest, strict=True)), **others)

    return call, list(tensors.values())


@pytest.mark.parametrize("channel_dim", [-1, 1], ids=["channels_last", "channels_first"])
@pytest.mark.parametrize("name", KERNELS)
def test_steps(name, channel_dim, device, kernels_run, falls_back):
    if name in ("activations", "maths") and channel_dim == 1 and not FULL:
        pytest.skip("slow to compile, and the same mathematics")
    x = 2 * torch.randn(4, 3, 7, 20, device=device).movedim(-1, channel_dim).contiguous()
    call, tensors = arguments_for(nft.kernel(KERNELS[name]), x, channel_dim)
    with kernels_run(2):
        ours = with_gradients(call, x, *tensors)
    with falls_back():
        theirs = with_gradients(call, x, *tensors, dtype=torch.float64)
    assert_near(ours, theirs, floor=0.1)
    assert ours[0].stride() == theirs[0].stride() == x.stride()


@pytest.mark.parametrize("dtype", ["int8", "f8e4m3"])
def test_quantize(dtype, device, kernels_run):
    kernel, x = nft.kernel(f'quantize "{dtype}"'), torch.randn(3, 5, 24, device=device)
    x[1, 1] = 0
    with kernels_run(1):
        y, scale = kernel(x.requires_grad_())
    with by_reference():
        expected, expected_scale = kernel(x)
    assert y.dtype == expected.dtype == getattr(torch, NAMES[dtype.replace("int", "i")])
    assert_near((y, scale), (expected, expected_scale), torch.float32)
    with pytest.raises(RuntimeError, match="quantizes has no gradient"):
        scale.sum().backward()


def test_parameters_in_eight_bits(device, kernels_run):
    x, w = torch.randn(3, 24, device=device), torch.randn(24, device=device)
    w = w.to(torch.float8_e4m3fn)
    with kernels_run(1):
        assert torch.equal(nft.kernel("scale()")(x, scale=w), x * w.float())


def test_dtypes_follow_the_tensors_unless_the_spec_names_them(kernels_run):
    x, r = torch.randn(3, 24).bfloat16(), torch.randn(3, 24)
    with kernels_run(1):
        y, total = nft.kernel('residual(), output { "sum", dtype = "f32" }')(x, residual=r)
    assert torch.equal(total, x + r)
    assert torch.equal(y, total.bfloat16())
    with pytest.raises(TypeError, match="'residual' must be float16, as the spec says"):
        nft.kernel('dtypes = { residual = "f16" }, residual()')(x, residual=r)


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_specs(path, device, kernels_run):
    """Each kernel on meta tensors, and with data too in a full run or for a few files."""
    for name, kernel in nft.load(path).items():
        definition = definition_of(kernel._key)
        channels_first = definition.channel_dim == 1 or "convnext" in name
        channels = (
            definition.channels
            or max(32, definition.multiple, definition.least) * definition.groups
        )
        copies = 2 if definition.inputs[0].packing & DOUBLED else 1
        shape = (2, copies * channels, 5)
        dtype = getattr(torch, NAMES[definition.inputs[0].dtype])
        x = torch.randn(shape if channels_first else (2, 5, shape[1]), device=device).to(dtype)
        call, tensors = arguments_for(kernel, x, 1 if channels_first else -1)
        shapes = as_tuple(call(*(tensor.to("meta") for tensor in (x, *tensors))))
        per_byte = 2 if definition.outputs[0].dtype == "f4e2m1" else 1
        assert shapes[0].numel() * copies * per_byte == x.numel()
        assert copies * per_byte > 1 or shapes[0].shape == x.shape
        if not (FULL or re.match("vocoder_clipped|llama_add_norm$|convnext_block", name)):
            continue
        run = with_gradients if definition.differentiable else lambda f, *given: f(*given)
        with kernels_run():
            ours = run(call, x, *tensors)
        with by_reference():
            theirs = run(call, x, *tensors)
        assert_near(*[tuple(map(decoded, as_tuple(each))) for each in (ours, theirs)], dtype)
        for meta, real in zip(shapes, ours, strict=False):
            assert (meta.dtype, meta.shape, meta.stride()) == (
                real.dtype,
                real.shape,
                real.stride(),
            )
