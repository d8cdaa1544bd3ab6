"""The layers of normforge.compat for fairseq, xformers and ComfyUI, beside plain PyTorch."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64, nn

import normforge.torch as nft
from comparing import FULL, assert_near, assert_same, scripted, with_gradients
from normforge.compat.comfy import cast_bias_weight, disable_weight_init, manual_cast
from normforge.compat.fairseq import Fp32GroupNorm, Fp32LayerNorm
from normforge.compat.xformers import (
    Activation,
    FusedBiasActivationDropout,
    NVFusedBiasActivationDropout,
    build_activation,
)


def filled(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def run(module, x, convert=lambda tensor: tensor, dtype=None):
    """The result, and the gradients of x and of the parameters."""
    names = [name for name, _ in module.named_parameters()]

    def call(x, *parameters):
        state = dict(zip(names, map(convert, parameters), strict=True))
        y = torch.func.functional_call(module, state, convert(x))
        return y.to(dtype or y.dtype)

    return with_gradients(call, x, *module.parameters())


def assert_matches(actual, expected, dtype):
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    assert_near(actual, expected, dtype)


def compiled(module):
    torch._dynamo.reset()
    return torch.compile(module, fullgraph=True, backend="aot_eager")


def test_the_package_imports_no_framework(python):
    code = "import sys, normforge.compat; print(sys.modules.keys() & {'torch', 'timm', 'paddle'})"
    assert python(code) == "set()"


# ---- fairseq

FP32_NORMS = [(Fp32LayerNorm, nn.LayerNorm, (24,)), (Fp32GroupNorm, nn.GroupNorm, (4, 24))]


@pytest.mark.parametrize(("ours", "plain", "arguments"), FP32_NORMS)
def test_fp32_norms(ours, plain, arguments, device, kernels_run):
    original, module = filled(plain(*arguments)).to(device), ours(*arguments).to(device)
    assert isinstance(module, plain)
    module.load_state_dict(original.state_dict())
    x = torch.randn(2, 24, 24, device=device).bfloat16()
    expected = run(original, x, torch.Tensor.float, x.dtype)
    for casting in (False, True):
        with torch.autocast(device, float16, enabled=casting), kernels_run(2):
            actual = run(module, x)
        assert_matches(actual, expected, bfloat16)
        assert_near(actual[2:], expected[2:])
        assert (actual[0] != expected[0]).float().mean() < 0.01
    with kernels_run(0):
        assert_same(scripted(module)(x), expected[0])
    with kernels_run(1):
        assert_same(compiled(module)(x), actual[0])
    assert_same(module(x.double()), original(x.float()).double())
    assert_same(torch.fx.symbolic_trace(module)(x), expected[0])


@pytest.mark.parametrize(("ours", "plain", "arguments"), FP32_NORMS)
def test_fp32_norms_where_autocast_widens(ours, plain, arguments, monkeypatch, kernels_run):
    """CUDA's rule, on the CPU."""
    names = ("layer_norm", "group_norm")
    monkeypatch.setattr("normforge.torch._host._WIDENED", {(name, "cpu") for name in names})
    module, x = filled(ours(*arguments)), torch.randn(3, 24, 24).bfloat16()
    with torch.autocast("cpu"), kernels_run(1):
        y = module(x)
    assert y.dtype == bfloat16
    assert_same(y, module(x))


# ---- xformers

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "gelu": F.gelu,
    "squared_relu": lambda x: F.relu(x) ** 2,
    "star_relu": lambda x: 0.8944 * F.relu(x) ** 2 - 0.4472,
    "smelu": lambda x: torch.where(x.abs() <= 2, (x + 2) ** 2 / 8, F.relu(x)),
}


