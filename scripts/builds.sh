# shellcheck shell=bash
# Part of ./dev: the builds, each in a folder of its own, and what is made from them.

TEST_CACHE=$PWD/build-gcc/test-cache # for every build, so that a kernel compiles once

configure() {
  local folder=$1
  shift
  CMAKE_GENERATOR=Ninja cmake -S . -B "$folder" --log-level=WARNING "$@" >/dev/null
}

build() {
  need "${BUILD_PACKAGES[@]}"
  want_libclang
  say "Building build/bin/normforge"
  configure build
  cmake --build build -j "$JOBS" --target normforge
}

need_strict_build() {
  need "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  need libomp-dev python3-dev
  want_libclang
  want_nvrtc
}

# configure_strictly NAME COMPILER [OPTION...]
configure_strictly() {
  need_strict_build
  configure "build-$1" -DCMAKE_C_COMPILER="$2" -DNF_WERROR=ON -DNF_TESTS=ON -DNF_PYTHON=ON \
    -DNF_TEST_CACHE="$TEST_CACHE" "${@:3}"
}

build_strictly() {
  configure_strictly "$@"
  cmake --build "build-$1" -j "$JOBS"
}

regenerate() {
  build
  say "Rewriting generated/"
  cmake -DPROGRAM=build/bin/normforge -DSCRATCH=build/regenerated -DREWRITE=ON -P cmake/generated.cmake
  say "Recording python/prebuilt.lua"
  need_venv
  configure build -DNF_PYTHON=ON
  cmake --build build -j "$JOBS" --target normforge_python
  PYTHONPATH=python "$VENV/bin/python" tests/python/prebuilt.py >build/prebuilt.lua
  mv build/prebuilt.lua python/prebuilt.lua
}

promise() {
  configure_strictly gcc gcc
  cmake --build build-gcc -j "$JOBS" --target normforge promised_spec_language
  python3 -B tests/promises/check.py build-gcc/bin --record
}

gpu_bundle() {
  need "${BUILD_PACKAGES[@]}" libcriterion-dev
  say "Building build/gpu-bundle"
  configure build-bundle -DNF_BUNDLE=ON -DNF_TESTS=ON
  cmake --build build-bundle -j "$JOBS" --target normforge bench_gpu test_{kernels,property,cuda,select}
  need_venv
  wheel
  tests/bundle/assemble.sh build-bundle build/dist/*.whl "$VENV/bin/python" build/gpu-bundle
}
