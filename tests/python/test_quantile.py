"""torch_quantile, nft.quantiles and the example on them, against plain statements with sort."""

import fractions
import itertools
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import normforge.torch as nft
from comparing import by_reference, leaf
from normforge.compat.fairseq import torch_quantile

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
ROUNDINGS = {"nearest": round, "lower": math.floor, "higher": math.ceil}
EXAMPLE = Path(__file__).parents[2] / "examples" / "robust_group_norm.py"


def plain(x, q, dim=None, keepdim=False, interpolation="nearest"):
    ordered = (x.flatten() if dim is None else x).sort(dim=dim or 0, stable=True).values
    rank = ROUNDINGS[interpolation](q * (ordered.shape[dim or 0] - 1))
    found = ordered.select(dim or 0, rank)
    if not keepdim:
        return found
    return found.reshape([1] * x.ndim) if dim is None else found.unsqueeze(dim)


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("interpolation", ROUNDINGS)
def test_values_and_shapes(device, dtype, interpolation, kernels_run):
    x = torch.randn(3, 6, 4, 35, device=device).to(dtype)
    x[0, 1], x[1, 2, 3], x[2, :, 0, 5] = math.nan, math.inf, -math.inf
    before = x.clone()
    for dim in (None, 0, 1, 2, -1):
        for keepdim in (False, True):
            for q in (0, 0.1, 0.5, 0.77, 1):
                with kernels_run(1):
                    got = torch_quantile(x, q, dim, keepdim, interpolation=interpolation)
                assert_same(got, plain(x, q, dim, keepdim, interpolation))
    assert_same(x, before)


def test_a_rank_that_is_halfway_goes_to_the_even_one():
    assert [torch_quantile(torch.arange(float(n)), 0.5).item() for n in (2, 4, 6)] == [0, 2, 2]


def test_layouts(device, kernels_run):
    x = torch.randn(4, 6, 5, 7, device=device)
    views = [
        x.contiguous(memory_format=torch.channels_last),
        x.permute(3, 0, 2, 1),
        x[1:, ::2, :, 1:6],
        x[:, :1].expand(4, 9, 5, 7),
        torch._neg_view(x),
    ]
    for view in views:
        for dim in (None, 0, 1, 2, 3):
            with kernels_run(1):
                assert_same(torch_quantile(view, 0.3, dim), plain(view, 0.3, dim))


def test_lazily_negated_views_with_gaps(device, kernels_run):
    x = torch.randn(6, 70, dtype=torch.complex64, device=device).conj().imag
    assert x.is_neg()
    for view in (x, x[::2], x[:1].expand(3, -1)):
        with kernels_run(1):
            assert_same(torch_quantile(view, 0.3, 1), plain(view.resolve_neg(), 0.3, 1))


def test_scalars_and_empty_tensors(device):
    one = torch.tensor(3.0, device=device)
    for dim in (None, 0, -1):
        assert_same(torch_quantile(one, 0.5, dim, keepdim=True), one)
    assert torch_quantile(one.new_empty(0, 4, 2), 0.5, 1).shape == (0, 2)
    for dim in (None, 0):
        with pytest.raises(ValueError, match="no elements"):
            torch_quantile(one.new_empty(0, 4), 0.5, dim)


def test_more_than_2_to_the_24_elements(device, kernels_run, threads):
    threads(2)
    x = torch.randn(2**24 + 2, device=device)
    with kernels_run(1):
        found = torch_quantile(x, 0.9)
    assert (x < found).sum() <= round(0.9 * (len(x) - 1)) < (x <= found).sum()


@pytest.mark.parametrize("dtype", DTYPES)
def test_several_in_one_launch(device, dtype, kernels_run, threads):
    threads(2)
    x, q = torch.randn(2, 40000, device=device).relu().to(dtype), np.linspace(1, 0, 11)
    with kernels_run(1):
        got = nft.quantiles(x, q, dim=1, keepdim=True)
    ranks = [round(each * 39999) for each in q.tolist()]
    assert_same(got, x.sort().values[:, ranks].T[..., None])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [None, 0, 1])
