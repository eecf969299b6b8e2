"""Run ids. A stored run is reused only if measuring it again would measure the same thing."""

import functools
import glob
import os
import re
import shutil
from pathlib import Path
from typing import Any

from stepbench.dependencies import git
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.records import Checkout, FeatureSet, digest, file_digest
from stepbench.settings.base import TaskSettings
from stepbench.settings.names import hooks
from stepbench.store import results_folder

HARNESS_REVISION = 1
"""Raise it whenever a change to the loop, the switches or the launcher alters what is timed."""
PLACE = ("device", "machine", "hosts")
"""The settings that say where a point runs."""
_ROTATING_NAME = re.compile(
    r"(?i)(^|_)(TOKEN|KEY|APIKEY|PASS|PWD|PAT|AUTH|COOKIE)($|_)|SECRET|PASSW|CREDENTIAL"
)
_ROTATING_VALUE = re.compile(r"://[^/\s]*@|\b(hf_|ghp_|github_pat_|sk-|xox[bp]-|AKIA|eyJ)[\w-]{12,}")
"""A new token makes no other point. Stored keys rest on both patterns, so they do not follow `masking`."""


def point_id(
    workload: str,
    settings: TaskSettings,
    *,
    features: FeatureSet | None,
    contents: list[str],
    hardware: list[Any],
    software: dict[str, str],
    inherited_env: dict[str, str],
    tag: str,
) -> str:
    values = hooks(settings).identity()
    if features:
        values["data"] = features.id
    return digest(
        {
            "workload": [workload, settings.revision, HARNESS_REVISION],
            "settings": values,
            "contents": contents,
            "hardware": hardware,
            "software": software,
            "env": {name: value for name, value in inherited_env.items() if name not in settings.env},
            "tag": tag,
        }
    )


def shell(settings: TaskSettings, is_own: bool) -> dict[str, str]:
    """What a point's runs take from the shell, beside the variables in its first id."""
    script, own = hooks(settings).script(), hooks(settings).environment()
    found = variables.watched(os.environ, own, is_own or bool(script))
    if script and not hooks(settings).ours("python") and "/" not in (program := script.argv[0]):
        place = _which(program, own.get("PATH", os.environ.get("PATH")))
        found |= {"the program on PATH": place} if place else {}
    return {name: digest(value) for name, value in found.items()}


@functools.cache
def _which(program: str, path: str | None) -> str | None:
    """An environment's `python` is a link, so only its folder is resolved."""
    place = shutil.which(program, path=path)
    return place and str(Path(place).parent.resolve() / program)


def key(workload: str, settings: TaskSettings, phase_before: str | None) -> str:
    """What `stepbench compare` matches points by."""
    values = {name: value for name, value in hooks(settings).identity().items() if name not in PLACE}
    env = {
        name: "***" if _ROTATING_NAME.search(name) or _ROTATING_VALUE.search(value) else value
        for name, value in settings.env.items()
    }
    return digest([workload, values | {"env": env}, phase_before])


class Contents:
    """Digests of the files that points depend on, each read once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digest = functools.cache(file_digest)
        self._matches = functools.cache(self._glob)

    def of(self, settings: TaskSettings, own: list[Path], checkout: Checkout | None) -> list[tuple[str, str]]:
        """Each file's path from the config's folder, and its digest. A commit stands for its own files."""
        sources = sorted({path for pattern in settings.sources for path in self._matches(pattern)})
        return [
            (os.path.relpath(path.resolve(), self._folder.resolve()), self._digest(path))
            for path in [*own, *hooks(settings).files(self._folder), *sources]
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
