"""Quantisation with static scales and in blocks, against torchao where it has the format."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft
from comparing import FULL, as_tuple, assert_same, by_reference, decoded

mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
to_blocked = pytest.importorskip("torchao.prototype.mx_formats.utils").to_blocked

DTYPES = [torch.float32, torch.bfloat16] if FULL else [torch.bfloat16]
ELEMENTS = {"mxfp8": torch.float8_e4m3fn, "mxfp4": torch.float4_e2m1fn_x2}
COLUMNS = 'quantize { "f8e4m3", block = 32, scale_layout = "columns" }'
SWIZZLED = 'quantize { "mxfp4", scale_layout = "swizzled" }'


def as_bytes(tensors):
    return [t.view(torch.uint8) if t.dtype.itemsize == 1 else t for t in as_tuple(tensors)]


def spread_out(*shape, dtype=torch.float32):
    """Each run of 16 has a size of its own."""
    x = torch.randn(shape).unflatten(-1, (-1, 16))
    return (x * torch.randn(*x.shape[:-1], 1).mul(2).exp()).flatten(-2).to(dtype)


def quantized(spec, x, **named):
    """By the kernel, once every other route has been found to give the same."""
    kernel, before = nft.kernel(spec), normforge.stats()["fallbacks"]
    ours = as_tuple(kernel(x, **named))
    assert normforge.stats()["fallbacks"] == before
    with by_reference():
        by_graph = as_tuple(kernel(x, **named))
    meta = {name: v.to("meta") if torch.is_tensor(v) else v for name, v in named.items()}
    for other in (by_graph, as_tuple(kernel(x.to("meta"), **meta))):
        assert [(t.dtype, t.shape, t.stride()) for t in other] == [
            (t.dtype, t.shape, t.stride()) for t in ours
        ]
    assert_same(as_bytes(by_graph), as_bytes(ours))
    return ours


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("rule", ["floor", "rceil"])
@pytest.mark.parametrize("name", ELEMENTS)
def test_mx_equals_torchao(name, rule, dtype):
    x = spread_out(3, 50, 96, dtype=dtype)
    x[0, 0, :32] = 0
    y, scale = quantized(f'quantize {{ "{name}", rule = "{rule}" }}', x)
    expected_scale, expected = mx.to_mx(x, ELEMENTS[name], 32, mx.ScaleCalculationMode(rule))
    assert (y.dtype, scale.dtype) == (ELEMENTS[name], torch.float8_e8m0fnu)
    assert_same(as_bytes((y, scale)), as_bytes((expected, expected_scale)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("global_scale", [1.0, 0.3])
def test_nvfp4_equals_torchao_but_for_ties(global_scale, dtype):
    x = spread_out(150, 96, dtype=dtype)
    y, scale = quantized('quantize "nvfp4"', x, global_scale=global_scale)
    expected_scale, expected = nvfp4.nvfp4_quantize(x, 16, torch.tensor(global_scale))
    assert_same(as_bytes(scale), as_bytes(expected_scale))
    ours, theirs = decoded(y), decoded(expected.view(y.dtype))
    exact = x.double() / (scale.double() * global_scale).repeat_interleave(16, -1)
    differs = ours != theirs
    torch.testing.assert_close(
        exact[differs], (ours + theirs)[differs].double() / 2, rtol=3e-7, atol=0
    )


@pytest.mark.parametrize("shape", [(3, 50, 96), (128, 96), (96,)], ids=str)
def test_swizzled_scales_equal_to_blocked(shape):
    x = spread_out(*shape, dtype=torch.bfloat16)
    _, scale = quantized(SWIZZLED, x)
    expected, _ = mx.to_mx(x.view(-1, 96), ELEMENTS["mxfp4"], 32)
    assert_same(as_bytes(scale), as_bytes(to_blocked(expected)))


@pytest.mark.parametrize(("rows", "strides"), [((7,), (1, 8)), ((3, 3), (3, 1, 12))], ids=str)
def test_blocks_with_scales_by_columns(rows, strides):
    x = spread_out(*rows, 96)
    y, scale = quantized(COLUMNS, x)
    blocks = x.unflatten(-1, (3, 32))
    expected = blocks.abs().amax(-1) / 448
    assert scale.stride() == strides
    assert_same(scale, expected)
    assert_same(y.float(), (blocks / expected[..., None]).flatten(-2).to(y.dtype).float())
    y_array, scale_array = normforge.kernel(COLUMNS)(x.numpy())
    assert (y_array.dtype, scale_array.strides) == (np.uint8, tuple(4 * each for each in strides))
    assert_same(list(map(torch.from_numpy, (y_array, scale_array))), as_bytes((y, scale)))


def test_channels_first_is_copied():
    x = spread_out(2, 5, 96)
    first = quantized(COLUMNS, x.mT.contiguous(), channel_dim=1)
    assert_same(as_bytes([each.mT for each in first]), as_bytes(quantized(COLUMNS, x)))


@pytest.mark.parametrize("name", ["f8e5m2", "f8e4m3", "int8"] if FULL else ["f8e5m2"])
def test_a_static_scale_saturates(name):
    x, scale = 1000 * spread_out(5, 96), torch.tensor([0.3])
    (y,) = quantized(f'quantize {{ "{name}", static = true }}', x, y_scale=scale)
    limits = torch.iinfo(y.dtype) if name == "int8" else torch.finfo(y.dtype)
    expected = (x / scale).clamp(limits.min, limits.max)
    assert expected.max() == limits.max
    assert_same(y.float(), (expected.round() if name == "int8" else expected).to(y.dtype).float())


def test_nan_stays_in_its_block():
    kernel = nft.kernel('quantize { "mxfp8", rule = "floor" }')
    x = spread_out(2, 96, dtype=torch.bfloat16)
    clean, clean_scale = (each.float() for each in kernel(x))
    x[1, 40] = math.nan
    clean[1, 32:64], clean_scale[1, 1] = math.nan, math.nan
    with by_reference():
        by_graph = kernel(x)
    for y, scale in (kernel(x), by_graph):
        torch.testing.assert_close(
            (y.float(), scale.float()), (clean, clean_scale), rtol=0, atol=0, equal_nan=True
        )


def test_there_is_no_gradient():
    _, scale = nft.kernel(COLUMNS)(spread_out(2, 96).requires_grad_())
    with pytest.raises(RuntimeError, match="quantizes has no gradient"):
        scale.sum().backward()
    with pytest.raises(normforge.SpecError, match="'quantize' has no gradient"):
        nft.kernel('backward = true, quantize "mxfp8"')


def test_destinations_may_be_bytes_and_strided():
    kernel, x = nft.kernel('quantize "nvfp4"'), spread_out(6, 96, dtype=torch.bfloat16)
    expected = kernel(x)
    for y in (torch.empty(6, 48, dtype=torch.uint8), torch.empty(48, 6, dtype=expected[0].dtype).T):
        scale = torch.empty(6, 10, dtype=torch.float8_e4m3fn)[:, 2:8]
        kernel(x, out={"y": y, "y_scale": scale})
        assert_same(as_bytes((y, scale)), as_bytes(expected))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"] if FULL else ["aot_eager"])
@pytest.mark.parametrize("spec", [SWIZZLED, COLUMNS] if FULL else [SWIZZLED])
def test_compiled_with_any_batch(spec, backend):
    kernel = nft.kernel(spec)
    compiled = torch.compile(
        lambda x: kernel(F.relu(x)), fullgraph=True, dynamic=True, backend=backend
    )
    for rows in (7, 130):
        x = spread_out(rows, 96, dtype=torch.float32 if spec == COLUMNS else torch.bfloat16)
        ours, expected = compiled(x), kernel(F.relu(x))
        assert_same(as_bytes(ours), as_bytes(expected))
        assert ours[1].stride() == expected[1].stride()
