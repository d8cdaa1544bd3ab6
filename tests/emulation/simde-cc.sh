#!/usr/bin/env bash
# A C compiler that turns AVX-512 source into AVX2 code through SIMDe. The build copies this beside
# the headers. It is Clang, because GCC takes many times longer over vectors that fit no register.
set -euo pipefail
here=${BASH_SOURCE[0]%/*}

arguments=() emulation=()
for argument; do
  case $argument in
  -mavx512f)
    emulation+=(-O1 -mavx2 -mfma -mf16c -Wno-psabi -include "$here/simde.h" -include "$here/intrinsics.h")
    ;;
  -mavx512bf16) emulation+=(-DNF_EMULATE_BF16) ;;
  -mavx512*) ;;
  *) arguments+=("$argument") ;;
  esac
done
exec clang "${arguments[@]}" "${emulation[@]}"
