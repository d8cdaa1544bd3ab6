"""`out`: results written to the caller's tensors, whatever their strides and overlaps."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
import torch

import normforge
import normforge.torch as nft
from comparing import FULL, assert_same, by_reference
from normforge._host import ArrayHost
from normforge.torch._host import TorchHost
from test_shortcut import python_functions_of

C = 8
SPEC = 'residual(), output "sum", rms_norm()'


@pytest.fixture
def detours(monkeypatch):
    """A list that grows with each copy that a call makes."""
    made = []
    for host, name in itertools.product((TorchHost, ArrayHost), ("copy", "write")):

        def noted(*given, name=name, method=getattr(host, name)):  # noqa: B008
            made.append(name)
            return method(*given)

        monkeypatch.setattr(host, name, noted)
    return made


@pytest.fixture(params=["torch", "plain torch", "numpy"])
def host(request):
    """The package, and the way from a tensor to an array that shares its memory."""
    package = nft if request.param == "torch" else normforge
    return package, torch.Tensor.numpy if request.param == "numpy" else torch.Tensor.detach


def test_it_returns_what_it_is_given(host, detours):
    (package, convert), tensors = host, torch.randn(4, 3, C)
    kernel, (x, residual, y, total) = package.kernel(SPEC), map(convert, tensors)
    expected = list(map(torch.as_tensor, kernel(x, residual=residual)))
    for out in (y, {"y": y}, {"sum": total}, {"y": y, "sum": total}, {"y": None}, {}, None):
        tensors[2:] = 0
        results = kernel(x, residual=residual, out=out)
        assert_same(list(map(torch.as_tensor, results)), expected)
        named = out if isinstance(out, dict) else {"y": out}
        assert (results[0] is y, results[1] is total) == (named.get("y") is y, "sum" in named)
    kernel(x, residual=residual, out={"y": residual, "sum": x})
    assert_same([tensors[1], tensors[0]], expected)
    assert not detours


def test_in_place_on_slices_of_packed_qkv(host, detours):
    (package, convert), qkv = host, torch.randn(2, 5, 3, 2 * C)
    kernel = package.kernel("residual(), rms_norm { groups = 2 }, rope { groups = 2 }")
    cos, sin = map(convert, torch.randn(5, C).chunk(2, -1))
    q, k, v = map(convert, qkv.unbind(2))
    expected = qkv.clone()
    expected[:, :, 0] = torch.as_tensor(kernel(q, residual=k, cos=cos, sin=sin))
    expected[:, :, 2] = expected[:, :, 0]
    assert kernel(q, residual=k, cos=cos, sin=sin, out=v) is v
    assert kernel(q, residual=k, cos=cos, sin=sin, out=q) is q
    assert_same(qkv, expected)
    assert not detours


def test_any_overlap_and_any_strides(host):
    """All in one buffer. The same shapes and strides come both apart and overlapping."""
    (package, convert), start = host, torch.randn(400)
    kernel = package.kernel(SPEC)
    layouts = [(C, 1), (2 * C, 1), (C + 3, 1), (1, 4), (2, 2 * C), (C, 5)]
    places = list(itertools.product(layouts, [200, 0, 1, C, 2 * C + 3, 90, 160]))
    for (strides, offset), x_strides in itertools.product(places, layouts[:4]):
        memory = start.clone()
        x, residual = memory.as_strided((4, C), x_strides), memory[90:122].view(4, C)
        gamma, y = memory[160 : 160 + C], memory.as_strided((4, C), strides, offset)
        named = {"residual": convert(residual), "gamma": convert(gamma)}
        expected = start.clone()
        wanted = torch.as_tensor(kernel(convert(x), **named)[0])
        expected.as_strided((4, C), strides, offset).copy_(wanted)
        kernel(convert(x), **named, out=convert(y))
        assert_same(memory, expected)


def test_two_destinations_that_overlap_are_written_in_order():
    kernel, (x, residual, out) = nft.kernel(SPEC), torch.randn(3, 4, C)
    kernel(x, residual=residual, out={"y": out, "sum": out})
    assert_same(out, x + residual)


def test_over_a_parameter_of_the_same_shape(detours):
    kernel, (x, residual, gamma) = nft.kernel(SPEC), torch.randn(3, C)
    expected, _ = kernel(x, residual=residual, gamma=gamma)
    kernel(x, residual=residual, gamma=gamma, out=gamma)
    assert_same(gamma, expected)
    assert detours == ["write"]


def test_numpy_arrays_that_run_backwards():
    kernel, (x, residual) = normforge.kernel(SPEC), torch.randn(2, 4, C).numpy()
    for flip in (np.flipud, np.fliplr):
        expected, _ = kernel(x, residual=residual)
        kernel(x, residual=residual, out=flip(x))
        assert np.array_equal(flip(x), expected)


ROUTES = {"eager": contextlib.nullcontext, "operator": lambda: torch.device("cpu")}


@pytest.mark.parametrize("route", [*ROUTES, "fallback", "lazy", "strided", "plain torch"])
def test_it_changes_the_version_and_records_no_gradient(route):
    kernel = (normforge if route == "plain torch" else nft).kernel(SPEC)
    x, residual = torch.randn(4, C, requires_grad=True), torch.randn(4, C)
    out = torch.ones(C, 4).T if route == "strided" else torch.ones(4, C)
    out = out._neg_view() if route == "lazy" else out
    for _ in range(2):
        product, version = x * out, out._version
        with torch.no_grad(), (ROUTES | {"fallback": by_reference}).get(route, ROUTES["eager"])():
            y, total = kernel(x, residual=residual, out=out)
            assert_same(out, kernel(x, residual=residual)[0])
        assert y is out
        assert out._version > version
        assert not total.requires_grad
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("tracked", range(3))
def test_a_tensor_that_requires_a_gradient_is_refused(tracked, route):
    x, residual, out = tensors = [torch.zeros(4, C) + index for index in range(3)]
    tensors[tracked].requires_grad_()
    with ROUTES[route](), pytest.raises(RuntimeError, match="don't support automatic diff"):
        nft.kernel(SPEC)(x, residual=residual, out=out)
    assert (out == 2).all()


def test_dropout_has_the_same_mask():
    kernel, x = nft.kernel("dropout(0.5)"), torch.randn(4, C)
    for _ in range(2):
        torch.manual_seed(1)
        expected, y = kernel(x), x.clone()
        torch.manual_seed(1)
        assert kernel(y, out=y) is y
        assert_same(y, expected)
        assert y._version == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"] if FULL else ["aot_eager"])
def test_compiled(backend, kernels_run):
    kernel, packed = nft.kernel(SPEC), torch.randn(4, 2 * C)

    def step(packed):
        x, residual = packed[:, :C], packed[:, C:]
        return kernel(x, residual=residual, out={"y": x, "sum": residual})[0] + 1

    expected = packed.clone()
    with kernels_run(2):
        ours = torch.compile(step, fullgraph=True, backend=backend)(packed)
        assert_same((ours, packed), (step(expected), expected))


def test_a_repeated_call_stays_in_c():
    x, residual = torch.randn(2, 4, C)
    for kernel, (a, b) in (
        (nft.kernel(SPEC), (x, residual)),
        (normforge.kernel(SPEC), (x.numpy(), residual.numpy())),
    ):
        for out in (a, {"y": a, "sum": b}):
            call = functools.partial(kernel, a, residual=b, out=out)
            call()
            assert not {"forward", "sort", "plan"} & set(python_functions_of(call))


def test_a_specs_own_out_comes_first(host):
    (package, convert), (x, out) = host, torch.randn(2, 4, C)
    kernel, before = package.kernel('residual "out"'), out.clone()
    for _ in range(2):
        assert_same(torch.as_tensor(kernel(convert(x), out=convert(out))), x + before)
    assert_same(out, before)
    scaled = package.kernel('function(x) return x * scalar("out", 1) end')
    assert_same(torch.as_tensor(scaled(convert(x), out=2)), 2 * x)


def test_wrong_destinations(host):
    (package, convert), x = host, torch.randn(4, C)
    call = functools.partial(package.kernel(SPEC), convert(x), residual=convert(x))
    for out, error, message in (
        (convert(x[:2]), ValueError, r"'out' for 'y' must be float32 of shape \(4, 8\)"),
        ({"sum": convert(x.half())}, TypeError, "'out' for 'sum' must be float32"),
        (convert(x.double()), TypeError, "'out' for 'y' must be float32"),
        (convert(x[:1].expand(4, C)), ValueError, "its elements share memory"),
        ({"total": convert(x)}, TypeError, "'out' names 'total', but the kernel gives y, sum"),
        ((convert(x), convert(x)), TypeError, "'out' must be"),
        (1.0, TypeError, "'out' must be"),
    ):
        with pytest.raises(error, match=message):
            call(out=out)


def test_a_read_only_array_is_refused():
    kernel, (x, out) = normforge.kernel(SPEC), np.ones((2, 4, C), np.float32)
    kernel(x, residual=x, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(x, residual=x, out=out)
