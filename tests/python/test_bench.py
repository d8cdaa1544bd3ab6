"""The benchmark suite's arithmetic, and its check of a contender's results."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[2]))
compare, costs, figures, formats, problems, report, workloads = (
    importlib.import_module(f"bench.suite.{name}")
    for name in ("compare", "costs", "figures", "formats", "problems", "report", "workloads")
)


def row(number, *, threads=2, alone=False, faults=None, **microseconds):
    seconds = {name: value * 1e-6 for name, value in microseconds.items()}
    return {
        "workload": number,
        "description": "a norm",
        "shape": "2x3",
        "pass": "F",
        "threads": threads,
        "forward_alone": alone,
        "seconds": seconds,
        "absent": {},
        "faults": faults or {},
    }


ROWS = [
    row(1, normforge=10, eager=5, normforge_c=1, onednn=3, copy=0.5),
    row(2, normforge=10, eager=400, compile=300, normforge_c=4, onednn=72, copy=3),
    row(2, alone=True, normforge=1, eager=1000, normforge_c=1, copy=1),
    row(3, faults={"normforge_c": "y is off"}, normforge=1, eager=50, copy=1),
    row(4, normforge=2, normforge_c=1, copy=1),
    row(21, normforge=1, eager=2, copy=1),
    row(28, normforge=1, eager=8, copy=1),
    row(1, threads=1, normforge=10, onnxruntime=70, normforge_c=1, copy=1),
]


def test_a_lead_is_the_least_of_the_like_for_like_ratios():
    assert figures.lead_of(ROWS[0]) == (pytest.approx(0.5), "eager")
    assert figures.lead_of(ROWS[1]) == (pytest.approx(18), "onednn")
    assert figures.share_of(ROWS[1]) == pytest.approx(0.75)
    assert figures.lead_of(ROWS[3]) is figures.share_of(ROWS[3]) is figures.lead_of(ROWS[4]) is None


def test_the_report_is_made_again_from_its_file(tmp_path):
    results = {"format": 1, "setting": {"device": "cpu"}, "times": ROWS}
    path = tmp_path / "suite.json"
    path.write_text(json.dumps(results | {"memory": [], "start": [], "scale": []}))
    report.write(report.read(path), path)
    both, one = path.with_suffix(".md").read_text().split("## Microseconds on 1 thread\n")
    assert "| 10.0 | 400 | 300 | 4.00 | 72.0 | 3.00 | 18.0 | oneDNN | 75% |" in both
    assert "| wrong |" in both
    assert "over 2 of workloads 1 to 2: 3.00. Least: 0.50. Behind: 1." in both
    assert "over 2 of workloads 21 to 28: 4.00. Least: 2.00. Behind: none." in both
    assert "over 1 of workloads 1 to 1: 7.00. Least: 7.00. Behind: none." in one
    assert "normforge in C failed: y is off (3)." in one


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}'])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit, match=r"other\.json"):
        report.read(tmp_path / "other.json")


def small_problem(number, shrink=64):
    workload = workloads.read_workloads()[number - 1]
    return problems.Problem(workload, problems.shape_for(workload, "cpu", shrink))


def test_a_wrong_contender_is_not_timed():
    problem = small_problem(9)
    right = problem.statement.function

    def check(function):
        return compare.checked(problem, lambda training: problem.in_python(function, training))

    check(right)
    with pytest.raises(compare.FaultError, match=r"^y has a relative error"):
        check(lambda x, bias, training: right(x, bias * 1.001, training=training))
    with pytest.raises(compare.FaultError, match="grad_bias has a relative error"):
        check(lambda x, bias, training: right(x, 2 * bias - bias.detach(), training=training))
    with pytest.raises(compare.FaultError, match="dropout moves y"):
        check(lambda x, bias, training: right(x, bias, training=False))


@pytest.mark.parametrize("number", range(21, 29))
def test_normforge_and_each_eager_form_pass_the_check(number):
    problem = small_problem(number, 256)
    for each in (problem, problem.forward_alone()) if problem.backward else (problem,):
        for name in ("normforge", "eager"):
            for make in compare._makers(name, each, None).values():
                compare.checked(each, make)


def test_running_statistics_are_checked():
    problem = small_problem(26)

    def forgetful(x, running_var, **others):
        return problem.statement.function(x, running_var=running_var.clone(), **others)

    with pytest.raises(compare.FaultError, match="running_var has a relative error"):
        compare.checked(problem, lambda _: problem.in_python(forgetful))


def test_calls_in_place_keep_their_values_normal():
    problem = small_problem(21, 1024)
    x = problem.tensors["x"]
    packed = x.as_strided((len(x), x.stride(0)), x.stride())
    before = packed.clone()
    problem.in_python(compare.kernel_of(problem)).repeat(20_000)
    assert torch.equal(packed[:, x.shape[1] :], before[:, x.shape[1] :])
    assert not torch.equal(packed, before)
    now, then = (t.float().view(len(x), -1, 2, 64).norm(dim=2) for t in (packed, before))
    assert (now / then).min() > 2**-10


def test_the_formats_are_torchaos():
    kernels = pytest.importorskip("torchao.prototype.mx_formats.kernels")
    utilities = pytest.importorskip("torchao.prototype.mx_formats.utils")
    x = torch.arange(-64, 64) / 8  # with every tie
    codes = kernels.f32_to_f4_unpacked(x)
    assert torch.equal(formats.to_e2m1(x), kernels.pack_uint4(codes))
    assert torch.equal(formats.from_e2m1(formats.to_e2m1(x)), kernels.f4_unpacked_to_f32(codes))
    scales = torch.randn(130, 7)
    assert torch.equal(formats.swizzle(scales), utilities.to_blocked(scales).flatten())
    assert torch.equal(formats.unswizzle(formats.swizzle(scales), 130, 7), scales)


def test_memory_counts_temporaries_and_each_storage_once():
    x = torch.ones(1000, requires_grad=True)
    assert costs.peak_bytes(lambda: torch.cos(x.detach().exp().sin())) == 2 * x.nbytes
    assert costs.kept_bytes(lambda: torch.exp(x * x.view(-1))) == 2 * x.nbytes
