"""The layers for Hugging Face's `kernels` package."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import normforge.torch as nft
from architectures import build, main_output
from comparing import assert_near, with_gradients
from normforge.compat.kernels import MAPPING

kernels = pytest.importorskip("kernels")


def kernelized(model):
    with kernels.use_kernel_mapping(MAPPING, inherit_mapping=False):
        return kernels.kernelize(copy.deepcopy(model), mode=kernels.Mode.TRAINING)


def results(model, inputs):
    y = main_output(model(**inputs))
    gradients = torch.autograd.grad(y.sin().sum(), list(model.parameters()))
    return y, torch.cat([each.flatten() for each in gradients])


# Forward and backward: the norms, and two rotations. Qwen3-Next marks only its gated norm.
@pytest.mark.parametrize(("name", "launches"), [("llama", 10), ("qwen3", 14), ("qwen3_next", 2)])
def test_a_model_keeps_its_results(name, launches, device, kernels_run):
    model, inputs = build(name)
    model, inputs = model.to(device), {key: x.to(device) for key, x in inputs.items()}
    ours = kernelized(model)
    with kernels_run(launches):
        found = results(ours, inputs)
    assert_near(found, results(model, inputs))


def test_transformers_own_switch_finds_them(kernels_run):
    model, inputs = build("llama", torch.bfloat16)
    wanted = model(**inputs).logits
    with kernels.use_kernel_mapping(MAPPING):
        model.set_use_kernels(True)
    with kernels_run(5):
        assert_near(model(**inputs).logits, wanted)


def test_a_model_may_be_compiled_patched_pickled_and_dropped():
    model, inputs = build("llama")
    ours, wanted = kernelized(model), model(**inputs).logits
    assert_near(ours(**inputs).logits, wanted)
    assert_near(torch.compile(ours, fullgraph=True, backend="eager")(**inputs).logits, wanted)
    assert_near(pickle.loads(pickle.dumps(ours))(**inputs).logits, wanted)
    assert not nft.patch(ours).replaced
    nft.patch(model)
    assert_near(kernelized(model)(**inputs).logits, wanted)
    norm = weakref.ref(ours.model.norm)
    del ours
    torch.compiler.reset()
    gc.collect()
    assert norm() is None


def halves(x):
    return torch.cat([-x[..., 4:], x[..., :4]], -1)


def neighbours(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def attention_with(turn, narrows):
    @kernels.use_kernel_forward_from_hub("rotary_pos_emb")
    def rotate(q, k, cos, sin, unsqueeze_dim=1):
        cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
        both = [x * cos + turn(x) * sin for x in (q, k)]
        return tuple(y.to(q.dtype) if narrows else y for y in both)

    @kernels.use_kernelized_func(rotate)
    class Attention(nn.Module):
        def __init__(self, heads):
            super().__init__()
            self.heads, self.weight = heads, nn.Parameter(torch.ones(1))

        def forward(self, *tensors):
            return rotate(*tensors, unsqueeze_dim=self.heads)

    return Attention


@pytest.mark.parametrize("narrows", [False, True])
@pytest.mark.parametrize(("heads", "tables"), [(1, 1), (2, 3)])
def test_a_rotation_keeps_its_dtype_and_gradients(narrows, heads, tables, kernels_run):
    attention = attention_with(halves, narrows)(heads)
    q, k = (torch.randn(3, 5, count, 8).bfloat16().transpose(heads, 2) for count in (4, 2))
    tensors = q, k, *torch.randn(2, tables, 5, 8)
    with kernels_run(4):
        found = with_gradients(kernelized(attention), *tensors)
    wanted = with_gradients(attention, *tensors)
    assert [each.dtype for each in found] == [each.dtype for each in wanted]
    assert_near(found, wanted)


def test_another_rotation_runs_its_own_code(falls_back):
    attention = attention_with(neighbours, False)(1)
    tensors = *torch.randn(2, 3, 4, 5, 8), *torch.randn(2, 3, 5, 8)
    with falls_back(1):
        assert_near(kernelized(attention)(*tensors), attention(*tensors))


def test_a_first_rotation_may_be_traced_and_keeps_a_contiguous_layout():
    attention = attention_with(halves, False)(1)
    ours, tensors = kernelized(attention), (*torch.randn(2, 3, 4, 5, 8), *torch.randn(2, 3, 5, 8))
    traced = make_fx(ours)(*tensors)
    assert "normforge" in traced.code
    assert_near(traced(*tensors), attention(*tensors))
    assert all(y.is_contiguous() for y in ours(*tensors))
