# shellcheck shell=bash
# Part of ./dev: the demonstration and the benchmarks.

show() {
  say "normforge $*"
  build/bin/normforge "$@"
}

demo() {
  build
  show doctor
  say specs/bert.lua
  cat specs/bert.lua
  show gen specs/bert.lua -o build/demo
  show explain specs/bert.lua --kernel bert_output
  show check specs/bert.lua --kernel bert_output --shape 256x768
  show check specs/stable_diffusion.lua --kernel unet_block --shape 2x320x16x16
  show bench specs/norms.lua --kernel layer_norm_f32 --kernel rms_norm_bf16
  show bench specs/llama.lua --kernel llama_add_norm
  show bench specs/stable_diffusion.lua --kernel unet_block
}

bench_in_c() {
  if [[ ! ${bench_configured-} ]]; then
    build
    need libcriterion-dev
    want_nvrtc
    configure build -DNF_TESTS=ON
    bench_configured=yes
  fi
  say "bench_$1"
  cmake --build build -j "$JOBS" --target "bench_$1" >/dev/null
  "build/bin/bench_$1"
}

bench_in_python() {
  need g++
  [[ ${PYTHONPATH-} == "$PWD/build/site" ]] || install_wheel
  say "bench/$1.py"
  "$VENV/bin/python" "bench/$1.py"
}

need_peers() {
  need_venv
  if [[ ! ${NORMFORGE_VENV-} ]] && ! cmp -s bench/requirements.txt "$VENV/installed-for-bench"; then
    say "Installing bench/requirements.txt into build/venv"
    install_requirements bench/requirements.txt
    cp bench/requirements.txt "$VENV/installed-for-bench"
  fi
}

# What the stand-in driver counts of the PTX, and then what is in the SASS.
bench_traffic() {
  bench_in_c traffic
  need_peers
  "$VENV/bin/python" -m bench.machine_code build/bin/normforge
}

# The extension is built in place, which after a change to the generator is quicker than a wheel.
bench_suite() {
  need g++ python3-dev "${BUILD_PACKAGES[@]}"
  need_peers
  want_onednn
  say "The suite"
  configure build -DNF_PYTHON=ON
  cmake --build build -j "$JOBS" --target bench_suite normforge_python >build/suite.log 2>&1 ||
    { cat build/suite.log && false; }
  PYTHONPATH=$PWD/python "$VENV/bin/python" -m bench.suite "$@"
}

bench_models() {
  need g++
  need_peers
  [[ ${PYTHONPATH-} == "$PWD/build/site" ]] || install_wheel
  say "Whole models"
  "$VENV/bin/python" -m bench.models "$@"
}

bench() {
  if [[ ${1--} == -* ]]; then
    bench_suite "$@"
    return
  fi
  if [[ $1 == models && ${2-} == -* ]]; then
    bench_models "${@:2}"
    return
  fi
  local name names=(suite models)
  while read -r name; do
    name=${name#bench/}
    [[ $name == gpu.c ]] || names+=("${name%.*}") # that one is for ./dev gpu-bundle
  done < <(grep -lE '^(if __name__|int main)' bench/*.{c,py})
  [[ $* != all ]] || set -- "${names[@]}"
  for name; do [[ " ${names[*]} " == *" $name "* ]] || die "no benchmark '$name'; use all, or ${names[*]}"; done
  for name; do
    if [[ $name == suite || $name == models || $name == traffic ]]; then
      "bench_$name"
    elif [[ -e bench/$name.py ]]; then
      bench_in_python "$name"
    else
      bench_in_c "$name"
    fi
  done
}