def test_gradient(device, dtype, dim, kernels_run):
    x = torch.randperm(210, device=device).to(dtype).reshape(6, 5, 7).mT.requires_grad_()
    with kernels_run(1):
        got = torch_quantile(x, 0.4, dim)
    wanted, grad = plain(x, 0.4, dim), torch.randn_like(got)
    assert_same(got, wanted)
    assert_same(torch.autograd.grad(got, x, grad), torch.autograd.grad(wanted, x, grad))


def test_of_equal_elements_the_first_has_the_gradient(device):
    x = torch.tensor([5.0, 2, 2, 2, 0], device=device, requires_grad=True)
    nft.quantiles(x, [0.5, 0.75, 1]).sum().backward()
    assert x.grad.tolist() == [1, 2, 0, 0, 0]


@pytest.mark.parametrize(
    "q", ["0.25", np.float32(0.25), torch.tensor([0.25]), fractions.Fraction(1, 4)]
)
def test_q_is_whatever_float_accepts(q):
    assert torch_quantile(torch.arange(9.0), q) == 2


@pytest.mark.parametrize(
    "q", [-0.01, 1.01, math.nan, None, "half", [0.5], torch.tensor([0.1, 0.2]), 1j, 2**2000]
)
def test_any_other_q_is_refused(q):
    with pytest.raises(ValueError, match="'q' must be one number"):
        torch_quantile(torch.ones(3), q)


def test_other_refusals():
    x = torch.ones(3)
    for interpolation in ("linear", "midpoint", None, []):
        with pytest.raises(ValueError, match="'interpolation'"):
            torch_quantile(x, 0.5, interpolation=interpolation)
    with pytest.raises(ValueError, match="'out'"):
        torch_quantile(x, 0.5, out=torch.empty(()))
    with pytest.raises(IndexError, match="'dim'"):
        torch_quantile(x, 0.5, 1)
    with pytest.raises(TypeError, match="'input'"):
        torch_quantile([1.0], 0.5)
    for q in (0.5, [], "01", torch.tensor(0.5)):
        with pytest.raises(ValueError, match="sequence"):
            nft.quantiles(x, q)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
def test_other_dtypes_fall_back(dtype, falls_back):
    x = (100 * torch.randn(4, 9)).to(dtype)
    with falls_back():
        assert_same(torch_quantile(x, 0.6, 1), plain(x, 0.6, 1))


def test_torch_func_falls_back(falls_back):
    x = torch.randn(4, 9)
    with falls_back():
        got = torch.vmap(torch.func.grad(lambda row: torch_quantile(row, 0.5)))(x)
    assert_same(got, (x == plain(x, 0.5, 1, keepdim=True)).float())


def test_meta_and_the_operator():
    found = torch_quantile(torch.empty(3, 5, 7, device="meta", dtype=torch.float16), 0.5, 1)
    assert (found.shape, found.dtype, found.is_meta) == ((3, 7), torch.float16, True)
    for x in (torch.randn(3, 5, 7), torch.randn(3, 5, 7, dtype=torch.float64)):
        for dim, indexed in ((None, False), (1, True)):
            torch.library.opcheck(
                torch.ops.normforge.quantiles,
                (x, [0.2, 0.9], "lower", dim, indexed),
                test_utils=("test_schema", "test_faketensor"),
            )


def test_compiled_whole_with_dynamic_shapes(device, kernels_run):
    def spread(x, quantile):
        return quantile(x, 0.9, 1) - quantile(x.detach(), 0.1)

    compiled = torch.compile(spread, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (11, 50):
        x = torch.randn(3, length, device=device, requires_grad=True)
        with kernels_run(2):
            got = compiled(x, torch_quantile)
        wanted = spread(x, plain)
        assert_same(got, wanted)
        assert_same(torch.autograd.grad(got.sum(), x), torch.autograd.grad(wanted.sum(), x))


def compiled_quantiles(x, q, dim, interpolation):
    def call(x):
        return nft.quantiles(x, q, dim, interpolation=interpolation)

    torch._dynamo.mark_dynamic(x, 1)
    return torch.compile(call, backend="aot_eager", fullgraph=True)(x)


def sorted_quantiles(*arguments, **options):
    with by_reference():
        return nft.quantiles(*arguments, **options)


ROUTES = [
    *itertools.product((nft.quantiles, sorted_quantiles), (*ROUNDINGS, "linear")),
    (compiled_quantiles, "linear"),
]


@pytest.mark.parametrize(("quantiles", "interpolation"), ROUTES)
def test_as_torch_quantile_with_nan_and_infinities(quantiles, interpolation, device):
    torch._dynamo.reset()
    x, q = torch.randn(5, 12, device=device), [0, 1 / 32, 0.25, 0.5, 29 / 32, 31 / 32, 1]
    x[0, 1], x[1, 2], x[2, 3], x[3, 4], x[3, 5] = math.nan, math.inf, -math.inf, math.inf, -math.inf
    wide = torch.tensor(q, device=device)
    for dim in (1,) if quantiles is compiled_quantiles else (0, 1, None):
        wanted = torch.quantile(x.requires_grad_(), wide, dim, interpolation=interpolation)
        got, grad = quantiles(x, q, dim, interpolation=interpolation), torch.randn_like(wanted)
        torch.testing.assert_close(got, wanted, equal_nan=True)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (got, wanted)))
        assert_same(quantiles(x.detach(), q, dim, interpolation=interpolation), got)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [4, 100, 70001])