def test_the_activations_names():
    names = ["ReLU", "LeakyReLU", "GeLU", "SquaredReLU", "StarReLU", "SmeLU"]
    assert [Activation[name] for name in names] == list(Activation) == list(ACTIVATIONS)[1:]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_bias_activation_dropout(name, device, kernels_run):
    activation, plain = name and Activation(name), ACTIVATIONS[name]
    module = filled(FusedBiasActivationDropout(0.25, activation, 24)).to(device)
    x = 2 * torch.randn(4, 50, 24, device=device)
    assert_near(with_gradients(build_activation(activation), x), with_gradients(plain, x))
    with kernels_run(2):
        actual = run(module, x)
    kept, undropped = actual[0] != 0, plain(x + module.bias)
    assert 0.71 < kept[undropped != 0].float().mean() < 0.79
    expected = with_gradients(lambda x, b: plain(x + b) * kept / 0.75, x, module.bias)
    assert_matches(actual, expected, float32)
    with kernels_run(1):
        assert_near(module.eval()(x), undropped)


def test_the_fused_layers_attributes(kernels_run):
    assert NVFusedBiasActivationDropout is FusedBiasActivationDropout
    module = FusedBiasActivationDropout(0.5, Activation.GeLU, 24)
    assert (module.p, module.activation, module.requires_residual) == (0.5, "gelu", False)
    assert type(module.pytorch_activation) is nn.GELU
    assert list(module.state_dict()) == ["bias"]
    assert_same(module.bias, torch.zeros(24))
    filled(module).init_weights(1, gain=2)
    assert not module.bias.any()
    bare = FusedBiasActivationDropout(0)
    bare.init_weights()
    assert bare.bias is None
    x = torch.randn(3, 24)
    assert not torch.equal(module(x), module(x))
    module = pickle.loads(pickle.dumps(module))
    with kernels_run(4):
        assert_same(with_gradients(compiled(module), x), with_gradients(module, x))
    assert_near(torch.fx.symbolic_trace(module.eval())(x), F.gelu(x))


@pytest.mark.parametrize(
    ("dtype", "stored", "shape", "bias_shape"),
    [
        (bfloat16, float32, (3, 24), 24),
        (bfloat16, bfloat16, (3, 24), 24),
        (float32, float64, (3, 24), 24),
        (float32, float32, (3, 24), (3, 24)),
        (float32, float32, (3, 1), 24),
        (float32, float32, (), None),
    ],
)
def test_the_fused_layer_promotes_and_broadcasts(dtype, stored, shape, bias_shape):
    module = filled(FusedBiasActivationDropout(0, "gelu", bias_shape)).to(stored)
    x = torch.randn(shape).to(dtype)
    expected = with_gradients(lambda x, b=0: F.gelu(x + b), x, *module.parameters())
    assert_matches(run(module, x), expected, dtype)


def hooked_relu():
    module = nn.ReLU()
    module.register_forward_hook(lambda _, __, y: y + 1)
    return module


@pytest.mark.parametrize(
    "make", [nn.ReLU, nn.SiLU, lambda: nn.GELU("tanh"), lambda: nn.LeakyReLU(0.5), hooked_relu]
)
def test_the_fused_layer_follows_pytorch_activation(make, kernels_run):
    module, x = filled(FusedBiasActivationDropout(0, "gelu", 24)), torch.randn(3, 24)
    module(x)
    module.pytorch_activation = activation = make()
    expected = with_gradients(lambda x, b: activation(x + b), x, module.bias)
    with kernels_run(2):
        assert_near(run(module, x), expected)


def test_the_fused_layers_errors():
    for p in (1, 1.5, float("nan")):
        with pytest.raises(AssertionError, match="'p' must be below 1"):
            FusedBiasActivationDropout(p)
    with pytest.raises(ValueError, match="'p' must be at least 0"):
        FusedBiasActivationDropout(-0.1)
    with pytest.raises(ValueError, match="one of relu, leaky_relu"):
        build_activation("swish")
    with pytest.raises(RuntimeError, match="must match the size"):
        FusedBiasActivationDropout(0, None, 5)(torch.ones(2, 24))
    with pytest.raises(TypeError, match=r"'x' must be a torch\.Tensor"):
        FusedBiasActivationDropout(0)([1.0])


