#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the lab's guest. It makes the host's files its root, with
# all changes kept in memory, and runs the job that test/lab/guest.go has left for it.
set -eu
/bin/busybox --install -s /bin

# The root has no modules for this kernel, so none can be loaded on demand later.
while read -r module; do
	# A module that is for another processor does not load, and is not missed.
	insmod "/modules/$module" || true
done </modules/order

mkdir /host /scratch /new
mount -t 9p -o trans=virtio,version=9p2000.L,cache=loose,msize=512000,ro host /host
mount -t tmpfs tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mount -t tmpfs -o mode=755 tmpfs /new/run
mkdir /new/run/shared
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 shared /new/run/shared

# The host ends the guest once it has read the status.
exec switch_root /new /bin/sh -c '
	PATH=/usr/bin:/bin
	xargs --null --arg-file=/run/shared/job env
	echo $? >/run/shared/status
	sleep 3600'
