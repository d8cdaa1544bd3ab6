#!/usr/bin/env bash
# usage: same_code.sh COMPILER
#
# Fails unless nf_avx512.h's builtins compile to the same instructions, with the same operands, as
# the intrinsics that stand for them under emulation.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
compiler=$1

assembly() {
  "$compiler" -std=c11 -O2 -Werror -mavx512{f,bw,dq,vl,bf16} -I../../templates/cpu/include "$@" \
    -S -o - -xc instructions.h | grep -E $'^(emit_|\t([a-z]|# %))' | tr '\t' ' ' |
    sed 's/ *# [^%].*//'
}

builtins=$(assembly)
intrinsics=$(assembly -include immintrin.h -include intrinsics.h)
diff -U 3 <(echo "$builtins") <(echo "$intrinsics")
# None may be left out.
diff <(sed -nE 's/^#define zmm_(\w+).*/\1/p' ../../templates/cpu/include/nf_avx512.h | sort -u) \
  <(sed -nE 's/^emit_(\w+):.*/\1/p' <<<"$builtins" | sort)
