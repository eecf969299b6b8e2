"""Chooses which folder takes the results. One that stepbench did not make is left alone."""

import os
from contextlib import suppress
from pathlib import Path

from stepbench import records
from stepbench.errors import InputError
from stepbench.records import Plan

CHOSEN = "STEPBENCH_RESULTS"
"""Names the folder, for this process and for the jobs that it starts."""
MARK = ".stepbench"
USUAL, SPARE = Path("results"), Path("stepbench-results")
_MARK_TEXT = "This folder holds stepbench's results. stepbench keeps any file here that it did not make.\n"


def current() -> Path:
    if CHOSEN in os.environ:
        return Path(os.environ[CHOSEN])
    for test in (is_ours, _is_vacant):
        for folder in (USUAL, SPARE):
            if test(folder):
                return folder
    raise InputError(
        f"{USUAL} and {SPARE} both hold files of yours; name another folder with `--results DIR`"
    )


def choose(folder: Path | None) -> None:
    """Fixes the folder for this process and for those that it starts. None stands for the default."""
    folder = folder or current()
    if not (is_ours(folder) or _is_vacant(folder)):
        raise InputError(
            f"{folder} holds files that stepbench did not make; give `--results` a new or empty folder"
        )
    os.environ[CHOSEN] = str(folder)


def claim(folder: Path) -> None:
    """Makes the folder, and marks it as ours."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / MARK).open("x") as mark:
        mark.write(_MARK_TEXT)


def is_ours(folder: Path) -> bool:
    """Says whether stepbench made a folder. Earlier releases left no mark, so a saved plan counts too."""
    if (folder / MARK).is_file():
        return True
    for path in folder.glob("sweeps/plan-*.json"):
        with suppress(records.Damaged, OSError):
            return bool(records.load(path, Plan))
    return False


def _is_vacant(folder: Path) -> bool:
    if not os.path.lexists(folder):
        return True
    return folder.is_dir() and all(each.name == ".gitkeep" for each in folder.iterdir())
