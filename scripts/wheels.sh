# shellcheck shell=bash
# Part of ./dev: the wheel for any machine, and the quicker one that the tests install.

OLDEST_GLIBC=2.28
WHEEL_TOOLS=$PWD/build/wheel-tools
WHEEL_CC=$(uname -m)-conda-linux-gnu-gcc

# build_wheel PYTHON FOLDER BUILD_FOLDER [OPTION...]
build_wheel() {
  say "Building a wheel into $2"
  rm -rf "$2" && mkdir -p build
  "$1" -m build --wheel --no-isolation --outdir "$2" -Cbuild-dir="$3" "${@:4}" >build/wheel.log 2>&1 ||
    { cat build/wheel.log && false; }
}

# Later builds of SQLite would bring ICU's 30 MB with them.
need_wheel_tools() {
  local name packages=("gcc_impl_linux-$(uname -m | sed s/x86_64/64/)=12" cmake ninja pkg-config
    "sysroot_linux-$(uname -m | sed s/x86_64/64/)=$OLDEST_GLIBC" lua=5.4 xxhash 'libsqlite<3.51'
    python=3.10 python-build 'scikit-build-core>=0.11' auditwheel patchelf)
  [[ $(cat "$WHEEL_TOOLS/installed" 2>/dev/null) != "$WHEEL_TOOLS ${packages[*]}" ]] || return 0
  exists micromamba || die "a wheel's toolchain comes from conda-forge: install micromamba"
  say "Installing a toolchain for glibc $OLDEST_GLIBC into build/wheel-tools"
  rm -rf "$WHEEL_TOOLS" build-wheel
  micromamba create --yes --quiet --prefix "$WHEEL_TOOLS" --channel conda-forge "${packages[@]}"
  mkdir "$WHEEL_TOOLS/licenses"
  for name in lua xxhash; do # SQLite is in the public domain
    cp -r "$("$WHEEL_TOOLS/bin/python" -c 'import json, sys; print(json.load(sys.stdin)["link"]["source"])' \
      <"$(echo "$WHEEL_TOOLS/conda-meta/$name"-[0-9]*.json)")/info/licenses" "$WHEEL_TOOLS/licenses/$name"
  done
  echo "$WHEEL_TOOLS ${packages[*]}" >"$WHEEL_TOOLS/installed"
}

# auditwheel adds copies of Lua, SQLite and xxHash, renamed so that they cannot be taken for
# Python's or PyTorch's. Only the command line uses OpenMP, and it links that statically.
wheel() (
  need_wheel_tools
  export PATH=$WHEEL_TOOLS/bin:$PATH PKG_CONFIG_LIBDIR=$WHEEL_TOOLS/lib/pkgconfig PKG_CONFIG_PATH=
  export CC=$WHEEL_CC
  build_wheel python build/unrepaired build-wheel -Ccmake.define.NF_CARRIED_LICENSES="$WHEEL_TOOLS/licenses" \
    -Ccmake.define.OpenMP_gomp_LIBRARY="$("$CC" -print-file-name=libgomp.a)"
  rm -rf build/dist
  auditwheel repair --plat "manylinux_${OLDEST_GLIBC/./_}_$(uname -m)" --only-plat --strip \
    --wheel-dir build/dist build/unrepaired/*.whl >>build/wheel.log 2>&1 || { tail build/wheel.log && false; }
  ls -sh build/dist/*.whl
)

# use_wheel FILE: Python then finds the package as a user has it, though outside the environment,
# which is kept.
use_wheel() {
  rm -rf build/site
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
    --no-index --no-deps --target build/site "$1"
  export NORMFORGE_TEST_WHEEL=$PWD/$1 PYTHONPATH=$PWD/build/site
}

# As `pip install .` builds it. Kernels prebuilt for other processors would not run here, and take
# most of the time.
install_wheel() {
  need "${BUILD_PACKAGES[@]}"
  need_venv
  build_wheel "$VENV/bin/python" build/local-dist build-local-wheel -Ccmake.define.NF_PREBUILT_TARGETS=native
  use_wheel build/local-dist/*.whl
}
