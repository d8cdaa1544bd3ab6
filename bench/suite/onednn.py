"""The workloads as oneDNN primitives, which run from C on memory that exists already.

oneDNN takes a norm's parameters in float32, and is given them so at no cost. A recipe gives the
outputs and then any gradients, in whichever layout suits it. Where it cannot compute in 16 bits it
is absent: its conversions are then reference code, which alone takes longer than any other peer.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor

from .formats import FP8, NVFP4, in_tiles, padded
from .problems import AbsentError, Contender, Maker, Problem
from .statements import DROPOUT, HEAD, MOMENTUM

UNIMPLEMENTED = 3  # dnnl_unimplemented
Extents = c_int64 * 12  # dnnl_dims_t

# An algorithm with a second tensor, or with its alpha.
PostOp = tuple[str, Tensor | float]
SILU: PostOp = ("swish", 1.0)
GELU: PostOp = ("gelu", 0.0)
RELU: PostOp = ("relu", 0.0)


class _Operand(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("role", "dtype")],
        ("data", c_void_p),
        ("rank", c_int),
        *[(name, Extents) for name in ("extent", "stride")],
        *[(name, c_float) for name in ("alpha", "beta")],
    )


class _Request(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("kind", "algorithm")],
        *[(name, c_float) for name in ("alpha", "beta", "epsilon")],
        *[(name, c_int) for name in ("groups", "operand_count")],
        ("operands", POINTER(_Operand)),
    )


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _operand(role: str, value: Tensor | float) -> _Operand:
    if not isinstance(value, Tensor):
        return _Operand(role.encode(), alpha=value)
    layout = value.ndim, Extents(*value.shape), Extents(*value.stride())
    return _Operand(role.encode(), _name_of(value.dtype).encode(), value.data_ptr(), *layout)


class Program:
    def __init__(self, library: ctypes.CDLL, problem: Problem, training: bool) -> None:
        library.bench_onednn_open.restype = c_void_p
        self._library, self._program = library, c_void_p(library.bench_onednn_open())
        if not self._program:
            raise RuntimeError("oneDNN could not open its CPU engine")
        weakref.finalize(self, library.bench_onednn_close, self._program)
        self._kept: list[object] = []
        self.implementations: list[str] = []
        self.backward, self.training = problem.backward, training
        self.tensors = {name: t.detach() for name, t in (problem.tensors | problem.grads).items()}

    def repeat(self, count: int) -> None:
        if status := self._library.bench_onednn_repeat(self._program, c_int64(count)):
            raise RuntimeError(f"oneDNN failed with status {status}")

    def step(
        self,
        kind: str,
        tensors: dict[str, Tensor],
        post: Sequence[PostOp] = (),
        algorithm: str = "",
        **numbers: float,
    ) -> None:
        pairs = [*tensors.items(), *post]
        self._kept.append(pairs)
        operands = (_Operand * len(pairs))(*[_operand(*pair) for pair in pairs])
        names = kind.encode(), algorithm.encode()
        request = _Request(*names, operand_count=len(pairs), operands=operands, **numbers)
        found = c_char_p()
        status = self._library.bench_onednn_append(
            self._program, *map(ctypes.byref, (request, found))
        )
        what = kind + " backward" * ("diff_src" in tensors)
        if status == UNIMPLEMENTED:
            dtype = _name_of(tensors["src"].dtype)
            raise AbsentError(f"it has no such {what} in {dtype} on this processor")
        if status or not found.value:
            raise RuntimeError(f"oneDNN refused a {what} with status {status}")
        self.implementations.append(f"{what} {found.value.decode()}")

    def binary(
        self, algorithm: str, a: Tensor, b: Tensor, *post: PostOp, into: Tensor | None = None
    ) -> Tensor:
        result = torch.empty_like(a) if into is None else into
        b = b[(None,) * (a.ndim - b.ndim)]
        self.step("binary", {"src": a, "src_1": b, "dst": result}, post, algorithm)
        return result

    def eltwise(self, op: PostOp, x: Tensor, into: Tensor | None = None, beta: float = 0) -> Tensor:
        result = torch.empty_like(x) if into is None else into
        self.step("eltwise", {"src": x, "dst": result}, (), op[0], alpha=float(op[1]), beta=beta)
        return result

    def eltwise_backward(self, op: PostOp, x: Tensor, grad: Tensor) -> Tensor:
        result = torch.empty_like(x)
        tensors = {"src": x, "diff_dst": grad, "diff_src": result}
        self.step("eltwise", tensors, (), op[0], alpha=float(op[1]))
        return result

    def reduce(self, algorithm: str, x: Tensor, shape: Sequence[int], *post: PostOp) -> Tensor:
        result = torch.empty(shape)
        self.step("reduction", {"src": x, "dst": result}, post, algorithm)
        return result

    def sum_rows(self, x: Tensor, *post: PostOp) -> Tensor:
        """Of [N, rows, C], as a product with ones: such a reduction has only reference code."""
        result, ones = torch.empty(len(x), 1, x.shape[2]), torch.ones(len(x), 1, x.shape[1])
        self.step("matmul", {"src": ones, "weights": x, "dst": result}, post)
        return result

    def copy(self, x: Tensor, into: Tensor) -> Tensor:
        self.step("reorder", {"src": x, "dst": into})
        return into

    def contiguous(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return self.copy(x, torch.empty(x.shape, dtype=dtype or x.dtype))

    def dropout(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """In place. Gives its backward."""
        if not self.training:
            return lambda grad: grad
        mask = torch.empty_like(x, dtype=torch.uint8)
        tensors = {"src": x, "dst": x, "mask": mask, "probability": torch.tensor([DROPOUT])}
        tensors["seed"] = torch.ones(1, dtype=torch.int32)
        self.step("eltwise", tensors, (), "linear", alpha=1)
        return lambda grad: self.binary("mul", grad, mask, ("linear", 1 / (1 - DROPOUT)))

    def norm(
        self,
        kind: str,
        x: Tensor,
        epsilon: float,
        *post: PostOp,
        groups: int = 0,
        scale: Tensor | None = None,
        dtype: torch.dtype | None = None,
        mended: bool = False,
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Gives y, and a backward that gives the gradients of x and the parameters."""
        names = {"scale": "gamma", "shift": "beta"}
        parameters = {r: self.tensors[n].float() for r, n in names.items() if n in self.tensors}
        parameters |= {} if scale is None else {"scale": scale}
        kept, y = {"src": x}, torch.empty_like(x, dtype=dtype)
        if kind == "batch_norm":
            kept |= {name: torch.empty(x.shape[1]) for name in ("mean", "variance")}
        elif self.backward:
            for name in ("variance",) if kind == "rms_norm" else ("mean", "variance"):
                kept[name] = torch.empty((len(x), groups) if groups else x.shape[:-1])
        self.step(kind, kept | parameters | {"dst": y}, post, epsilon=epsilon, groups=groups)
        if kind == "batch_norm":
            count = x.numel() // x.shape[1]
            self._update("running_mean", kept["mean"], MOMENTUM)
            self._update("running_var", kept["variance"], MOMENTUM * count / (count - 1))

        def backward(grad: Tensor) -> list[Tensor]:
            grads = {f"diff_{r}": torch.empty_like(t) for r, t in ({"src": x} | parameters).items()}
            given = {"scale": parameters["scale"], "diff_dst": grad}
            self.step(kind, kept | given | grads, epsilon=epsilon, groups=groups)
            if mended:
                deviation = self.eltwise(("linear", 1), kept["variance"][:, None], beta=epsilon)
                self.eltwise(("sqrt", 0), deviation, deviation)
                self._mend(grads["diff_src"], grad, given["scale"], deviation)
            return list(grads.values())

        return y, backward

    def _mend(self, grad_x: Tensor, grad: Tensor, scale: Tensor, deviation: Tensor) -> None:
        """Adds back the mean that oneDNN 3.13 takes off RMSNorm's gradient, as off LayerNorm's."""
        mean, weights = torch.empty_like(deviation), (scale / len(scale)).to(grad.dtype)[:, None]
        self.step("matmul", {"src": grad, "weights": weights, "dst": mean}, [("div", deviation)])
        self.binary("add", grad_x, mean, into=grad_x)

    def _update(self, name: str, value: Tensor, weight: float) -> None:
        state, weights = self.tensors[name], torch.full_like(value, weight / (1 - MOMENTUM))
        self.binary("mul", value, weights, ("add", state), ("linear", 1 - MOMENTUM), into=state)


