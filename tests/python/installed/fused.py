"""Compiles and runs a fused kernel, where NumPy is the only other package."""

import re
import sys
from pathlib import Path

import numpy as np

before = Path("/proc/self/maps").read_text()

import normforge  # noqa: E402

x, residual = np.random.default_rng(0).standard_normal((2, 5, 70), dtype=np.float32)
y = normforge.kernel("residual(), rms_norm { eps = 1e-6 }, relu()")(x, residual=residual)
total = x.astype(np.float64) + residual
wanted = np.maximum(total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-6), 0)
np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-6)
assert normforge.stats() == {"launches": 1, "compiles": 1, "fallbacks": 0}
assert "torch" not in sys.modules

assert Path(normforge.__file__).is_relative_to(sys.prefix)
mapped = set(re.findall(r"/\S+\.so\S*", Path("/proc/self/maps").read_text()))
names = {Path(path).name for path in mapped if path not in before}
assert "_core.abi3.so" in names
assert not [name for name in names if re.match(r"lib.?omp", name)], names
