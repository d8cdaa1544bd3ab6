#!/usr/bin/env bash
# usage: skips.sh FILE...
#
# Prints each reason for which tests skipped themselves, and how many did. A file is Criterion's TAP
# output, or a log in which a test's script has said "Skipped: REASON".
set -euo pipefail

sed -nE '/SKIP test was skipped$/d; s/^(ok .* # SKIP|Skipped:) //p' "$@" | sort | uniq -c |
  sed -E 's/^ *([0-9]+) /Skipped \1: /'
