"""Export to ONNX: standard operators and a dynamic batch and length, by every exporter.

An export takes seconds, however small the model, so each model here holds many cases.
NORMFORGE_TEST_FULL=1 takes each model through all the exporters.
"""

import collections
import inspect
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import normforge.torch as nft
from comparing import FULL, as_tuple, by_reference
from formulas import CASES
from normforge.compat import comfy, fairseq, timm, xformers
from normforge.torch import _onnx
from patching import BERT, F16, NORMS, BertSelfOutput, C, pair, resnet

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore:.*(axis name|Constant folding)"),
]

# The last three make a program with torch.export first.
EXPORTERS = ["torchscript", "dynamo", "program", "strict program", "decomposed program"]


def usually(*exporters):
    return EXPORTERS if FULL else exporters


def export(model, x, exporter):
    """With the first two dimensions dynamic."""
    file, options = io.BytesIO(), inspect.signature(torch.onnx.export).parameters
    if exporter == "torchscript":
        named = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "length"}}}
        named |= {"dynamo": False} if "dynamo" in options else {}
        torch.onnx.export(model, (x,), file, training=mode_of(model), **named)
        return onnx.load_from_string(file.getvalue())
    if "custom_translation_table" not in options:
        pytest.skip("this PyTorch exports to ONNX only through TorchScript")
    sizes = (dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC),)
    if exporter != "dynamo":
        strict = exporter == "strict program"
        model = torch.export.export(model, (x,), dynamic_shapes=sizes, strict=strict)
        model = model.run_decompositions() if exporter == "decomposed program" else model
        assert "normforge" in str(model.graph)
    done = torch.onnx.export(model, (x,), dynamic_shapes=sizes, dynamo=True, verbose=False)
    return done.model_proto


def mode_of(model):
    modes = torch.onnx.TrainingMode
    return modes.PRESERVE if model.training else modes.EVAL


