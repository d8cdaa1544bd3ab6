# shellcheck shell=bash
# Part of ./dev: the formatters and linters, over all of our code.

# sources PATTERN: our own files of that name, each followed by a zero byte.
sources() {
  local folder
  for folder in bench cli examples generator python runtime specs templates tests; do
    [[ ! -d $folder ]] || find "$folder" -name "$1" -print0
  done | sort -z
}

run_clang_format() {
  need_clang_tool clang-format
  { sources '*.[ch]' && sources '*.cpp'; } | xargs -0 "$tool" "$@"
}

step_clang_format() { run_clang_format --dry-run --Werror; }

# The Lua of a template, line for line. An output line becomes a use of what it substitutes.
template_lua() {
  perl -pe 's/^\s*%// or $_ = "emit(" . join(", ", map { "(" . substr($_, 1, -1) . ")" } /\$(\{(?:[^{}]|(?1))*\})/g) . ")\n"' "$1"
}

step_luacheck() {
  need lua-check
  local template status=0
  sources '*.lua' | xargs -0 luacheck --quiet --no-color || status=1
  for template in templates/*/*.in; do
    template_lua "$template" | luacheck --formatter plain --filename "$template" - || status=1
  done
  return $status
}

# The parts of ./dev share their variables, so they are checked through it.
step_shellcheck() {
  need shellcheck
  sources '*.sh' | xargs -0 shellcheck --external-sources --check-sourced dev .ci/run
}

step_mypy() {
  need_venv
  "$VENV/bin/mypy" --strict
}

step_ruff() {
  need_venv
  local status=0
  "$VENV/bin/ruff" check --no-cache || status=1
  "$VENV/bin/ruff" format --no-cache --diff || status=1
  return $status
}

# Every file that the build compiles, and through them every header; then the headers of
# templates/, which only generated source includes, once for each instruction set.
step_clang_tidy() {
  need_clang_tool clang-tidy
  configure_strictly clang clang -DCMAKE_BUILD_TYPE=None
  local status=0 header
  sed -nE 's|^ *"file": "(.*\.c)",?$|\1|p' build-clang/compile_commands.json | grep -vF "$PWD/build-clang/" |
    sort -u | xargs -d '\n' -n 1 -P "$JOBS" "$tool" --quiet -p build-clang 2>&1 |
    sed '/ warnings\? generated\.$/d' || status=1
  for header in templates/cpu/include/nf_{scalar,avx2,avx512,neon}.h; do
    local flags=(-std=c11 -I. -Iruntime/include -Itemplates/cpu/include)
    case $header in
    *avx2*) flags+=(--target=x86_64-linux-gnu -ffreestanding -mavx2 -mfma -mf16c) ;;
    *avx512*) flags+=(--target=x86_64-linux-gnu -ffreestanding -mavx512{f,bw,dq,vl,bf16}) ;;
    *neon*) flags+=(--target=aarch64-linux-gnu -ffreestanding) ;;
    esac
    {
      printf '#include "%s"\n' "$header" nf_kernel.h nf_moments.h
      printf '#include "%s"\n' templates/cpu/include/*.h | grep -v 'scalar\|avx\|neon'
    } >build-clang/headers.c
    "$tool" --quiet build-clang/headers.c -- "${flags[@]}" 2>&1 |
      sed '/ warnings\? generated\.$/d' || status=1
  done
  tidy_consumers || status=1
  return $status
}

# The programs that tests build against an installed normforge, with the headers that those get.
tidy_consumers() {
  local spec folder=build-clang/consumers
  cmake --build build-clang -j "$JOBS" --target normforge >/dev/null || return
  for spec in examples/library/model.lua tests/library/programs/*.lua; do
    build-clang/bin/normforge build "$spec" --name "$(basename "$spec" .lua)" --target scalar -o "$folder" \
      >/dev/null || return
  done
  printf '%s\0' examples/*/*.{c,cpp} tests/library/programs/*.c tests/pack/consumer/*.c |
    xargs -0 -I '{}' -P "$JOBS" "$tool" --quiet '{}' -- -D_GNU_SOURCE -Iruntime/include -isystem "$folder" 2>&1 |
    sed '/ warnings\? generated\.$/d'
}

format() {
  run_clang_format -i
  need_venv
  "$VENV/bin/ruff" format --no-cache
}
