#!/busybox sh
# The first process of scripts/guest's machine. It builds a root from the host's files, starts
# itself again there, runs the job, and resets the machine.
# shellcheck shell=dash
set -eu

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=262144$3" "$1" "$2"
}

fresh() {
    mkdir -p "/root$2"
    mount -t "$1" -o "${3:-rw}" "$1" "/root$2"
}

bind() {
    mkdir -p "/root$2"
    mount --bind "$1" "/root$2"
}

build_root() {
    /busybox mkdir -p /bin /dev /disk /root
    /busybox --install -s /bin
    mount -t devtmpfs devtmpfs /dev
    for module in /modules/*; do
        # Of an alias's modules, those for other processors do not load.
        insmod "$module" || true
    done
    share host /host ,ro,cache=loose
    mount -t ext4 /dev/vda /disk
    mkdir /disk/changes /disk/work
    mount -t overlay -o lowerdir=/host,upperdir=/disk/changes,workdir=/disk/work overlay /root
    # The guest is a machine of its own, even if the host is a container.
    rm -f /root/.dockerenv

    # The tests write in these, and compare the mirror with a plain file system.
    for dir in /tmp /var/tmp /var/lib; do
        mkdir -p "/disk$dir"
        bind "/disk$dir" "$dir"
    done
    chmod 1777 /disk/tmp /disk/var/tmp
    while read -r dir; do
        [ -e "/root$dir" ] || bind "/host$dir" "$dir"
    done </needed-dirs
    bind "/host$(cat /kernel-modules)" /usr/lib/modules

    fresh proc /proc
    fresh sysfs /sys
    fresh securityfs /sys/kernel/security
    fresh devtmpfs /dev
    fresh devpts /dev/pts gid=5,ptmxmode=666
    fresh tmpfs /dev/shm
    fresh tmpfs /run mode=755
    share exchange /root/run/exchange ''
    cp /busybox /init /root/run
    # A chroot could make no user namespace.
    exec switch_root /root /run/busybox sh /run/init run_job
}

run_job() {
    export PATH=/usr/sbin:/usr/bin:/sbin:/bin
    ln -s /proc/self/fd /dev/fd
    ln -s /proc/self/fd/0 /dev/stdin
    ln -s /proc/self/fd/1 /dev/stdout
    ln -s /proc/self/fd/2 /dev/stderr
    # busybox's own modprobe cannot read every packed module.
    /sbin/modprobe fuse
    chmod 666 /dev/fuse
    ip link set lo up
    stty -F /dev/ttyS1 -opost

    status=0
    /bin/sh /run/exchange/job </dev/null >/dev/ttyS1 2>&1 || status=$?
    echo $status >/run/exchange/status
    # Setting the port waits until its output has gone.
    stty -F /dev/ttyS1 -opost
    # An orderly shutdown would wait for a process that a failed test left stuck.
    echo b >/proc/sysrq-trigger
}

"${1:-build_root}"
