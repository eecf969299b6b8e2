"""Reads a profiler's file, or a folder with those of several ranks."""

import re
from collections import defaultdict
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.files import NoTimes, UnknownFormat
from stepbench.readers.profiles import read_profile, reports
from stepbench.readers.profiles.builder import adding_up
from stepbench.records import Profile

_RANK = re.compile(r"rank[-_ ]?(\d+)", re.IGNORECASE)
_SHOWN = 3


def read_ranks(
    path: Path, categories: Categories, limit_mb: int, steps: int | None, devices: int | None
) -> list[Profile]:
    """Reads one profile per rank. A tool writes the same kernels in several formats, so only one counts."""

    def read(file: Path) -> Profile:
        found = read_profile(
            reports.portable(file), categories, limit_mb, steps_only=True, with_launchers=True
        )
        if steps and found.steps not in (None, steps):
            raise InputError(f"{file} holds {found.steps} steps, not {steps}")
        if devices and devices != found.devices and (found.timeline or found.devices > 1):
            raise InputError(f"{file} holds {found.devices} devices, not {devices}")
        found.notes = [note for note in found.notes if note != adding_up(found.devices)]
        if not (devices or found.timeline or found.on_cpu or found.devices > 1):
            found.notes.append(
                "a summary adds up all its GPUs; --old-devices or --new-devices gives their number"
            )
        found.steps, found.devices = found.steps or steps, devices or found.devices
        return found

    if not path.is_dir():
        if not (profile := read(path)).kernels:
            raise InputError(f"{path}: {'; '.join(profile.notes)}")
        return [profile]
    by_format, unread = defaultdict[str, dict[str, Profile]](dict), list[str]()
    for file in sorted((each for each in path.rglob("[!.]*") if each.is_file()), key=_in_natural_order):
        if file.suffix == ".export" or not file.stat().st_size:
            continue
        name = str(file.relative_to(path))
        try:
            profile = read(file)
        except (UnknownFormat, NoTimes):
            unread.append(name)
            continue
        by_format[profile.format if profile.kernels else ""][name] = profile
    unread += by_format.pop("", {})
    if not by_format:
        raise InputError(f"{path} holds no profiler's file with kernels in it")
    best = max(
        by_format.values(), key=lambda files: (any(each.timeline for each in files.values()), len(files))
    )
    unread += [name for files in by_format.values() if files is not best for name in files]
    for place, (name, profile) in enumerate(best.items()):
        if profile.rank is None:
            profile.rank = int(found[1]) if (found := _RANK.search(name)) else place
    profiles = list(best.values())
    if unread:
        more = f" and {len(unread) - _SHOWN} more" if len(unread) > _SHOWN else ""
        profiles[0].notes.append(
            f"only its {profiles[0].format} files count, not {', '.join(unread[:_SHOWN])}{more}"
        )
    return profiles


def _in_natural_order(file: Path) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", str(file))]