# ---- ComfyUI

# The arguments of each layer, and the shape of its input.
LAYERS = {
    "Linear": ((24, 7), {}, (5, 24)),
    "Conv2d": ((4, 6, 3), {"padding": 1, "padding_mode": "reflect"}, (2, 4, 5, 5)),
    "Conv3d": ((4, 6, 3), {"padding": 1, "padding_mode": "circular"}, (2, 4, 3, 5, 5)),
    "GroupNorm": ((4, 24), {}, (2, 24, 30)),
    "LayerNorm": ((24,), {}, (60, 24)),
    "RMSNorm": ((24,), {"eps": 1e-6}, (60, 24)),
}


def layer(namespace, name, **more):
    arguments, options, _ = LAYERS[name]
    return getattr(namespace, name)(*arguments, **options, **more)


@pytest.mark.parametrize("name", LAYERS)
def test_weights_are_not_initialized(name):
    original, x = filled(layer(nn, name)), torch.randn(LAYERS[name][2])
    assert issubclass(getattr(manual_cast, name), getattr(disable_weight_init, name))
    for namespace in (disable_weight_init, manual_cast):
        state = torch.get_rng_state()
        module = layer(namespace, name)
        assert torch.equal(torch.get_rng_state(), state)
        assert isinstance(module, getattr(nn, name))
        module.load_state_dict(original.state_dict())
        module.reset_parameters()
        assert_near(pickle.loads(pickle.dumps(module))(x), original(x))


def test_the_default_eps_of_rms_norm():
    module, x = manual_cast.RMSNorm(24), torch.full((2, 24), 2.0**-12, dtype=bfloat16)
    nn.init.ones_(module.weight)
    assert_near(module(x), F.rms_norm(x, (24,)))


def test_conv_nd():
    for namespace in (disable_weight_init, manual_cast):
        assert type(namespace.conv_nd(2, 3, 4, kernel_size=1)) is namespace.Conv2d
        assert type(namespace.conv_nd(3, 3, 4, 1)) is namespace.Conv3d
        with pytest.raises(ValueError, match="'dims' must be 2 or 3, not 1"):
            namespace.conv_nd(1, 3, 4, 1)


@pytest.mark.parametrize("name", LAYERS)
def test_manual_cast(name, device, kernels_run):
    """The weights stay on the CPU."""
    original, module = filled(layer(nn, name)), layer(manual_cast, name)
    module.load_state_dict(original.state_dict())
    x = torch.randn(LAYERS[name][2], device=device).bfloat16()
    is_norm = name.endswith("Norm")
    with kernels_run(2 if is_norm else 4):
        actual = run(module, x)
    # PyTorch's own 16-bit norms round more often than once.
    exact = float32 if is_norm else bfloat16
    expected = run(original, x, lambda tensor: tensor.to(x).to(exact), bfloat16)
    assert_matches(actual, expected, bfloat16)
    assert (actual[0] != expected[0]).float().mean() < 0.01
    with kernels_run():
        assert_same(with_gradients(compiled(module), x), actual[:2])
    assert_near(torch.fx.symbolic_trace(module)(x), actual[0])


@pytest.mark.parametrize(
    "stored", [float8_e4m3fn, float8_e5m2, float16] if FULL else [float8_e4m3fn]
)
@pytest.mark.parametrize("name", LAYERS)
def test_stored_weights_are_read_afresh(name, stored, device, kernels_run):
    module, original = layer(manual_cast, name, dtype=stored), layer(nn, name)
    x = torch.randn(LAYERS[name][2], device=device).bfloat16()
    for _ in range(2):
        state = copy.deepcopy(filled(original)).to(stored).state_dict()
        original.load_state_dict(state)
        module.load_state_dict(state, assign=True)
        with torch.no_grad(), kernels_run():
            y = module(x)
        assert y.dtype == bfloat16
        assert_near(y, copy.deepcopy(original).to(device)(x.float()))


