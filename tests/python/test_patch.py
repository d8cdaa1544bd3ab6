"""patch and unpatch on single norms and blocks: other libraries', and unfamiliar ones."""

import copy
import functools
import pickle
import random
import subprocess
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from diffusers.models import normalization as diffusers_norms
from diffusers.models.resnet import ResnetBlock2D, TemporalResnetBlock
from timm.layers import activations, fast_norm, norm, norm_act
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import parametrize
from torch.testing import assert_close
from transformers import BertConfig
from transformers.models.bert.modeling_bert import BertSelfOutput
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.deberta.modeling_deberta import DebertaLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo.modeling_olmo import OlmoLayerNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm
from transformers.models.roberta.modeling_roberta import RobertaSelfOutput
from transformers.models.t5.modeling_t5 import T5LayerNorm

import normforge
import normforge.torch as nft

C = 32  # one width, so that the cases share their kernels
F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
BERT = BertConfig(hidden_size=C, num_attention_heads=2, hidden_dropout_prob=0.5)


def image():
    """Its channels may be taken to be in dimension 1 or in the last."""
    return torch.randn(2, C, 3, C) * 2 + 1


def pair(module, **options):
    """The module with weights that matter, and a patched copy."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter, 0.75, 0.5)
    patched = copy.deepcopy(module)
    report = nft.patch(patched, **options)
    assert report.replaced
    assert not report.skipped
    return module, patched


def counted(function, *arguments):
    before = normforge.stats()
    result = function(*arguments)
    after = normforge.stats()
    return result, after["launches"] - before["launches"], after["fallbacks"] - before["fallbacks"]


def result_and_gradients(module, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = module(*inputs)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad(y, [*inputs, *module.parameters()], grad)


def assert_matches(original, patched, *inputs, kernels=1):
    wanted = result_and_gradients(original, inputs)
    found, *counts = counted(result_and_gradients, patched, inputs)
    assert counts == [2 * kernels, 0]
    assert_close(found[0], wanted[0], rtol=1e-5, atol=1e-5, check_stride=True)
    assert_close(found[1:], wanted[1:], rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        assert_close(patched(*inputs), wanted[0], rtol=1e-5, atol=1e-5, check_stride=True)


def assert_rounds_alike(found, wanted):
    assert found.dtype is wanted.dtype
    assert found.isclose(wanted, 1e-5, 1e-6).float().mean() > 0.99
    assert_close(found, wanted, rtol=2**-6, atol=2**-6)


def timm_norms(source):
    return {
        f"timm {name}": functools.partial(kind, C)
        for name, kind in vars(source).items()
        if name.startswith(("Group", "LayerNorm", "Rms", "Simple"))
        and kind.__module__ == source.__name__
        and "Exp" not in name
    }


HUGGING_FACE = {
    "llama": lambda: LlamaRMSNorm(C),
    "t5": lambda: T5LayerNorm(C),
    "gemma": lambda: GemmaRMSNorm(C),
    "olmo": lambda: OlmoLayerNorm(C),
    "olmo2": lambda: Olmo2RMSNorm(C),
    "deberta": lambda: DebertaLayerNorm(C),
    "convnext": lambda: ConvNextLayerNorm(C),
    "convnext first": lambda: ConvNextLayerNorm(C, data_format="channels_first"),
    "diffusers rms": lambda: diffusers_norms.RMSNorm(C, 1e-6, bias=True),
    "diffusers fp32": lambda: diffusers_norms.FP32LayerNorm(C),
}
NORMS = {**HUGGING_FACE, **timm_norms(norm), **timm_norms(norm_act)}
WHOLE = {  # a module of each kind that patch makes, and its inputs
    "torch": lambda: (nn.LayerNorm(C), [image()]),
    "subclass": lambda: (Inherits(C), [image()]),
    "llama": lambda: (LlamaRMSNorm(C), [image().transpose(1, 2)]),
    "norm act": lambda: (norm_act.LayerNormAct2d(C), [image()]),
    "bert": lambda: (BertSelfOutput(BERT).eval(), [image(), image()]),
    "resnet": lambda: (resnet(), [image(), torch.randn(2, 8)]),
}


class Inherits(nn.LayerNorm):
    pass


def resnet(**options):
    return ResnetBlock2D(in_channels=C, temb_channels=8, **options)


# ---- Norms of other libraries


@pytest.mark.parametrize("name", NORMS)
def test_known_norms(name):
    assert_matches(*pair(NORMS[name]()), image())


@pytest.mark.parametrize("name", ["llama", "convnext first", "timm RmsNorm2d", "timm GroupNorm"])
@torch.no_grad()
def test_results_keep_the_originals_strides(name):
    original, patched = pair(NORMS[name]())
    for order in ((0, 2, 3, 1), (0, 2, 1, 3), (2, 1, 0, 3), (3, 2, 1, 0)):
        x = image().permute(order).contiguous().permute([order.index(dim) for dim in range(4)])
        for strided in (x, x[:, :, ::2], x[:1].expand(2, -1, -1, -1)):
            found, *counts = counted(patched, strided)
            assert counts == [1, 0]
            assert_close(found, original(strided), check_stride=True)


@pytest.mark.parametrize(
    ("name", "dtype", "parameter_dtype"),
    [(name, BF16, BF16) for name in HUGGING_FACE]
    + [(name, *mix) for name in ("llama", "t5") for mix in ((F16, F16), (BF16, F32), (F32, BF16))]
    + [("timm LayerNormAct2dFp32", BF16, F32), ("timm RmsNormFp32", BF16, BF16)],
    ids=str,
)
@torch.no_grad()
def test_rounding_order_and_dtype_after_a_cast(name, dtype, parameter_dtype):
    original, patched = (module.to(parameter_dtype) for module in pair(NORMS[name]()))
    x = image().to(dtype)
    for autocast in (False, True):
        with torch.autocast("cpu", enabled=autocast):
            found, *counts = counted(patched, x)
            assert counts == [1, 0]
            assert_rounds_alike(found, original(x))


@torch.no_grad()
def test_the_comparison_tells_rounding_orders_apart():
    llama, olmo = (pair(kind(C))[1].to(BF16) for kind in (LlamaRMSNorm, Olmo2RMSNorm))
    x = image().to(BF16)
    with pytest.raises(AssertionError):
        assert_rounds_alike(llama(x), olmo(x))


@torch.no_grad()
def test_statistics_that_timm_takes_in_16_bits_are_no_less_accurate():
    original, patched = (module.to(BF16) for module in pair(norm.RmsNorm2d(C)))
    x = image().to(BF16)
    found, *counts = counted(patched, x)
    assert (counts, found.dtype) == ([1, 0], BF16)
    exact = copy.deepcopy(original).double()(x.double())
    assert (found - exact).norm() <= (original(x) - exact).norm()


@torch.no_grad()
def test_calls_outside_the_form_go_to_the_original(monkeypatch):
    original, patched = pair(LlamaRMSNorm(C))
    for x in (image().double(), image()[None, None], torch.randn(4, 1)):
        found, *counts = counted(patched, x)
        assert counts == [0, 1]
        assert torch.equal(found, original(x))
    with pytest.raises(RuntimeError, match="size of tensor"):
        patched(torch.randn(4, C + 1))
    with pytest.raises(TypeError, match="unexpected keyword"):
        patched(x=image())
    assert counted(lambda: patched(hidden_states=image()))[1:] == (1, 0)

    monkeypatch.setattr(fast_norm, "_USE_FAST_NORM", True)  # it then casts to autocast's dtype
    original, patched = pair(norm.LayerNorm(C))
    x = image()
    for dtype in (BF16, F16):
        with torch.autocast("cpu", dtype):
            assert_close(patched(x), original(x), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["llama", "t5", "olmo", "convnext first", "timm RmsNorm2d"])
@torch.no_grad()
def test_result_dtype_under_cudas_autocast(name):
    """Fake tensors go through the real autocast rules, and need no GPU."""
    original, patched = pair(NORMS[name]())
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            x = torch.empty(2, C, 3, C, dtype=F16, device="cuda")
            state = {key: x.new_empty(C) for key, _ in original.named_parameters()}
            found, _, fallbacks = counted(torch.func.functional_call, patched, state, x)
            assert found.dtype is torch.func.functional_call(original, state, x).dtype
            assert fallbacks == 0
    finally:
        torch.set_autocast_enabled("cuda", False)


# ---- Unfamiliar norms


class Custom(nn.Module):
    """Its name does not say that it is a norm, but its eps does."""

    def __init__(self, formula):
        super().__init__()
        self.shift, self.gain = nn.Parameter(torch.zeros(C)), nn.Parameter(torch.ones(C))
        self.formula, self.epsilon, self.seen = formula, 1e-5, []

    def forward(self, x):
        return self.formula(self, x)


class CustomNorm(Custom):
    pass


def plain(m, x):
    return F.layer_norm(x, (C,), m.gain, m.shift, m.epsilon)


def affine(m, n):
    return n * m.gain + m.shift


def centred(x):
    return x - x.mean(-1, keepdim=True)


def deviation(m, x):
    return (x.var(-1, correction=0, keepdim=True) + m.epsilon).sqrt()


NEAR_MISSES = {
    "eps outside": lambda m, x: affine(m, centred(x) / (x.std(-1, False, True) + m.epsilon)),
    "unbiased": lambda m, x: affine(m, centred(x) / (x.var(-1, True, True) + m.epsilon).sqrt()),
    "clamped result": lambda m, x: plain(m, x).clamp(-1e3, 1e3),
    "clamped input": lambda m, x: plain(m, x.clamp(-65504, 65504)),
    "clamped length": lambda m, x: affine(m, F.normalize(x, dim=-1) * C**0.5),  # zeros stay zeros
    "hides NaN": lambda m, x: plain(m, x).nan_to_num(),
    "on square inputs": lambda m, x: plain(m, x) * (2 if x.shape[1:-1][:1] == (C,) else 1),
    "on strided inputs": lambda m, x: plain(m, x) * (1 if x.is_contiguous() else 2),
    "detached": lambda m, x: affine(m, centred(x) / deviation(m, x).detach()),
    "in eval mode": lambda m, x: plain(m, x) * (1 if m.training else 2),
    "on large batches": lambda m, x: plain(m, x) * (1 if len(x) < 16 else 2),
    "dropout": lambda m, x: F.dropout(plain(m, x), 1e-9),
    "python random": lambda m, x: plain(m, x) * (random.random() > 1e-9),
    "records": lambda m, x: m.seen.append(len(x)) or plain(m, x),
    "in place": lambda m, x: x.copy_(plain(m, x)),
    "tuple": lambda m, x: (plain(m, x), x),
    "raises": lambda m, x: m.missing(x),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_skipped_and_undisturbed(name):
    module, calls = CustomNorm(NEAR_MISSES[name]), []
    module.register_forward_hook(lambda *_: calls.append(1))
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    report = nft.patch(nn.Sequential(module))
    assert not report.replaced
    assert report.skipped["0"].startswith("CustomNorm: it")
    assert report.skipped["0"] in str(report)
    assert type(module) is CustomNorm
    assert (calls, module.seen, module.gain.grad, module.training) == ([], [], None, True)
    assert torch.equal(module.gain, torch.ones(C))
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


@pytest.mark.parametrize(
    "formula", [plain, lambda m, x: F.layer_norm(x, (C,), m.gain, m.shift, 1e-6)]
)
def test_an_unfamiliar_norm_is_replaced(formula):
    original, patched = pair(Custom(formula))
    original.epsilon = patched.epsilon = 0.5
    assert_matches(original, patched, image())


@torch.no_grad()
def test_an_unknown_rounding_order_is_left_alone():
    def formula(m, x):
        return F.layer_norm(x, (C,), m.gain + 1, m.shift, m.epsilon)  # rounds 1 + gain

    assert "rounds torch.bfloat16" in nft.patch(CustomNorm(formula).to(BF16)).skipped[""]
    original, patched = (module.to(BF16) for module in pair(CustomNorm(formula)))
    x = image().to(BF16)
    assert torch.equal(patched(x), original(x))


def test_an_instances_own_forward():
    def forward(self, x):
        return F.rms_norm(x, (C,), self.weight, self.eps)

    module = nn.LayerNorm(C, bias=False)
    module.forward = types.MethodType(forward, module)
    original, patched = pair(module)
    assert_matches(original, patched, image())
    nft.unpatch(patched)
    assert patched.forward == types.MethodType(forward, patched)


def test_a_forward_put_on_pytorchs_own_class_is_checked(monkeypatch):
    shipped = nn.LayerNorm.forward
    doubled = functools.wraps(shipped)(lambda self, x: shipped(self, x) * 2)
    monkeypatch.setattr(nn.LayerNorm, "forward", doubled)
    assert "match none" in nft.patch(nn.LayerNorm(C)).skipped[""]


class ShiftsOnLookup(nn.LayerNorm):
    def __getattr__(self, name):
        value = super().__getattr__(name)
        return value + 1 if name == "weight" else value


class ShiftsInProperty(nn.LayerNorm):
    @property
    def weight(self):
        return nn.Module.__getattr__(self, "weight") + 1


@pytest.mark.parametrize("kind", [ShiftsOnLookup, ShiftsInProperty])
def test_a_subclass_that_computes_its_weight_is_checked(kind):
    module = nn.LayerNorm(C)
    module.__class__ = kind
    assert_matches(*pair(module), image())


def test_no_form_is_chosen_that_ordinary_calls_would_miss():
    assert_matches(*pair(nn.InstanceNorm1d(C)), torch.randn(2, C, 5))
    scalar = CustomNorm(lambda m, x: affine(m, F.rms_norm(x, x.shape[-1:], None, m.epsilon)))
    scalar.gain, scalar.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
    assert list(nft.patch(scalar).skipped) == [""]


def test_reasons():
    class GatedNorm(nn.LayerNorm):
        def forward(self, x, gate=None):
            return super().forward(x if gate is None else x * gate)

    wrapped, computed = nn.LayerNorm(C), nn.LayerNorm(C)
    wrapped.forward = functools.partial(nn.LayerNorm.forward, wrapped)
    parametrize.register_parametrization(computed, "weight", nn.Softplus())
    model = nn.ModuleDict(
        {
            "keeps buffers": nn.BatchNorm2d(C),
            "wrapped": wrapped,
            "parametrized": computed,
            "gate": GatedNorm(C),
            "one dimension": diffusers_norms.FP32LayerNorm((4, C)),
            "already": nft.RMSNorm(C),
            "strides": norm.LayerNormExp2d(C),
        }
    )
    report = nft.patch(model)
    assert not report.replaced
    assert list(report.skipped) == list(model)
    assert all(name in reason for name, reason in report.skipped.items())
    for function in (nft.patch, nft.unpatch):
        with pytest.raises(TypeError, match=r"'model' must be a torch\.nn\.Module, not dict"):
            function({})


# ---- What a patched model keeps


def test_identity_is_kept_and_restored():
    shared, tied, calls = LlamaRMSNorm(C), nn.LayerNorm(C).eval(), []
    tied.weight = shared.weight
    model = nn.Sequential(shared, tied, nn.Sequential(shared), Inherits(C))
    handle = shared.register_forward_hook(lambda module, *_: calls.append(module))

    def snapshot():
        modules = [(m, type(m).__name__, m.training) for m in model.modules()]
        return modules, [id(p) for p in model.parameters()], list(model.state_dict()), repr(model)

    before, attributes = snapshot(), [set(vars(m)) for m in model.modules()]
    assert list(nft.patch(model).replaced) == ["0", "1", "3"]
    assert not nft.patch(model).replaced
    assert snapshot() == before
    assert isinstance(shared, LlamaRMSNorm)
    assert type(tied) is nft.LayerNorm
    assert isinstance(model[3], Inherits)
    assert counted(model, image())[1:] == (4, 0)
    handle.remove()
    model(image())
    assert calls == [shared, shared]

    model.append(nft.LayerNorm(C))
    assert nft.unpatch(model) == ["0", "1", "3"]
    assert type(model.pop(4)) is nft.LayerNorm
    assert [type(m) for m in model] == [LlamaRMSNorm, nn.LayerNorm, nn.Sequential, Inherits]
    assert (snapshot(), [set(vars(m)) for m in model.modules()]) == (before, attributes)
    assert counted(model, image())[1:] == (0, 0)


def test_unpatch_changes_nothing_if_it_cannot_finish():
    model = pair(nn.Sequential(nn.LayerNorm(C), LlamaRMSNorm(C)))[1]
    parametrize.register_parametrization(model[1], "weight", nn.Softplus())
    with pytest.raises(ValueError, match="'1' became a ParametrizedLlamaRMSNorm"):
        nft.unpatch(model)
    assert counted(model, image())[1:] == (2, 0)


@pytest.mark.parametrize("name", WHOLE)
def test_unpatch_waits_until_a_wrapper_is_off(name):
    module, inputs = WHOLE[name]()
    original, patched = pair(module)
    inner = patched.forward
    patched.forward = functools.partial(inner)
    with pytest.raises(ValueError, match="got another forward"):
        nft.unpatch(patched)
    patched.forward = inner  # as accelerate takes its hooks off
    nft.unpatch(patched)
    found, *counts = counted(patched, *inputs)
    assert counts == [0, 0]
    assert torch.equal(found, original(*inputs))


def test_on_the_meta_device_and_in_other_modes():
    original = pair(LlamaRMSNorm(C))[0]
    with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
        with torch.inference_mode(False):
            patched = LlamaRMSNorm(C)
        assert nft.patch(patched).replaced
        assert patched(torch.empty(2, C)).is_meta
    patched.to_empty(device="cpu").load_state_dict(original.state_dict())
    assert_matches(original, patched, image())


@pytest.mark.parametrize("name", WHOLE)
def test_copies_compile_and_export(name):
    module, inputs = WHOLE[name]()
    original, patched = pair(module)
    kernels = 1 + (name == "resnet")
    for other in (copy.deepcopy(patched), pickle.loads(pickle.dumps(patched))):
        assert type(other) is type(patched)
        assert_matches(original, other, *inputs, kernels=kernels)
        nft.unpatch(other)
        assert type(other) is type(original)
    torch.compiler.reset()
    compiled = torch.compile(patched, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_matches(original, compiled, *inputs, kernels=kernels)
    for strict in (False, True):
        exported = torch.export.export(patched, tuple(inputs), strict=strict).module()
        found, *counts = counted(exported, *inputs)
        assert counts == [kernels, 0]
        assert_close(found, original(*inputs), rtol=1e-5, atol=1e-5)


def test_a_pickle_loads_in_a_process_that_imports_no_model_library(tmp_path):
    torch.save(pair(nn.InstanceNorm2d(C))[1], tmp_path / "norm.pt")
    code = (
        "import sys, torch; norm = torch.load(sys.argv[1], weights_only=False); import normforge;"
        f"norm(torch.randn(2, {C}, 3, 3)); assert normforge.stats()['launches'] == 1;"
        "assert normforge.torch.patch(torch.nn.InstanceNorm1d(4)).replaced;"
        "assert not {'transformers', 'timm', 'diffusers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "norm.pt"], check=True)


# ---- Fusions


def operators(module, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        module(*inputs)
    return [event.name for event in profile.events()]


@pytest.mark.parametrize(
    "act",
    [
        *(nn.ReLU6, nn.SiLU, nn.Mish, nn.Hardswish, nn.Hardsigmoid, nn.SELU, nn.Sigmoid, nn.Tanh),
        *(nn.GELU, nn.ELU, nn.LeakyReLU, activations.GELU, activations.GELUTanh),
        *(functools.partial(nn.GELU, "tanh"), functools.partial(nn.LeakyReLU, 0.2), nn.PReLU),
    ],
)
@torch.no_grad()
def test_activations(act):
    module = norm_act.GroupNormAct(C, 4)
    module.act = act()
    original, patched = pair(module)
    x = image()
    assert_close(patched(x), original(x))


def test_norm_act_fuses_only_while_nothing_is_in_between():
    original, patched = pair(norm_act.GroupNormAct(C))
    x, seen = image(), []
    assert "aten::relu_" in operators(original, x)
    assert "aten::relu_" not in operators(patched, x)
    assert "aten::relu_" in operators(pair(original, fuse=False)[1], x)
    with patched.act.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].min())):
        assert_close(patched(x), original(x))
    assert seen[0] < 0
    for module in (original, patched):
        module.drop, module.act = nn.Softsign(), nn.Tanh()
    assert_matches(original, patched, x)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, 1),  # the time embedding's
        ({"skip_time_act": True, "up": True}, 0),
        ({"time_embedding_norm": "scale_shift"}, 2),
    ],
    ids=str,
)
def test_resnet_blocks(options, left):
    original, patched = pair(resnet(**options))
    inputs = image(), torch.randn(2, 8)
    assert operators(patched, *inputs).count("aten::silu") == left
    assert_matches(original, patched, *inputs, kernels=2)


def test_temporal_resnet_blocks():
    original, patched = pair(TemporalResnetBlock(C, temb_channels=8))
    inputs = torch.randn(2, C, 3, 2, 2), torch.randn(2, 3, 8)
    assert operators(patched, *inputs).count("aten::silu") == 1
    assert_matches(original, patched, *inputs, kernels=2)


@pytest.mark.parametrize(
    ("name", "child"),
    [("resnet", "norm1"), ("resnet", "nonlinearity"), ("bert", "dropout"), ("bert", "LayerNorm")],
)
def test_hooks_on_neighbours_still_run(name, child):
    module, inputs = WHOLE[name]()
    original, patched = pair(module)
    before = original(*inputs)
    for block in (original, patched):
        block.get_submodule(child).register_forward_hook(lambda _m, _x, y: y * 2 + 1)
    assert not torch.allclose(original(*inputs), before)
    assert_matches(original, patched, *inputs, kernels=1 + (name == "resnet"))


def test_global_hooks_see_every_neighbour():
    module, inputs = WHOLE["bert"]()
    patched, seen = pair(module)[1], []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        patched(*inputs)
    assert seen == [patched.dense, patched.dropout, patched.LayerNorm, patched]


@pytest.mark.parametrize("kind", [BertSelfOutput, RobertaSelfOutput])
def test_residual_blocks(kind):
    original, patched = pair(kind(BERT).eval())
    x, residual = image(), image()
    assert "aten::add" not in operators(patched, x, residual)
    assert_matches(original, patched, x, residual)
    assert_matches(original, patched, x, residual[0, 0])  # which broadcasts
    with torch.no_grad():
        with torch.autocast("cpu"):
            assert_rounds_alike(patched(x, residual), original(x, residual))
        inputs = x.to(BF16), residual.to(BF16)
        assert_rounds_alike(patched.to(BF16)(*inputs), original.to(BF16)(*inputs))


def test_residual_dropout():
    original, patched = pair(BertSelfOutput(BERT))
    original.dense = patched.dense = nn.Identity()
    x, residual = image().requires_grad_(), image().requires_grad_()
    torch.manual_seed(3)
    y = patched(x, residual)
    grad_x, grad_residual = torch.autograd.grad(y, (x, residual), image())
    kept = grad_x != 0
    assert 0.45 < kept.float().mean() < 0.55
    assert_close(y, original.LayerNorm(x * kept * 2 + residual))
    assert_close(grad_x, grad_residual * kept * 2)
    torch.manual_seed(3)
    assert torch.equal(patched(x, residual), y)
    assert not torch.equal(patched(x, residual), y)

    results = []
    for block in pair(original, fuse=False):
        torch.manual_seed(3)
        results.append(block(x, residual))
    assert_close(*results)


class PreNorm(BertSelfOutput):
    def forward(self, hidden_states, input_tensor):
        return self.LayerNorm(self.dropout(self.dense(hidden_states))) + input_tensor


class Scaled(BertSelfOutput):
    def forward(self, hidden_states, input_tensor):
        return self.LayerNorm(self.dropout(self.dense(hidden_states)) + input_tensor * 2)


class Reuses(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.nonlinearity = nn.GroupNorm(C, C), nn.SiLU()

    def forward(self, x, y):
        h = self.norm1(x)
        h = self.nonlinearity(h)
        return h + self.norm1(y)


@pytest.mark.parametrize("make", [lambda: PreNorm(BERT), lambda: Scaled(BERT), Reuses])
def test_blocks_that_only_look_alike_are_not_fused(make):
    assert list(nft.patch(make()).replaced) in (["LayerNorm"], ["norm1"])
