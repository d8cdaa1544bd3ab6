"""The command line: `normforge` and `python -m normforge` become the wheel's own program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _core


def main() -> NoReturn:
    program = Path(_core.__file__).parent / "bin" / "normforge"
    if sys.prefix != sys.base_prefix:
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)  # where it looks for pip's NVRTC
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, ["normforge", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"normforge: cannot run {program}: {error.strerror}. Install normforge with pip")


if __name__ == "__main__":
    main()
