"""The extension's route to a GPU, on the stand-in driver that the C tests build."""

import os
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_device_stream_seed_and_workspace(python):
    drivers = sorted(HERE.parents[1].glob("build*/standin/libcuda.so.1"))
    drivers = [path for path in drivers if "sanitize" not in path.parts[-3]]
    compilers = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libnvrtc.so.1[23]")
    nvrtc = os.environ.get("NORMFORGE_NVRTC") or next(compilers, None)
    if not (drivers and nvrtc):
        pytest.skip("needs NVRTC, and the CMake target `standin`")
    code = f"import runpy; runpy.run_path({str(HERE / 'standin_arrays.py')!r}, run_name='__main__')"
    assert python(code, NORMFORGE_LIBCUDA=drivers[0], NORMFORGE_NVRTC=nvrtc) == "6"
