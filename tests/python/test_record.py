"""normforge.record(): what it sees, its spec, and programs that run from its pack alone.

Most packs here are for the target `scalar`, which is the quickest to compile.
"""

import logging
import os
import pickle
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import normforge
import normforge.torch as nft
import recorded
from comparing import FULL

HERE = Path(__file__).parent
PROGRAMS = (
    Path(normforge.__file__).parent / "bin/normforge",
    *(HERE.parents[1] / build / "bin/normforge" for build in ("build-gcc", "build")),
)
ROWS = np.linspace(-2, 2, 48, dtype=np.float32).reshape(6, 8)
full_only = pytest.mark.skipif(not FULL, reason="set NORMFORGE_TEST_FULL=1")


@pytest.fixture
def command(tmp_path):
    """Runs the command line in `tmp_path`, and gives its output."""
    program = next((each for each in PROGRAMS if each.exists()), None)
    if not program:
        pytest.skip("needs the command line")

    def run(*arguments):
        done = subprocess.run(
            [program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def bare(python, tmp_path):
    """Runs code with a pack, no compiler and an empty cache."""

    def run(code, pack, **more):
        paths = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
        settings = {"PATH": "", "NORMFORGE_CC": "", "NORMFORGE_JIT": 0, "PYTHONPATH": paths}
        settings |= {"NORMFORGE_CACHE": tmp_path / "empty", "NORMFORGE_PACK": pack}
        return python(code, **settings | more)

    return run


def names_in(used):
    return re.findall(r'^ *(?:kernel|\{ "\w+",) "(\w+)_[0-9a-f]{8}"', used.spec, re.MULTILINE)


def recording_of(function, *arguments, **keywords):
    with normforge.record() as used:
        function(*arguments, **keywords)
    return used


# ---- What it sees


def test_the_spec_has_the_dtypes_layout_and_shapes_that_ran():
    kernel, gamma = nft.kernel('scale "gamma", relu'), torch.ones(8)
    with normforge.record() as used:
        for shape in ((2, 8, 3, 5), (1, 8, 7), (0, 8, 7)):
            kernel(torch.ones(shape, dtype=torch.bfloat16), gamma=gamma, channel_dim=1)
    assert re.sub("_[0-9a-f]{8}", "", used.spec).endswith(
        '\nkernel "fused" {\n'
        '  dtype = "bf16", dtypes = { gamma = "f32" }, layout = "channels_first", '
        "shapes = { { 1, 8, 7 }, { 2, 8, 15 } },\n"
        '  scale { name = "gamma" }, relu()\n}\n'
    )


def test_it_sees_warm_calls_on_any_thread_and_only_inside_its_blocks():
    first, second, third = (normforge.kernel(f'kernel "{name}" {{ relu }}') for name in "abc")
    for kernel in (first, second, third):
        kernel(ROWS)
    with normforge.record() as outer:
        thread = threading.Thread(target=first, args=[ROWS])
        thread.start()
        thread.join()
        inner = recording_of(second, ROWS)
    third(ROWS)
    assert (names_in(outer), names_in(inner)) == (["a", "b"], ["b"])
    with pytest.raises(TypeError, match="must be an array"), inner:
        first(third(ROWS).tolist())
    first(ROWS)
    assert re.fullmatch(r"<Recording of b_\w{8}, c_\w{8}>", repr(inner))


def test_many_lengths_give_one_shape_for_each_bucket():
    kernel = normforge.kernel("relu")
    with normforge.record() as used:
        for rows in range(1, 41):
            kernel(np.ones((rows, 8), np.float32))
    assert "shapes = { { 4, 8 }, { 16, 8 }, { 40, 8 } }" in used.spec


# ---- The spec

FILE = """\ufeff#!/usr/bin/env normforge
function relu(x) return x * 2 end -- it's "not" the built-in one ]]
for _, factor in ipairs { 3, 5 } do
  kernel("times_" .. factor) {
    dtype = "f32", layout = "channels_first", shapes = { 2, 5, 5 },
    relu, function(x)
      return x * factor
    end,
  }
end
"""


def test_the_command_line_finds_each_kernel_of_the_spec_in_the_pack(tmp_path, command):
    (tmp_path / "own.lua").write_text(FILE)
    loaded = normforge.load(tmp_path / "own.lua")
    (tmp_path / "own.lua").unlink()
    texts = (
        'local function twice(x)\n  return x * 2 * input("end", "channel")\nend\ntwice -- so',
        "function relu(x) return x + 1 end\nrelu,",
        "relu",
    )
    twice, *others = map(normforge.kernel, texts)
    wide = np.ones(8, np.float32)
    with normforge.record() as used:
        twice(ROWS.astype(np.float16), end=wide)
        for kernel in (loaded["times_5"], *others):
            kernel(ROWS)
        normforge.kernel("batch_norm(), function(x)\n return -x end")(
            ROWS, running_mean=wide, running_var=wide, training=False
        )
    assert sorted(names_in(used)) == ["fused"] * 4 + ["times_5"]
    assert "  local function twice(x)\n    return x * 2" in used.spec
    (tmp_path / "used.lua").write_text(used.spec)
    used.export(tmp_path / "used.pack", "scalar")
    checked = command("check", "used.lua", "--pack", "used.pack")
    assert len(set(re.findall(r"\w+_[0-9a-f]{8}", checked))) == 5


def test_a_c_function_is_in_the_pack_whatever_becomes_of_its_file(tmp_path, command, bare, caplog):
    folder = tmp_path / 'a "folder" é'
    folder.mkdir()
    (folder / "act.c").write_text("float act(float x) { return x > 1 ? 1 : 3 * x; }")
    (folder / "act.lua").write_text('kernel "act" { c_function("act.c", "act") }')
    try:
        kernel = normforge.load(folder / "act.lua")["act"]
    except normforge.SpecError as error:
        if "libclang" not in str(error):
            raise
        pytest.skip("needs libclang")
    used = recording_of(kernel, ROWS)
    (tmp_path / "used.lua").write_text(used.spec)
    assert "act_" in command("explain", "used.lua")

    (folder / "act.c").write_text("float act(float x) { return x; }")
    with caplog.at_level(logging.WARNING, "normforge"):
        assert "only in the pack, since its C files have changed" in used.spec
    assert "only in the pack" in caplog.text
    used.export(tmp_path / "act.pack", ["scalar"])
    code = f"""
        import pickle, numpy as np, normforge
        with normforge.record() as used:
            print(pickle.loads({pickle.dumps(kernel)!r})(np.float32([[-1, 0.5, 2]])))
        assert "its Lua source is not known" in used.spec
        """
    assert bare(code, tmp_path / "act.pack") == "[[-3.   1.5  1. ]]"


# ---- The pack


def test_the_pack_is_for_this_machine_and_specialised_as_the_kernel_ran(tmp_path, command, bare):
    kernel = normforge.kernel("bias(), relu")
    recording_of(kernel, ROWS, bias=None).export(tmp_path / "one.pack")
    modules = command("pack", "info", "one.pack")
    assert "1 kernel, 2 modules (0 tuned)" in modules
    assert "8 channels, bias absent" in modules
    # Their kernels have the same name, dtypes and layout, and must not hide each other.
    recording_of(normforge.kernel("bias(), tanh"), ROWS, bias=None).export(
        tmp_path / "other.pack", "scalar"
    )
    command("pack", "merge", "one.pack", "other.pack", "-o", "both.pack")
    code = """
        import numpy as np, normforge
        relu, tanh = (normforge.kernel(f"bias(), {step}") for step in ("relu", "tanh"))
        x = np.random.default_rng(0).standard_normal((50, 8), np.float32)
        assert np.array_equal(relu(x, bias=None), np.maximum(x, 0))
        assert normforge.stats()["compiles"] == 0
        assert np.array_equal(relu(x[:, :5], bias=x[0, :5]), np.maximum(x + x[0], 0)[:, :5])
        assert np.allclose(tanh(x, bias=None), np.tanh(x))
        """
    bare(code, tmp_path / "both.pack")
    bare(code, tmp_path / "both.pack", PATH=os.environ["PATH"], NORMFORGE_JIT="")


def test_tuning_takes_the_problems_that_ran(tmp_path, python, command):
    code = f"""
        import logging, sys, numpy as np, normforge
        logging.basicConfig(stream=sys.stdout)
        kernel = normforge.kernel("bias(), relu")
        with normforge.record() as used:
            for rows in (0, 20, 60):
                kernel(np.ones((rows, 32), np.float32), bias=None)
        used.export({str(tmp_path / "tuned.pack")!r}, tune=2)
        """
    if "1 of 1 problems keep their default" in python(code, NORMFORGE_CACHE=tmp_path / "cache"):
        pytest.skip("the machine is too busy to tune")
    (record,) = [each.read_text() for each in tmp_path.glob("cache/tuning/*/*.txt")]
    assert "channels 32\nabsent 2\naccumulate 0\nrows 64\nthreads 1\n" in record
    has_winner = bool(re.search(r"^schedule \w+=", record, re.MULTILINE))
    assert (
        "bias absent, tuned for up to 64" in command("pack", "info", "tuned.pack")
    ) == has_winner


@full_only
def test_a_gpu_runs_from_a_pack_that_was_recorded_on_a_cpu(tmp_path, standin, python, bare):
    """Its forward takes a kernel with no backward, which a CPU can do without."""
    path = tmp_path / "gpu.pack"
    code = f"""
        import torch, normforge, normforge.torch as nft
        with normforge.record() as used:
            nft.kernel("relu")(torch.ones(2, 8, requires_grad=True)).sum().backward()
        assert used.spec.count('kernel "') == 1
        used.export({str(path)!r}, ["sm_75"])
        """
    python(code, **standin)
    code = """
        import numpy as np, normforge
        from standin_arrays import DEVICE, Array, call, made
        call("cuInit", 0)
        call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", DEVICE))
        print(normforge.kernel("relu")(Array(np.float32([[-1, 2, 3]]))).get())
        """
    assert bare(code, path, NORMFORGE_LIBCUDA=standin["NORMFORGE_LIBCUDA"]) == "[[0. 2. 3.]]"


def test_mistakes_are_named_and_lose_nothing(tmp_path, monkeypatch):
    with normforge.record() as used:
        nft.layer_norm(torch.ones(2, 8, dtype=torch.float64), (8,))
    for use in (lambda: used.spec, lambda: used.export(tmp_path / "a.pack")):
        with pytest.raises(RuntimeError, match="no kernel ran"):
            use()
    with used:
        normforge.kernel("relu")(ROWS)
    pack, notes = tmp_path / "a.pack", tmp_path / "notes.txt"
    used.export(pack, "scalar")
    notes.write_text("mine")
    before = pack.read_bytes()
    for error, message, path, options in (
        (ValueError, "avx9", pack, {"targets": ["scalar", "avx9"]}),
        (ValueError, "at least one target", pack, {"targets": []}),
        (TypeError, "'targets' must be names", pack, {"targets": [90]}),
        (ValueError, "'tune' must be the seconds", pack, {"tune": -1}),
        (ValueError, "'tune' must be the seconds", pack, {"tune": True}),
        (TypeError, "'tune' must be a number", pack, {"tune": "5"}),
        (OSError, "No such file", tmp_path / "missing/a.pack", {}),
        (OSError, "it is a folder", tmp_path, {}),
        (OSError, "it is no pack, and would be lost", notes, {}),
    ):
        with pytest.raises(error, match=message):  # before any tuning, or this would take an hour
            used.export(path, **{"tune": 3600} | options)
    with monkeypatch.context() as changed:
        changed.setenv("NORMFORGE_CC", str(tmp_path / "no-compiler"))
        with pytest.raises(normforge.UnavailableError, match="no-compiler"):
            used.export(pack)
    assert (pack.read_bytes(), notes.read_text()) == (before, "mine")
    assert sorted(tmp_path.iterdir()) == [pack, notes]
    used.export(pack, "scalar")
    assert pack.read_bytes() == before


# ---- Whole models


def test_a_pack_that_lacks_a_patched_batch_norm_still_serves_the_model(tmp_path, bare):
    with normforge.record() as used:
        nft.layer_norm(torch.ones(4, 8), (8,), torch.ones(8), torch.ones(8))
    used.export(tmp_path / "model.pack")
    code = """
        import torch, normforge, normforge.torch as nft
        normforge._definition._PACKS = b""  # the wheel's own has this kernel
        model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.BatchNorm1d(8))
        x = torch.randn(4, 8)
        with torch.no_grad():
            wanted = model(x)
            nft.patch(model)
            torch.testing.assert_close(model(x), wanted, atol=1e-4, rtol=1e-4)
        print(normforge.stats()["launches"], normforge.stats()["fallbacks"])
    """
    assert bare(code, tmp_path / "model.pack").splitlines()[-1] == "1 1"


def deploy(bare, pack, name, routes, batches):
    bare(f"import recorded; recorded.check({name!r}, {routes}, {batches})", pack)


def test_models_run_from_their_packs_at_other_batch_sizes(tmp_path, bare):
    """Both were warm, and one ran only forward."""
    torch.compiler.reset()
    with normforge.record() as cold:
        models = {route: recorded.prepare("block", route) for route in ("patch", "backend")}
        for model in models.values():
            recorded.run("block", model, 1)
    with normforge.record() as used:
        recorded.run("block", models["patch"], 1)
        models["backend"](**recorded.inputs("block", 1))
    assert used.spec == cold.spec
    used.export(tmp_path / "block.pack", "scalar")
    deploy(bare, tmp_path / "block.pack", "block", ["patch", "backend"], [4])


@full_only
@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("route", ["patch", "backend"])
@pytest.mark.parametrize("name", ["block", "llama", "bert", "convnext"])
def test_architectures_run_from_their_packs(name, route, batch, tmp_path, bare, command):
    torch.compiler.reset()
    model = recorded.prepare(name, route)
    with normforge.record() as used:
        recorded.run(name, model, batch)
        recorded.run(name, model, batch, training=False)
    used.export(tmp_path / "model.pack", "scalar")
    (tmp_path / "model.lua").write_text(used.spec)
    assert "only in the pack" not in used.spec
    command("check", "model.lua", "--pack", "model.pack")
    deploy(bare, tmp_path / "model.pack", name, [route], [5 - batch, batch])
