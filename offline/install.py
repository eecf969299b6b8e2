"""Installs this kit. Run it with the Python that has torch: python3 install.py

It needs no network and no pip, and changes nothing outside the kit. The kit gets an environment that sees the
image's packages, and holds only those that the image lacks or has in a version that does not fit.
"""

from __future__ import annotations

import compileall
import importlib.metadata
import json
import platform
import shlex
import site
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

KIT = Path(__file__).resolve().parent
ENVIRONMENT = KIT / "env"
COMMANDS = {
    "stepbench": ["-P", "-m", "stepbench"],
    "gpu-check": [str(KIT / "check/tests/integration/gpu/check.py")],
}


def lacking(
    needs: Iterable[str], carried: Mapping[str, list[str]], version_of: Callable[[str], str | None]
) -> list[str]:
    """Names the packages to take from the kit. `carried` says what each of the kit's packages needs."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    taken, waiting = set[str](), list(needs)
    while waiting:
        need = Requirement(waiting.pop())
        name, version = canonicalize_name(need.name), version_of(need.name)
        if name in taken or (version and need.specifier.contains(version, prereleases=True)):
            continue
        if name not in carried:
            has = f"{name} {version}" if version else f"no {name}"
            sys.exit(f"stepbench needs {need}, and {sys.executable} has {has}. A kit never replaces that.")
        taken.add(name)
        waiting += carried[name]
    return sorted(taken)


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def unpack(name: str, folder: str) -> None:
    try:
        with tarfile.open(KIT / "packages" / f"{name}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # It came with Python 3.11.4.
            archive.extractall(folder)
    except (OSError, EOFError, tarfile.TarError) as error:
        sys.exit(f"The kit's {name} cannot be unpacked, and may not have been copied whole: {error}")


def make_the_environment(names: list[str]) -> None:
    venv.create(ENVIRONMENT, clear=True, symlinks=True)
    folder = sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)})
    for name in names:
        unpack(name, folder)
    with zipfile.ZipFile(next(KIT.glob("stepbench-*.whl"))) as wheel:
        wheel.extractall(folder)
    # The option `system_site_packages` would miss an image whose torch lies in a virtual environment.
    theirs = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    lines = (f"import site; site.addsitedir({each!a})\n" for each in theirs)
    Path(folder, "image.pth").write_text("".join(lines))
    if sys.dont_write_bytecode:  # Many images say so, and each launch would compile all that it imports.
        compileall.compile_dir(folder, quiet=2, workers=0)


def write_the_commands() -> None:
    """Their folder has no `python`, so that a user's scripts go on running in the image's own."""
    (KIT / "bin").mkdir(exist_ok=True)
    for name, arguments in COMMANDS.items():
        # The image's `torchrun` lies beside its Python, which may not be on PATH.
        path = f'export PATH="$PATH":{shlex.quote(sysconfig.get_path("scripts"))}'
        command = shlex.join([str(ENVIRONMENT / "bin/python"), *arguments])
        (KIT / "bin" / name).write_text(f'#!/bin/sh\n{path}\nexec {command} "$@"\n')
        (KIT / "bin" / name).chmod(0o755)


def main() -> None:
    kit = json.loads((KIT / "kit.json").read_text())
    python, machine = ".".join(platform.python_version_tuple()[:2]), platform.machine()
    if (python, machine) != (kit["python"], kit["machine"]):
        sys.exit(
            f"This kit is for Python {kit['python']} on {kit['machine']}. "
            f"Build one with `make offline-kit PY={python} MACHINE={machine}`."
        )
    if Path(sys.prefix).resolve() == ENVIRONMENT:
        sys.exit("Run this with the image's own Python, and not with the kit's.")
    with tempfile.TemporaryDirectory() as folder:
        unpack("packaging", folder)
        sys.path.insert(0, folder)
        importlib.import_module("packaging")
        sys.path.remove(folder)  # Otherwise the image would seem to have it.
        names = lacking(kit["needs"], kit["packages"], installed_version)
    try:
        make_the_environment(names)
        write_the_commands()
    except OSError as error:
        sys.exit(f"The kit installs into its own folder, and cannot write there: {error}")
    print(f"Installed stepbench and {len(names)} packages, for torch {installed_version('torch')}. Now run:")
    print(f'  export PATH={shlex.quote(str(KIT / "bin"))}:"$PATH"')


if __name__ == "__main__":
    main()
