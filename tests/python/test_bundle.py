"""The GPU bundle's runner, its reports, and its timed cases at their small size on the CPU."""

import importlib
import io
import json
import sys
import time
from pathlib import Path

import pytest
import torch

import normforge.torch as nft
from comparing import assert_near

sys.path.append(str(Path(__file__).resolve().parents[2]))
case, jobs, report, stages, vae = (
    importlib.import_module(f"bench.bundle.{name}")
    for name in ("case", "jobs", "report", "stages", "vae")
)


def shell(name, script, limit=20):
    return jobs.Job("stage", name, ["sh", "-c", script], limit)


def statuses(outcomes):
    return {outcome.job.name: outcome.status for outcome in outcomes}


def test_a_crash_or_a_hang_costs_one_job(tmp_path):
    late, found = tmp_path / "late", report.Report(tmp_path, "heading")
    given = [
        shell("hangs", f"(sleep 1; touch {late}) & sleep 60", limit=0.2),
        shell("crashes", "echo last words; kill -SEGV $$"),
        jobs.Job("stage", "missing", [str(tmp_path / "missing")], 20),
        shell("absent", "false")._replace(absent="it needs a tool"),
        shell("empty", "echo 'Synthesis: Tested: 0 | Passing: 0 | Failing: 0'"),
        shell("passes", "sleep 1.2"),
    ]
    jobs.Runner(tmp_path, 1, found.add).side_by_side(given, time.monotonic() + 30)
    wanted = ["TIMED OUT", "FAILED", "FAILED", "skipped", "FAILED", "passed"]
    assert [outcome.status for outcome in found.outcomes] == wanted
    assert not late.exists()
    assert len(found.troubles()) == 4
    assert "last words" in (tmp_path / "report.txt").read_text()
    assert "1 TIMED OUT, 3 FAILED, 1 skipped, 1 passed" in (tmp_path / "gpu.md").read_text()


@pytest.mark.parametrize("in_turns", [False, True])
def test_the_deadline_holds_whatever_hangs(tmp_path, in_turns):
    outcomes, start = [], time.monotonic()
    runner = jobs.Runner(tmp_path, 2, outcomes.append)
    given = [shell(str(i), "trap '' TERM; echo ready; read _; sleep 60") for i in range(5)]
    if in_turns:
        runner.in_turns(given, 20, start + 1)
    else:
        runner.side_by_side(given, start + 1)
    assert time.monotonic() - start < 5
    started = 1 if in_turns else 3
    found = [statuses(outcomes)[job.name] for job in given]
    assert found == ["TIMED OUT"] * started + ["NOT RUN"] * (5 - started)


def test_a_turn_starts_when_all_else_is_still(tmp_path):
    outcomes, trace = [], tmp_path / "trace"

    def timed(name, delay):
        prepare = f"sleep {delay}; echo prepared >>{trace}; echo ready; read _"
        return shell(name, f"{prepare}; echo {name} >>{trace}; sleep 0.1; echo {name} >>{trace}")

    given = [timed("a", 0), shell("stuck", "sleep 60"), timed("b", 0.2), shell("dies", "exit 3")]
    jobs.Runner(tmp_path, 4, outcomes.append).in_turns(given, 1.5, time.monotonic() + 30)
    assert trace.read_text().split() == ["prepared", "prepared", "a", "a", "b", "b"]
    wanted = {"a": "passed", "stuck": "TIMED OUT", "b": "passed", "dies": "FAILED"}
    assert statuses(outcomes) == wanted


def test_the_jobs_of_a_whole_run(tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    plan, everything = stages.Stages(tmp_path, 16, 1, False), stages.CHECKS + stages.TIMINGS
    labels = [job.label for job in plan.checks(everything) + plan.timings(everything)]
    assert len(set(labels)) == len(labels)
    assert {"sanitizer-racecheck-20", "capture-cudaMallocAsync", "python-seeds"} < set(labels)
    timed, warmed = ([n.partition("-")[2] for n in labels if s in n] for s in ("suite-", "warm-"))
    assert timed == warmed
    assert {"7-ragged", "22-ragged", "28"} < set(timed)
    assert "23-ragged" not in timed
    assert case._problems("7-ragged", "cpu")[0].workload.shape == (4100, 4096)


def test_a_file_that_needs_a_missing_library_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "diffusers")
    absent = {
        job.name: job.absent for job in stages.Stages(tmp_path, 2, 1, False).checks(["python"])
    }
    assert absent["patch"] == "it needs diffusers"  # through patching.py
    assert absent["autograd"] == ""


def test_the_cases_run_and_fill_the_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(case, "PEERS", ["eager"])  # run.sh --standin has torch.compile as well
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    found = report.Report(tmp_path, "heading")
    for label in ("warm-2", "suite-2", "suite-8-ragged", "host-calls", "vae-decode"):
        stage, _, name = label.partition("-")
        assert case.run(stage, name, "cpu", tmp_path / f"{label}.json") == 0
        found.add(jobs.Outcome(jobs.Job(stage, name, [], 1), "passed", code=0))
    _, _, even, ragged, host, decode = (tmp_path / "gpu.md").read_text().split("\n## ")
    assert "| 2 | Llama decode" in even
    assert "| 17x768 | FB |" in ragged
    assert "| Dropout, residual and LayerNorm |" in host
    assert "| 16x16, NHWC |" in decode
    copy = json.loads((tmp_path / "suite-2.json").read_text())[0]["configurations"]["copy"]
    assert copy in ("memcpy", "kernel")


def test_a_wrong_decode_fails_its_job(tmp_path, monkeypatch):
    def patch_wrongly(model, patch=nft.patch):
        patch(model)
        model.conv_norm_out.weight.mul_(1.5)

    monkeypatch.setattr(nft, "patch", patch_wrongly)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    assert case.run("vae", "decode", "cpu", tmp_path / "rows.json") == 1
    assert "its image has a relative error" in (tmp_path / "rows.json").read_text()


def test_the_decoder_is_that_of_diffusers_and_is_patched_alike():
    diffusers = pytest.importorskip("diffusers")
    theirs = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(32, 32, 64, 64),
        layers_per_block=2,
    ).decoder
    ours, latents = vae.Decoder((64, 64, 32, 32)), torch.randn(1, 4, 3, 3)
    ours.load_state_dict(theirs.state_dict())
    assert_near(ours(latents), theirs(latents))
    mine, other = (
        {name: text.partition(": ")[2] for name, text in nft.patch(model).replaced.items()}
        for model in (ours, theirs)
    )
    assert mine == other
    assert mine["up_blocks.3.resnets.2"] == "group_norm + silu for norm1 and norm2"
