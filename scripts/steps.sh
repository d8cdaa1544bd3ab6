# shellcheck shell=bash
# Part of ./dev: runs steps, and reports which failed and how long each took.

LINT_STEPS=(clang-format luacheck shellcheck ruff mypy clang-tidy)
TEST_STEPS=(clang-format luacheck shellcheck ruff mypy aarch64 gcc sanitize fuzz pytest avx512 clang clang-tidy)

# Runs a step to its end or its first error, and sets `status`. Inside `if` or `||`, bash would
# ignore the step's own errors.
try_step() {
  set +e
  (
    set -e
    "step_${1//-/_}"
  )
  status=$?
  set -e
}

# Tests leave a core idle now and then, and the slowest linter can use that time. Its packages are
# installed first, since apt serves one caller at a time.
start_tidying() {
  need_strict_build
  need_clang_tool clang-tidy
  tidy_log=$(mktemp)
  # A session of its own can be stopped whole. Linux may share time by session, ignoring `nice`.
  setsid sh -c '{ echo 19 >/proc/self/autogroup; } 2>/dev/null; exec nice -n 19 ./dev test clang clang-tidy' \
    </dev/null >"$tidy_log" 2>&1 &
  tidier=$!
  trap 'kill -- "-$tidier" 2>/dev/null || true; rm -f "$tidy_log"' EXIT
}

finish_tidying() {
  status=0
  wait "$tidier" || status=$?
  cat "$tidy_log"
}

is_among_steps() { [[ " ${steps[*]} " == *" $1 "* ]]; }

# Runs every step, even after one fails.
run_steps() {
  local steps=("$@") step failed=() status start
  for step; do
    [[ " quick wheel ${TEST_STEPS[*]} " == *" $step "* ]] || die "no step '$step'; use quick, wheel, or ${TEST_STEPS[*]}"
  done
  [[ $* != *?" clang clang-tidy" ]] || start_tidying
  for step; do
    [[ $step != clang || ! ${tidier-} ]] || continue
    say "$step"
    start=$SECONDS
    if [[ $step == clang-tidy && ${tidier-} ]]; then finish_tidying; else try_step "$step"; fi
    ((status == 0)) || failed+=("$step")
    echo "$step took $((SECONDS - start)) s"
  done
  ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
  say "Passed in $SECONDS s: $*"
}
