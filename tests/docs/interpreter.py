"""Executes the manual's Python blocks: a request and a reply are each a line of JSON.

All pages share this process, because importing PyTorch takes seconds. It is not pytest's own,
because some examples change timm and Paddle for good.
"""

import collections
import contextlib
import io
import json
import os
import signal
import sys
import traceback

import normforge


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    namespaces = collections.defaultdict(dict)
    for line in sys.stdin:
        folder, place, code = json.loads(line)
        os.chdir(folder)
        signal.alarm(600)
        printed, failure = io.StringIO(), None
        fallbacks = normforge.stats()["fallbacks"]
        try:
            with contextlib.redirect_stdout(printed):
                exec(compile(code, place, "exec"), namespaces[folder])
        except Exception:  # noqa: BLE001
            failure = traceback.format_exc()
        if not failure and normforge.stats()["fallbacks"] != fallbacks:
            failure = "a call fell back, so the example ran no kernel"
        signal.alarm(0)
        print(json.dumps([printed.getvalue(), failure]), file=replies, flush=True)


if __name__ == "__main__":
    main()
