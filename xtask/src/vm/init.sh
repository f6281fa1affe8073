#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: runs /script, says how that went, and turns the machine off.

/bin/busybox --install -s /bin
export PATH=/bin PROFILER_BIN=/bin/profiler

# The initial file system is no mount point, which `unshare` and `pivot_root` need.
if [ ! -e /moved ]; then
    mkdir /new
    mount -t tmpfs -o mode=755 root /new
    find / -mindepth 1 -maxdepth 1 ! -name new ! -name dev -exec cp -a {} /new \;
    touch /new/moved
    exec switch_root /new /init
fi

mkdir -p /dev /proc /sys /tmp
chmod 1777 /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t securityfs security /sys/kernel/security
cd /tmp || exit

uname -srvm
setsid cttyhack sh /script
echo "guest's exit status: $?"
poweroff -f
