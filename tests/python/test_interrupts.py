"""Ctrl-C stops a wait for a compiler that hangs, and the call can then be repeated."""

import os
import select
import signal
import subprocess
import sys
import textwrap

import pytest

import normforge

# `interrupted` sends SIGINT once the compiler hangs, and frees it once the call has been left.
PRELUDE = """
    import os, signal, threading, time, numpy, normforge
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(os.environ["FOLDER"])
    x = numpy.full((64, 24), 9, "f")

    def await_the_hang():
        while not os.path.exists("hanging"):
            time.sleep(0.01)

    def signal_soon(number):
        def send():
            await_the_hang()
            time.sleep(0.1)
            os.kill(os.getpid(), number)

        threading.Thread(target=send, daemon=True).start()

    def interrupted(call):
        signal_soon(signal.SIGINT)
        try:
            call()
        except KeyboardInterrupt:
            print("late" if os.path.exists("gave_up") else "prompt")
        open("freed", "w").close()
"""

# It hangs for 20 s or until it is freed, after the first $SPARED compiles.
COMPILER = """#!/bin/sh
echo >>runs
if [ "$(wc -l <runs)" -gt "$SPARED" ]; then
  : >hanging
  for _ in $(seq 400); do [ -e freed ] || sleep 0.05; done
  [ -e freed ] || touch gave_up freed
fi
exec "$REAL_CC" "$@"
"""


@pytest.fixture
def run(python, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(COMPILER)
    compiler.chmod(0o700)
    settings = {
        "FOLDER": tmp_path,
        "SPARED": 0,
        "REAL_CC": os.environ.get("NORMFORGE_CC", "cc"),
        "NORMFORGE_CC": compiler,
        "NORMFORGE_CACHE": tmp_path / "cache",
    }

    def run(code, **environment):
        whole = textwrap.dedent(PRELUDE) + textwrap.dedent(code)
        return python(whole, **settings | environment).split()

    return run


def test_a_compile(run):
    code = """
        kernel = normforge.kernel("relu6")
        interrupted(lambda: kernel(x))
        print(kernel(x).mean(), normforge.stats()["compiles"])
    """
    assert run(code) == ["prompt", "6.0", "1"]


def test_a_selection(run):
    code = """
        import torch, normforge.torch as nft
        row = torch.tensor([9.0, 4.0, 7.0])
        interrupted(lambda: nft.quantiles(row, [0.5]))
        print(nft.quantiles(row, [0.5]).item(), normforge.stats()["fallbacks"])
    """
    assert run(code) == ["prompt", "7.0", "0"]


def test_tuning_on_first_call(run):
    """The default kernel compiles, and the candidates hang on all the tuner's threads."""
    code = """
        kernel = normforge.kernel("relu6")
        interrupted(lambda: kernel(x))
        print(os.path.exists("cache/tuning"))
        os.remove("freed"), os.remove("hanging")
        interrupted(lambda: kernel(x))  # it tunes again, so the first attempt left no answer
    """
    assert run(code, NORMFORGE_TUNE=60, SPARED=1) == ["prompt", "False", "prompt"]


def test_waiting_for_another_threads_compile(run):
    code = """
        kernel = normforge.kernel("relu6")
        other = threading.Thread(target=lambda: print(kernel(x).mean()))
        other.start()
        await_the_hang()
        interrupted(lambda: kernel(x))
        other.join()
        print(kernel(x).mean(), normforge.stats()["compiles"])
    """
    assert run(code) == ["prompt", "6.0", "6.0", "1"]


def test_a_handler_that_returns_stops_nothing_and_may_call_the_kernel(run):
    code = """
        def handle(*_):
            print(os.path.exists("gave_up"))
            open("freed", "w").close()
            print(kernel(x[:, :8]).mean())

        kernel = normforge.kernel("relu6")
        signal.signal(signal.SIGUSR1, handle)
        signal_soon(signal.SIGUSR1)
        print(kernel(x).mean())
    """
    assert run(code) == ["False", "6.0", "6.0"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_libclang_ends_with_the_call(number, tmp_path):
    """Clang waits on a header that is a FIFO, and writing to that fails once Clang is gone."""
    source, header, spec = tmp_path / "f.c", tmp_path / "f.h", tmp_path / "k.lua"
    source.write_text('#include "f.h"\nfloat f(float x) { return x; }')
    spec.write_text("kernel 'k' { c_function('f.c', 'f') }")
    header.touch()
    try:
        normforge.load(spec)
    except normforge.SpecError as error:
        if "needs libclang" not in str(error):
            raise
        pytest.skip("needs libclang")
    header.unlink()
    os.mkfifo(header)
    code = f"""
        import signal, normforge
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            normforge.load({str(spec)!r})
        except KeyboardInterrupt:
            raise SystemExit(3)
    """
    host = subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)])
    with host, header.open("wb") as writer:  # opening returns when Clang opens the other end
        host.send_signal(number)
        assert host.wait(10) == (3 if number == signal.SIGINT else -number)
        watch = select.poll()
        watch.register(writer, select.POLLERR)
        assert watch.poll(10_000)
