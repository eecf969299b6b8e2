"""Builds short_cut.c, and holds what that library and the supervisor must agree on."""

import json
import os
import shutil
import subprocess
from enum import StrEnum
from pathlib import Path

from stepbench.guard.journal import Topic
from stepbench.guard.layers import FILE_STUB, SUFFIX
from stepbench.worker import guard_client

UNWATCHED = 0x57EB0000
"""The kernel does not hold a call that has this in place of a folder's descriptor."""


class Kind(StrEnum):
    """What the library may do by itself in a folder. The supervisor's answer begins with it."""

    UNTOUCHED = "u"
    """Nothing in or below it is in a layer, so anything but a link may be read."""
    READABLE = "r"
    """A file may be read, unless it is a stub."""
    WRITABLE = "w"
    """A file may also be made or written, unless it is a stub."""
    UNKNOWN = "?"


def build(folder: Path) -> Path | None:
    """Compiles the library into the folder, unless it is there. Returns None where that cannot be done."""
    library = folder / "short_cut.so"
    if library.exists():
        return library
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    # LD_PRELOAD has no way to quote its separators, and a library is not loaded from every disk.
    if not compiler or set(" :") & set(str(library)) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return None
    names: dict[str, object] = {
        "UNWATCHED": UNWATCHED,
        "FILE_STUB": FILE_STUB,
        "CHANGES": guard_client.CHANGES,
        "READS_ARE_NOTED": guard_client.READS_ARE_NOTED,
        "GUARD": json.dumps(guard_client.GUARD),
        "WHERE": json.dumps(f"{guard_client.QUESTION}{guard_client.WHERE}/"),
        "LAYER_SUFFIX": json.dumps(SUFFIX),
        "TEMPORARY": json.dumps(Topic.TEMPORARY),
        **{kind.name: ord(kind) for kind in Kind},
    }
    draft, source = folder / f"short_cut.{os.getpid()}", Path(__file__).with_suffix(".c")
    options = ["-std=gnu11", "-O1", "-shared", "-fPIC", "-fno-delete-null-pointer-checks", "-w"]
    definitions = [f"-D{name}={value}" for name, value in names.items()]
    done = subprocess.run(
        [compiler, *options, *definitions, source, "-o", draft, "-ldl"], capture_output=True
    )
    return None if done.returncode else draft.replace(library)
