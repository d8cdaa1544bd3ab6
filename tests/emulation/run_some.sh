#!/usr/bin/env bash
# usage: run_some.sh PATTERN COMMAND...
#
# Runs the tests of a Criterion program that match. Criterion is content if none does; this is not.
set -euo pipefail

report=$("${@:2}" --filter "$1" 2>&1) && status=0 || status=$?
printf '%s %s\n%s\n' "$(basename "${*: -1}")" "$1" "$report"
[[ $status == 0 && $report == *'Passing: '[1-9]* ]]
