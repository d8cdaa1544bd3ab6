"""normforge.kernel, on NumPy arrays and other DLPack producers."""

import pickle

import numpy as np
import pytest
import torch

import normforge

BLOCK = normforge.kernel('residual(), output "sum", rms_norm { eps = 1e-6 }')


def arrays(dtype=np.float32):
    source = np.random.default_rng(0)
    return [source.normal(size=shape).astype(dtype) for shape in ((5, 24), (5, 24), 24)]


def check_block(x, r, w, tolerance=1e-6):
    y, total = BLOCK(x, residual=r, gamma=w)
    assert type(y) is np.ndarray
    assert y.dtype == x.dtype
    assert np.array_equal(total, x + r)
    wide = total.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-6) * w
    assert np.linalg.norm(y - expected) <= tolerance * np.linalg.norm(expected)
    return y


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float16, 2.0**-11)])
def test_dtypes(dtype, tolerance, kernels_run):
    with kernels_run(1):
        check_block(*arrays(dtype), tolerance)


@pytest.mark.quick
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1],
        lambda a: a[..., ::-1],
        lambda a: np.repeat(a, 2, 0)[::2],
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        np.asfortranarray,
    ],
)
@pytest.mark.parametrize("which", range(3))
def test_strides(view, which):
    given = arrays()
    given[which] = view(given[which])
    check_block(*given)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")
def test_read_only_and_broadcast():
    x, r, w = arrays()
    x.flags.writeable = False
    assert check_block(x, np.broadcast_to(r[0], r.shape), w).flags.writeable


def test_empty():
    x, r, w = arrays()
    assert check_block(x[:0], r[:0], w).shape == (0, 24)


@pytest.mark.quick
def test_dropout():
    drop, x = pickle.loads(pickle.dumps(normforge.kernel("dropout()"))), np.ones((9, 64), "f")
    assert np.array_equal(drop(x, seed=2**64 - 1), drop(x, seed=2**64 - 1))
    masks = [drop(x), drop(x), drop(x, seed=1), drop(x, seed=2), drop(x, seed=1, offset=1)]
    assert len({mask.tobytes() for mask in masks}) == 5
    assert np.array_equal(drop(x, training=False), x)


class Legacy:
    """A producer from before DLPack 1, with no library around it."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_another_producer():
    x, r, w = arrays()
    y, _ = BLOCK(Legacy(x), residual=torch._neg_view(torch.from_numpy(-r)), gamma=Legacy(w))
    assert np.array_equal(y, check_block(x, r, w))


def test_torch_tensors(device):
    x, r, w = (torch.from_numpy(array).to(device) for array in arrays())
    y, _ = BLOCK(torch._neg_view(-x), residual=r, gamma=w)
    torch.testing.assert_close(y, torch.from_numpy(check_block(*arrays())).to(device))


X, _, W = arrays()
T = torch.from_numpy(X)
NORM = normforge.kernel("rms_norm()")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: NORM([1.0]), TypeError, "'x' must be an array with __dlpack__, not list"),
        (lambda: NORM(X, gamma=1.0), TypeError, "'gamma' must be an array"),
        (lambda: NORM(X.astype("d")), TypeError, "'x' must be float32.*not float64"),
        (lambda: NORM(X, gamma=W.astype(">f")), TypeError, "'gamma' cannot be shared"),
        (lambda: NORM(X, gamma=W.astype(object)), TypeError, "'gamma' cannot be shared"),
        (lambda: NORM(X, gamma=X), ValueError, r"'gamma' must have shape \(24,\)"),
        (lambda: NORM(X, seed=-1), ValueError, "'seed' must be from 0"),
        (lambda: NORM(X, offset=0.5), TypeError, "'offset' must be an int"),
        (lambda: NORM(T, gamma=W), TypeError, "'gamma' must be a torch.Tensor, as x is"),
        (lambda: NORM(T.clone().requires_grad_()), TypeError, "'x' requires a gradient"),
        (lambda: NORM(T.to("meta")), TypeError, "'x' is no plain tensor"),
        (lambda: normforge.kernel("dropout")(X, p=2), ValueError, "'p' must be from 0 to 1"),
        (lambda: normforge.kernel("out_dtype = 'bf16'")(X), TypeError, "numpy does not have"),
        (lambda: NORM(np.frombuffer(bytearray(97), "f", 24, 1)), ValueError, "'x' is not aligned"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
