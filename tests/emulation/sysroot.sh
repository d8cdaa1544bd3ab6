#!/usr/bin/env bash
# usage: sysroot.sh FOLDER PACKAGE...
#
# Unpacks Debian's arm64 builds of the packages, and of all that they depend on, into FOLDER. apt
# works from a state of its own, so this needs no root and changes nothing that is installed.
set -euo pipefail

folder=$(realpath -m "$1")
shift
partial=$folder.partial
state=$partial/apt
rm -rf "$partial"
mkdir -p "$state"/{lists,archives}/partial
touch "$state/status"

apt_get() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true \
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$state" -o Dir::State::status="$state/status" \
    -o Dir::Cache="$state" -o Acquire::Languages=none "$@"
}

# One unreachable source fails an update, though the others may have all that is needed.
apt_get update || true
apt_get install -y --download-only --no-install-recommends "$@"
for archive in "$state"/archives/*.deb; do dpkg-deb --extract "$archive" "$partial"; done
rm -rf "$state"

# An absolute link would lead out of the folder.
find "$partial" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln -sfnr "$partial$(readlink "$link")" "$link"
done
# Where packages put everything under /usr, programs still ask for /lib/ld-linux-aarch64.so.1.
[[ -e $partial/lib ]] || ln -s usr/lib "$partial/lib"

rm -rf "$folder"
mv "$partial" "$folder"
