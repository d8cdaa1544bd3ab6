#!/usr/bin/env bash
# usage: aarch64.sh BUILD_FOLDER
#
# Tests a build made with cmake/aarch64.cmake, under qemu-user. NORMFORGE_TEST_FULL=1 runs all of
# its tests, not a selection.
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
cd "$1"

if [[ ${NORMFORGE_TEST_FULL-} ]]; then exec ctest --output-on-failure --no-tests=error; fi

ctest --output-on-failure --no-tests=error -R '^(primitives_neon|generated)$'

export PATH=$PWD/emulation:$PATH NORMFORGE_CACHE=$PWD/test-cache
run() { "$here/../run_some.sh" "$2" emulation/run "bin/test_$1"; }
normforge check "$here/../../specs/bert.lua" --kernel bert_norm --shape 8x768
run core 'host_facts/*'
run kernels '@(cases/group_norm_gradient|memory/halves_of_a_glu|dropout/masks_at_ragged_widths|rounding/quantize)_neon'
