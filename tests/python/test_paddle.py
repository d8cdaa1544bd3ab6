"""Runs the Paddle tests in a process of their own, which never imports PyTorch."""

import importlib.util
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs paddlepaddle")
def test_paddle(python):
    checks = Path(__file__).with_name("in_paddle") / "checks.py"
    python(f"import pytest; raise SystemExit(pytest.main(['--noconftest', {str(checks)!r}]))")