def test_one_nan_anywhere_in_a_row(length, dtype, device, kernels_run, threads):
    threads(2)
    x = -1 - torch.rand(4, length, device=device).to(dtype)
    x[0, 0], x[1, length // 2], x[2, -1] = math.nan, -math.nan, math.nan
    wanted = torch.stack([plain(x, q, 1) for q in (0.25, 1)])
    assert not wanted[0].isnan().any()
    wanted[:, :3] = math.nan
    for rows, dim in ((x, 1), (x.T.contiguous(), 0), (leaf(x), 1)):
        with kernels_run(1):
            assert_same(nft.quantiles(rows, [0.25, 1], dim), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_linear_interpolation_rounds_once(dtype, device, kernels_run):
    x, q = torch.randn(40, 6, device=device).to(dtype), [0.125, 0.5]
    with kernels_run(1):
        got = nft.quantiles(x, q, 1, True, interpolation="linear")
    assert_same(got, torch.quantile(x.float(), x.new_tensor(q).float(), 1, True).to(dtype))
    with pytest.raises(TypeError, match="'input' must be floating-point"):
        nft.quantiles(x.int(), q, interpolation="linear")


def test_the_operator_is_as_exported_programs_hold_it():
    operator = torch.ops.normforge.quantiles.default
    assert str(operator._schema) == (
        "normforge::quantiles(Tensor x, float[] q, str interpolation, int? dim, bool indexed)"
        " -> (Tensor, Tensor)"
    )
    values, indices = operator(torch.tensor([1, math.nan, 3, 4]), [0.25], "nearest", 0, True)
    assert (values.tolist(), indices.tolist()) == ([[[3]]], [[[2]]])


def test_the_example_keeps_a_nan_to_its_group():
    norm, x = runpy.run_path(str(EXAMPLE))["RobustGroupNorm"](8, 64), torch.randn(2, 64, 5, 6)
    x[1, 9, 2, 3] = math.nan
    assert torch.equal(norm(x).isnan(), F.group_norm(x, 8).isnan())


def test_the_example_is_a_clamp_and_then_a_group_norm(device, kernels_run):
    norm = runpy.run_path(str(EXAMPLE))["RobustGroupNorm"](8, 64, device=device)
    torch.nn.init.normal_(norm.weight)
    x = (torch.randn(2, 64, 5, 6, device=device) ** 3).requires_grad_()
    with kernels_run(2):
        got = norm(x)
    groups = x.double().reshape(2, 8, -1)
    first, third = (plain(groups, q, 2, keepdim=True) for q in (0.25, 0.75))
    clamped = groups.clamp(first - 1.5 * (third - first), third + 1.5 * (third - first))
    wanted = F.group_norm(clamped.view_as(x), 8, norm.weight.double(), norm.bias.double()).float()
    torch.testing.assert_close(got, wanted)
    leaves, grad = (x, norm.weight, norm.bias), torch.randn_like(x)
    torch.testing.assert_close(
        torch.autograd.grad(got, leaves, grad),
        torch.autograd.grad(wanted, leaves, grad),
        rtol=1e-4,
        atol=1e-4,
    )


def test_the_example_shrugs_off_spikes(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    usual, robust = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert robust < 0.05
    assert usual > 1
