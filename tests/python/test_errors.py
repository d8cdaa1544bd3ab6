"""Bad input, and what goes to PyTorch's own operations."""

import copy
import logging
import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft
from comparing import assert_near
from normforge import _errors

X, W = torch.ones(3, 24), torch.ones(24)
K = nft.kernel("gate(), dropout(), rms_norm()")

WRONG = [
    (lambda: nft.layer_norm(None, (24,)), TypeError, "'input' must be a torch.Tensor, not None"),
    (lambda: nft.layer_norm(X.numpy(), (24,)), TypeError, "'input' must be a torch.Tensor"),
    (lambda: nft.layer_norm(X.int(), (24,)), TypeError, "'input' must be float32.*not torch.int32"),
    (lambda: nft.layer_norm(X, 24), TypeError, "'normalized_shape' must be a tuple"),
    (lambda: nft.layer_norm(X, ()), ValueError, "'normalized_shape' must be the last"),
    (lambda: nft.layer_norm(X, (2**70,)), ValueError, "'normalized_shape' must be the last"),
    (lambda: nft.layer_norm(X, ("a",)), ValueError, "'normalized_shape' must be the last"),
    (lambda: nft.layer_norm(X, (1, 3, 24)), ValueError, r"input's shape \(3, 24\)"),
    (lambda: nft.layer_norm(X[0, 0], (1,)), ValueError, r"input's shape \(\)"),
    (lambda: nft.layer_norm(X, (24,), W[:5]), ValueError, r"'weight' must have shape \(24,\)"),
    (lambda: nft.layer_norm(X, (24,), W, X[:1]), ValueError, r"'bias' must have shape \(24,\)"),
    (lambda: nft.layer_norm(X, (24,), 1.0), TypeError, "'weight' must be a torch.Tensor"),
    (lambda: nft.layer_norm(X, (24,), [1] * 24), TypeError, "'weight' must be a torch.Tensor"),
    (lambda: nft.layer_norm(X, (24,), W.double()), TypeError, "'weight' must be float32"),
    (lambda: nft.layer_norm(X, (24,), W.to("meta")), ValueError, "'weight' must be on cpu"),
    (lambda: nft.layer_norm(X, (24,), W, W, None), TypeError, "'eps' must be a number"),
    (lambda: nft.layer_norm(X, (24,), W, W, bytes(8)), TypeError, "'eps' must be a number"),
    (lambda: nft.layer_norm(X, (24,), W, W, W), TypeError, "'eps' must be a number"),
    (lambda: nft.rms_norm(X, (24,), W, "1"), TypeError, "'eps' must be a number"),
    (lambda: nft.group_norm(W, 2), ValueError, r"'input' must have shape \(N, C"),
    (lambda: nft.group_norm(X, 5), ValueError, "'num_groups' must divide the input's 24"),
    (lambda: nft.group_norm(X, 0), ValueError, "'num_groups' must divide"),
    (lambda: nft.group_norm(X, 2**50), ValueError, "'num_groups' must divide"),
    (lambda: nft.group_norm(X, 2.0), TypeError, "'num_groups' must be an int"),
    (lambda: K(X), TypeError, r"'gate', of shape \(3, 24\), is missing"),
    (lambda: K(X.double()), TypeError, "'gate'.* is missing"),
    (lambda: K(X.to("meta")), TypeError, "'gate'.* is missing"),
    (lambda: K(None, gate=X), TypeError, "'x' must be a torch.Tensor"),
    (lambda: K(X, gate=X, gama=W), TypeError, "no argument 'gama'; did you mean 'gamma'"),
    (lambda: K(X, gate=X, weight=W), TypeError, "'gamma'. It takes x, gate, gamma, p, eps"),
    (lambda: K(X, gate=X, bias=W), TypeError, "no argument 'bias'; it takes"),
    (lambda: K(X, gate=X, epsilon=1), TypeError, "did you mean 'eps'"),
    (lambda: K(X, gate=X, seed=1), TypeError, "follow torch.manual_seed"),
    (lambda: nft.kernel("specs/bert.lua"), TypeError, r"load\('specs/bert.lua'\) reads a file"),
    (lambda: nft.Kernel(Path("bert")), TypeError, r"load\('bert'\) reads a file"),
    (lambda: K(X, gate=3), TypeError, "'gate' must be a torch.Tensor, not int"),
    (lambda: K(X, gate=W), ValueError, r"'gate' must have shape \(3, 24\), not \(24,\)"),
    (lambda: K(X, gate=X.bool()), TypeError, "'gate' must be float32.*not bool"),
    (lambda: K(X.cfloat(), gate=X), TypeError, "'x' must be float32.*not complex64"),
    (lambda: K(X, gate=X.to("meta")), ValueError, "'gate' must be on cpu"),
    (lambda: K(X, gate=X.to_sparse()), TypeError, "'gate' must be a strided tensor"),
    (lambda: K(X[0, 0], gate=X), ValueError, "'x' has shape"),
    (lambda: K(X, gate=X, channel_dim=2), ValueError, "no dimension 2"),
    (lambda: K(X, gate=X, channel_dim=2**70), ValueError, "no dimension"),
    (lambda: K(X, gate=X, channel_dim="c"), TypeError, "'channel_dim' must be an int"),
    (lambda: K(X, gate=X, p=1.5), ValueError, "'p' must be from 0 to 1"),
    (lambda: K(X, gate=X, p=float("nan")), ValueError, "'p' must be from 0 to 1"),
    (lambda: nft.kernel("channels = 8, relu")(X), ValueError, "'x' must have 8 channels"),
    (lambda: nft.kernel("group_norm(5)")(X), ValueError, "'x' must have a multiple of 5"),
    (lambda: nft.kernel("dtype = 'f16', relu")(X), TypeError, "'x' must be float16, as the spec"),
    (lambda: nft.kernel("bias 'training'"), ValueError, "'training' is an option of every call"),
    (lambda: nft.kernel(None), TypeError, "a spec must be a str"),
    (lambda: nft.kernel("kernel 'a' {}\nkernel 'b' {}"), ValueError, "one kernel, not a, b"),
    (lambda: nft.load("no/such.lua"), FileNotFoundError, "such.lua"),
]


