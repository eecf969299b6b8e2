"""Computes run ids. A stored run is reused only if measuring it again would measure the same thing."""

import functools
import glob
import os
import shutil
from pathlib import Path
from typing import Any

from stepbench.dependencies import git
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.records import Checkout, FeatureSet, digest, file_digest
from stepbench.settings.spec import Spec
from stepbench.store import results_folder

HARNESS_REVISION = 2
"""Raise it whenever a change to the loop, the switches or the launcher alters what is timed."""
_ADDED_SINCE = {"nodes": None}
"""Has the settings that are newer than that revision, each with the value that changes nothing.

A setting with that value is left out of an id, so that the runs from before it are still used.
"""


def point_id(
    workload: str,
    spec: Spec,
    *,
    features: FeatureSet | None,
    contents: list[str],
    hardware: list[Any],
    software: dict[str, str],
    inherited_env: dict[str, str],
    tag: str,
    race: list[Any] | None = None,
) -> str:
    given = spec.of_roles("shape", "work", "switch")
    values = {name: value for name, value in given.items() if (name, value) not in _ADDED_SINCE.items()}
    if features:
        values["data"] = features.id
    return digest(
        {
            "workload": [workload, spec.revision, HARNESS_REVISION],
            "settings": values,
            "contents": contents,
            "hardware": hardware,
            "software": software,
            "env": {name: value for name, value in inherited_env.items() if name not in spec.ours.env},
            "tag": tag,
        }
        | ({"race": race} if race else {})
    )


def shell(spec: Spec, runs_users_code: bool) -> dict[str, str]:
    """Gives digests of what a point's runs take from the shell, beside the variables in its first id."""
    own, argv = spec.environment(), spec.argv()
    found = variables.watched(os.environ, own, runs_users_code)
    if argv and not spec.ours.python and "/" not in (program := argv[0]):
        place = _which(program, own.get("PATH", os.environ.get("PATH")))
        found |= {"the program on PATH": place} if place else {}
    return {name: digest(value) for name, value in found.items()}


@functools.cache
def _which(program: str, path: str | None) -> str | None:
    """Finds a program on PATH. Only its folder is resolved, since an environment's `python` is a link."""
    place = shutil.which(program, path=path)
    return place and str(Path(place).parent.resolve() / program)


class Contents:
    """Gives digests of the files that points depend on, and reads each file once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digest = functools.cache(file_digest)
        self._matches = functools.cache(self._glob)

    def of(self, spec: Spec, own: list[Path], checkout: Checkout | None) -> list[tuple[str, str]]:
        """Gives each file's path from the config's folder, and its digest. A commit stands for its files."""
        sources = sorted({path for pattern in spec.ours.sources for path in self._matches(pattern)})
        return [
            (os.path.relpath(path.resolve(), self._folder.resolve()), self._digest(path))
            for path in [*own, *spec.files(self._folder), *sources]
            if not (checkout and path.resolve() in git.tracked(checkout))
        ]

    def _glob(self, pattern: str) -> list[Path]:
        names = glob.glob(pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207 (takes absolute ones)
        output = results_folder.current().resolve()
        paths = [
            path
            for name in names
            if (path := self._folder / name).is_file()
            and "__pycache__" not in path.parts
            and not path.resolve().is_relative_to(output)
        ]
        if not paths:
            raise InputError(f"sources: '{pattern}' matches no file in {self._folder}")
        return paths