# ---- Recipes


def row_norm(p: Program, kind: str, epsilon: float) -> list[Tensor]:
    y, backward = p.norm(kind, p.tensors["x"], epsilon)
    return [y, *backward(p.tensors["grad_y"])] if p.backward else [y]


def llama_add_norm(p: Program) -> list[Tensor]:
    total = p.binary("add", p.tensors["x"], p.tensors["residual"])
    y, backward = p.norm("rms_norm", total, 1e-5)
    if not p.backward:
        return [y, total]
    grad, grad_gamma = backward(p.tensors["grad_y"])
    p.binary("add", grad, p.tensors["grad_sum"], into=grad)
    return [y, total, grad, grad, grad_gamma]


def bert_output(p: Program) -> list[Tensor]:
    total = p.binary("add", p.tensors["x"], p.tensors["bias"])
    undrop = p.dropout(total)
    p.binary("add", total, p.tensors["residual"], into=total)
    y, backward = p.norm("layer_norm", total, 1e-12)
    if not p.backward:
        return [y]
    grad_total, *parameters = backward(p.tensors["grad_y"])
    grad = undrop(grad_total)
    return [y, grad, p.reduce("sum", grad, (1, grad.shape[1])), grad_total, *parameters]


def bert_mlp(p: Program) -> list[Tensor]:
    x, bias = p.tensors["x"], p.tensors["bias"]
    if not p.backward:
        y = p.binary("add", x, bias, GELU)
        p.dropout(y)
        return [y]
    total = p.binary("add", x, bias)
    y = p.eltwise(GELU, total)
    grad = p.eltwise_backward(GELU, total, p.dropout(y)(p.tensors["grad_y"]))
    return [y, grad, p.reduce("sum", grad, (1, len(bias)))]


