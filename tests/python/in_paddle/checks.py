"""normforge.paddle against plain Paddle and NumPy. test_paddle.py runs this file."""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import normforge
import normforge.paddle as nf

FLAGS = ("USE_FAST_LN", "USE_FUSED_LN", "USE_FUSED_RMS_NORM", "USE_LINEAR_WITH_GRAD_ADD")


@pytest.fixture(autouse=True)
def _restored(monkeypatch):
    paddle.seed(0)
    monkeypatch.setattr(paddle.nn, "LayerNorm", paddle.nn.LayerNorm)
    monkeypatch.setattr(F, "linear", F.linear)
    fused = paddle.incubate.nn.functional
    monkeypatch.setattr(fused, "fused_linear", fused.fused_linear)
    for name in FLAGS:
        monkeypatch.delenv(name, raising=False)


def leaf(*shape, dtype="float32"):
    tensor = paddle.randn(shape).astype(dtype)
    tensor.stop_gradient = False
    return tensor


def values(tensor):
    return tensor.astype("float64").numpy()


def rounded(array, dtype):
    return values(paddle.to_tensor(array).astype("float32").astype(dtype))


def counts():
    return np.array([normforge.stats()[name] for name in ("launches", "fallbacks")])


def plain_norm(x, scale, bias=None):
    x = x if bias is None else x - x.mean(-1, keepdim=True)
    y = x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5) * scale
    return y if bias is None else y + bias


@pytest.mark.parametrize(
    ("name", "x_dtype", "dtype"),
    [
        ("fused_ln", "float32", "float32"),
        ("fused_ln", "bfloat16", "bfloat16"),
        ("fast_ln", "bfloat16", "bfloat16"),
        ("fused_rms_norm", "float32", "float16"),
    ],
)
def test_norm(name, x_dtype, dtype):
    centred = name != "fused_rms_norm"
    inputs = [leaf(3, 5, 32, dtype=x_dtype), *(leaf(32, dtype=dtype) for _ in range(1 + centred))]
    grad, before = leaf(3, 5, 32, dtype=dtype).detach(), counts()
    y, *statistics = getattr(nf, name)(*inputs, 1e-5)
    y.backward(grad)
    assert list(counts() - before) == [2, 0]
    x, scale, *bias = map(values, inputs)
    mean = x.mean(-1, keepdims=True) * centred
    invvar = (((x - mean) ** 2).mean(-1, keepdims=True) + 1e-5) ** -0.5
    wanted = [mean.ravel(), invvar.ravel()] if centred else [invvar[..., 0]]
    for got, want in zip(statistics, wanted, strict=True):
        assert (got.dtype, tuple(got.shape), got.stop_gradient) == (
            paddle.float32,
            want.shape,
            True,
        )
        assert_allclose(values(got), want, atol=1e-6)
    unit = (x - mean) * invvar
    first = unit if name == "fast_ln" else rounded(unit, dtype)
    want = rounded(first * scale + sum(bias), dtype)
    assert y.dtype == inputs[1].dtype
    assert (abs(values(y) - want) <= 2e-6).mean() > 0.99  # the other order gets about 0.7
    g = values(grad)
    inner = g * scale - unit * (g * scale * unit).mean(-1, keepdims=True)
    inner -= (g * scale).mean(-1, keepdims=True) * centred
    grads = inner * invvar, (g * first).sum((0, 1)), g.sum((0, 1))
    for tensor, want in zip(inputs, grads, strict=False):
        assert tensor.grad.dtype == tensor.dtype
        assert_allclose(values(tensor.grad), want, paddle.finfo(tensor.dtype).eps, 1e-5)


def test_strided_frozen_and_untracked():
    x, scale, bias = leaf(32, 6), leaf(32).detach(), leaf(32)
    view = x.t()
    y = nf.fast_ln(view, scale, bias, 1e-5)[0]
    assert not view.is_contiguous()
    got, want = (paddle.grad((z**3).sum(), x)[0] for z in (y, plain_norm(x.t(), scale, bias)))
    assert_allclose(values(got), values(want), 1e-3, 1e-3)
    with paddle.no_grad():
        assert nf.fast_ln(view, scale, bias, 1e-5)[0].stop_gradient


def test_second_derivative():
    x, scale, bias = leaf(4, 32), leaf(32), leaf(32)

    def second(y):
        (first,) = paddle.grad((y * y).sum(), x, create_graph=True)
        return values(paddle.grad((first * first).sum(), scale)[0])

    want = second(plain_norm(x, scale, bias))
    assert_allclose(second(nf.fused_ln(x, scale, bias, 1e-5)[0]), want, 1e-3, 1e-3)


def test_bad_use():
    x = leaf(4, 32) * 1
    y = nf.fast_ln(x, leaf(32), leaf(32), 1e-5)[0]
    x.scale_(2)
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()
    with pytest.raises(ValueError, match="'scale' must have shape"):
        nf.fused_rms_norm(x, leaf(31), 1e-5)
    with pytest.raises(ValueError, match="one dimension"):
        nf.FusedLayerNorm([4, 32])


