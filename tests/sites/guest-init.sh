#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its root is the host's, read-only, under an overlay in memory.
/bin/busybox --install -s /bin
mkdir -p /proc /dev /host /changes /new
mount -t proc proc /proc
mount -t devtmpfs dev /dev
trap 'poweroff -f' EXIT
set -e

for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs -o mode=755 changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
cp /command /bin/busybox /new/run

# Not chroot: entering a mount namespace would lead back to this first root.
exec switch_root /new /bin/sh -c 'sh /run/command; echo $? >/dev/ttyS1; /run/busybox poweroff -f'