def qwen3_q_norm(p: Program, gather: bool) -> list[Tensor]:
    heads = torch.unflatten(p.tensors["x"], -1, (-1, HEAD))
    return [p.norm("rms_norm", p.contiguous(heads) if gather else heads, 1e-6)[0]]


def _gated(p: Program, x: Tensor) -> Tensor:
    """In two steps, since an eltwise with a post-op has only reference code."""
    result = p.eltwise(SILU, p.tensors["gate"])
    return p.binary("mul", result, x, into=result)


def swiglu(p: Program) -> list[Tensor]:
    y = _gated(p, p.tensors["x"])
    return [y, *_gate_backward(p, p.tensors["grad_y"])] if p.backward else [y]


def _gate_backward(p: Program, grad: Tensor) -> list[Tensor]:
    x, gate = p.tensors["x"], p.tensors["gate"]
    grad_x = _gated(p, grad)
    return [grad_x, p.eltwise_backward(SILU, gate, p.binary("mul", grad, x))]


def mamba2_gated_norm(p: Program) -> list[Tensor]:
    gated = _gated(p, p.tensors["x"])
    y, backward = p.norm("rms_norm", gated, 1e-5)
    if not p.backward:
        return [y]
    grad, grad_gamma = backward(p.tensors["grad_y"])
    return [y, *_gate_backward(p, grad), grad_gamma]