def test_float64_falls_back():
    x, scale, before = leaf(4, 32, dtype="float64"), leaf(32, dtype="float64"), counts()
    assert_allclose(values(nf.fused_rms_norm(x, scale, 1e-5)[0]), values(plain_norm(x, scale)))
    assert list(counts() - before) == [0, 1]


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static(full_graph, monkeypatch):
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "1")
    nf.mock_layers()
    model, x = paddle.nn.Sequential(paddle.nn.Linear(32, 32), nf.FusedLayerNorm(32)), leaf(4, 32)
    want = values(model(x))
    y = paddle.jit.to_static(model, full_graph=full_graph, backend=None)(x)
    assert_allclose(values(y), want, atol=1e-5)
    y.sum().backward()
    assert_allclose(values(model[1].bias.grad), 4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("main", [True, False])
def test_linear(dtype, main, monkeypatch):
    monkeypatch.setattr("normforge._linear._BLOCK_VALUES", 1)
    x, grad = leaf(3, 100, 32, dtype=dtype), leaf(3, 100, 32, dtype=dtype).detach()
    weight, bias = (
        paddle.base.framework.EagerParamBase.from_tensor(leaf(*shape, dtype=dtype))
        for shape in ([32, 32], [32])
    )
    bias.main_grad = paddle.ones([32])
    if main:
        weight.main_grad = None
    before, eps = counts(), paddle.finfo(x.dtype).eps
    for _ in range(1 + main):
        x.clear_gradient(False)
        y = nf.FusedLinearWithGradAdd.apply(x, weight, bias)
        y.backward(grad)
    assert list(counts() > before) == [True, False]
    assert_allclose(values(y), values(x) @ values(weight) + values(bias), eps, 1e-4)
    assert_allclose(values(x.grad), values(grad) @ values(weight).T, eps, 1e-4)
    g = values(grad).reshape(-1, 32)
    product = values(x).reshape(-1, 32).T @ g
    if main:
        assert (weight.grad, bias.grad) == (None, None)
        assert_allclose(values(weight.main_grad), 2 * product, atol=2e-4)
        assert_allclose(values(bias.main_grad), 1 + 2 * g.sum(0), atol=2e-4)
    else:
        assert_allclose(values(weight.grad), product, eps, 1e-4)
        assert_allclose(values(bias.grad), g.sum(0), eps, 1e-4)


def test_linear_second_derivative():
    inputs = [leaf(4, 32), leaf(32, 32), leaf(32)]

    def second(linear):
        firsts = paddle.grad((linear(*inputs) ** 2).mean(), inputs, create_graph=True)
        return paddle.grad(sum((first * first).sum() for first in firsts), inputs)

    for got, want in zip(second(nf.FusedLinearWithGradAdd.apply), second(F.linear), strict=True):
        assert_allclose(values(got), values(want), 1e-4, 1e-4)


def accumulating(*shape):
    layer = paddle.nn.Linear(*shape)
    layer.weight.main_grad = layer.bias.main_grad = None
    return layer


@pytest.mark.parametrize("asked", [[0], [1], [2], [0, 1, 2]])
def test_paddle_grad_leaves_main_grad_alone(asked):
    layer = accumulating(32, 8)
    inputs = [leaf(4, 32), layer.weight, layer.bias]
    got, want = (
        paddle.grad((linear(*inputs) ** 2).sum(), [inputs[i] for i in asked])
        for linear in (nf.FusedLinearWithGradAdd.apply, F.linear)
    )
    assert layer.weight.main_grad is layer.bias.main_grad is None
    for ours, theirs in zip(got, want, strict=True):
        assert_allclose(values(ours), values(theirs), 1e-5, 1e-5)


def test_a_gradient_penalty_reaches_main_grad():
    layer, x = accumulating(32, 8), leaf(4, 32)
    for linear in (nf.FusedLinearWithGradAdd.apply, F.linear):
        assert layer.weight.grad is layer.bias.grad is None
        y = linear(x, layer.weight, layer.bias)
        (first,) = paddle.grad((y * y).mean(), x, create_graph=True)
        paddle.autograd.backward([(first * first).sum()])
    for parameter in layer.parameters():
        assert_allclose(values(parameter.main_grad), values(parameter.grad), 1e-4, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("main", [True, False])
def test_a_transposed_weight(dtype, main, monkeypatch):
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "on")
    nf.mock_layers()
    x, grad = leaf(4, 32, dtype=dtype), leaf(4, 8, dtype=dtype).detach()
    weight = paddle.base.framework.EagerParamBase.from_tensor(leaf(8, 32, dtype=dtype))
    if main:
        weight.main_grad = None
    y = paddle.incubate.nn.functional.fused_linear(x, weight, transpose_weight=True)
    y.backward(grad)
    eps = paddle.finfo(x.dtype).eps
    assert (weight.grad is None) == main
    total = weight.main_grad if main else weight.grad
    assert_allclose(values(total), values(grad).T @ values(x), 0 if main else eps, 1e-5)
    assert_allclose(values(y), values(x) @ values(weight).T, eps, 1e-5)
    assert_allclose(values(x.grad), values(grad) @ values(weight), eps, 1e-5)


@pytest.mark.parametrize("full_graph", [True, False])
def test_main_grad_in_a_static_graph(full_graph, monkeypatch):
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "1")
    nf.mock_layers()
    layer, x = accumulating(32, 8), leaf(4, 32)
    static = paddle.jit.to_static(paddle.nn.Sequential(layer), full_graph=full_graph, backend=None)
    for _ in range(2):
        static(x).sum().backward()
    paddle.grad(static(x).sum(), x)
    assert layer.weight.grad is layer.bias.grad is None
    assert_allclose(values(layer.weight.main_grad), 2 * values(x).T @ np.ones((4, 8)), atol=1e-5)
    assert_allclose(values(layer.bias.main_grad), 8)


