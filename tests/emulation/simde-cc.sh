#!/usr/bin/env bash
# gcc, but AVX-512 source becomes AVX2 code through SIMDe. The build copies this beside simde.h.
set -euo pipefail

# Without AVX-512, GCC 12 passes a 64-byte vector at an alignment that the callee does not expect.
through_simde=(-O1 -mavx2 -mfma -mf16c -Wno-psabi '-Wa,-muse-unaligned-vector-move'
  -include "${BASH_SOURCE[0]%/*}/simde.h")
arguments=() emulation=()
for argument; do
  case $argument in
  -mavx512f) emulation+=("${through_simde[@]}") ;;
  -mavx512bf16) emulation+=(-DNF_EMULATE_BF16) ;;
  -mavx512*) ;;
  *) arguments+=("$argument") ;;
  esac
done
exec gcc "${arguments[@]}" "${emulation[@]}"
