# shellcheck shell=bash
# Part of ./dev: the steps of `./dev test` that build and run something.

# run_suites BUILD [OPTION...]: CTest, and then the reasons for what was skipped.
run_suites() {
  local folder=build-$1 status=0 selection=(--label-exclude full)
  [[ ! ${NORMFORGE_TEST_FULL-} ]] || selection=()
  rm -f "$folder"/tests/*.tap
  (cd "$folder" && ctest --output-on-failure --no-tests=error "${selection[@]}" "${@:2}") || status=$?
  tests/skips.sh "$folder"/tests/*.tap "$folder/Testing/Temporary/LastTest.log"
  return $status
}

# run_some BUILD SUITE PATTERN
run_some() {
  (cd "build-$1/tests" && env NORMFORGE_CACHE="$TEST_CACHE" OMP_WAIT_POLICY=passive \
    ../../tests/run_some.sh "$3" "../bin/test_$2")
}

# The suites that the sanitize step runs in its usual selection, just as the gcc step would.
SANITIZED=(primitives_scalar generator core jit select tune faults pack)
[[ $(uname -m) != x86_64 ]] || SANITIZED+=(primitives_avx2)
SANITIZED_PATTERN="^($(IFS='|' && echo "${SANITIZED[*]}"))\$"

step_gcc() {
  build_strictly gcc gcc
  if [[ ${NORMFORGE_TEST_FULL-} ]] || ! is_among_steps sanitize; then
    run_suites gcc
    return
  fi
  local status=0
  run_suites gcc -E "$SANITIZED_PATTERN" || status=1
  run_some gcc faults '*leaks/*' || status=1 # AddressSanitizer would hide a leak of mappings
  return $status
}

# Only the warnings matter, and they do not depend on optimisation.
step_clang() { build_strictly clang clang -DCMAKE_BUILD_TYPE=None; }

# The sanitizers see neither generated code nor the compilers, where some suites spend most of their
# time, so those run a selection or are left to the gcc step.
step_sanitize() {
  configure_strictly sanitize gcc -DNF_SANITIZE=ON -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O1 -g1'
  if [[ ${NORMFORGE_TEST_FULL-} ]]; then
    cmake --build build-sanitize -j "$JOBS"
    run_suites sanitize
    return
  fi
  cmake --build build-sanitize -j "$JOBS" --target normforge "${SANITIZED[@]/#/test_}" \
    test_{kernels,property,cuda,cli}
  local status=0 on_both='cases/empty|memory/gaps*|pairs/*slice|blocks/nvfp4|batch_norm/nan*'
  run_suites sanitize -R "$SANITIZED_PATTERN|^(generated|library_fixture)\$" || status=1
  run_some sanitize kernels "@(memory/*_scalar|@($on_both)_@(scalar|cuda))" || status=1
  NORMFORGE_TEST_COUNT=4 run_some sanitize property '*' || status=1
  run_some sanitize cuda '!(generated/*)' || status=1
  run_some sanitize cli '!(library/@(passes_check|gcc|clang)_*)' || status=1
  return $status
}

run_pytest() {
  NORMFORGE_CACHE=${NORMFORGE_CACHE:-$TEST_CACHE} "$VENV/bin/python" -m pytest "$@"
}

step_pytest() {
  need g++ git make # torch.compile's, pip's for a git+file address, and the examples'
  want_libclang
  install_wheel
  configure_strictly gcc gcc
  cmake --build build-gcc -j "$JOBS" --target standin normforge >/dev/null
  local options=()
  if "$VENV/bin/python" -c 'import xdist' 2>/dev/null; then
    options=(--numprocesses "$((JOBS < 4 ? JOBS : 4))" --dist loadfile)
  fi
  run_pytest "${options[@]}"
}

step_wheel() {
  need g++ git make
  need_venv
  wheel
  use_wheel build/dist/*.whl
  run_pytest tests/python/test_install.py
  say "Linking a library from this system's compiler against glibc $OLDEST_GLIBC"
  local library folder=build/old-glibc
  build/site/normforge/bin/normforge build tests/library/programs/two.lua -o $folder --target native
  for library in "$folder"/libtwo.{a,so}; do
    "$WHEEL_TOOLS/bin/$WHEEL_CC" tests/library/programs/two.c -I$folder "$library" -lm -ldl -lpthread \
      -o $folder/program
  done
}

# A little of each part, for use between edits.
step_quick() {
  step_clang_format
  step_luacheck
  step_shellcheck
  step_ruff
  configure_strictly gcc gcc
  cmake --build build-gcc -j "$JOBS" --target normforge normforge_python promised_spec_language \
    test_{primitives_scalar,core,jit,kernels,property}
  run_suites gcc -R '^(primitives_scalar|core|jit|promises_check|stages|generated)$'
  run_some gcc kernels 'cases/@(large_mean|group_norm_gradient|rounding_point)_*'
  NORMFORGE_TEST_COUNT=4 run_some gcc property '*/drawn_kernels_*'
  PYTHONPATH=$PWD/python run_pytest -q -m quick
}

on_x86() { [[ $(uname -m) == x86_64 ]] || { echo "Skipped: $1" && false; }; }

step_avx512() {
  on_x86 "SIMDe's emulation here rests on AVX2, so it needs x86-64" || return 0
  need libsimde-dev
  configure_strictly gcc gcc
  cmake --build build-gcc -j "$JOBS" --target simde test_{kernels,property,primitives_avx512{,_bf16}}
  NORMFORGE_CACHE=$TEST_CACHE tests/emulation/avx512.sh build-gcc
}

step_aarch64() {
  on_x86 "this cross build starts from x86-64; on Arm, the gcc step tests NEON" || return 0
  need "${BUILD_PACKAGES[@]}" "${CROSS_PACKAGES[@]}"
  if [[ ! -d build/aarch64-root ]]; then
    say "Unpacking arm64 libraries into build/aarch64-root"
    tests/emulation/sysroot.sh build/aarch64-root "${ARM64_PACKAGES[@]}"
  fi
  configure build-aarch64 -DCMAKE_TOOLCHAIN_FILE="$PWD/cmake/aarch64.cmake" -DNF_WERROR=ON -DNF_TESTS=ON \
    -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O2 -g1'
  local targets=(normforge test_{primitives_neon,core,kernels})
  [[ ! ${NORMFORGE_TEST_FULL-} ]] || targets=(all)
  cmake --build build-aarch64 -j "$JOBS" --target "${targets[@]}"
  tests/emulation/aarch64.sh build-aarch64
}

# run_fuzzers quick|SECONDS [TARGET...]
run_fuzzers() {
  need "${BUILD_PACKAGES[@]}" clang
  need libomp-dev libclang-rt-dev
  want_libclang
  configure build-fuzz -DCMAKE_C_COMPILER=clang -DNF_WERROR=ON -DNF_FUZZ=ON -DNF_TESTS=OFF \
    -DCMAKE_BUILD_TYPE=Debug
  cmake --build build-fuzz -j "$JOBS" --target fuzzers
  tests/fuzz/run.sh build-fuzz "$@"
}

step_fuzz() { run_fuzzers quick; }

fuzz() {
  [[ ${1-600} =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a whole number of seconds, not '$1'"
  run_fuzzers "${1-600}" "${@:2}"
}
