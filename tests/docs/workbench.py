"""Runs a page's blocks in a scratch folder, as a reader who has installed normforge would."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from pages import ROOT, DocsError

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
COMPILERS = {"c": ["cc", "-std=c11", "-fopenmp", *STRICT], "cpp": ["c++", "-std=c++17", *STRICT]}


def run(command, **options):
    """What the command printed, on both streams."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
        **options,
    )
    if done.returncode:
        raise DocsError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}")
    return done.stdout


class Installation:
    """A build, installed under `prefix`, and one Python process for all the pages."""

    def __init__(self, build, prefix):
        self.build = build
        for component in ("program", "development"):
            run(["cmake", "--install", build, "--prefix", prefix, "--component", component])
        self.environment = os.environ | {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig"))),
            "CMAKE_PREFIX_PATH": str(prefix),
            # Its own, since an example leaves a tuning record.
            "NORMFORGE_CACHE": str(prefix / "cache"),
        }
        self.python = subprocess.Popen(
            [sys.executable, "-B", Path(__file__).with_name("interpreter.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
        )

    def close(self):
        self.python.kill()
        self.python.communicate()


def expect_output(shown, printed):
    def squeeze(text):
        return "".join(" ".join(line.split()) + "\n" for line in text.splitlines())

    pattern = "".join(
        r"(.*\n)*?" if line == "...\n" else ".*".join(map(re.escape, line.split("...")))
        for line in squeeze(shown).splitlines(keepends=True)
    )
    if printed is None:
        raise DocsError("it is not the output of a block that ran")
    if not re.fullmatch(pattern, squeeze(printed)):
        raise DocsError(f"the block before it printed:\n{printed}")


class Workbench:
    def __init__(self, installation, folder):
        self.installation, self.folder = installation, folder
        self.environment = dict(installation.environment)
        self.skipped = []
        for name in ("specs", "tests/frozen"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / "build").symlink_to(installation.build)

    def run(self, *command):
        return run(command, cwd=self.folder, env=self.environment)

    def run_page(self, page):
        printed = None
        try:
            for index, block in enumerate(page.blocks):
                printed = self.run_block(block, printed, page.blocks[index + 1 :])
        except DocsError as error:
            raise DocsError(f"{block.place}: {error}") from None

    def run_block(self, block, printed, later):
        if block.marker == "not run":
            return None
        if block.marker == "quoted from":
            if block.code not in (ROOT / block.detail).read_text():
                raise DocsError(f"{block.detail} does not hold these lines")
            return None
        if block.marker == "needs nvrtc" and not self.has_nvrtc():
            self.skipped.append(f"{block.place} needs NVRTC")
            return None
        if block.language == "text":
            return expect_output(block.code, printed)
        if block.language in COMPILERS:
            return self.run_program(block, later)
        if block.language in ("lua", "cmake", "python", "sh", "diff"):
            return getattr(self, f"run_{block.language}")(block)
        raise DocsError(f"no way is known to run the language '{block.language}'")

    def has_nvrtc(self):
        return re.search(r"^ok +nvrtc", self.run("normforge", "doctor"), re.MULTILINE)

    def save(self, block, default):
        name = block.file_name or default
        (self.folder / name).write_text(block.code)
        return name

    def libraries(self):
        parts = ("normforge-jit", "normforge-openmp")
        return self.run("pkg-config", "--cflags", "--libs", *parts).split()

    def run_lua(self, block):
        spec = self.save(block, "example.lua")
        try:
            return self.run("normforge", "check", spec, "--shape", "4x768")
        except DocsError:
            if "c_function" not in block.code or re.search(
                r"^ok +libclang", self.run("normforge", "doctor"), re.MULTILINE
            ):
                raise
        self.skipped.append(f"{block.place} needs libclang")
        return None

    def run_program(self, block, later):
        compiler, source = COMPILERS[block.language], self.save(block, f"example.{block.language}")
        if not block.file_name:
            self.run(*compiler, source, "-o", "example", *self.libraries())
            return self.run("./example")
        if not any(source in each.code and each.marker != "not run" for each in later):
            raise DocsError(f"no later block uses {source}")
        flags = [f"-I{header.parent}" for header in self.folder.glob("*/*.h")]
        flags += self.run("pkg-config", "--cflags", "normforge-core").split()
        self.run(*compiler, *flags, "-c", source, "-o", "example.o")
        return None

    def run_cmake(self, block):
        self.save(block, "CMakeLists.txt")
        self.run("cmake", "-B", "cmake-build", "-Werror=dev")
        return self.run("cmake", "--build", "cmake-build")

    def run_sh(self, block):
        # `-e` alone would let the first half of `a && b` fail.
        lines = block.code.replace("\\\n", "").splitlines()
        script = "".join(f"{line}\n(($? == 0))\n" for line in lines if line and line[0] != "#")
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def run_python(self, block):
        python = self.installation.python
        request = [str(self.folder), block.place, block.code]
        print(json.dumps(request), file=python.stdin, flush=True)
        printed, failure = json.loads(python.stdout.readline() or '["", "Python died"]')
        if failure:
            raise DocsError(failure)
        return printed

    def run_diff(self, block):
        """Links the program again with the changed file: a second, where a build takes a minute."""
        _, path, _, *lines = block.code.splitlines(keepends=True)
        text = (ROOT / path.removeprefix("+++ b/").strip()).read_text()
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        if text.count(old) != 1:
            raise DocsError("the diff does not apply")

        def as_array(text):  # as cmake/embed.cmake writes it
            return "".join(f"0x{byte:02x}," for byte in text.encode())

        build, program = self.installation.build, self.folder / "changed/normforge"
        embedded = (build / "nf_embedded_files.c").read_text()
        if as_array(text) not in embedded:
            raise DocsError(f"{build} does not embed that file as it now is")
        changed = embedded.replace(as_array(text), as_array(text.replace(old, new)))
        (self.folder / "embedded.c").write_text(changed)
        objects = build / "CMakeFiles/normforge.dir"
        # Those of deleted sources linger there.
        ours = [objects / "cli" / f"{source.name}.o" for source in (ROOT / "cli").glob("*.c")]
        ours += objects.glob("*.o")
        program.parent.mkdir()
        self.run("cc", f"-I{ROOT}", "embedded.c", *ours, "-o", program, *self.libraries())
        self.environment["PATH"] = f"{program.parent}:{self.environment['PATH']}"
