"""Quantiles and the linear layer as standard ONNX operators, run by onnxruntime."""

import inspect
import math

import pytest
import torch

import normforge.torch as nft
from normforge.compat.fairseq import torch_quantile

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

# 0.29 and 0.57 of 100 fall just short of a whole rank in float64, and not in float32.
Q = [0, 0.29, 0.5, 0.57, 1]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(10, 7))
        self.bias = torch.nn.Parameter(torch.randn(7))
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.weight.main_grad = self.bias.main_grad = None

    def forward(self, x):
        return (
            nft.FusedLinearWithGradAdd.apply(x, self.weight, self.bias),
            nft.FusedLinearWithGradAdd.apply(x[:, 0], self.weight * 2),
            nft.quantiles(x, Q, -1),
            nft.quantiles(x[:, 0, 0], Q, interpolation="lower"),
            nft.quantiles(x, Q, 0, True, interpolation="linear"),
            nft.quantiles(x.half(), Q, 1, interpolation="higher"),
            torch_quantile(x * self.scale, 0.9, 2),
            torch_quantile(x, 0.9, 2),
        )


def by_tracing(model, x, path):
    axes = {"x": {0: "batch"}}
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)


def by_dynamo(model, x, path):
    torch.onnx.export(model, (x,), path, dynamic_shapes=({0: "batch"},), dynamo=True)


def from_a_program(model, x, path):
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert "normforge.quantiles" in str(program.graph)
    torch.onnx.export(program, f=path)


@pytest.mark.skipif(
    "dynamic_shapes" not in inspect.signature(torch.onnx.export).parameters,
    reason="needs both exporters",
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export", [by_tracing, by_dynamo, from_a_program])
def test_export(export, tmp_path):
    model, path = Model().eval(), str(tmp_path / "model.onnx")
    export(model, torch.randn(4, 3, 10), path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    for batch in (1, 6, 101):
        x = torch.randn(batch, 3, 10)
        x[0, 1, 2], x[0, 1, 3], x[0, 2, :2] = math.nan, math.inf, math.nan
        results = session.run(None, {"x": x.numpy()})
        torch.testing.assert_close(tuple(map(torch.from_numpy, results)), model(x), equal_nan=True)
