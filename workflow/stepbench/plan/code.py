"""Finds which code a point runs, and in which environment: a user's class, `commit` and `python`."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from stepbench import programs
from stepbench.dependencies import git
from stepbench.errors import InputError
from stepbench.hardware.machine import version
from stepbench.launch import guarding
from stepbench.programs.base import Loaded
from stepbench.records import Checkout, Interpreter
from stepbench.settings.spec import Spec, declared_again, spec_class

_NEEDED_BY_A_RANK = ("torch", "accelerate", "msgspec", "numpy", "psutil", "pydantic", "pyyaml", "safetensors")
_SURVEY = """
import importlib.metadata as m, json, platform, re, sys
installed = reversed(list(m.distributions()))
found = {re.sub(r"[-_.]+", "-", d.metadata["Name"] or "").lower(): d.version for d in installed}
print(json.dumps([sys.prefix, {**found, "python": platform.python_version()}]))
"""


class Code:
    """Looks up workloads, commits and Python environments, and caches each answer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._find = functools.cache(git.find)
        self._edited = functools.cache(git.edited)
        self._load = functools.cache(self._loaded)
        self._survey = functools.cache(self._surveyed)

    def workload(self, name: str, commit: object = None) -> Loaded:
        now = self._load(name, None)
        has_own_commit = "commit" in declared_again(now.schema, spec_class(now.schema).base)
        if not (isinstance(commit, str) and programs.kind(name).defines_settings) or has_own_commit:
            return now
        return self._load(name, self._find(self._folder, commit))

    def checkout(self, workload: str, spec: Spec) -> Checkout | None:
        if (revision := spec.ours.commit) is None:
            return None
        if not programs.kind(workload).runs_users_code:
            raise InputError(f"commit: `{workload}` is built in, and only your own code has revisions")
        checkout = self._find(self._folder, revision)
        for folder in self.writes(spec):
            if Path(checkout.working_tree).is_relative_to(folder):
                raise InputError(
                    f"commit: `writes` opens {folder}, which holds the whole working tree, so the "
                    "commit cannot be shown there; name only the folders that the run must change"
                )
        return replace(checkout, edited=self._edited(checkout))

    def writes(self, spec: Spec) -> list[str]:
        given = spec.ours.writes
        return sorted({os.path.realpath(self._folder / os.path.expanduser(each)) for each in given})  # noqa: PTH111

    def environment(
        self, workload: str, spec: Spec, packages: list[str]
    ) -> tuple[Interpreter | None, dict[str, str]]:
        """Gives its interpreter, if that is another, and the versions of those packages."""
        if (given := spec.ours.python) is None:
            return None, {package: version(package) for package in packages}
        interpreter, found = self._survey(given)
        if not programs.kind(workload).starts_own_ranks:
            if lacking := [name for name in _NEEDED_BY_A_RANK if name not in found]:
                raise InputError(
                    f"python: {given} lacks {', '.join(lacking)}; install stepbench in that environment too"
                )
            if tuple(map(int, found["python"].split(".")[:2])) < (3, 11):
                raise InputError(
                    f"python: {given} is {found['python']}, and only a script may have one before 3.11"
                )
        names = {
            name: name.lower().replace("_", "-").replace(".", "-") for name in ("python", "torch", *packages)
        }
        return interpreter, {name: found.get(key, "not installed") for name, key in names.items()}

    def _loaded(self, name: str, checkout: Checkout | None) -> Loaded:
        if not checkout:
            return programs.kind(name).load(name, self._folder)
        with guarding.at_commit(checkout):
            try:
                return self._loaded(name, None)
            except InputError as error:
                raise InputError(f"at commit {checkout.commit[:12]}: {error}") from None

    def _surveyed(self, given: str) -> tuple[Interpreter, dict[str, str]]:
        """Asks an interpreter for its prefix and packages. A `python` link must not be followed."""
        place = self._folder / os.path.expanduser(given)  # noqa: PTH111 (raises for an unknown user)
        path = shutil.which(place / "bin/python" if place.is_dir() else place) or shutil.which(given)
        if not path:
            raise InputError(f"python: '{given}' is neither a program nor an environment's folder")
        path = os.path.abspath(path)  # noqa: PTH100
        try:
            done = subprocess.run(
                [path, "-c", _SURVEY], cwd="/", capture_output=True, timeout=120, check=True
            )
            prefix, versions = json.loads(done.stdout.splitlines()[-1])
        except (subprocess.SubprocessError, OSError, ValueError, IndexError):
            raise InputError(f"python: {path} does not answer as a Python 3.9 or later does") from None
        return Interpreter(path, prefix), versions
