#!/usr/bin/env bash
# usage: run.sh BUILD_FOLDER quick|SECONDS [TARGET...]
#
# Runs the fuzzers of a build with NF_FUZZ, one on each core. `quick` starts from the seeds alone,
# with a fixed random seed and a fixed number of executions. A timed run adds to the inputs that
# earlier ones kept.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(realpath "$1") length=$2
shift 2
(($#)) || set -- spec import_c records pack
declare -A QUICK_RUNS=([spec]=800 [import_c]=80 [records]=1500 [pack]=1000)

# Addresses steer the search, and older sanitizers fail at random where they are spread widely.
launcher=(setarch "$(uname -m)" -R)
"${launcher[@]}" true 2>/dev/null || launcher=(env)

# A seed from each paragraph, since a small input is quicker to run and likelier to survive a change.
# Comments and includes are left out, and with them the paragraphs that hold nothing else.
split_paragraphs() {
  sed -E '/^ *(--|\/\/|#include)/d' "$@" |
    awk -v RS= '{ file = "seeds/" NR; print >file; close(file) }'
}

make_seeds() {
  case $1 in
  spec)
    split_paragraphs "$root"/specs/*.lua
    cp "$root"/specs/*.lua seeds
    ;;
  import_c)
    split_paragraphs "$root"/tests/generator/c_functions/*.[ch]
    sed '/^#include/d' "$root/specs/soft_clip.c" >seeds/soft_clip
    ;;
  records) cp "$root"/tests/frozen/tuning/*/*.txt seeds ;;
  pack) cp "$root"/tests/frozen/*.pack seeds ;;
  esac
}

statistic() { sed -n "s/^stat::$1: *//p" log; }

fuzz() {
  local target=$1 start=$SECONDS
  local options=(-timeout=120 -print_final_stats=1 -reload=0 -mutate_depth=2)
  options+=("-artifact_prefix=$build/findings/$target-")
  rm -rf seeds cache quick
  mkdir -p seeds kept quick "$build/findings"
  make_seeds "$target"
  if [[ $target == pack ]]; then
    options+=(-max_len=400000)
  else
    options+=(-max_len=5000 "-dict=$root/tests/fuzz/$target.dict")
  fi
  if [[ $length == quick ]]; then
    options+=(-seed=1 "-runs=${QUICK_RUNS[$target]}" quick)
  else
    options+=("-max_total_time=$length" kept)
  fi
  if ! "${launcher[@]}" "$build/bin/fuzz_$target" "${options[@]}" seeds >log 2>&1; then
    grep -v '^#[0-9]*[[:space:]]*\(NEW\|REDUCE\)' log | tail -n 80
    echo "$target: failed. To repeat it, run $build/bin/fuzz_$target on that file, in an empty folder"
    return 1
  fi
  ! grep '^Skipped' log || return 0
  echo "$target: $(statistic number_of_executed_units) executions in $((SECONDS - start)) s," \
    "$(statistic accepted) accepted"
  (($(statistic accepted) > 1)) || { echo "$target: failed, as its inputs get nowhere" && false; }
}

for target; do
  [[ ${QUICK_RUNS[$target]-} ]] || { echo "no fuzzer '$target'; use ${!QUICK_RUNS[*]}" >&2 && exit 2; }
done
if (($# > 1)); then
  printf '%s\n' "$@" | xargs -n 1 -P "$(nproc)" "${BASH_SOURCE[0]}" "$build" "$length"
else
  mkdir -p "$build/fuzzing/$1"
  cd "$build/fuzzing/$1"
  fuzz "$1" || exit 1
fi