def flux_block(p: Program) -> list[Tensor]:
    gate, scale, shift = (p.tensors[f"mod_{n}"][:, None] for n in ("gate", "scale", "shift"))
    total = p.binary("mul", p.tensors["x"], gate, ("add", p.tensors["residual"]))
    scale = p.eltwise(("linear", 1), scale, beta=1)
    return [p.norm("layer_norm", total, 1e-6, ("mul", scale), ("add", shift))[0], total]


def convnext_norm(p: Program) -> list[Tensor]:
    y, backward = p.norm("layer_norm", p.contiguous(p.tensors["x"].movedim(1, -1)), 1e-6)
    if not p.backward:
        return [y.movedim(-1, 1)]
    grad, *parameters = backward(p.contiguous(p.tensors["grad_y"].movedim(1, -1)))
    return [y.movedim(-1, 1), grad.movedim(-1, 1), *parameters]


def group_norm(
    p: Program, groups: int, epsilon: float, activation: PostOp, way: str
) -> list[Tensor]:
    x, time = p.tensors["x"], p.tensors.get("time")
    if time is not None:
        x = p.binary("add", x, time[:, :, None, None])
    if p.backward and way != "separate":
        raise AbsentError("its backward needs the value before the activation")
    if way == "post-op":
        return [p.norm("group_norm", x, epsilon, activation, groups=groups)[0]]
    if way == "as a layer norm":
        return [_groups_as_rows(p, x, groups, epsilon, activation)]
    normed, backward = p.norm("group_norm", x, epsilon, groups=groups)
    y = p.eltwise(activation, normed, into=None if p.backward else normed)
    if not p.backward:
        return [y]
    grad, *parameters = backward(p.eltwise_backward(activation, normed, p.tensors["grad_y"]))
    grad_time = [] if time is None else [p.reduce("sum", grad, (*time.shape, 1, 1))]
    return [y, grad, *grad_time, *parameters]


def _groups_as_rows(
    p: Program, x: Tensor, groups: int, epsilon: float, activation: PostOp
) -> Tensor:
    if not x.is_contiguous():
        raise AbsentError("a group is no row")
    y = torch.empty_like(x)
    rows = {"src": x.view(len(x) * groups, -1), "dst": y.view(len(x) * groups, -1)}
    p.step("layer_norm", rows, epsilon=epsilon)
    gamma, beta = (p.tensors[n].view(1, -1, *[1] * (x.ndim - 2)) for n in ("gamma", "beta"))
    return p.binary("mul", y, gamma, ("add", beta), activation, into=y)


def llama_add_norm_int8(p: Program) -> list[Tensor]:
    normed, _ = p.norm("rms_norm", p.binary("add", p.tensors["x"], p.tensors["residual"]), 1e-5)
    scale = p.reduce("max", p.eltwise(("abs", 0), normed), (len(normed), 1), ("linear", 1 / 127))
    return [p.binary("div", normed, scale, into=torch.empty_like(normed, dtype=torch.int8)), scale]


def qwen3_q_rope(p: Program, gather: bool) -> list[Tensor]:
    """oneDNN cannot index a table, and is given each row's cos and sin at no cost."""
    cos, sin = (p.tensors[name][p.tensors["position_ids"], None] for name in ("cos", "sin"))
    (normed,) = qwen3_q_norm(p, gather)
    swapped = torch.empty_like(normed)
    for source, target in zip(normed.chunk(2, -1), reversed(swapped.chunk(2, -1)), strict=True):
        p.copy(source, target)
    p.binary("mul", swapped, torch.cat([-sin, sin], -1), into=swapped)
    return [p.binary("mul", normed, torch.cat([cos, cos], -1), ("add", swapped), into=normed)]


def gemma3_sandwich(p: Program, mended: bool) -> list[Tensor]:
    first, second = (1 + p.tensors[name].float() for name in ("post_gamma", "gamma"))
    stream, first_backward = p.norm("rms_norm", p.tensors["x"], 1e-6, scale=first, mended=mended)
    p.binary("add", stream, p.tensors["residual"], into=stream)
    y, second_backward = p.norm("rms_norm", stream, 1e-6, scale=second, mended=mended)
    if not p.backward:
        return [y, stream]
    grad, grad_gamma = second_backward(p.tensors["grad_y"])
    p.binary("add", grad, p.tensors["grad_stream"], into=grad)
    return [y, stream, *first_backward(grad), grad, grad_gamma]


