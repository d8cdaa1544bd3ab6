"""Fused normalization kernels, generated for the tensors at hand.

This package works on NumPy arrays and other DLPack producers. `normforge.torch` adds autograd,
torch.compile and modules.
"""

from ._core import VERSION as __version__  # noqa: N811
from ._errors import SpecError, UnavailableError
from ._kernel import Kernel, kernel, load
from ._record import Recording, record
from ._stats import stats

__all__ = [
    "Kernel",
    "Recording",
    "SpecError",
    "UnavailableError",
    "__version__",
    "kernel",
    "load",
    "record",
    "stats",
]
