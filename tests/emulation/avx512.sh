#!/usr/bin/env bash
# usage: avx512.sh BUILD_FOLDER
#
# Tests the two AVX-512 targets, on the processor if it can run them and through SIMDe if not.
# NORMFORGE_TEST_FULL=1 runs every kernel test, not a selection.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
build=$(realpath "$1")
export NORMFORGE_CACHE=${NORMFORGE_CACHE-$build/test-cache}

for compiler in gcc clang; do "$here/same_code.sh" $compiler; done

# Tails, streams, Philox, every storage format, both layouts and both directions.
selection='@(targets/*|memory/halves_of_a_glu|dropout/masks_at_ragged_widths|rounding/quantize)'
bf16_selection='@(targets/*|rounding/to_16_bits_is_nearest_even)'
seeds=2
if [[ ${NORMFORGE_TEST_FULL-} ]]; then selection='*/*' bf16_selection='*/*' seeds=40; fi

# check TARGET TESTS
check() (
  if grep -qw "${1/%512/512vl}" /proc/cpuinfo; then
    echo "$1, on this processor"
    "$build/bin/test_primitives_$1"
  else
    echo "$1, through SIMDe"
    "$build/bin/test_primitives_$1_simde"
    export NORMFORGE_TEST_SIMDE=1 NORMFORGE_CC=$build/emulation/simde-cc.sh
  fi
  "$here/../run_some.sh" "$2_$1" "$build/bin/test_kernels"
  NORMFORGE_TEST_TARGET=$1 NORMFORGE_TEST_COUNT=$seeds \
    "$here/../run_some.sh" '*/drawn_kernels_*' "$build/bin/test_property"
)

check avx512 "$selection"
seeds=$((seeds / 2))
check avx512_bf16 "$bf16_selection"