def _block_scales(p: Program, x: Tensor, block: int, largest: float) -> tuple[Tensor, Tensor]:
    """Gives x with a block in each row, and a scale for each."""
    blocks = x.view(-1, block)
    return blocks, p.reduce(
        "max", p.eltwise(("abs", 0), blocks), (len(blocks), 1), ("linear", 1 / largest)
    )


def deepseek_add_norm_fp8(p: Program, dtype: torch.dtype) -> list[Tensor]:
    stream = p.binary("add", p.tensors["x"], p.tensors["residual"])
    blocks, scale = _block_scales(p, p.norm("rms_norm", stream, 1e-6, dtype=dtype)[0], 128, 448)
    return [p.contiguous(p.binary("div", blocks, scale, into=blocks), FP8.dtype), stream, scale]


def swiglu_nvfp4(p: Program) -> list[Tensor]:
    gate, up = (p.contiguous(half, torch.float32) for half in p.tensors["x"].chunk(2, -1))
    blocks, scale = _block_scales(
        p, p.binary("mul", p.eltwise(SILU, gate, gate), up, into=gate), 16, 6
    )
    scale = p.eltwise(("clip", 2**-6), scale, scale, beta=448).view(len(gate), -1)
    rounded = torch.zeros(padded(*scale.shape), dtype=NVFP4.scale_dtype)
    p.copy(p.copy(scale, rounded[: len(scale), : scale.shape[1]]), scale)
    p.binary("div", blocks, scale.view(-1, 1), into=blocks)
    # oneDNN counts values where PyTorch counts bytes, so it fills half of this.
    y = p.contiguous(gate, torch.float4_e2m1fn_x2).view(torch.uint8).view(2, len(gate), -1)[0]
    return [y, p.contiguous(in_tiles(rounded))]


def efficientnet_norm(p: Program) -> list[Tensor]:
    normed, backward = p.norm("batch_norm", p.tensors["x"], 1e-5)
    y = p.eltwise(SILU, normed, into=None if p.backward else normed)
    return (
        [y, *backward(p.eltwise_backward(SILU, normed, p.tensors["grad_y"]))] if p.backward else [y]
    )


def resnet_block_end(p: Program) -> list[Tensor]:
    """oneDNN's BatchNorm with an add and a ReLU fused has no code for a CPU."""
    y, backward = p.norm("batch_norm", p.tensors["x"], 1e-5)
    p.binary("add", y, p.tensors["residual"], RELU, into=y)
    if not p.backward:
        return [y]
    grad = p.eltwise_backward(RELU, y, p.tensors["grad_y"])
    return [y, *backward(grad), grad]


def convnext_grn(p: Program) -> list[Tensor]:
    x, gamma, beta = p.tensors["x"].flatten(1, 2), p.tensors["gamma"], p.tensors["beta"]
    each_sample, shared = (len(x), 1, 1), (1, 1, len(gamma))
    active, y = p.eltwise(GELU, x), torch.empty_like(x)
    length = p.sum_rows(p.binary("mul", active, active, into=y), ("sqrt", 0))
    mean = p.reduce("mean", length, each_sample, ("add", torch.full(each_sample, 1e-6)))
    response = p.binary("div", length, mean)
    factor = p.binary("mul", response, gamma, ("add", torch.ones(shared)))
    p.binary("mul", active, factor, ("add", beta.view(shared)), into=y)
    if not p.backward:
        return [y]
    grad_y = p.tensors["grad_y"].flatten(1, 2)
    grad = p.binary("mul", grad_y, active)
    grad_factor = p.sum_rows(grad)
    grad_response = p.binary("mul", grad_factor, gamma)
    common = p.reduce("mean", p.binary("mul", grad_response, response), each_sample)
    slope = p.binary("sub", grad_response, common, ("div", mean), ("div", length))
    p.binary("mul", grad_y, factor, ("add", p.binary("mul", active, slope, into=active)), into=grad)
    grad_gamma = p.sum_rows(p.binary("mul", grad_factor, response).view(1, -1, len(gamma)))
    grad_beta = p.sum_rows(grad_y.view(1, -1, len(gamma)))
    return [y, p.eltwise_backward(GELU, x, grad), grad_gamma, grad_beta]


