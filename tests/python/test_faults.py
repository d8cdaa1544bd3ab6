"""What a long-running program meets: leaks, short memory, races, forks and interrupts."""

import gc
import importlib.util
import os
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import normforge
import normforge.torch as nft
from comparing import FULL, assert_same, leaf, with_gradients

# ---- Leaks


def layer_norm(x, w, b):
    return nft.layer_norm(x, (24,), w, b)


def test_calls_leak_nothing():
    x, w, b = torch.randn(3, 24), torch.randn(24), torch.randn(24)
    tracked, array = list(map(leaf, (x, w, b))), x.numpy()
    on_arrays, size, eps = normforge.kernel("scale()"), [24], float("1e-5")

    def calls():
        for _ in range(100):
            nft.layer_norm(x, size, w, b, eps)
            nft.layer_norm(tracked[0], size, *tracked[1:], eps).sum().backward()
            layer_norm(*tracked)
            on_arrays(array[:, ::-1], scale=array[0])
            with pytest.raises(ValueError, match="'bias'"):
                layer_norm(x, w, x)
        gc.collect()
        # Python's cache of attributes keeps up to 4096 of the names that PyTorch's engine makes.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        counts = [sys.getrefcount(each) for each in (x, w, b, *tracked, array, size, eps)]
        return counts, tracemalloc.get_traced_memory()[0]

    calls()
    tracemalloc.start()
    try:
        counts, memory = zip(calls(), calls(), calls(), strict=True)
    finally:
        tracemalloc.stop()
    assert counts[0] == counts[1] == counts[2]
    # A leak shows in each span, and by no less than the smallest object for each round.
    assert min(np.diff(memory)) < 100 * 16


def resources():
    """The descriptors, the mappings of files, and the launchers."""
    gc.collect()
    mappings = re.findall(r"/.*", Path("/proc/self/maps").read_text())
    launchers = sum(type(each) is normforge._core.Launcher for each in gc.get_objects())
    return len(list(Path("/proc/self/fd").iterdir())), len(mappings), launchers


def test_kernels_that_are_dropped_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("normforge._definition._MAX_DEFINITIONS", 4)
    x, w, kept = torch.randn(24, 3).T, torch.randn(24), nft.kernel("scale()")
    expected = with_gradients(lambda x, w: kept(x, scale=w), x, w)

    def cycles(first, count):
        for index in range(first, first + count):
            spec = f"scale() -- each text is a kernel of its own: {index}"
            assert np.array_equal(normforge.kernel(spec)(x.numpy(), scale=w.numpy()), x * w)
            with_gradients(lambda x, w, spec=spec: nft.kernel(spec)(x, scale=w), x, w)
        return resources()

    before = cycles(0, 8)
    assert cycles(8, 2000 if FULL else 16) == before
    assert_same(with_gradients(lambda x, w: kept(x, scale=w), x, w), expected)


# ---- In processes of their own, which import no PyTorch


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="needs CPython's _testcapi")
def test_each_allocation_may_fail(python):
    """Until a hundred tries in a row have not come as far as the one that fails."""
    code = """
        import _testcapi, itertools, numpy, normforge

        x, w = numpy.ones((2000, 24), "f"), numpy.full(24, 2, "f")
        kernel, fresh = normforge.kernel("scale()"), itertools.count(1)
        kernel(x, scale=w)
        for call in (
            lambda x: kernel(x[:1], scale=w),
            lambda x: kernel(x, scale=w),
            lambda x: kernel(x, scale=w, seed=1),
            lambda x: normforge.kernel(f"scale() -- {len(x)}") and 2 * x,
        ):
            refused = []
            for index in itertools.count():
                given = x[: next(fresh)]
                # CPython crashes if it cannot make the pair that dict.items() reuses. This stocks
                # its free list.
                [(each, each) for each in range(200)]
                _testcapi.set_nomemory(index, index + 1)
                try:
                    y = call(given)
                except MemoryError:
                    y = None
                finally:
                    _testcapi.remove_mem_hooks()
                refused += [index] * (y is None)
                assert (call(given) if y is None else y).tolist()[0] == [2] * 24
                if index > 100 + max(refused, default=0):
                    break
            print(len(refused))
    """
    counts = [int(count) for count in python(code).split()]
    print("allocations that failed:", counts)
    assert len(counts) == 4
    assert all(counts)


def test_threads_compile_a_cold_kernel_once(python, tmp_path):
    code = """
        import threading, numpy, normforge
        from concurrent.futures import ThreadPoolExecutor

        def work(rows):
            start.wait()
            return normforge.kernel("relu6")(numpy.full((rows, 24), 9, "f")).mean()

        start = threading.Barrier(16)
        with ThreadPoolExecutor(16) as pool:
            assert set(pool.map(work, range(1, 17))) == {6}
        print(normforge.stats()["compiles"])
    """
    assert python(code, NORMFORGE_CACHE=tmp_path) == "1"


@pytest.fixture
def compiler(tmp_path):
    """Makes a compiler that first runs a command, the first time that it is given a kernel."""

    def make(command):
        path, mark = tmp_path / "cc", tmp_path / "compiling"
        path.write_text(
            f'#!/bin/sh\ncase "$*" in *-shared*) mkdir "{mark}" 2>&- && {{ {command}; }} ;; esac\n'
            f'exec {os.environ.get("NORMFORGE_CC", "cc")} "$@"\n'
        )
        path.chmod(0o700)
        return {"NORMFORGE_CC": path, "NORMFORGE_CACHE": tmp_path / "cache", "MARK": mark}

    return make


def test_fork_after_a_call_and_during_a_compile(python, compiler):
    code = """
        import os, signal, threading, time, numpy, normforge
        kernel, x = normforge.kernel("relu6"), numpy.full((1 << 16, 24), 9, "f")

        def in_a_child():
            if not (child := os.fork()):
                signal.alarm(300)
                os._exit(0 if (kernel(x) == 6).all() else 1)
            print(os.waitpid(child, 0)[1])

        compiling = threading.Thread(target=kernel, args=(x,))
        compiling.start()
        while compiling.is_alive() and not os.path.exists(os.environ["MARK"]):
            time.sleep(0.01)
        in_a_child()
        os.rmdir(os.environ["MARK"])
        compiling.join()
        in_a_child()
    """
    assert python(code, **compiler('while [ -d "$MARK" ]; do sleep 0.05; done')) == "0\n0"


def test_an_interrupt_during_a_warning(python, compiler):
    """A cache that cannot be written calls back into Python, and the handler then runs there."""
    code = """
        import logging, signal, traceback, numpy, normforge
        signal.signal(signal.SIGINT, signal.default_int_handler)
        logging.getLogger("normforge").addFilter(lambda _: signal.raise_signal(signal.SIGINT))
        kernel, x = normforge.kernel("relu6"), numpy.full((3, 24), 9, "f")
        try:
            kernel(x).mean()
        except KeyboardInterrupt:
            print("in warn" in traceback.format_exc(), kernel(x).mean(), end=" ")
            print(normforge.stats()["compiles"])
    """
    spoil = 'rm -rf "$NORMFORGE_CACHE"; touch "$NORMFORGE_CACHE"'
    assert python(code, **compiler(spoil)) == "True 6.0 1"
