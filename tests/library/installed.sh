#!/bin/sh
# installed.sh PART CMAKE SOURCE BUILD: installs normforge, moves it, and builds projects against it.
set -eu
part=$1 cmake=$2 source=$3 build=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$cmake" --install "$build" --prefix "$work/first" >/dev/null
mv first prefix

fail() {
  echo "$*" >&2
  exit 1
}

need() {
  for program; do
    command -v "$program" >/dev/null || { echo "Skipped: $program is not installed" && exit 77; }
  done
}

# configure PROJECT FOLDER OPTION...
configure() {
  project=$1 folder=$2
  shift 2
  "$cmake" -S "$project" -B "$folder" -DCMAKE_PREFIX_PATH="$work/prefix" "$@" >/dev/null
}

prints() {
  wanted=$1
  shift
  got=$("$@") || fail "$* failed: $got"
  [ "$got" = "$wanted" ] || fail "$* printed '$got', not '$wanted'"
}

examples() {
  need ninja c++ pkg-config
  result='y = 2.000, 14.000, ...'
  for example in jit library pack; do
    configure "$source/examples/$example" $example -GNinja
    "$cmake" --build $example
  done
  prints "$result" jit/example
  prints "$result" env -i library/example
  prints "$result" env -i NORMFORGE_JIT=0 NORMFORGE_PACK=pack/model.pack pack/example
  if grep -Ei 'lib(lua|gomp|omp)|fopenmp' pack/build.ninja library/build.ninja; then
    fail "a project without the JIT links Lua or OpenMP"
  fi

  PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name normforge-core.pc)")
  export PKG_CONFIG_PATH
  # shellcheck disable=SC2046 # the flags are several words
  {
    "$CC" "$source/examples/jit/add_norm.c" -o by_jit $(pkg-config --cflags --libs normforge-jit normforge-openmp)
    "$CC" "$source/examples/pack/main.c" -o by_core $(pkg-config --cflags --libs normforge-core)
  }
  prints "$result" ./by_jit
  prints "$result" ./by_core pack/model.pack
}

# A project that prints what its kernel makes of 1. $1 is the rest of normforge_add_kernels.
write_project() {
  mkdir -p "a project"
  cat >"a project/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.20)
project(consumer C)
find_package(normforge REQUIRED)
normforge_add_kernels(my-kernels SPECS spec.lua $1)
add_executable(main main.c)
target_link_libraries(main PRIVATE my-kernels)
END
  cat >"a project/main.c" <<'END'
#include <stdio.h>
#include "my_kernels.h"
int main(void) {
  float x = 1, y = 0;
  return my_kernels_k_forward(&x, &y, 1, 1, 1, 1, NULL, NULL) || printf("%g\n", y) < 0;
}
END
  echo 'kernel "k" { function(x) return x * 2 end }' >"a project/spec.lua"
}

builds() {
  "$cmake" --build "$folder"
  prints "$1" "$folder/main"
}

regenerates() {
  write_project "$2 TARGETS scalar"
  # A launcher, as in CC="ccache gcc", leaves CMake the compiler as an argument.
  # Make itself needs an escape for "=" that CMake would misread.
  configure "a project" "with=$1" -G "$1" -DCMAKE_C_COMPILER="$(command -v env);$CC"
  builds 2
  echo 'kernel "k" { c_function("act.c", "act") }' >"a project/spec.lua"
  printf '#include "gain.h"\nfloat act(float x) { return GAIN * x; }\n' >"a project/act.c"
  echo '#define GAIN 3' >"a project/gain.h"
  builds 3
  echo '#define GAIN 4' >"a project/gain.h"
  builds 4
  rm "a project/gain.h"
  echo 'float act(float x) { return 5 * x; }' >"a project/act.c"
  builds 5
  if "$cmake" --build "$folder" | grep Generating; then fail "nothing changed, but $1 generated again"; fi
}

regeneration() {
  need ninja make
  if prefix/bin/normforge doctor | grep 'missing *libclang'; then
    echo "Skipped: libclang is not installed" && exit 77
  fi
  regenerates Ninja STATIC
  regenerates "Unix Makefiles" SHARED
}

cross() {
  need ninja aarch64-linux-gnu-gcc qemu-aarch64
  write_project ""
  mkdir host
  mv prefix/bin/normforge host
  configure "a project" arm -GNinja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DNORMFORGE_PROGRAM="$work/host/normforge"
  "$cmake" --build arm
  prints 2 qemu-aarch64 -L /usr/aarch64-linux-gnu arm/main
}

case $part in
examples) examples ;;
regeneration) regeneration ;;
cross) cross ;;
*) fail "there is no part $part" ;;
esac
