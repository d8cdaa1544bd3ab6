"""The extension's route to a GPU, on the stand-in driver that the C tests build."""

from pathlib import Path

HERE = Path(__file__).parent


def test_device_stream_seed_and_workspace(python, standin):
    code = f"import runpy; runpy.run_path({str(HERE / 'standin_arrays.py')!r}, run_name='__main__')"
    assert python(code, **standin) == "8"


def test_streams_of_other_libraries(python, standin):
    checks = str(HERE / "standin_streams.py")
    python(f"import pytest; raise SystemExit(pytest.main(['--noconftest', {checks!r}]))", **standin)
