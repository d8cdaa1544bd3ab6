"""Runs the plain norms on NumPy arrays, where there is no compiler."""

import itertools
import sys

import numpy as np

import normforge

random = np.random.default_rng(0)
DTYPES = [("float32", "float32"), ("float16", "float16"), ("float16", "float32")]
NORMS = {  # the lines that x is normalized over, and the parameters
    "layer_norm()": ((-1, 96), ("gamma", "beta")),
    "rms_norm { eps = 1e-5 }": ((-1, 96), ("gamma",)),
    "group_norm(32)": ((2 * 32, -1), ("gamma", "beta")),
}

launches = 0
for spec, (dtype, parameter_dtype) in itertools.product(NORMS, DTYPES):
    lines, names = NORMS[spec]
    x = random.standard_normal((2, 96, 96)).astype(dtype)
    plain = x.astype(np.float64).reshape(lines)
    if "rms" not in spec:
        plain -= plain.mean(-1, keepdims=True)
    plain = (plain / np.sqrt((plain**2).mean(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    shape = (96, 1) if "group" in spec else (96,)
    tolerance = 1e-5 if dtype == "float32" else 1e-3
    for count in range(len(names) + 1):
        given = {
            name: random.standard_normal(shape).astype(parameter_dtype) for name in names[:count]
        }
        wanted = plain * given.get("gamma", 1) + given.get("beta", 0)
        y = normforge.kernel(spec)(x, **given)
        np.testing.assert_allclose(y, wanted, rtol=tolerance, atol=1e-5, err_msg=spec)
        launches += 1
assert normforge.stats() == {"launches": launches, "compiles": 0, "fallbacks": 0}
assert "torch" not in sys.modules

try:
    normforge.kernel("layer_norm(), gelu()")(x)
except normforge.UnavailableError as error:
    sys.stdout.write(str(error))
