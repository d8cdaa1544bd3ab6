"""The workloads' forward passes as ONNX graphs, run from Python on bound inputs and outputs.

The CPU provider has its norms in 16 bits, but little else, so other operators go between casts.
A recipe gives the outputs, in whichever layout suits it, and then any running statistics.
"""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor

from .formats import FP8
from .problems import STATES, AbsentError, Contender, Maker, Problem, repeater
from .statements import DROPOUT, HEAD, MOMENTUM

OPSET = 21
CONTRIBUTED = {
    "BiasGelu",
    "QuickGelu",
    "RotaryEmbedding",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
}
TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
    torch.int8: TensorProto.INT8,
    torch.int64: TensorProto.INT64,
    torch.bool: TensorProto.BOOL,
}


class Graph:
    """Values are names. Each input is dense, in its memory order."""

    def __init__(self, problem: Problem, training: bool) -> None:
        self.problem, self.training, self.dtype = problem, training, problem.statement.dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, Tensor] = {}
        self.channels_last = problem.statement.layout == "NHWC"  # of an image that it gives

    def input(self, name: str) -> str:
        tensor, statement = self.problem.tensors[name], self.problem.statement
        if name == "x" and statement.row_width:
            tensor = tensor.as_strided((len(tensor), statement.row_width), tensor.stride())
        if name == "x" and statement.layout == "NHWC":
            tensor = tensor.movedim(1, -1)
        self.inputs[name] = tensor
        return name

    def constant(self, value: Any) -> str:
        tensor, name = torch.as_tensor(value), f"constant{len(self.constants)}"
        data = tensor.flatten().view(torch.uint8).numpy().tobytes()
        self.constants.append(
            helper.make_tensor(name, TYPES[tensor.dtype], tensor.shape, data, True)
        )
        return name

    def parameters(self, dtype: torch.dtype, *shape: int) -> list[str]:
        tensors = [self.problem.tensors.get(name) for name in ("gamma", "beta")]
        return [self.constant(t.to(dtype).view(shape or -1)) for t in tensors if t is not None]

    def node(self, kind: str, *inputs: str, more: Sequence[str] = (), **attributes: Any) -> str:
        """`more` names its outputs after the first."""
        name, domain = f"value{len(self.nodes)}", "com.microsoft" * (kind in CONTRIBUTED)
        self.nodes.append(
            helper.make_node(kind, inputs, [name, *more], domain=domain, **attributes)
        )
        return name

    def widen(self, x: str) -> str:
        return x if self.dtype is torch.float32 else self.node("Cast", x, to=TensorProto.FLOAT)

    def narrow(self, x: str) -> str:
        return x if self.dtype is torch.float32 else self.node("Cast", x, to=TYPES[self.dtype])

    def wide_input(self, name: str) -> str:
        return self.widen(self.input(name))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.constant(shape))

    def silu(self, x: str) -> str:
        return self.node("QuickGelu", x, alpha=1.0)

    def dropout(self, x: str) -> str:
        return self.node("Dropout", x, self.constant(DROPOUT), self.constant(self.training))

    def rms_norm(self, x: str, epsilon: float, dtype: torch.dtype) -> str:
        return self.node(
            "SimplifiedLayerNormalization", x, *self.parameters(dtype), epsilon=epsilon
        )


# ---- Recipes


def layer_norm(g: Graph, epsilon: float) -> list[str]:
    return [g.node("LayerNormalization", g.input("x"), *g.parameters(g.dtype), epsilon=epsilon)]


def rms_norm(g: Graph, cast: bool) -> list[str]:
    if cast:
        return [g.narrow(g.rms_norm(g.wide_input("x"), 1e-5, torch.float32))]
    return [g.rms_norm(g.input("x"), 1e-5, g.dtype)]


def _add_norm(g: Graph, cast: bool, more: Sequence[str] = (), epsilon: float = 1e-5) -> str:
    inputs = [(g.wide_input if cast else g.input)(name) for name in ("x", "residual")]
    gamma = g.parameters(torch.float32 if cast else g.dtype)
    return g.node("SkipSimplifiedLayerNormalization", *inputs, *gamma, more=more, epsilon=epsilon)


def llama_add_norm(g: Graph, cast: bool) -> list[str]:
    outputs = [_add_norm(g, cast, ("", "", "sum")), "sum"]
    return [g.narrow(each) for each in outputs] if cast else outputs


def bert_output(g: Graph) -> list[str]:
    dropped = g.dropout(g.node("Add", g.wide_input("x"), g.constant(g.problem.tensors["bias"])))
    inputs = dropped, g.wide_input("residual"), *g.parameters(torch.float32)
    return [g.narrow(g.node("SkipLayerNormalization", *inputs, epsilon=1e-12))]


