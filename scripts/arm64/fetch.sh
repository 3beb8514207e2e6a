#!/bin/bash
# Downloads and unpacks QEMU, two arm64 kernels and busybox under $RIG. Installs nothing:
# installing qemu-system-arm can remove a newer qemu-utils.
set -euo pipefail
. "$(dirname "$0")/env.sh"

# private_apt ARCH SUITE apt-get|apt-cache ARGS...: apt with its own state and the host's mirror.
private_apt() {
  local arch=$1 suite=$2 tool=$3 state=$RIG/apt-$1-$2 mirror
  shift 3
  mirror=$(awk '/^URIs:/{print $2; exit}' /etc/apt/sources.list.d/debian.sources)
  mkdir -p "$state"/{state/lists/partial,cache/archives/partial,empty}
  touch "$state/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
  "$tool" -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o APT::Sandbox::User=root \
    -o Dir::State="$state/state" -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache" \
    -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts="$state/empty" "$@"
}

# unpack FOLDER ARCH SUITE PACKAGE...
unpack() {
  local to=$RIG/$1 arch=$2 suite=$3 debs
  shift 3
  debs=$(mktemp -d "$RIG/debs.XXXX")
  (cd "$debs" && private_apt "$arch" "$suite" apt-get -qq download "$@")
  for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$to"; done
  rm -r "$debs"
}

# kernel NAME SUITE
kernel() {
  local package
  package=$(private_apt arm64 "$2" apt-cache depends linux-image-cloud-arm64 | awk '/Depends: linux-image/{print $2}')
  unpack kernel arm64 "$2" "$package"
  mv "$RIG/kernel/boot/vmlinuz-${package#linux-image-}" "$RIG/$1"
  rm -r "$RIG/kernel"
}

for arch in amd64 arm64; do
  for suite in bookworm bookworm-backports; do private_apt $arch $suite apt-get -qq update; done
done
unpack qemu amd64 bookworm-backports qemu-system-arm
unpack qemu amd64 bookworm libaio1 libbpf1 libcapstone4 libfdt1 libfuse3-3 libibverbs1 libnuma1 libpixman-1-0 \
  libpmem1 librdmacm1 libslirp0 liburing2 libvdeplug2 libexecs0 libnl-3-200 libnl-route-3-200 libndctl6 libdaxctl1 libkmod2
kernel linux-6.1 bookworm
kernel linux-6.12 bookworm-backports
unpack busybox arm64 bookworm busybox-static