def probabilities(p: Program) -> list[Tensor]:
    y = p.binary("mul", p.tensors["x"], p.tensors["inverse_temperature"][:, None])
    p.step("softmax", {"src": y, "dst": y})
    return [y]


def _ways(*arguments: Any) -> dict[str, tuple[Any, ...]]:
    return {
        way: (group_norm, *arguments, way) for way in ("separate", "post-op", "as a layer norm")
    }


# By the kernel's name and the configuration's: a recipe and its arguments.
RECIPES: dict[str, dict[str, tuple[Any, ...]]] = {
    "gpt2_norm": {"": (row_norm, "layer_norm", 1e-5)},
    "llama_norm": {"": (row_norm, "rms_norm", 1e-5)},
    "llama_add_norm": {"": (llama_add_norm,)},
    "bert_norm": {"": (row_norm, "layer_norm", 1e-12)},
    "layer_norm_f32": {"": (row_norm, "layer_norm", 1e-5)},
    "rms_norm_bf16": {"": (row_norm, "rms_norm", 1e-5)},
    "bert_output": {"": (bert_output,)},
    "bert_mlp": {"": (bert_mlp,)},
    "vit_norm": {"": (row_norm, "layer_norm", 1e-6)},
    "qwen3_q_norm": {"strided": (qwen3_q_norm, False), "gathered": (qwen3_q_norm, True)},
    "swiglu": {"": (swiglu,)},
    "mamba2_gated_norm": {"": (mamba2_gated_norm,)},
    "flux_block": {"": (flux_block,)},
    "convnext_norm": {"": (convnext_norm,)},
    "unet_block": _ways(32, 1e-5, SILU),
    "unet_time_block": _ways(32, 1e-5, SILU),
    "vae_block": _ways(32, 1e-6, SILU),
    "wav2vec2_features": _ways(512, 1e-5, GELU),
    "llama_add_norm_int8": {"": (llama_add_norm_int8,)},
    "qwen3_q_rope": {"strided": (qwen3_q_rope, False), "gathered": (qwen3_q_rope, True)},
    "gemma3_sandwich": {"": (gemma3_sandwich, False), "mended": (gemma3_sandwich, True)},
    "deepseek_add_norm_fp8": {
        f"in {_name_of(dtype)}": (deepseek_add_norm_fp8, dtype)
        for dtype in (torch.bfloat16, torch.float32)
    },
    "swiglu_nvfp4": {"": (swiglu_nvfp4,)},
    "efficientnet_norm": {"": (efficientnet_norm,)},
    "resnet_block_end": {"": (resnet_block_end,)},
    "convnext_grn": {"": (convnext_grn,)},
    "probabilities": {"": (probabilities,)},
}


def version(library: ctypes.CDLL) -> str:
    library.bench_onednn_version.restype = POINTER(c_int * 3)
    return ".".join(map(str, library.bench_onednn_version().contents))


def makers(library: ctypes.CDLL, problem: Problem) -> dict[str, Maker]:
    def make(recipe: tuple[Any, ...], training: bool) -> Contender:
        program = Program(library, problem, training)
        tensors: list[Tensor] = recipe[0](program, *recipe[1:])

        def results() -> list[Tensor]:
            program.repeat(1)
            return tensors

        return Contender(program.repeat, results, ", ".join(program.implementations))

    recipes = RECIPES[problem.workload.kernel]
    return {name: functools.partial(make, recipe) for name, recipe in recipes.items()}