def test_main_grad_of_a_bias_that_broadcasts(monkeypatch):
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "1")
    nf.mock_layers()
    weight, bias = accumulating(32, 8).weight, accumulating(1, 1).bias
    for _ in range(2):
        F.linear(leaf(4, 32), weight, bias).sum().backward()
    assert weight.grad is bias.grad is None
    assert_allclose(values(bias.main_grad), 64)


def test_a_saved_tensor_that_a_hook_changed():
    layer = accumulating(32, 8)
    with paddle.autograd.saved_tensors_hooks(lambda each: each.astype("bfloat16"), lambda it: it):
        y = nf.FusedLinearWithGradAdd.apply(leaf(4, 32), layer.weight, layer.bias)
    with pytest.raises(Exception, match="'x' was saved for backward as"):
        y.sum().backward()
    assert layer.weight.main_grad is None


def test_bad_main_grad_adds_nothing():
    layer = paddle.nn.Linear(32, 32)
    layer.weight.main_grad, layer.bias.main_grad = paddle.zeros([32, 32]), paddle.zeros([31])
    y = nf.FusedLinearWithGradAdd.apply(leaf(4, 32), layer.weight, layer.bias)
    with pytest.raises(Exception, match="'main_grad' must have shape"):
        y.sum().backward()
    assert not values(layer.weight.main_grad).any()


def test_fused_linear_is_replaced(monkeypatch):
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "on")
    nf.mock_layers()
    nf.mock_layers()
    fused_linear = paddle.incubate.nn.functional.fused_linear
    x, weight = leaf(32), paddle.create_parameter([32, 32], "float32")
    weight.main_grad = None
    fused_linear(x, weight).sum().backward()
    assert_allclose(values(weight.main_grad), np.outer(values(x), np.ones(32)))
    y = fused_linear(x, weight, transpose_weight=True)
    assert_allclose(values(y), values(weight) @ values(x), atol=1e-5)


def test_mock_layers(monkeypatch):
    plain = paddle.nn.LayerNorm
    for value in ("n", "NO", "f", "False", "off", "0"):
        monkeypatch.setenv("USE_FAST_LN", value)
        nf.mock_layers()
        assert paddle.nn.LayerNorm is plain
    layers = nf.FusedRMSNorm, nf.FusedLayerNorm, nf.FastLayerNorm
    for name, layer in zip(FLAGS[2::-1], layers, strict=True):
        for value in ("y", "Yes", "T", "true", "ON", "1"):
            monkeypatch.setenv(name, value)
            nf.mock_layers()
            assert paddle.nn.LayerNorm is layer
        assert isinstance(layer(8), plain)
    assert list(nf.FusedRMSNorm(8).state_dict()) == ["weight"]
    monkeypatch.setenv(FLAGS[3], "2")
    with pytest.raises(ValueError, match=FLAGS[3]):
        nf.mock_layers()


def test_checkpoint_loads_and_trains_alike(monkeypatch, tmp_path):
    x, target, nn = paddle.randn([16, 32]), paddle.randn([16, 32]), paddle.nn

    def build():
        return nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 32))

    def losses(model):
        optimizer = paddle.optimizer.SGD(0.5, parameters=model.parameters())
        for _ in range(20):
            loss = F.mse_loss(model(x), target)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            yield float(loss)

    model, path = build(), str(tmp_path / "model.pdparams")
    paddle.save(model.state_dict(), path)
    want = list(losses(model))
    monkeypatch.setenv("USE_FUSED_LN", "1")
    monkeypatch.setenv("USE_LINEAR_WITH_GRAD_ADD", "1")
    nf.mock_layers()
    model, before = build(), counts()
    assert model.set_state_dict(paddle.load(path)) == ([], [])
    assert_allclose(list(losses(model)), want, 1e-4)
    assert want[-1] < want[0] / 2
    assert list(counts() - before) == [80, 0]


def test_torch_was_never_imported():
    assert "torch" not in sys.modules
