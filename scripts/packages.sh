# shellcheck shell=bash
# Part of ./dev: installs what a command lacks. `need` fails if it cannot, and `want_*` goes without.

BUILD_PACKAGES=(gcc libc6-dev cmake ninja-build pkg-config liblua5.4-dev libxxhash-dev libsqlite3-dev)
TEST_PACKAGES=(libcriterion-dev g++ make clang tcc locales)
CROSS_PACKAGES=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
ARM64_PACKAGES=(libc6-dev libgomp1 liblua5.4-dev libxxhash-dev libsqlite3-dev libcriterion-dev)
REQUIREMENTS=tests/python/requirements.txt
VENV=$(realpath -ms "${NORMFORGE_VENV:-build/venv}")
NVRTC_WHEEL='nvidia-cuda-nvrtc==13.0.*'
CLANG_TOOLS_RELEASE=14 # other releases format and warn a little differently

has_header() { echo "#include <$2>" | "$1" -fopenmp -E -xc - >/dev/null 2>&1; }

# Asks for the thing itself, so that one which came from elsewhere than apt counts.
is_installed() {
  case $1 in
  libc6-dev) has_header gcc stdio.h ;;
  libomp-dev) has_header clang omp.h ;;
  libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" >/dev/null ;;
  libsimde-dev) has_header gcc simde/simde-common.h ;;
  libc6-dev-arm64-cross) has_header aarch64-linux-gnu-gcc stdio.h ;;
  gcc-aarch64-linux-gnu) exists aarch64-linux-gnu-gcc ;;
  qemu-user) exists qemu-aarch64 ;;
  ninja-build) exists ninja ;;
  lua-check) exists luacheck ;;
  python3-venv) python3 -c 'import ensurepip, venv' ;;
  python3-dev) [[ -e $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ;;
  locales) [[ -d /usr/share/i18n/locales ]] ;;
  liblua5.4-dev) pkg-config --exists lua5.4 || pkg-config --atleast-version=5.4 lua ;;
  libxxhash-dev) pkg-config --exists libxxhash ;;
  libsqlite3-dev) pkg-config --exists sqlite3 ;;
  libcriterion-dev) pkg-config --exists criterion ;;
  *) exists "$1" ;;
  esac 2>/dev/null
}

apt_get() {
  local as_root=()
  exists apt-get || return 1
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 "$@" >/dev/null
}

# One unreachable source fails an update, though the others may have all that is needed.
apt_update() {
  [[ ${apt_updated-} ]] || apt_get update || true
  apt_updated=yes
}

apt_install() {
  say "Installing $*"
  apt_update
  apt_get install -y --no-install-recommends "$@"
}

need() {
  local package missing=()
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" ||
    die "could not install these Debian packages; install them or their equivalents: ${missing[*]}"
}

# Only c_function needs it, so going without is no failure.
want_libclang() {
  local release releases=
  for release in {17..40}; do
    [[ ! -e /usr/lib/llvm-$release/include/clang-c/Index.h ]] || return 0
  done
  if exists apt-cache; then
    apt_update
    releases=$(apt-cache pkgnames libclang- | sed -nE 's/^libclang-(1[7-9]|[2-9][0-9])-dev$/\1/p' | sort -n)
  fi
  release=$(grep -x 19 <<<"$releases" || tail -n 1 <<<"$releases")
  [[ $release ]] && apt_install "libclang-$release-dev" "libclang-common-$release-dev" && return 0
  say "No libclang 17 or later was installed; specs that use c_function need one"
}

# NVIDIA's wheel holds NVRTC and its header. Without NVRTC the CUDA tests skip, which is no failure.
want_nvrtc() {
  [[ -z ${NORMFORGE_NVRTC-} ]] || return 0
  local library folder=$PWD/build/nvrtc
  if [[ ! -d $folder ]]; then
    for library in {"${CUDA_HOME-}",/usr/local/cuda}/lib{64,}/libnvrtc.so.1[23]; do
      [[ ! -e $library ]] || return 0
    done
    PATH=$PATH:/sbin ldconfig -p 2>/dev/null | grep 'libnvrtc\.so\.1[23] ' >/dev/null && return 0
    fetch_nvrtc "$folder" || {
      say "NVRTC could not be installed; the CUDA tests will be skipped"
      return 0
    }
  fi
  library=$(find "$folder" -name 'libnvrtc.so.1[23]' -print -quit)
  [[ -z $library ]] || export NORMFORGE_NVRTC=$library
}

fetch_nvrtc() {
  [[ $(uname -m) == x86_64 || $(uname -m) == aarch64 ]] || return 1
  python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip || return 1
  say "Installing $NVRTC_WHEEL into build/nvrtc"
  rm -rf "$1.partial"
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --target "$1.partial" "$NVRTC_WHEEL" && mv "$1.partial" "$1"
}

# Sets `tool` to clang-format or clang-tidy, of the usual release if the distribution has that.
need_clang_tool() {
  tool=$1-$CLANG_TOOLS_RELEASE
  exists "$tool" && return
  exists "$1" || apt_update
  apt-cache show "$tool" 2>/dev/null | grep '^Version' >/dev/null || tool=$1
  need "$tool"
}

# pip_setting NAME: its value in the environment or in pip's files, neither of which uv reads.
pip_setting() {
  local scope settings
  settings=$("$VENV/bin/python" -m pip config list)
  for scope in :env: install global; do
    sed -n "s/^$scope\.$1='\(.*\)'$/\1/p" <<<"$settings" | grep . && return
  done
}

# uv unpacks PyTorch's gigabytes several times as fast as pip does.
install_with_uv() (
  local value
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check uv || return
  if value=$(pip_setting index-url); then export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$value}; fi
  if value=$(pip_setting cert); then export SSL_CERT_FILE=${SSL_CERT_FILE:-$value}; fi
  UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300} "$VENV/bin/uv" pip install --quiet --python "$VENV" "$@"
)

install_requirements() {
  install_with_uv -r "$1" || "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1"
}

need_venv() {
  if [[ ${NORMFORGE_VENV-} ]]; then
    [[ -x $VENV/bin/python ]] || die "NORMFORGE_VENV is $VENV, which has no bin/python"
    return
  fi
  need python3-venv python3-dev
  local wanted stamp=$VENV/installed
  wanted=$(echo "$VENV" && python3 -VV && cat "$REQUIREMENTS")
  [[ ! -e $stamp || ! -x $VENV/bin/python || $(<"$stamp") != "$wanted" ]] || return 0
  say "Installing $REQUIREMENTS into build/venv"
  python3 -m venv --clear "$VENV"
  install_requirements "$REQUIREMENTS"
  echo "$wanted" >"$stamp"
}

# oneDNN 3 is newer than Debian's, so it comes from conda-forge where micromamba is installed.
want_onednn() {
  local folder=$PWD/build/onednn
  ! grep -qs '^dnnl_DIR:.*=/' build/CMakeCache.txt || return 0
  if [[ ! -d $folder/lib/cmake/dnnl ]] && exists micromamba; then
    say "Installing oneDNN into build/onednn"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge 'onednn>=3.9=*omp*' >/dev/null
  fi
  [[ ! -d $folder/lib/cmake/dnnl ]] || configure build -Ddnnl_DIR="$folder/lib/cmake/dnnl" 2>/dev/null
}
