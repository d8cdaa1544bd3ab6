#!/usr/bin/env bash
# usage: run_some.sh PATTERN COMMAND...
#
# Runs the tests of a Criterion program that match. Criterion is content if none does; this is not.
set -euo pipefail

results=$(mktemp)
trap 'rm -f "$results"' EXIT
echo "$(basename "${*: -1}") $1"
"${@:2}" --filter "$1" "--tap=$results" 2>&1
"$(dirname "${BASH_SOURCE[0]}")/skips.sh" "$results"
grep '^ok' "$results" | grep -v 'SKIP test was skipped$' >/dev/null || { echo "No test matches" && false; }
