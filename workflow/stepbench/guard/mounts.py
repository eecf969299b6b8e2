"""Tells the disks that all nodes of a run share from those of which each node has its own."""

import os
import re
from collections.abc import Container, Iterable

_LOCAL = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|tmpfs|devtmpfs|ramfs|rootfs|overlay|squashfs|erofs|proc|sysfs")


def shared_by_mount_point(table: str, shared_folders: Iterable[str]) -> dict[str, bool]:
    """Reads /proc/self/mountinfo. A disk is shared if it is of no local type, or holds one of the folders."""
    mounts: dict[str, tuple[str, str]] = {}
    for line in table.splitlines():
        before, _, after = line.partition(" - ")
        _, _, device, _, point, *_ = before.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
        mounts[point] = device, after.partition(" ")[0]
    mounts.setdefault("/", ("", "rootfs"))  # A chroot has no line for it.
    devices = {mounts[mount_point(folder, mounts)][0] for folder in shared_folders}
    return {
        point: device in devices or not _LOCAL.fullmatch(kind) for point, (device, kind) in mounts.items()
    }


def mount_point(path: str, points: Container[str]) -> str:
    while path not in points:
        path = os.path.dirname(path)
    return path