def bert_mlp(g: Graph) -> list[str]:
    return [g.dropout(g.node("BiasGelu", g.input("x"), g.constant(g.problem.tensors["bias"])))]


def _normed_heads(g: Graph, cast: bool) -> str:
    bounds = [g.constant([each]) for each in (0, g.problem.channels, 1)]
    heads = g.reshape(g.node("Slice", g.input("x"), *bounds), -1, HEAD)
    if cast:
        return g.rms_norm(g.widen(heads), 1e-6, torch.float32)
    return g.rms_norm(heads, 1e-6, g.dtype)


def qwen3_q_norm(g: Graph, cast: bool) -> list[str]:
    return [g.narrow(_normed_heads(g, cast)) if cast else _normed_heads(g, cast)]


def _gated(g: Graph) -> str:
    return g.node("Mul", g.silu(g.wide_input("gate")), g.wide_input("x"))


def swiglu(g: Graph) -> list[str]:
    return [g.narrow(_gated(g))]


def mamba2_gated_norm(g: Graph) -> list[str]:
    """GatedRMSNorm is no use here: it gates after the norm."""
    return [g.narrow(g.rms_norm(_gated(g), 1e-5, torch.float32))]


def flux_block(g: Graph, cast: bool) -> list[str]:
    """With one sample, the modulation is the norm's scale and shift."""
    gated = g.node("Mul", g.wide_input("x"), g.wide_input("mod_gate"))
    scale = g.reshape(g.node("Add", g.wide_input("mod_scale"), g.constant(1.0)), -1)
    given = g.wide_input if cast else g.input
    if not cast:
        gated, scale = g.narrow(gated), g.narrow(scale)
    inputs = gated, given("residual"), scale, g.reshape(given("mod_shift"), -1)
    outputs = [g.node("SkipLayerNormalization", *inputs, more=("", "", "sum"), epsilon=1e-6), "sum"]
    return [g.narrow(each) for each in outputs] if cast else outputs


def convnext_norm(g: Graph) -> list[str]:
    g.channels_last = True
    rows = g.node("Transpose", g.input("x"), perm=(0, 2, 3, 1))
    return [g.node("LayerNormalization", rows, *g.parameters(g.dtype), epsilon=1e-6)]