def run(proto, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return list(map(torch.from_numpy, session.run(None, {proto.graph.input[0].name: x.numpy()})))


def operators(proto):
    """How many there are of each. All must be standard, and none may work in float64."""
    onnx.checker.check_model(proto)
    assert not proto.functions
    assert {node.domain for node in proto.graph.node} == {""}
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {value.type.tensor_type.elem_type for value in graph.value_info}
    assert onnx.TensorProto.DOUBLE not in types
    return collections.Counter(node.op_type for node in proto.graph.node)


class Cases(nn.Module):
    """Gives the results of every case, each of which is a module and how to call it."""

    def __init__(self, *cases):
        super().__init__()
        self.parts = nn.ModuleList(module for module, _ in cases)
        self.calls = [call for _, call in cases]
        self.w, self.b = (nn.Parameter(torch.randn(C) / 2 + 1) for _ in range(2))

    def forward(self, x):
        results = []
        for part, call in zip(self.parts, self.calls):  # noqa: B905
            results += as_tuple(call(part, x, self.w, self.b))
        return tuple(results)


def check(model, exporter, expected=None):
    """Where the exporter allows it the example has a batch of 1, which must stay dynamic."""
    batch = 2 if "program" in exporter else 1
    proto = export(model.eval(), torch.randn(batch, 5, C), exporter)
    for shape in ((3, 7, C), (1, 2, C)):
        x = torch.randn(shape) * 2 + 1
        with torch.no_grad():
            wanted = (expected or model)(x)
        for index, (ours, theirs) in enumerate(zip(run(proto, x), wanted, strict=True)):
            bound = {F16: 2.0**-9, torch.int8: 0}.get(theirs.dtype, 1e-5)
            assert_close(ours, theirs, rtol=bound, atol=bound, msg=f"result {index}: {{}}".format)
    return operators(proto)


def swapped(x):
    return x.transpose(1, 2)


def rows(module, x, *_):
    return module(x)


def images(module, x, *_):
    """They lie with their channels innermost."""
    return module(torch.stack([x, x.sin()], 2).permute(0, 3, 1, 2))


def planes(module, x, *_):
    return module(swapped(x).contiguous()[..., None])


@pytest.mark.parametrize("exporter", usually("torchscript", "dynamo", "strict program"))
def test_patched_models(exporter):
    original, patched = pair(
        Cases(
            (nn.Sequential(nn.Linear(C, C), nn.LayerNorm(C)), rows),
            (nn.GroupNorm(4, C), planes),
            (NORMS["llama"](), rows),
            (NORMS["gemma"](), rows),
            (NORMS["convnext first"](), images),
            (NORMS["timm GroupNormAct"](4), images),
            (BertSelfOutput(BERT), lambda block, x, *_: block(x, x.cos())),
            (resnet(groups=4), lambda block, x, *_: images(lambda y: block(y, x[:, 0, :8]), x)),
        )
    )
    assert check(patched, exporter, original.eval())["LayerNormalization"] == 3


def kernel(spec, call):
    return nft.kernel(spec), call


EVERY_OPERATION = """function(x)
  local size, gate = abs(x) + 0.5, input("gate", "sample", "position", "channel")
  local smooth = sqrt(size) + rsqrt(size) + exp(-size) + expm1(-size) + log(size) + log1p(size)
    + tanh(x) + sigmoid(x) + erf(x) + normal_cdf(x) + sin(x) + cos(x) + atan(x) + pow(size, gate)
  local chosen = where((gt(x, 0) | le(gate, -0.5)) & ~eq(x, gate), min(x, gate), max(x, gate))
  return smooth + copysign(size, gate) + chosen * ne(x, 1) + floor(x) + x % 3 + x // 2
    + exp(scalar("shift", 0.5))
end"""


@pytest.mark.parametrize("exporter", usually("torchscript", "program"))
def test_kernels(exporter):
    model = Cases(
        kernel(
            'bias(), dropout(0.3), residual(), output "sum", layer_norm(), gelu()',
            lambda k, x, w, b: k(x, bias=b, residual=x.cos(), gamma=w, beta=b),
        ),
        kernel(
            "rms_norm(), modulate(), drop_path(0.5), clamp(-1)",
            lambda k, x, w, b: k(x, gamma=w, mod_scale=x[:, 0], mod_shift=x[:, 1:2]),
        ),
        kernel(
            'layer_norm { groups = 4, axes = "member" }, scale { axes = "group" }',
            lambda k, x, w, b: k(x, gamma=w[:8], beta=b[:8], scale=w[:4]),
        ),
        kernel(
            'group_norm(4), silu(), bias { axes = "position" }',
            lambda k, x, w, b: k(x, gamma=w, bias=x[0, :, 0], channel_dim=-1),
        ),
        kernel("instance_norm()", lambda k, x, w, b: images(lambda y: k(y, beta=b), x)),
        kernel(  # whose result can be viewed only if it lies as its input does
            "simple_norm()",
            lambda k, x, w, b: swapped(k(swapped(x), gamma=w, channel_dim=1)).view(-1),
        ),
        kernel("l2_norm()", lambda k, x, w, b: planes(lambda y: k(y, channel_dim=1), x)),
        kernel('round "f16", relu(), quantize "int8"', rows),
        kernel(EVERY_OPERATION, lambda k, x, *_: k(x, gate=x.sin())),
    )
    assert check(model, exporter)["LayerNormalization"] == 2


def by_formula(case):
    def call(k, x, w, _):
        named = {name: x.cos() if name == "residual" else w for name in case.tensors}
        return k(x, channel_dim=-1, **named)

    return kernel(case.spec, call)


def rotating(k, x, w, b):
    ids = (3 * x[..., 0]).long()  # some are outside the table
    y = k(x, cos=w.view(8, 4), sin=b.view(8, 4)[:6], position_ids=ids)
    return torch.where(y.isnan(), 9, y)


@pytest.mark.parametrize("exporter", usually("torchscript"))
def test_reductions_and_pairs(exporter):
    def evaluating(k, x, w, b):
        return k(swapped(x), running_mean=b, running_var=w * w + 1, gamma=w)

    model = Cases(
        *[by_formula(case) for name, case in CASES.items() if name != "batch_norm"],
        kernel("batch_norm()", evaluating),
        kernel("batch_norm()", lambda k, x, w, b: k(swapped(x), beta=b, training=True)),
        kernel(CASES["side_by_side"].spec, lambda k, x, *_: k(swapped(x))),
        kernel("rope { groups = 4 }", lambda k, x, *_: k(x, cos=x[0, :, :4], sin=x[..., 4:8])),
        kernel("rope { groups = 2, dim = 8, interleaved = true, indexed = true }", rotating),
        kernel('quantize { "int8", block = 16 }', rows),
        (nft.BatchNorm2d(C), images),
        (nft.InstanceNorm2d(C, affine=True), images),
        function(lambda x, *_: nft.softmax(x, -1)),
    )

    def by_graph(x):  # which the other tests hold against the kernels, and needs no compile
        with by_reference():
            return model(x)

    check(model, exporter, by_graph)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("batch_norm()", "no way to update 'running_mean'"),
        ('quantize "mxfp8"', "a power of two"),
        ('quantize "nvfp4"', "4-bit values"),
        ('quantize { "int8", block = 16, scale_layout = "swizzled" }', "swizzled scales"),
    ],
)
def test_what_onnx_cannot_say_is_refused(spec, message):
    def call(k, x, w, _):
        named = {"running_mean": w.detach()} if spec == "batch_norm()" else {}
        return k(x, channel_dim=-1, training=True, **named)

    with pytest.raises(Exception, match=f"cannot export the kernel.*{message}"):
        export(Cases(kernel(spec, call)).eval(), torch.randn(2, 5, C), "torchscript")


