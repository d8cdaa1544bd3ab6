"""normforge.compat.timm, beside plain PyTorch and inside timm's models."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32

from comparing import FULL, assert_near, assert_same, leaf, scripted, with_gradients
from normforge.compat import timm as fast


def rms_norm2d(x, _, weight, eps):
    return x * (x.square().mean(1, keepdim=True) + eps).rsqrt() * weight[:, None, None]


def simple_norm(x, shape, weight, eps):
    return x * (x.var(tuple(range(-len(shape), 0)), keepdim=True) + eps).rsqrt() * weight


# Ours, its statement, its second argument and its number of parameters, for [N, 24, H, 24].
NORMS = {
    "layer": (fast.fast_layer_norm, F.layer_norm, [24], 2),
    "group": (fast.fast_group_norm, F.group_norm, 4, 2),
    "rms": (fast.fast_rms_norm, F.rms_norm, [24], 1),
    "rms2d": (fast.fast_rms_norm2d, rms_norm2d, [24], 1),
    "simple": (fast.fast_simple_norm, simple_norm, [24], 1),
}


def tensors(count, device):
    """The mean of x makes its rounding to 16 bits show in the result."""
    x = torch.randn(2, 24, 3, 24, device=device) + 8
    return x, *(torch.randn(24, device=device) for _ in range(count))


def bound(function, size):
    return lambda x, *parameters: function(x, size, *parameters, 1e-3)


def stated(function, size, dtype):
    return lambda *given: bound(function, size)(*[t.to(dtype).double() for t in given]).to(dtype)


@pytest.mark.parametrize("dtype", [bfloat16, float16] if FULL else [bfloat16])
@pytest.mark.parametrize("name", NORMS)
def test_autocast_rounds_inside_one_kernel(name, dtype, device, kernels_run):
    ours, plain, size, count = NORMS[name]
    given = tensors(count, device)
    with torch.autocast(device, dtype), kernels_run(2):
        actual = with_gradients(bound(ours, size), *given)
    expected = with_gradients(stated(plain, size, dtype), *given)
    assert [each.dtype for each in actual] == [dtype, *[float32] * len(given)]
    assert_near(actual, expected, dtype)
    assert (actual[0] != expected[0]).float().mean() < 0.01
    with torch.autocast(device, dtype):
        y = bound(ours, size)(*map(leaf, given))
    assert y.grad_fn.saved_tensors[1].data_ptr() == given[0].data_ptr(), "x was copied"


@pytest.mark.parametrize("name", NORMS)
def test_without_autocast(name, device, kernels_run):
    ours, plain, size, count = NORMS[name]
    given = tensors(count, device)
    with kernels_run(2):
        actual = with_gradients(bound(ours, size), *given)
    assert {each.dtype for each in actual} == {float32}
    assert_near(actual, with_gradients(stated(plain, size, float32), *given))


def test_mixed_dtypes_and_layouts_are_as_in_timm(kernels_run):
    x, weight = tensors(1, "cpu")
    x = x.bfloat16()
    for name, view in (
        ("rms2d", x.to(memory_format=torch.channels_last)),
        ("simple", x.permute(0, 2, 3, 1)),
    ):
        ours, plain, size, _ = NORMS[name]
        with kernels_run(1):
            y = ours(view, size, weight)
        assert (y.dtype, y.stride()) == (float32, view.stride())
        assert_near(y, plain(view.float(), size, weight, 1e-5))


def test_several_dimensions_and_absent_parameters(kernels_run):
    x, bias = torch.randn(5, 4, 6), torch.randn(4, 6)
    with torch.autocast("cpu", float16), kernels_run(2):
        actual = fast.fast_layer_norm(x, (4, 6), bias=bias), fast.fast_simple_norm(x, (4, 6))
    x, bias = x.half().double(), bias.half().double()
    assert {each.dtype for each in actual} == {float16}
    assert_near(actual, (F.layer_norm(x, (4, 6), bias=bias), simple_norm(x, (4, 6), 1, 1e-5)))


@pytest.mark.parametrize("name", NORMS)
def test_what_no_kernel_covers(name, falls_back):
    ours, plain, size, count = NORMS[name]
    given = [each.double() for each in tensors(count, "cpu")]
    with falls_back(2):
        assert_near(bound(ours, size)(*given), bound(plain, size)(*given), float32)
        with torch.autocast("cpu"):
            y = bound(ours, size)(*given)
    assert y.dtype == bfloat16
    assert_near(y, stated(plain, size, bfloat16)(*given))
    assert bound(ours, size)(*[each.to("meta", float32) for each in given]).shape == y.shape


@pytest.mark.parametrize("name", NORMS)
def test_script_and_compile(name, kernels_run):
    ours, plain, size, count = NORMS[name]
    given = tensors(count, "cpu")
    with kernels_run(0):
        assert_near(bound(scripted(ours), size)(*given), bound(plain, size)(*given))
    torch._dynamo.reset()
    compiled = torch.compile(bound(ours, size), fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu"), kernels_run(4):
        assert_same(with_gradients(compiled, *given), with_gradients(bound(ours, size), *given))


@pytest.mark.parametrize("casting", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_errors(name, casting):
    ours, _, size, _ = NORMS[name]
    x, weight = tensors(1, "cpu")
    with torch.autocast("cpu", enabled=casting):
        with pytest.raises(ValueError, match=r"'(normalized_shape|num_groups)' must"):
            ours(x, 5 if name == "group" else [5])
        with pytest.raises(ValueError, match=r"'weight' must have shape \(24,\)"):
            ours(x, size, weight[:5])
        with pytest.raises(TypeError, match="'input' must be float32"):
            ours(x.long(), size)
        with pytest.raises(TypeError, match=r"'x' must be a torch\.Tensor"):
            ours([1.0], size)
        with pytest.raises(TypeError, match=r"'weight' must be a torch\.Tensor"):
            ours(x, size, 1.0)


@pytest.fixture
def timm():
    """Undoes install() and the flags afterwards."""
    module = pytest.importorskip("timm")
    spaces = [vars(each) for name, each in sys.modules.items() if name.split(".")[0] == "timm"]
    saved = [(space, name, space[name]) for space in spaces for name in fast.__all__ & space.keys()]
    yield module
    for space, name, value in saved:
        space[name] = value
    fast.set_fast_norm(False)
    module.layers.set_fast_norm(False)


def test_the_flag(timm, kernels_run):
    assert not fast.is_fast_norm()
    fast.install()
    fast.install()
    assert timm.layers.fast_norm.fast_rms_norm2d is timm.layers.norm_act.fast_rms_norm2d
    assert timm.layers.fast_norm.fast_rms_norm2d is fast.fast_rms_norm2d
    slow = timm.layers.LayerNorm(24)
    timm.layers.set_fast_norm()
    assert fast.is_fast_norm()
    quick, x = timm.layers.LayerNorm(24), torch.randn(3, 24, requires_grad=True)
    fast.set_fast_norm(False)
    with kernels_run(1):
        assert_near(quick(x), slow(x))


def test_install_keeps_timms_flag(timm):
    timm.layers.set_fast_norm()
    fast.install()
    assert fast.is_fast_norm()


def test_names_imported_before_install_share_the_flag(timm):
    is_set, change = timm.layers.is_fast_norm, timm.layers.set_fast_norm
    fast.install()
    change(True)
    assert timm.layers.LayerNorm(24)._fast_norm
    fast.set_fast_norm(False)
    assert not is_set()


def convnext(timm, norm):
    options = {"dims": (24, 24, 24, 24), "depths": (1, 1, 1, 1), "ls_init_value": 1.0}
    conv_mlp = norm == "rmsnorm2d"
    norm = norm and norm.removesuffix("2d")
    return timm.models.ConvNeXt(num_classes=5, norm_layer=norm, conv_mlp=conv_mlp, **options)


MODELS = {
    "layer": lambda timm: timm.models.VisionTransformer(
        32, 8, num_classes=5, embed_dim=24, depth=2, num_heads=2, norm_layer=timm.layers.LayerNorm
    ),
    "group": lambda timm: timm.models.ResNetV2(
        [1],
        [32],
        num_classes=5,
        stem_chs=32,
        width_factor=1,
        norm_layer=lambda width, **options: timm.layers.GroupNormAct(width, 4, **options),
    ),
    "rms": lambda timm: convnext(timm, "rmsnorm"),
    "rms2d": lambda timm: convnext(timm, "rmsnorm2d"),
    "simple": lambda timm: convnext(timm, "simplenorm"),
}


@pytest.mark.parametrize("name", MODELS)
def test_in_timms_models(name, timm, device, kernels_run):
    def run():
        y = model(x)
        grads = torch.autograd.grad(y.square().sum(), list(model.parameters()))
        return y, torch.cat([grad.flatten() for grad in grads])

    timm.layers.set_fast_norm()
    model, x = MODELS[name](timm).to(device), torch.randn(2, 3, 32, 32, device=device)
    norms = sum(getattr(module, "_fast_norm", False) for module in model.modules())
    expected = run()
    with torch.autocast(device, bfloat16):
        narrow = model(x)
    fast.install()
    with kernels_run(2 * norms):
        assert_near(run(), expected)
    assert norms > 2
    if FULL or name == "layer":
        with torch.autocast(device, bfloat16), kernels_run(norms):
            y = model(x)
        assert y.dtype == narrow.dtype
        assert_near(y, narrow)
        with kernels_run(0):
            assert_near(scripted(model)(x), expected[0])
