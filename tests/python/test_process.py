"""What concerns the process: imports, the environment, threads and older PyTorch."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft
from comparing import assert_near, assert_same, with_gradients

ROOT = Path(__file__).parents[2]

# Prints the compiles and the modules that it has imported, or the error.
RUN = """
    import sys, numpy, normforge
    kernel = normforge.kernel("rms_norm(), relu()")
    try:
        for rows in (64, 2, 3):
            assert abs(kernel(numpy.full((rows, 24), 9, "f")) - 1).max() < 1e-6
        print(normforge.stats()["compiles"], "torch" in sys.modules)
    except RuntimeError as error:
        print(type(error).__name__, error)
"""


def test_compiles_once_and_imports_no_torch(python, tmp_path):
    refusal = python(RUN, NORMFORGE_CACHE=tmp_path, NORMFORGE_JIT=0)
    assert refusal.startswith("RuntimeError")  # an UnavailableError would make PyTorch fall back
    assert "NORMFORGE_JIT" in refusal
    assert python(RUN, NORMFORGE_CACHE=tmp_path) == "1 False"
    assert python(RUN, NORMFORGE_CACHE=tmp_path, NORMFORGE_JIT=0) == "0 False"


def test_a_thread_with_a_small_stack(python):
    code = """
        import threading, numpy, normforge
        kernel, x = normforge.kernel("rms_norm(), relu()"), numpy.full((8, 24), 9, "f")
        kernel(x)
        threading.stack_size(48 << 10)
        threading.Thread(target=lambda: print(round(kernel(x).sum()))).start()
    """
    assert python(code) == "192"


def test_a_pack_needs_no_compiler(python, tmp_path):
    program = Path(normforge._core.__file__).parent / "bin" / "normforge"
    if not program.exists():
        pytest.skip("needs the wheel's command line")
    spec, pack = tmp_path / "spec.lua", tmp_path / "own.pack"
    spec.write_text("kernel 'own' { rms_norm(), relu() }")
    subprocess.run([program, "pack", "export", spec, "-o", pack], check=True)
    bare = {"NORMFORGE_CACHE": tmp_path / "cache", "NORMFORGE_CC": tmp_path / "no-cc"}
    assert python(RUN, **bare).startswith("UnavailableError")
    assert python(RUN, **bare, NORMFORGE_PACK=pack) == "0 False"


def test_tuning_on_first_call(python, tmp_path):
    compiles, _ = python(
        RUN.replace("2, 3", ""), NORMFORGE_CACHE=tmp_path, NORMFORGE_TUNE=3
    ).split()
    assert int(compiles) > 1 or list(tmp_path.glob("tuning/*/*.txt"))


def test_old_torch_and_no_compiler(python, tmp_path):
    """Two cases in one interpreter, since importing torch is slow."""
    code = f"""
        import os, torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        import normforge, normforge.torch as nft, torch.nn.functional as F

        def check(ours, theirs):
            x = torch.randn(3, 5, 24)
            for x in (x, x[:1], torch._neg_view(x), x.mT.contiguous().mT):
                torch.testing.assert_close(ours(x), theirs(x))
                x = x.detach().requires_grad_()
                grads = [torch.autograd.grad(f(x), x, x.cos()) for f in (ours, theirs)]
                torch.testing.assert_close(*grads)

        w = torch.nn.Parameter(torch.randn(24))
        check(lambda x: nft.layer_norm(x, (24,), w, w), lambda x: F.layer_norm(x, (24,), w, w))
        print(normforge.stats()["launches"], normforge.stats()["fallbacks"])
        os.environ.update(NORMFORGE_CC="/no/such/cc", NORMFORGE_CACHE={str(tmp_path)!r})
        check(nft.kernel("tanh"), torch.tanh)
        print(normforge.stats()["launches"], normforge.stats()["fallbacks"])
        x = torch.tensor([3.0, 1.0, 2.0], requires_grad=True)
        nft.quantiles(x, [0.5]).backward()
        print(x.grad.argmax().item(), normforge.stats()["fallbacks"])
    """
    assert python(code).split() == ["12", "0", "12", "8", "2", "9"]


def test_dlpack_declarations(tmp_path):
    headers, ours = Path(torch.__file__).parent / "include", ROOT / "python" / "extension"
    if not (hasattr(torch.Tensor, "__dlpack_c_exchange_api__") and ours.exists()):
        pytest.skip("needs the source, and a PyTorch with DLPack's exchange API")
    source = Path(__file__).with_name("dlpack_layout.cpp")
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    subprocess.run([compiler, "-fsyntax-only", f"-I{headers}", f"-I{ROOT}", source], check=True)


# ---- Threads


def large():
    return torch.randn(1 << 15, 24), torch.randn(24), torch.randn(24)


def layer_norm(x, w, b):
    return nft.layer_norm(x, (24,), w, b)


def test_same_bits_for_any_thread_count(threads):
    tensors, results = large(), []
    for count in (1, 2, 5):
        threads(count)
        results.append(with_gradients(layer_norm, *tensors))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def test_work_runs_on_torchs_own_threads(threads):
    """Denormals are flushed thread by thread, so the rows show which threads did them."""
    threads(2)
    x, w = torch.full((1 << 15, 24), 1e-40), torch.ones(24)
    kernel = nft.kernel("scale()")
    kernel(x * w, scale=w)  # the pool now exists, and a thread started later would inherit the mode
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush denormals")
    try:
        y = kernel(x, scale=w)
    finally:
        torch.set_flush_denormal(False)
    if torch.__version__ >= "2.10":  # before that, a thread may take both halves
        assert (y == 0).float().mean() == 0.5
    assert ((y == 0) | (y == x)).all()


def test_long_calls_release_the_interpreter(threads):
    threads(1)
    kernel, x = normforge.kernel("scale()"), np.ones((1 << 13, 24), "f")
    kernel(x, scale=x[0])
    started, seen = threading.Event(), []
    other = threading.Thread(target=lambda: seen.append(started.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread runs only when this one lets go
    try:
        other.start()
        started.set()
        assert any(kernel(x, scale=x[0]) is not None and seen for _ in range(20000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_many_threads_on_one_launcher(threads):
    threads(2)
    x, w, b = large()
    expected = F.layer_norm(x, (24,), w, b)

    def work(first):
        for rows in range(first, 2400, 16):  # more sizes than a launcher remembers
            assert_near(layer_norm(x[:rows], w, b), expected[:rows])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
