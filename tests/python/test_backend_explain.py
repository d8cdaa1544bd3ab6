"""What nft.explain says of a model, and that it changes nothing."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import normforge.torch as nft
from comparing import assert_near
from compiling import Block, C, block, compiled, counting


def test_explain_gives_specs_lines_and_bytes(capsys, kernels_run):
    model, x = nn.Sequential(Block(), Block()), torch.randn(4, 6, C)
    with counting() as counts:
        explanation = nft.explain(model, x)
    assert not any(counts.values())
    (region,) = explanation.regions
    assert region.count == 2
    assert 2 * 4 * x.nbytes <= region.bytes_saved <= 2 * 7 * x.nbytes  # 7 trips become 3
    (line,) = region.lines
    assert line.startswith("compiling.py:")
    assert line.endswith("return F.silu(self.norm(self.linear(x) + x))")
    assert explanation.left == {("linear", "normforge does not translate mm"): 2}
    printed = capsys.readouterr().out
    assert printed == f"{explanation}\n"
    assert printed.startswith("2 regions with 1 spec, saving")
    assert all(part in printed for part in (line, "layer_norm(", "2 x linear: normforge does"))
    skip, weight = torch.randn(4, 6, C), torch.randn(C)
    assert_near(nft.kernel(region.spec)(x, in1=skip, in2=weight), block(x, skip, weight))
    with kernels_run(2):  # it has left no graph of its own in Dynamo's cache
        torch.compile(model, backend="normforge")(x)


def test_explain_says_why_each_operation_is_left():
    def function(x, *, model):
        x.add_(1)
        return x.double() * 2, x.flip(0).relu(), x > model

    left = nft.explain(function, torch.randn(4, C), model=0).left
    assert dict(left.keys()) == {
        "add_": "it changes an input, or a tensor that has another view, in place",
        "double": "it has a tensor of float64",
        "mul": "it has a tensor of float64",
        "flip": "normforge does not translate flip",
        "relu": "a kernel would move no fewer bytes",
        "gt": "it gives a tensor of bool",
    }


def test_explain_leaves_buffers_and_generators_as_they_were():
    model, x = nn.Sequential(nn.BatchNorm1d(C), nn.Dropout()), torch.randn(4, C)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert nft.explain(compiled(model), x).regions
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(TypeError, match="must be a module or a function, not Tensor"):
        nft.explain(x)
