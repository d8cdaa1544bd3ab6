"""The package as pip installs it, in a fresh environment outside the checkout.

NORMFORGE_TEST_WHEEL names a wheel, which is otherwise built here. NORMFORGE_TEST_PYTHON names
another Python to install it for.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from comparing import FULL

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("installed")
full_only = pytest.mark.skipif(not FULL, reason="builds again; set NORMFORGE_TEST_FULL=1")


def attempt(*command, cwd, **variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("NORMFORGE_", "PYTHON"))}
    environment = kept | {"NORMFORGE_CACHE": cwd / "cache"} | variables
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )


def run(*command, cwd, **variables):
    done = attempt(*command, cwd=cwd, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder):
    """Gives the new environment's folder of programs."""
    python = os.environ.get("NORMFORGE_TEST_PYTHON", sys.executable)
    run(python, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "env/bin/python")
    run(*pip, "install", "--no-compile", source, cwd=folder)
    return folder / "env/bin"


def build(kind, folder):
    run(sys.executable, "-m", "build", f"--{kind}", "--no-isolation", "-o", ".", ROOT, cwd=folder)
    (file,) = folder.glob("normforge-*")
    return file


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    given = os.environ.get("NORMFORGE_TEST_WHEEL")
    return Path(given).absolute() if given else build("wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return build("sdist", tmp_path_factory.mktemp("sdist"))


@pytest.fixture(
    scope="module",
    params=["wheel", pytest.param("sdist", marks=full_only), pytest.param("git", marks=full_only)],
)
def programs(request, tmp_path_factory):
    git = request.param == "git"
    source = f"git+{ROOT.as_uri()}" if git else request.getfixturevalue(request.param)
    return install(source, tmp_path_factory.mktemp(request.param))


def test_a_fused_kernel_runs(programs, tmp_path):
    run(programs / "python", PROGRAMS / "fused.py", cwd=tmp_path)


def test_the_command_line_runs(programs, tmp_path):
    (tmp_path / "a.lua").write_text('kernel "a" { bias(), layer_norm(), gelu() }')
    path = f"{programs}:{os.environ['PATH']}"
    checked = run("normforge", "check", "a.lua", "--shape", "4x40", cwd=tmp_path, PATH=path)
    assert checked.startswith("ok ")
    script = "from importlib.metadata import version; print('normforge', version('normforge'))"
    version = run(programs / "python", "-c", script, cwd=tmp_path)
    assert run(programs / "python", "-m", "normforge", "--version", cwd=tmp_path) == version
    assert attempt(programs / "normforge", "--no-such-option", cwd=tmp_path).returncode == 2


def test_plain_norms_need_no_compiler(programs, tmp_path):
    refusal = run(programs / "python", PROGRAMS / "plain_numpy.py", cwd=tmp_path, PATH=programs)
    assert "compiler" in refusal


@pytest.mark.parametrize("script", ["plain_torch.py", "patched_models.py"])
def test_torch_needs_no_compiler(script, wheel, tmp_path):
    pytest.importorskip("transformers")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    path = f"{tmp_path / 'site'}:{PROGRAMS.parent}"
    run(sys.executable, PROGRAMS / script, cwd=tmp_path, PATH=tmp_path, PYTHONPATH=path)


@pytest.mark.parametrize("example", ["jit", "library", "pack"])
def test_cmake_finds_the_package(example, programs, tmp_path):
    prefix = run(programs / "normforge", "prefix", cwd=tmp_path).strip()
    source = ROOT / "examples" / example
    run("cmake", "-S", source, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    pack = {"NORMFORGE_PACK": "model.pack"} if example == "pack" else {}
    assert run("./example", cwd=tmp_path, **pack) == "y = 2.000, 14.000, ...\n"


def test_a_manylinux_wheel_is_small_and_needs_only_the_c_library(wheel, programs, tmp_path):
    (package,) = programs.parent.glob("lib/*/site-packages/normforge")
    if "manylinux" not in (next(package.parent.glob("normforge-*/WHEEL"))).read_text():
        pytest.skip("`./dev test wheel` builds that kind")
    assert "manylinux_2_28" in wheel.name
    assert wheel.stat().st_size < 10e6
    for file in ("_core.abi3.so", "bin/normforge"):
        needed = re.findall(r"(\S+) => (\S+)", run("ldd", package / file, cwd=tmp_path))
        outside = {name for name, path in needed if not path.startswith(str(package))}
        assert "libc.so.6" in outside
        assert all(re.match(r"lib(c|m|dl|rt|pthread)\.so", name) for name in outside), outside
    assert "Permission is hereby granted" in (package / "licenses/lua/doc/readme.html").read_text()
    assert "Redistribution and use" in (package / "licenses/xxhash/LICENSE").read_text()


def test_the_wheel_is_typed_and_asks_for_little(wheel):
    assert "-cp310-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert {"normforge/py.typed", "normforge/_core.pyi"} <= set(names)
    assert all(re.match(r"normforge(/|\.libs/|-.*\.dist-info/)", name) for name in names)
    needs = re.findall(r"^Requires-Dist: (\w+)[^;\n]*$", metadata, re.MULTILINE)
    assert needs == ["numpy", "tqdm"]


def test_the_sdist_holds_the_sources_and_no_more(sdist, tmp_path):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    wanted = {
        str(file.relative_to(ROOT))
        for folder in ("cli", "cmake", "generator", "python", "runtime", "templates")
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and file.suffix not in (".so", ".pyc") and ".egg-info" not in str(file)
    }
    assert wanted <= names
    assert not [name for name in names if re.search(r"^(build|tests|\.)|\.(so|pyc)$", name)]


def test_a_build_names_the_packages_that_it_lacks(tmp_path):
    configure = (shutil.which("cmake"), "-S", ROOT, "-B", ".", "-DNF_WHEEL=ON")
    done = attempt(*configure, cwd=tmp_path, PKG_CONFIG_LIBDIR=tmp_path, PKG_CONFIG_PATH="")
    assert done.returncode != 0
    assert "apt install liblua5.4-dev libxxhash-dev libsqlite3-dev" in done.stderr