@pytest.mark.parametrize("namespace", [disable_weight_init, manual_cast])
@pytest.mark.parametrize("name", LAYERS)
def test_weight_and_bias_functions(name, namespace):
    original, module = filled(layer(nn, name)), layer(namespace, name)
    stored, x = copy.deepcopy(original.state_dict()), torch.randn(LAYERS[name][2])
    module.load_state_dict(stored)
    nft.patch(module)
    module.weight_function = [lambda weight: weight.add_(1), lambda weight: weight * 2]
    module.bias_function = lambda bias: bias.neg_()
    with torch.no_grad():
        original.weight.add_(1).mul_(2)
        if name != "RMSNorm":
            original.bias.neg_()
    assert_near(module(x), original(x))
    assert_same(cast_bias_weight(module, x)[0], original.weight)
    assert_same(list(module.state_dict().values()), list(stored.values()))
    assert not layer(namespace, name).weight_function


def test_functions_get_cast_weights_and_the_flag_casts():
    module, x = filled(layer(disable_weight_init, "LayerNorm")), torch.randn(5, 24).bfloat16()
    seen = []
    module.weight_function = [lambda weight: seen.append(weight.dtype) or weight]
    module(x)
    assert seen == [bfloat16]
    module = filled(layer(disable_weight_init, "Linear"))
    module.comfy_cast_weights = True
    assert_same(module(x), F.linear(x, module.weight.bfloat16(), module.bias.bfloat16()))


def test_absent_weights(kernels_run):
    x = torch.randn(2, 24, 24)
    for name, options in (
        ("Linear", {"bias": False}),
        ("GroupNorm", {"affine": False}),
        ("LayerNorm", {"elementwise_affine": False}),
        ("RMSNorm", {"elementwise_affine": False}),
    ):
        original = layer(nn, name, **options)
        module = layer(manual_cast, name, dtype=float16, **options)
        module.load_state_dict(original.state_dict())
        original.load_state_dict(module.state_dict())
        with torch.no_grad(), kernels_run(1):
            assert_near(module(x), original(x))
    assert cast_bias_weight(module, x) == (None, None)


@pytest.mark.parametrize("dtype", [bfloat16, float16, float32] if FULL else [bfloat16])
@pytest.mark.parametrize("stored", [float8_e4m3fn, float8_e5m2, float16])
def test_the_cast_of_every_value(stored, dtype, device, kernels_run):
    bits = torch.arange(256**stored.itemsize).to(
        torch.uint8 if stored.itemsize == 1 else torch.int16
    )
    module = nn.Module()
    module.weight = bits.view(stored).view(2, 4, 8, -1).to(memory_format=torch.channels_last)
    module.bias = bits.view(stored)[::3]
    with kernels_run(0 if stored is dtype else 2):
        weight, bias = cast_bias_weight(module, torch.empty(0, dtype=dtype, device=device))
    assert weight.stride() == module.weight.stride()
    for actual, source in ((weight, module.weight), (bias, module.bias)):
        expected = source.to(device, dtype)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(actual.signbit() | actual.isnan(), expected.signbit() | actual.isnan())


@pytest.mark.parametrize("name", ["Linear", "LayerNorm"])
def test_weights_that_no_kernel_reads_and_other_devices(name):
    original, x = filled(layer(nn, name)), torch.randn(5, 24)
    module = layer(manual_cast, name, dtype=float64)
    module.load_state_dict(original.state_dict())
    assert_near(module(x), original(x))
    assert_near(module.float()(x.double()), original(x), float32)
    y = module(x.to("meta", bfloat16))
    assert (y.device.type, y.dtype, module.weight.device.type) == ("meta", bfloat16, "cpu")
    with pytest.raises(TypeError, match="'input' must have a floating-point dtype"):
        module(x.long())