@pytest.mark.quick
@pytest.mark.parametrize(("call", "kind", "message"), WRONG, ids=[case[2] for case in WRONG])
def test_bad_input(call, kind, message, kernels_run):
    nft.layer_norm(X, (24,), W, W)  # a remembered plan must not let the wrong call through
    for _ in range(2):
        with kernels_run(0), pytest.raises(kind, match=message):
            call()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("spec", "line"),
    [
        ("layernorm()", 1),
        ("bias(),\nrelu(),\ndropout(2)", 3),
        ("-- a comment\nkernel 'k' {\n  rms_norm { ep = 1 },\n}", 3),
        ("relu,\n\0", 2),
    ],
    ids=ascii,
)
def test_a_spec_error_has_its_line(spec, line):
    with pytest.raises(normforge.SpecError) as caught:
        nft.kernel(spec)
    assert caught.value.line == pickle.loads(pickle.dumps(caught.value)).line == line


def test_files_as_people_save_them(tmp_path):
    path = tmp_path / "my spéc.lua"
    path.write_bytes(b"\xef\xbb\xbf-- caf\xe9\r\nkernel 'k' {\r\n  relu,\r\n}\r\n")
    kernel = nft.load(path)["k"]
    path.write_text("kernel 'k' {\n  rellu(),\n}")
    with pytest.raises(normforge.SpecError, match=r"my spéc\.lua:2: unknown name 'rellu'"):
        nft.load(path)
    path.unlink()
    for each in (kernel, copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert torch.equal(each(X - 2 * torch.eye(3, 24)), 1 - torch.eye(3, 24))


def test_fallbacks_are_counted_and_logged_once(falls_back, caplog, monkeypatch):
    monkeypatch.setattr(_errors, "_logged", set())
    x = torch.randn(3, 24, dtype=torch.float64)
    with falls_back(3), caplog.at_level(logging.WARNING, "normforge"):
        assert torch.equal(nft.layer_norm(x, (24,)), F.layer_norm(x, (24,)))
        assert torch.equal(nft.rms_norm(x, (24,)), F.rms_norm(x, (24,)))
        assert nft.kernel("relu")(x).dtype == torch.float64
    assert len(caplog.records) == 1
    assert "float64" in caplog.text


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_nested_tensors(layout, falls_back):
    parts = [torch.randn(2, 24), torch.randn(5, 24)]
    with falls_back():
        y = nft.layer_norm(torch.nested.nested_tensor(parts, layout=layout), (24,), W, W)
    assert_near(y.unbind(), [F.layer_norm(part, (24,), W, W) for part in parts])
