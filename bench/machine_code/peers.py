"""The forward kernels that ours are held against: Liger's, and a plain one with no guards."""

import ctypes
import importlib
import importlib.metadata
import os
from pathlib import Path
from typing import Any, NamedTuple

from . import sass


class RowNorm(NamedTuple):
    dtype: str  # f32 or bf16
    centred: bool  # LayerNorm, or else RMSNorm
    residual: bool  # is added first, and the sum is an output too
    width: int

    def spec(self) -> str:
        steps = 'residual(), output "total", ' * self.residual
        norm = "layer_norm" if self.centred else "rms_norm"
        return f'kernel "norm" {{ dtype = "{self.dtype}", {steps}{norm}() }}'


def _compile(source: str, options: list[str]) -> bytes:
    files = importlib.metadata.files("nvidia-cuda-nvrtc") or []
    paths = {
        file.name.partition(".")[0]: str(file.locate()) for file in files if ".alt" not in file.name
    }
    ctypes.CDLL(paths["libnvrtc-builtins"], ctypes.RTLD_GLOBAL)
    nvrtc, program, size = ctypes.CDLL(paths["libnvrtc"]), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"plain.cu", 0, None, None)
    words = (ctypes.c_char_p * len(options))(*[option.encode() for option in options])
    failed = nvrtc.nvrtcCompileProgram(program, len(options), words)
    part = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{part}")(program, result)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise RuntimeError(result.value.decode())
    return result.raw


def plain(norm: RowNorm, threads: tuple[int, int]) -> sass.Counts:
    """In blocks of that shape."""
    macros = {
        "BYTES": 4 if norm.dtype == "f32" else 2,
        "CHANNELS": norm.width,
        "X": threads[0],
        "Y": threads[1],
        "CENTRED": int(norm.centred),
        "RESIDUAL": int(norm.residual),
    }
    options = ["-arch=sm_90", *[f"-D{name}={value}" for name, value in macros.items()]]
    return sass.count(_compile(Path(__file__).with_name("plain.cu").read_text(), options))["plain"]


def _liger_kernel(norm: RowNorm, block: int) -> tuple[Any, dict[str, Any]]:
    """With its constants, as Liger chooses them for many rows. Casting mode 1 computes in f32."""
    name = "layer_norm" if norm.centred else "fused_add_" * norm.residual + "rms_norm"
    in_blocks = name == "rms_norm" and block <= 256
    module = importlib.import_module(f"liger_kernel.ops.{name}")
    kernel = getattr(module, f"_{'block_' * in_blocks}{name}_forward_kernel")
    rows = 16 if in_blocks else 1
    return kernel, {
        "BLOCK_SIZE": block,
        "BLOCK_ROW": rows,
        "casting_mode": 1,
        "elementwise_affine": True,
    }


def liger(norm: RowNorm) -> tuple[sass.Counts, int] | None:
    """With the threads for each row. None if Liger has no such kernel."""
    if norm.centred and norm.residual:
        return None
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"  # as Liger is used today
    triton = importlib.import_module("triton")
    block, warps = importlib.import_module("liger_kernel.ops.utils").calculate_settings(norm.width)
    kernel, constants = _liger_kernel(norm, block)
    signature, hints = {}, {}
    # As Triton specialises a launch: a 1 becomes a constant, and multiples of 16 are noted.
    for place, name in enumerate(kernel.arg_names):
        owner = name.partition("_")[0]
        if name.endswith("_stride") and owner in ("W", "B", "Mean", "RSTD"):
            constants[name] = 1
        if name.endswith("_ptr"):
            kind = "*fp32" if norm.dtype == "f32" or owner in ("Mean", "RSTD") else "*bf16"
        else:
            kind = (
                "constexpr" if name in constants else "fp32" if name in ("eps", "offset") else "i32"
            )
        signature[name] = kind
        if kind not in ("constexpr", "fp32"):
            hints[place,] = [["tt.divisibility", 16]]
    used = {name: value for name, value in constants.items() if name in signature}
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, used, hints),
        triton.backends.compiler.GPUTarget("cuda", 90, 32),
        {"num_warps": warps},
    )
    (counts,) = sass.count(compiled.asm["cubin"]).values()
    return counts, 32 * warps // constants["BLOCK_ROW"]
