"""Forward row kernels of several steps, which have no peer here and are held to their counts."""

from typing import NamedTuple

from ..suite.workloads import ROOT

HEAD = 128


class Fused(NamedTuple):
    title: str
    source: str  # of a kernel named "norm"; WIDTH stands for its channels
    reductions: int  # over a whole row. Those over a head or a block stay within a warp
    doubled: bool = False  # x is twice as wide as y

    def spec(self, width: int) -> str:
        return self.source.replace("WIDTH", str(width))


def _kernel(steps: str, dtype: str = "bf16") -> str:
    return f'kernel "norm" {{ dtype = "{dtype}", {steps} }}'


_POLYNORM = (ROOT / "specs/polynorm.lua").read_text().partition('kernel "')[0]

KERNELS = {
    "sandwich": Fused(
        "RMSNorm, residual, RMSNorm, bf16",
        _kernel('rms_norm { name = "post" }, round(), residual(), output "stream", rms_norm()'),
        reductions=2,
    ),
    "rope": Fused(
        f"RMSNorm on heads of {HEAD}, indexed RoPE, bf16",
        _kernel(
            f'rms_norm {{ groups = WIDTH // {HEAD}, axes = "member" }}, rope {{ indexed = true }}'
        ),
        reductions=0,
    ),
    "fp8": Fused(
        "residual, RMSNorm, fp8 in blocks, bf16",
        _kernel('residual(), output "stream", rms_norm(), quantize { "f8e4m3", block = 128 }'),
        reductions=1,
    ),
    "nvfp4": Fused(
        "packed SwiGLU, NVFP4, bf16",
        _kernel('glu(silu), quantize { "nvfp4", scale_layout = "swizzled" }'),
        reductions=0,
        doubled=True,
    ),
    "softmax": Fused("softmax, f32", _kernel("softmax()", "f32"), reductions=2),
    "polynorm": Fused("PolyNorm, bf16", _POLYNORM + _kernel("polynorm"), reductions=3),
}
