"""The rotary embedding: its pairings, the shapes of cos and sin, and tables picked by position."""

import functools

import numpy as np
import pytest
import torch

import normforge
import normforge.torch as nft
from comparing import FULL, assert_near, assert_same, by_reference, with_gradients
from formulas import rotated

F64 = torch.float64
WHOLE = "rope { groups = 2 }"
INDEXED = "rope { groups = 2, dim = 8, interleaved = true, indexed = true }"


def check(call, formula, x, kernels_run):
    expected = with_gradients(formula, x, dtype=F64)
    with kernels_run(2):
        assert_near(with_gradients(call, x), expected)
    assert_near(with_gradients(call, x, dtype=F64), expected, torch.float32)


@pytest.mark.parametrize("rows", [(2, 3, 5), (5,), (3, 5), (2, 1, 5), (2, 3, 1), (1, 1, 1), ()])
def test_cos_and_sin_broadcast_against_the_rows(rows, kernels_run):
    x, (cos, sin) = torch.randn(2, 3, 5, 24), torch.randn(*rows, 12).chunk(2, -1)
    call = functools.partial(nft.kernel(WHOLE), cos=cos, sin=sin)
    check(call, lambda x: rotated(x, cos, sin, 2), x, kernels_run)


@pytest.mark.skipif(not FULL, reason="the other tests have each option")
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dim", [2, 8, 12])
def test_pairings(dim, interleaved, kernels_run):
    kernel = nft.kernel(
        f"rope {{ groups = 2, dim = {dim}, interleaved = {str(interleaved).lower()} }}"
    )
    x, (cos, sin) = torch.randn(3, 5, 24), torch.randn(2, 5, dim // 2)
    call = functools.partial(kernel, cos=cos, sin=sin)
    check(call, lambda x: rotated(x, cos, sin, 2, interleaved), x, kernels_run)


def test_channels_first_is_copied(kernels_run):
    x, (cos, sin) = torch.randn(3, 24, 5), torch.randn(2, 6, 5).mT
    call = functools.partial(nft.kernel(WHOLE), cos=cos, sin=sin, channel_dim=1)
    check(call, lambda x: rotated(x.mT, cos, sin, 2).mT, x, kernels_run)
    assert call(x).stride() == call(x.to("meta"), cos=cos.to("meta"), sin=sin.to("meta")).stride()


@pytest.mark.parametrize("rows", [(2, 3, 5), (5,), (2, 1, 5), (2, 3, 1), ()])
def test_tables(rows, kernels_run):
    x, (cos, sin) = torch.randn(2, 3, 5, 24), torch.randn(9, 8).chunk(2, -1)
    ids = torch.randint(9, rows)
    call = functools.partial(nft.kernel(INDEXED), cos=cos, sin=sin, position_ids=ids)
    check(call, lambda x: rotated(x, cos[ids], sin[ids], 2, True), x, kernels_run)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_an_id_outside_the_shorter_table_gives_nan_in_its_row(dtype):
    x, cos, sin = torch.randn(6, 24), torch.randn(9, 4), torch.randn(4, 7).T
    ids = torch.tensor([6, 7, -1, 0, torch.iinfo(dtype).max, torch.iinfo(dtype).min], dtype=dtype)
    expected = torch.full_like(x, torch.nan)
    expected[[0, 3]] = rotated(x[[0, 3]], cos[[6, 0]], sin[[6, 0]], 2, True)
    named = {"cos": cos, "sin": sin, "position_ids": ids}
    assert_near(nft.kernel(INDEXED)(x, **named), expected)
    with by_reference():
        assert_near(nft.kernel(INDEXED)(x, **named), expected)
    arrays = {name: tensor.numpy() for name, tensor in named.items()}
    assert np.allclose(
        normforge.kernel(INDEXED)(x.numpy(), **arrays), expected, atol=1e-6, equal_nan=True
    )


def test_cos_that_wants_a_gradient_gets_it_by_the_fallback(falls_back):
    kernel, tensors = nft.kernel(WHOLE), (torch.randn(3, 5, 24), *torch.randn(2, 5, 6))
    with falls_back():
        ours = with_gradients(lambda x, cos, sin: kernel(x, cos=cos, sin=sin), *tensors)
    assert_near(ours, with_gradients(lambda *given: rotated(*given, 2), *tensors, dtype=F64))


@pytest.mark.skipif(not FULL, reason="slow to trace")
def test_compiled_with_any_length(kernels_run):
    kernel = nft.kernel(INDEXED)
    compiled = torch.compile(kernel, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (5, 7):
        cos, sin = torch.randn(2, 2 * length, 4)
        named = {"cos": cos, "sin": sin, "position_ids": torch.arange(length) * 2}
        x = torch.randn(3, length, 24)
        with kernels_run(2):
            ours = with_gradients(functools.partial(compiled, **named), x)
        assert_same(ours, with_gradients(functools.partial(kernel, **named), x))


def test_qwen3_has_the_same_bits(kernels_run):
    qwen3 = pytest.importorskip("transformers.models.qwen3.modeling_qwen3")
    config = qwen3.Qwen3Config(head_dim=32, num_attention_heads=4, hidden_size=128)
    norm, x = qwen3.Qwen3RMSNorm(32, 1e-6).bfloat16(), torch.randn(2, 9, 128).bfloat16()
    kernel = nft.kernel("""
        rms_norm { groups = 4, affine = false, eps = 1e-6 }, round(), scale { axes = "member" },
        round(), rope { groups = 4, rounded = true }""")
    with torch.no_grad():
        norm.weight.normal_()
        cos, sin = qwen3.Qwen3RotaryEmbedding(config)(x, torch.arange(9)[None])
        q = norm(x.view(2, 9, 4, 32)).transpose(1, 2)
        expected = qwen3.apply_rotary_pos_emb(q, q, cos, sin)[0].transpose(1, 2).flatten(2)
        with kernels_run(1):
            y = kernel(x, scale=norm.weight, cos=cos[..., :16], sin=sin[..., :16])
    assert_same(y, expected)


@pytest.mark.parametrize(
    ("spec", "wrong", "error", "message"),
    [
        (WHOLE, {"cos": torch.zeros(5, 12)}, ValueError, r"'cos' must have shape \(3, 5, 6\) or"),
        (WHOLE, {"cos": torch.zeros(5, 1)}, ValueError, "'cos' must have shape"),
        (WHOLE, {"cos": torch.zeros(3, 6)}, ValueError, "'cos' must have shape"),
        (WHOLE, {"cos": None}, TypeError, "'cos'.* is missing"),
        (INDEXED, {"cos": torch.zeros(3, 5, 4)}, ValueError, r"shape \(length, 4\)"),
        (INDEXED, {"sin": torch.zeros(0, 4)}, ValueError, "a length above 0"),
        (INDEXED, {"position_ids": torch.zeros(5)}, TypeError, "must be int32 or int64"),
        (INDEXED, {"position_ids": torch.arange(3)}, ValueError, "'position_ids' must have shape"),
        (INDEXED, {"table_length": 5}, TypeError, "no argument 'table_length'"),
    ],
)
def test_wrong_calls(spec, wrong, error, message):
    right = dict.fromkeys(("cos", "sin"), torch.zeros(5, 6 if spec == WHOLE else 4))
    right |= {} if spec == WHOLE else {"position_ids": torch.arange(5)}
    with pytest.raises(error, match=message):
        nft.kernel(spec)(torch.zeros(3, 5, 24), **right | wrong)
