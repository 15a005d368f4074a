#!/bin/sh
# Installs what `make test-sites` needs beyond `make tools`. Only QEMU goes into the system. The guest's kernel and its
# NFS server are unpacked into .tools, because installing them would change this machine's boot and start daemons.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || [ "$(dpkg --print-architecture)" != amd64 ]; then
    echo "Not root on Debian for amd64: the tests that need a virtual machine will skip."
elif [ ! -d "$tools/guest" ] || ! command -v qemu-system-x86_64 >/dev/null; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends qemu-system-x86
    rm -rf "$tools/guest" "$tools/guest.part"
    mkdir -p "$tools/guest.part/debs"
    cd "$tools/guest.part/debs"
    kernel=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && /linux-image/ { print $2; exit }')
    libraries=$(apt-cache depends nfs-kernel-server rpcbind |
        awk '$1 == "Depends:" && $2 ~ /^lib(tirpc|wrap|nl-|event|sqlite|xml2|nfsidmap)/ { print $2 }' | sort -u)
    # shellcheck disable=SC2086
    apt-get download -q -o APT::Sandbox::User=root "$kernel" busybox-static nfs-kernel-server rpcbind $libraries \
        libtirpc-common netbase
    for package in *.deb; do dpkg-deb -x "$package" ..; done
    cd "$tools"
    rm -r guest.part/debs
    mv guest.part guest
fi

if command -v micromamba >/dev/null; then
    other_torch() {
        folder=$tools/torch-$1
        [ -e "$folder/.done" ] || {
            micromamba create -qy -p "$folder" -c conda-forge "pytorch-cpu=$1" "python=$2" 'numpy<2' && touch "$folder/.done"
        } || echo "Could not install torch $1."
    }
    # Before torch 2.4, torch.compile refuses Python 3.12.
    other_torch 2.1 3.11
    other_torch 1.12 3.7
else
    echo "No micromamba: the tests of other Pythons and torches will skip."
fi
