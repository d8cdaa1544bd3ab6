#!/usr/bin/env bash
# Gathers the GPU bundle from a build made with NF_BUNDLE=ON: assemble.sh BUILD WHEEL PYTHON FOLDER
set -euo pipefail
build=$1 wheel=$2 python=$3 folder=$4
MOST_MEGABYTES=60
python_files=(pyproject.toml tests/python bench/*.py bench/{bundle,machine_code,models,suite}/*.py)

rm -rf "$folder"
mkdir -p "$folder"/{bin,lib,standin,bench,tests/kernels,tests/generator}
for program in normforge bench_gpu test_kernels test_property test_cuda test_select; do
  cp "$build/bin/$program" "$folder/bin"
done
cp "$build/standin/libcuda.so.1" "$folder/standin"
cp -r specs LICENSE tests/bundle/run.sh "$folder"
cp -r tests/generator/c_functions "$folder/tests/generator"
cp bench/workloads.txt "$folder/bench"
cp -r --parents "${python_files[@]}" "$folder"
touch "$folder/bench/__init__.py" # or any package of that name on the host would hide it
cp "$wheel" "$folder"
find "$folder" -name __pycache__ -prune -exec rm -r {} +
# The host may lack pytest and tqdm. These are pure Python, and the last two are for Python 3.10.
"$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-compile \
  --python-version 3.10 --implementation py --platform any --only-binary :all: \
  --target "$folder/pytest" pytest expecttest tqdm exceptiongroup tomli
strip --strip-debug "$folder"/bin/* "$folder"/standin/*

# Everything but glibc, which must be the host's own, as the driver uses it too.
ldd "$build"/bin/{normforge,test_kernels} | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -vE '/(libc|libm|libdl|librt|libpthread|libresolv|libanl|libutil)\.so' |
  xargs cp -L -t "$folder/lib"

objdump -p "$folder"/{bin,lib,standin}/* | grep -oE 'GLIBC_[0-9.]+' | cut -d _ -f 2 | sort -V |
  tail -n 1 >"$folder/glibc-needed"
git describe --always --dirty >"$folder/commit" 2>/dev/null || echo unknown >"$folder/commit"

megabytes=$(du -s --apparent-size --block-size=MB "$folder" | grep -oE '^[0-9]+')
if ((megabytes >= MOST_MEGABYTES)); then
  echo "$folder takes $megabytes MB, and must stay under $MOST_MEGABYTES" >&2
  exit 1
fi
echo "$folder: $megabytes MB. Copy it to a host with a GPU and glibc $(<"$folder/glibc-needed") or later," \
  "and run its run.sh; run.sh --help says what else it needs."
