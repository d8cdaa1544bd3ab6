"""nft.patch on the norms of other libraries, and what a patched model keeps."""

import copy
import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from timm.layers import fast_norm, norm
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import parametrize
from torch.testing import assert_close
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm

import normforge.torch as nft
from patching import (
    BF16,
    F16,
    F32,
    HUGGING_FACE,
    NORMS,
    WHOLE,
    C,
    Inherits,
    assert_matches,
    assert_rounds_alike,
    counted,
    image,
    pair,
)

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
def test_calls_with_no_kernel_go_to_the_original():
    original, patched = pair(LlamaRMSNorm(C))
    for x in (image().double(), torch.randn(4, 1)):
        found, *counts = counted(patched, x)
        assert counts == [0, 1]
        assert torch.equal(found, original(x))
    with pytest.raises(RuntimeError, match="size of tensor"):
        patched(torch.randn(4, C + 1))
    with pytest.raises(TypeError, match="unexpected keyword"):
        patched(x=image())
    assert counted(lambda: patched(hidden_states=image()))[1:] == (1, 0)


@torch.no_grad()
def test_a_norm_that_casts_to_autocasts_dtype(monkeypatch):
    monkeypatch.setattr(fast_norm, "_USE_FAST_NORM", True)
    original, patched = pair(norm.LayerNorm(C))
    x = image()
    for dtype in (BF16, F16):
        with torch.autocast("cpu", dtype):
            found, *counts = counted(patched, x)
            assert counts == [1, 0]
            assert_rounds_alike(found, original(x))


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


def test_a_plain_norm_has_one_spec_however_it_is_written():
    """Stored packs hold these."""

    def spec(name, dtype):
        patched = pair(NORMS[name]())[1].to(dtype)
        program = torch.export.export(patched, (image().to(dtype),))
        (call,) = [node for node in program.graph.nodes if "normforge" in str(node.target)]
        return call.args[0].partition('", ')[2]

    rounded = 'round "bf16", scale "gamma", '
    assert spec("olmo2", BF16) == spec("timm RmsNorm", F32) == "rms_norm {}, "
    assert spec("gemma", BF16) == "rms_norm {zero_centered = true}, "
    assert spec("timm RmsNorm2d", BF16) == f"rms_norm {{affine = false}}, {rounded}"
    assert spec("deberta", BF16) == (
        f'layer_norm {{affine = false}}, {rounded}round "bf16", bias "beta", '
    )
    assert spec("timm SimpleNorm", F32) == "simple_norm {}, "
    assert spec("timm GroupNorm1Act", BF16) == 'group_norm {groups = 1, }, round "bf16", relu'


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


@pytest.mark.parametrize("wrapped_first", [True, False])
@torch.no_grad()
def test_a_model_that_accelerate_offloads(wrapped_first):
    from accelerate import cpu_offload
    from accelerate.hooks import remove_hook_from_submodules

    original = pair(nn.Sequential(nn.LayerNorm(C), LlamaRMSNorm(C)))[0]
    model, x = copy.deepcopy(original), image()

    def check(launches):
        found, *counts = counted(model, x)
        assert counts == [launches, 0]
        assert_close(found, original(x))

    if wrapped_first:
        cpu_offload(model, torch.device("cpu"))
    assert list(nft.patch(model).replaced) == ["0", "1"]
    if not wrapped_first:
        cpu_offload(model, torch.device("cpu"))
    check(2)
    assert model[1].weight.is_meta
    assert nft.unpatch(model) == ["0", "1"]
    check(0)
    nft.patch(model)
    remove_hook_from_submodules(model)
    model = pickle.loads(pickle.dumps(model))
    check(2)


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


@torch.no_grad()
def test_one_compiled_function_serves_several_norms_and_weights_of_any_size():
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def call(*arguments):
        return torch.func.functional_call(*arguments)

    for kind in (LlamaRMSNorm, Olmo2RMSNorm):
        original, patched = pair(kind(C))
        state, x = {"weight": torch.randn(C)}, image()
        found, *counts = counted(call, patched, state, (x,))
        assert counts == [1, 0]
        assert_close(found, torch.func.functional_call(original, state, x))


def test_a_pickle_loads_in_a_process_that_imports_no_model_library(tmp_path):
    torch.save(pair(nn.InstanceNorm2d(C))[1], tmp_path / "norm.pt")
    code = (
        "import sys, torch; norm = torch.load(sys.argv[1], weights_only=False); import normforge;"
        f"norm(torch.randn(2, {C}, 3, 3)); assert normforge.stats()['launches'] == 1;"
        "assert normforge.torch.patch(torch.nn.InstanceNorm1d(4)).replaced;"
        "assert not {'transformers', 'timm', 'diffusers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "norm.pt"], check=True)


def test_what_has_no_kernel_runs_its_own_forward(tmp_path):
    bare = {"NORMFORGE_CC": "/no/such/cc", "NORMFORGE_CACHE": str(tmp_path)}
    program = Path(__file__).with_name("without_compiler.py")
    subprocess.run([sys.executable, program], env=os.environ | bare, check=True)