def function(call):
    return nn.Identity(), lambda _, x, w, b: call(x, w, b)


def drop_in(module, dtype=None):
    for parameter in module.parameters():
        nn.init.normal_(parameter, 0.5, 0.25)
    return module.to(dtype)


@pytest.mark.parametrize("exporter", usually("torchscript", "dynamo"))
def test_functions_modules_and_drop_in_layers(exporter):
    model = Cases(
        function(lambda x, w, b: nft.layer_norm(x.half(), (C,), w, b)),
        function(lambda x, w, b: nft.rms_norm(x.unflatten(-1, (4, 8)), (4, 8), w.view(4, 8))),
        function(lambda x, w, b: swapped(nft.group_norm(swapped(x), 4, None, b)).view(-1)),
        function(lambda x, w, b: timm.fast_simple_norm(x, [C], w)),
        function(lambda x, w, b: images(lambda y: timm.fast_rms_norm2d(y, [C], w), x)),
        (nft.RMSNorm(C), rows),
        (drop_in(fairseq.Fp32LayerNorm(C), F16), lambda norm, x, *_: norm(x.half())),
        (drop_in(fairseq.Fp32GroupNorm(4, C)), images),
        (drop_in(xformers.FusedBiasActivationDropout(0.5, "smelu", C)), rows),
        (drop_in(comfy.manual_cast.Linear(C, 4), F16), rows),
        (drop_in(comfy.manual_cast.RMSNorm(C), F16), rows),
    )
    assert check(model, exporter)["LayerNormalization"] == 2


@pytest.mark.parametrize("exporter", usually("torchscript", "dynamo", "decomposed program"))
def test_a_norm_with_its_weights_is_one_operator(exporter):
    call = lambda k, x, w, b: k(x, bias=None, residual=x, gamma=w, beta=b)  # noqa: E731
    model = Cases(kernel("bias(), dropout(0.1), residual(), layer_norm()", call))
    assert check(model, exporter) == {"Add": 1, "LayerNormalization": 1}


@pytest.mark.parametrize("exporter", usually("torchscript"))
@pytest.mark.filterwarnings("ignore:.*training")
def test_dropout_in_training(exporter):
    model = Cases(kernel("dropout(0.25)", rows), kernel("drop_path(0.5)", rows))
    proto = export(model, torch.ones(2, 5, C), exporter)
    elements, samples = run(proto, torch.ones(2000, 3, C))
    assert_close(elements.unique(), torch.tensor([0, 4 / 3]))
    assert abs(elements.mean() - 1) < 0.02  # 15 standard deviations
    assert samples.unique().tolist() == [0, 2]
    assert samples.eq(samples[:, :1, :1]).all()


def test_a_row_that_is_not_finite_has_no_scale():
    model, x = Cases(kernel('quantize "int8"', rows)).eval(), torch.randn(2, 3, C)
    x[0, 0, 0], x[0, 1, 7], x[0, 2, 3], x[1, 0] = torch.nan, torch.nan, torch.inf, 0
    assert_close(run(export(model, x, "torchscript"), x), list(model(x)), equal_nan=True)


def test_remainders_and_signs_that_an_exporter_would_get_wrong():
    class Spelt(nn.Module):
        def forward(self, x):
            return [_onnx._SPELT_OUT[name](x[0], x[1]) for name in ("mod", "floordiv", "copysign")]

    values = torch.tensor([1e9, -7, 3, 1, 0.1, -0.1, 0, -0.0, torch.inf, -torch.inf])
    a, b = x = torch.cartesian_prod(values, values).T.contiguous()
    found = run(export(Spelt().eval(), x, "torchscript"), x)
    wanted = [a % b, torch.div(a, b, rounding_mode="floor"), a.copysign(b)]
    assert_close(found, wanted, equal_nan=True)
