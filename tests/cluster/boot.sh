#!/bin/bash
# Process 1 of a machine in the test cluster: boot.sh NAME host|controller [FOLDER_TO_KEEP...]
# It lives until its stdin closes, and the kernel then ends every other process of the machine.
set -eu
name=$1 role=$2
shift 2
read -r outer_pid _ </proc/self/stat

# Lay an empty file system over a folder. Those of the named folders that lie inside it stay visible.
cover() {
    local folder=$1 mode=$2 kept
    shift 2
    mount -t tmpfs -o "mode=$mode" tmpfs /run/stage
    for kept in "$@"; do
        if [[ $kept == "$folder"/* ]]; then
            mkdir -p "/run/stage${kept#"$folder"}"
            mount --rbind "$kept" "/run/stage${kept#"$folder"}"
        fi
    done
    mount --move /run/stage "$folder"
}

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/{stage,sshd,munge,etc/upper,etc/work,home/root}
# An overlay, since a bind mount on /etc/passwd vanishes when useradd or apt replaces that file.
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc
# Only a fresh sysfs shows this namespace's interfaces.
mount -t sysfs sysfs /run/stage
mount --rbind /sys/fs/cgroup /run/stage/fs/cgroup
mount --move /run/stage /sys

if [[ $role == host ]]; then
    mount -t proc proc /proc
    mount -t tmpfs tmpfs /dev/shm
    cover /tmp 1777 "$@"
    cover /var/tmp 1777 "$@"
    # The interpreter may lie under /root, where an ordinary user could not otherwise reach it.
    cover /root 755 "$@"
fi
hostname "$name"
ip link set lo up

echo "$outer_pid"
read -r _ || true