def _group_norm(g: Graph, x: str, groups: int, epsilon: float, operator: str) -> str:
    samples, channels = g.problem.shape[0], g.problem.channels
    if operator == "GroupNormalization":
        inputs = x, *g.parameters(torch.float32)
        return g.node(operator, *inputs, num_groups=groups, epsilon=epsilon)
    if operator == "LayerNormalization":
        x = g.reshape(x, samples, groups, channels // groups, -1)
        return g.node(
            operator, x, *g.parameters(torch.float32, groups, -1, 1), axis=2, epsilon=epsilon
        )
    if groups == channels:
        return g.node(operator, x, *g.parameters(torch.float32), epsilon=epsilon)
    plain = g.constant(torch.ones(groups)), g.constant(torch.zeros(groups))
    normed = g.node(operator, g.reshape(x, samples, groups, -1), *plain, epsilon=epsilon)
    gamma, beta = g.parameters(torch.float32, -1, 1)
    return g.node("Add", g.node("Mul", g.reshape(normed, samples, channels, -1), gamma), beta)


def group_norm(g: Graph, groups: int, epsilon: float, activation: str, operator: str) -> list[str]:
    x = g.input("x")
    if g.channels_last:
        x, g.channels_last = g.node("Transpose", x, perm=(0, 3, 1, 2)), False
    x = g.widen(x)
    if "time" in g.problem.tensors:
        x = g.node("Add", x, g.reshape(g.wide_input("time"), 0, 0, 1, 1))
    normed = _group_norm(g, x, groups, epsilon, operator)
    return [g.narrow(g.silu(normed) if activation == "SiLU" else g.node(activation, normed))]


def _quantize(g: Graph, x: str, rows: int, largest: float, dtype: torch.dtype) -> list[str]:
    """With a scale for each row."""
    peak = g.node("ReduceMax", g.node("Abs", x), g.constant([1]), keepdims=0)
    scale = g.node("Div", peak, g.constant(largest))
    zeros = g.constant(torch.zeros(rows, dtype=dtype))
    return [g.node("QuantizeLinear", x, scale, zeros, axis=0), scale]


def llama_add_norm_int8(g: Graph, cast: bool) -> list[str]:
    normed = _add_norm(g, cast) if cast else g.widen(_add_norm(g, cast))
    return _quantize(g, normed, g.problem.shape[0], 127.0, torch.int8)


def qwen3_q_rope(g: Graph, cast: bool) -> list[str]:
    """RotaryEmbedding has no bf16."""
    normed = _normed_heads(g, cast) if cast else g.widen(_normed_heads(g, cast))
    tokens, ids = (
        g.reshape(normed, -1, 1, g.problem.channels),
        g.reshape(g.input("position_ids"), -1, 1),
    )
    tables = [g.constant(g.problem.tensors[name].float()) for name in ("cos", "sin")]
    return [
        g.narrow(
            g.node("RotaryEmbedding", tokens, ids, *tables, num_heads=g.problem.channels // HEAD)
        )
    ]


def gemma3_sandwich(g: Graph, cast: bool) -> list[str]:
    given, dtype = (g.wide_input, torch.float32) if cast else (g.input, g.dtype)
    first, second = (
        g.constant((1 + g.problem.tensors[name].float()).to(dtype))
        for name in ("post_gamma", "gamma")
    )
    normed = g.node("SimplifiedLayerNormalization", given("x"), first, epsilon=1e-6)
    inputs, more = (normed, given("residual"), second), ("", "", "sum")
    outputs = [g.node("SkipSimplifiedLayerNormalization", *inputs, more=more, epsilon=1e-6), "sum"]
    return [g.narrow(each) for each in outputs] if cast else outputs


def deepseek_add_norm_fp8(g: Graph, cast: bool) -> list[str]:
    normed = _add_norm(g, cast, ("", "", "sum"), 1e-6)
    normed, stream = (normed, g.narrow("sum")) if cast else (g.widen(normed), "sum")
    blocks = math.prod(g.problem.shape) // 128
    y, scale = _quantize(g, g.reshape(normed, blocks, 128), blocks, 448.0, FP8.dtype)
    return [y, stream, scale]


def swiglu_nvfp4(_: Graph) -> list[str]:
    raise AbsentError("it has no fp4 on a CPU")


def _batch_statistics(g: Graph, x: str, operator: str) -> tuple[str, str, str]:
    """Gives x normalized, and its mean and biased variance."""
    if operator == "BatchNormalization":
        if g.channels_last:
            x, g.channels_last = g.node("Transpose", x, perm=(0, 3, 1, 2)), False
        unused = [g.constant(torch.zeros(g.problem.channels)) for _ in STATES]
        inputs, more = (x, *g.parameters(g.dtype), *unused), ("mean", "variance")
        return g.node(operator, *inputs, more=more, momentum=0.0, training_mode=1), *more
    axes = g.constant([0, 1, 2] if g.channels_last else [0, 2, 3])
    gamma, beta = g.parameters(g.dtype, *([-1] if g.channels_last else [-1, 1, 1]))
    mean = g.node(operator, x, axes)
    centred = g.node("Sub", x, mean)
    variance = g.node(operator, g.node("Mul", centred, centred), axes)
    scale = g.node("Div", gamma, g.node("Sqrt", g.node("Add", variance, g.constant(1e-5))))
    normed = g.node("Add", g.node("Mul", centred, scale), beta)
    return normed, g.reshape(mean, -1), g.reshape(variance, -1)


def batch_norm(g: Graph, operator: str) -> list[str]:
    """ONNX's own update of the running variance is biased, so this one is written out."""
    normed, *statistics = _batch_statistics(g, g.input("x"), operator)
    count = math.prod(g.problem.shape) // g.problem.channels
    weights, states = (MOMENTUM, MOMENTUM * count / (count - 1)), []
    for name, value, weight in zip(STATES, statistics, weights, strict=True):
        kept = g.node("Mul", g.input(name), g.constant(1 - MOMENTUM))
        states.append(g.node("Add", kept, g.node("Mul", value, g.constant(weight))))
    if "residual" in g.problem.tensors:
        return [g.node("Relu", g.node("Add", normed, g.input("residual"))), *states]
    return [g.silu(normed), *states]


def convnext_grn(g: Graph, operator: str) -> list[str]:
    x = g.reshape(g.node("Gelu", g.input("x")), 0, -1, g.problem.channels)
    gamma, beta = g.parameters(g.dtype)
    if operator == "ReduceL2":
        length = g.node(operator, x, g.constant([1]))
    else:
        length = g.node("Sqrt", g.node(operator, g.node("Mul", x, x), g.constant([1])))
    mean = g.node("Add", g.node("ReduceMean", length, g.constant([2])), g.constant(1e-6))
    factor = g.node("Add", g.node("Mul", g.node("Div", length, mean), gamma), g.constant(1.0))
    return [g.node("Add", g.node("Mul", x, factor), beta)]


def probabilities(g: Graph) -> list[str]:
    scaled = g.node("Mul", g.input("x"), g.reshape(g.input("inverse_temperature"), -1, 1))
    return [g.node("Softmax", scaled)]


def _casts(recipe: Any) -> dict[str, tuple[Any, ...]]:
    return {"in 16 bits": (recipe, False), "between casts": (recipe, True)}


def _operators(*arguments: Any) -> dict[str, tuple[Any, ...]]:
    names = [f"{kind}Normalization" for kind in ("Group", "Instance", "Layer")]
    return {name: (group_norm, *arguments, name) for name in names}


# By the kernel's name and the configuration's: a recipe and its arguments.
RECIPES: dict[str, dict[str, tuple[Any, ...]]] = {
    "gpt2_norm": {"": (layer_norm, 1e-5)},
    "llama_norm": _casts(rms_norm),
    "llama_add_norm": _casts(llama_add_norm),
    "bert_norm": {"": (layer_norm, 1e-12)},
    "layer_norm_f32": {"": (layer_norm, 1e-5)},
    "rms_norm_bf16": _casts(rms_norm),
    "bert_output": {"": (bert_output,)},
    "bert_mlp": {"": (bert_mlp,)},
    "vit_norm": {"": (layer_norm, 1e-6)},
    "qwen3_q_norm": _casts(qwen3_q_norm),
    "swiglu": {"": (swiglu,)},
    "mamba2_gated_norm": {"": (mamba2_gated_norm,)},
    "flux_block": _casts(flux_block),
    "convnext_norm": {"": (convnext_norm,)},
    "unet_block": _operators(32, 1e-5, "SiLU"),
    "unet_time_block": _operators(32, 1e-5, "SiLU"),
    "vae_block": _operators(32, 1e-6, "SiLU"),
    "wav2vec2_features": _operators(512, 1e-5, "Gelu"),
    "llama_add_norm_int8": _casts(llama_add_norm_int8),
    "qwen3_q_rope": _casts(qwen3_q_rope),
    "gemma3_sandwich": _casts(gemma3_sandwich),
    "deepseek_add_norm_fp8": _casts(deepseek_add_norm_fp8),
    "swiglu_nvfp4": {"": (swiglu_nvfp4,)},
    "efficientnet_norm": {
        name: (batch_norm, name) for name in ("BatchNormalization", "ReduceMean")
    },
    "resnet_block_end": {name: (batch_norm, name) for name in ("BatchNormalization", "ReduceMean")},
    "convnext_grn": {name: (convnext_grn, name) for name in ("ReduceL2", "ReduceSum")},
    "probabilities": {"": (probabilities,)},
}


# ---- Running


def _session(g: Graph, outputs: dict[str, Tensor]) -> tuple[Any, str]:
    """Also names the operators that are left once the graph has been optimised."""
    describe = helper.make_tensor_value_info
    inputs = [describe(name, TYPES[t.dtype], t.shape) for name, t in g.inputs.items()]
    results = [describe(name, TYPES[t.dtype], None) for name, t in outputs.items()]
    model = helper.make_model(
        helper.make_graph(g.nodes, "workload", inputs, results, g.constants),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = str(Path(folder) / "optimised.onnx")
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=["EliminateDropout"] * g.training,  # it ignores training_mode
            )
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
            raise AbsentError(str(error)) from None
        return session, ", ".join(node.op_type for node in onnx.load(path).graph.node)


def _bind(session: Any, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Any:
    """A first run tells the outputs' shapes."""
    binding = session.io_binding()
    for name, tensor in inputs.items():
        binding.bind_input(name, "cpu", 0, TYPES[tensor.dtype], tensor.shape, tensor.data_ptr())
    for name in outputs:
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    shapes = [each.shape() for each in binding.get_outputs()]
    for (name, tensor), shape in zip(outputs.items(), shapes, strict=True):
        if math.prod(shape) != tensor.numel():
            raise RuntimeError(f"an output has the shape {shape}, not {tensor.shape}")
        binding.bind_output(name, "cpu", 0, TYPES[tensor.dtype], shape, tensor.data_ptr())
    return binding


def _make(problem: Problem, recipe: tuple[Any, ...], training: bool) -> Contender:
    if problem.backward:
        raise AbsentError("it has no backward")
    g = Graph(problem, training)
    names = recipe[0](g, *recipe[1:])
    layout = torch.channels_last if g.channels_last else torch.contiguous_format
    tensors = [torch.empty_like(t, memory_format=layout) for t in problem.empty_results().values()]
    states = [problem.tensors[name] for name in STATES if name in problem.tensors]
    outputs = dict(zip(names, tensors + states, strict=True))
    session, operators = _session(g, outputs)
    call = functools.partial(session.run_with_iobinding, _bind(session, g.inputs, outputs))

    def results() -> list[Tensor]:
        call()
        return tensors

    return Contender(repeater(call), results, operators, pool=f"session {id(session)}")


def version() -> str:
    return str(onnxruntime.__version__)


def makers(problem: Problem) -> dict[str, Maker]:
    recipes = RECIPES[problem.workload.kernel]
    return {name: functools.partial(_make, problem, recipe) for name, recipe in recipes.items()}
