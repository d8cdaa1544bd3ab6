"""Fixtures for all the Python tests."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
import torch

import normforge

# The tensors here are small, and a second thread would spend most of its time spinning. A test of
# threads asks for them.
torch.set_num_threads(1)
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # for the processes that tests start


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: a few seconds' tests of each way to call a kernel")


def pytest_ignore_collect(collection_path, config):
    """Collecting the other files would import the model libraries, which takes as long again."""
    if config.option.markexpr == "quick" and collection_path.match("test_*.py"):
        return "mark.quick" not in collection_path.read_text() or None
    return None


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def kernels_run():
    """`with kernels_run():` fails unless kernels ran, `launches` if given, and none fell back."""

    @contextlib.contextmanager
    def check(launches=None):
        before = normforge.stats()
        yield
        after = normforge.stats()
        assert after["fallbacks"] == before["fallbacks"], "a call fell back"
        ran = after["launches"] - before["launches"]
        assert ran > 0 if launches is None else ran == launches, f"{ran} kernels ran"

    return check


@pytest.fixture
def falls_back():
    """`with falls_back():` fails unless that many calls went to PyTorch's own operations."""

    @contextlib.contextmanager
    def check(count=1):
        before = normforge.stats()["fallbacks"]
        yield
        assert normforge.stats()["fallbacks"] - before == count

    return check


@pytest.fixture
def standin():
    """The environment in which a new process has the stand-in for its CUDA driver."""
    drivers = sorted(Path(__file__).parents[2].glob("build*/standin/libcuda.so.1"))
    drivers = [path for path in drivers if not path.parts[-3].endswith(("sanitize", "aarch64"))]
    compilers = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libnvrtc.so.1[23]")
    nvrtc = os.environ.get("NORMFORGE_NVRTC") or next(compilers, None)
    if not (drivers and nvrtc):
        pytest.skip("needs NVRTC, and the CMake target `standin`")
    return {"NORMFORGE_LIBCUDA": str(drivers[0]), "NORMFORGE_NVRTC": str(nvrtc)}


@pytest.fixture
def python():
    """Runs code in a new interpreter, with changes to the environment, and gives its output."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run
