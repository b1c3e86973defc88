#!/bin/sh
# unpack.sh ARCHITECTURE FOLDER: Debian's Python and NumPy for another architecture, in FOLDER/root.
# apt gets a state of its own, so this needs no privileges and leaves the host's packages alone.
set -eu
folder=$(realpath -m "$2")
state=$folder/apt root=$folder/root
rm -rf "$state" "$root"
mkdir -p "$state/lists/partial" "$state/archives/partial" "$state/none" "$root"
touch "$state/status"
# Debian 13 is the first whose NumPy is new enough.
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$state/sources.list"
set -- -qq -o APT::Architecture="$1" -o APT::Architectures="$1" -o Dir::State="$state" \
    -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
    -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/none"
apt-get "$@" update
apt-get "$@" install --download-only --no-install-recommends python3-numpy python3-cffi-backend
(cd "$state/archives" && apt-get "$@" download libpython3.13-dev)
for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
rm -r "$state"

# The links that installing would have made.
ln -s usr/lib "$root/lib"
for library in "$root"/usr/lib/*/blas/*.so.3 "$root"/usr/lib/*/lapack/*.so.3; do
    ln -sr "$library" "$(dirname "$library")/.."
done
