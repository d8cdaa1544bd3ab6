"""What ptxas makes of the CUDA kernels for sm_90. These are counts, and need no GPU."""

import importlib
import itertools
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build-gcc/bin/normforge"
sys.path.append(str(ROOT))
fused, ours, peers, tables = (
    importlib.import_module(f"bench.machine_code.{name}")
    for name in ("fused", "ours", "peers", "__main__")
)

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="./dev test builds the program")

EVERY = itertools.product(("bf16", "f32"), (False, True), (False, True), tables.WIDTHS)
SOME = [
    ("f32", False, False, 128),
    ("bf16", True, False, 1024),
    ("bf16", False, True, 4096),
    ("f32", True, True, 8192),
]


@pytest.mark.parametrize("form", list(EVERY) if os.getenv("NORMFORGE_TEST_FULL") else SOME, ids=str)
def test_a_row_norm_is_close_to_one_with_no_guards(form):
    norm = peers.RowNorm(*form)
    launch = tables.forward_of(PROGRAM, norm)
    counts = launch.counts
    assert counts.before_load <= 50
    assert counts.in_flight == counts.loads > 0
    assert counts.barriers == (launch.threads[0] > 32)
    assert counts.f64 == 0
    assert 1 <= counts.instructions / peers.plain(norm, launch.threads).instructions <= 1.25


EVERY_FUSED = itertools.product(fused.KERNELS, tables.WIDTHS)
SOME_FUSED = [
    ("sandwich", 8192),
    ("rope", 4096),
    ("fp8", 1024),
    ("nvfp4", 4096),
    ("softmax", 128),
    ("polynorm", 2048),
]


@pytest.mark.parametrize(
    ("name", "width"), list(EVERY_FUSED) if os.getenv("NORMFORGE_TEST_FULL") else SOME_FUSED
)
def test_a_fused_row_has_the_counts_of_a_norm(name, width, request):
    if (name, width) == ("sandwich", 5120):
        request.applymarker(
            pytest.mark.xfail(reason="with no register to spare, a load comes late")
        )
    kernel = fused.KERNELS[name]
    _, counts, threads, _, _ = tables.fused_forward_of(PROGRAM, kernel, width)
    assert counts.in_flight == counts.loads > 0
    assert counts.barriers <= kernel.reductions * (threads[0] > 32)
    assert counts.f64 == counts.local == 0


def test_group_norm_keeps_loads_in_flight():
    spec = ROOT / "specs/stable_diffusion.lua"
    moments, results = ours.launches_of(PROGRAM, spec, "vae_block", (1, 512, 512, 128))
    assert min(moments.counts.in_flight, results.counts.in_flight) >= 4
    assert moments.counts.f64 > results.counts.f64 == 0
