#!/usr/bin/env bash
# The GPU bundle's one command. It checks what Python cannot, and hands over to bench/bundle/.
set -euo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${PYTHON:-python3}

die() { printf 'run.sh: %s\n' "$*" >&2 && exit 2; }

needed=$(<"$bundle/glibc-needed") glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null || true)
printf '%s\n' "$needed" "${glibc#glibc }" | sort -CV ||
  die "this bundle needs glibc $needed, and the host has ${glibc:-none}: build it on an older system"
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
  die "$python is not Python 3.10 or later; set PYTHON to one that has PyTorch"

# Run from a source tree, `python -m` would find that tree's bench/ first.
exec "$python" -c 'import runpy, sys
sys.path[0] = sys.argv.pop(1)
runpy.run_module("bench.bundle", run_name="__main__")' "$bundle" "$@"
