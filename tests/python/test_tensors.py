"""Strides, layouts and the kinds of tensor that PyTorch has."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor

import normforge.torch as nft
from comparing import FULL, assert_near, assert_same, leaf, with_gradients
from normforge.torch._host import TorchHost
from normforge.torch._layout import order_of

WIDTH = 24

# Each gives the same values in other memory, and says whether a kernel can read that as it is.
VIEWS = {
    "sliced rows": (lambda t: torch.stack([t, t], -2)[..., 1, :], True),
    "sliced channels": (lambda t: torch.cat([t, t], -1)[..., WIDTH:], True),
    "shifted": (lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape), True),
    "batch inside": (
        lambda t: t.movedim(0, t.ndim // 2).contiguous().movedim(t.ndim // 2, 0),
        True,
    ),
    "every other": (lambda t: torch.stack([t, t], -1)[..., 0], False),
    "negated": (lambda t: torch._neg_view(-t), None),
}


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], TorchHost.copy
    monkeypatch.setattr(TorchHost, "copy", lambda *given: made.append(given) or copy(*given))
    return made


def inputs(device, shape=(3, 5, WIDTH), channel_dim=-1):
    channels = shape[channel_dim]
    return [torch.randn(each, device=device) for each in (shape, channels, channels, shape)]


def layer_norm(x, w, b, g, module=nft):
    x, w, b = map(leaf, (x, w, b))
    y = module.layer_norm(x, (WIDTH,), w, b)
    with torch.no_grad():
        return module.layer_norm(x, (WIDTH,), w, b), y, *torch.autograd.grad(y, (x, w, b), g)


@pytest.mark.quick
@pytest.mark.parametrize("which", range(4), ids=["x", "weight", "bias", "gradient"])
@pytest.mark.parametrize("view", VIEWS)
def test_strides_change_no_bit(view, which, device, kernels_run, copies):
    (change, is_readable), tensors = VIEWS[view], inputs(device)
    expected = layer_norm(*tensors)
    tensors[which] = change(tensors[which])
    with kernels_run(3):
        actual = layer_norm(*tensors)
    assert_same(actual, expected)
    assert actual[0].is_contiguous()
    assert is_readable is None or is_readable == (not copies)


@pytest.mark.parametrize("shape", [(1, 5, WIDTH), (3, 1, WIDTH), (3, 5, 1), (1, 1, 1)], ids=str)
def test_expanded(shape, device, kernels_run, copies):
    x, w, b, g = inputs(device)
    x, g = (torch.randn(shape, device=device).expand(3, 5, WIDTH) for _ in range(2))
    with kernels_run(3):
        actual = layer_norm(x, w, b, g)
    assert bool(copies) == (shape[-1] == 1)
    assert_same(actual, layer_norm(x.contiguous(), w, b, g.contiguous()))


def test_a_head_of_packed_qkv_needs_no_copy(device, copies):
    q = torch.randn(2, 5, 3, 4, WIDTH, device=device)[:, :, 1]
    _, w, b, _ = inputs(device)
    assert_near(nft.layer_norm(q, (WIDTH,), w, b), F.layer_norm(q, (WIDTH,), w, b))
    assert not copies


@pytest.mark.parametrize("which", range(4))
def test_lazy_zeros(which, device, kernels_run):
    tensors = inputs(device)
    tensors[which].zero_()
    expected = layer_norm(*tensors)
    tensors[which] = torch._efficientzerotensor(tensors[which].shape, device=device)
    with kernels_run(3):
        assert_same(layer_norm(*tensors), expected)


@pytest.mark.parametrize("shape", [(2, 8, 3, 5), (2, 8, 1, 1), (1, 8, 1, 5), (0, 8, 3, 5)], ids=str)
def test_group_norm_in_every_order(shape, device, kernels_run):
    x, w, b, _ = inputs(device, shape, 1)
    expected = with_gradients(
        lambda x, w, b: nft.group_norm(x, 2, w, b), x, w, b, dtype=torch.float64
    )
    for order in itertools.permutations(range(4)):
        moved = x.permute(order).contiguous().permute([order.index(dim) for dim in range(4)])
        with kernels_run(2):
            actual = with_gradients(lambda x, w, b: nft.group_norm(x, 2, w, b), moved, w, b)
        assert_near(actual, [each.nan_to_num() for each in expected])
        for form in (torch.contiguous_format, torch.channels_last):
            if moved.is_contiguous(memory_format=form):
                assert all(each.is_contiguous(memory_format=form) for each in actual[:2])


@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 3, 3), (3, 1, 3)] + [(1, 1, 3)] * FULL, ids=str)
def test_any_channel_dimension_in_any_order(shape, kernels_run):
    kernel, x, r = nft.kernel("residual(), scale()"), torch.randn(shape), torch.randn(shape)
    for dim, order in itertools.product(range(3), itertools.permutations(range(3))):
        w = torch.randn([extent if i == dim else 1 for i, extent in enumerate(shape)])
        moved = x.permute(order).contiguous().permute([order.index(i) for i in range(3)])
        with kernels_run(1):
            assert torch.equal(kernel(moved, residual=r, scale=w, channel_dim=dim), (x + r) * w)


def test_result_may_be_changed_in_place(device, kernels_run):
    def call(module, shape):
        return lambda x, w, b: module.layer_norm(x, shape, w, b).relu_().add(1).mul_(2)

    for shape in ((WIDTH,), (4, WIDTH // 4)):
        x, w, b = (t.unflatten(-1, shape) for t in inputs(device)[:3])
        with kernels_run(2):
            actual = with_gradients(call(nft, shape), x, w, b)
        assert_near(actual, with_gradients(call(F, shape), x, w, b))


def test_a_changed_input_is_noticed():
    x, w, b, g = map(leaf, inputs("cpu"))
    hidden = x.clone()
    y = nft.layer_norm(hidden, (WIDTH,), w, b)
    hidden.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward(g)


def test_modes_of_autograd(kernels_run):
    x, w, b, _ = inputs("cpu")
    w, b = torch.nn.Parameter(w), torch.nn.Parameter(b)
    for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode, torch.enable_grad):
        with mode(), kernels_run(1):
            y = nft.layer_norm(x, (WIDTH,), w, b)
        assert type(y) is torch.Tensor
        assert y.requires_grad == (mode is torch.enable_grad)
        assert y.is_inference() == (mode is torch.inference_mode)


class Tagged(torch.Tensor):
    pass


def test_subclass_keeps_its_type(device, kernels_run):
    x, *rest = inputs(device)
    with kernels_run(3):
        actual = layer_norm(x.as_subclass(Tagged), *rest)
    assert type(actual[0]) is type(actual[1]) is Tagged
    assert_same(actual, layer_norm(x, *rest))


def test_wrapper_subclass_sees_the_operator(kernels_run):
    (x, w, b, g), other = inputs("cpu"), torch.randn(3, 5, WIDTH)
    with kernels_run(6):
        actual = layer_norm(TwoTensor(x, other), w, b, TwoTensor(g, g))
    assert_same([each.a for each in actual[:3]], layer_norm(x, w, b, g)[:3])
    assert_same([each.b for each in actual[:3]], layer_norm(other, w, b, g)[:3])


def test_meta_and_fake_tensors(device, kernels_run):
    def describe(x, w, b, g):
        x, w, b = map(leaf, (x, w, b))
        y = nft.group_norm(x.to(memory_format=torch.channels_last), 2, w, b)
        return [(t.shape, t.stride(), t.dtype) for t in (y, *torch.autograd.grad(y, (w, b), g))]

    expected = describe(*inputs(device, (2, 8, 3, 5), 1))
    with kernels_run(0):
        assert describe(*inputs("meta", (2, 8, 3, 5), 1)) == expected
        with torch._subclasses.FakeTensorMode():
            assert describe(*inputs(device, (2, 8, 3, 5), 1)) == expected


def test_default_device_and_dtype_do_not_reach_the_result(kernels_run):
    tensors = inputs("cpu")
    expected = layer_norm(*tensors)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), kernels_run(3):
            actual = layer_norm(*tensors)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(actual, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast(dtype, device, kernels_run):
    x, w, b, _ = inputs(device)
    nft.layer_norm(x.to(dtype), (WIDTH,), w, b)  # whose plan must not serve under autocast
    with torch.autocast(device, torch.bfloat16):
        with kernels_run(1):
            actual = nft.layer_norm(x.to(dtype), (WIDTH,), w, b)
        expected = F.layer_norm(x.to(dtype), (WIDTH,), w, b)
    assert actual.dtype == expected.dtype
    assert_near(actual, expected)


@pytest.mark.parametrize(
    "shape", [(2, 3, 4, WIDTH), (2, 3, 1, WIDTH), (2, 3, 2, 2, WIDTH)], ids=str
)
def test_rms_norm_has_torchs_layout(shape, device, kernels_run):
    x, w, _, _ = inputs(device, shape)
    for order in itertools.permutations(range(x.ndim)):
        moved = x.permute(order).contiguous().permute([order.index(dim) for dim in range(x.ndim)])
        for given in (moved, leaf(moved)):
            with kernels_run(1):
                actual = nft.rms_norm(given, (WIDTH,), w)
            expected = F.rms_norm(given, (WIDTH,), w)
            assert_near(actual, expected)
            assert order_of(shape, actual.stride()) == order_of(shape, expected.stride())
