"""Builds the folder that installs stepbench beside a PyTorch on a machine without a network.

As wheels, the dependencies take over 50 MB. So each loses what we never use, and is packed with xz.
"""

import argparse
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePath

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

ROOT = Path(__file__).resolve().parents[1]
MANIFEST = "kit.json"
OF_THE_IMAGE = {"torch", "filelock", "fsspec", "jinja2", "markupsafe", "setuptools"}
"""These are torch and what it needs itself. A kit checks their versions, and never carries them."""
NEVER_IMPORTED = {"pulp", "hf-xet"}
"""The first serves a scheduler of Snakemake that we switch off, and the second only speeds up downloads."""
WITHOUT_A_WHEEL = {"connection-pool"}
"""These are pure Python, so a wheel that is built here works there."""
FOR_GPU_CHECK = ("pytest", "threadpoolctl")
FILES_OF_GPU_CHECK = (
    "pyproject.toml",
    "examples/train.py",
    "tests/conftest.py",
    "tests/benchmarks/*.py",
    "tests/integration/gpu/*.py",
    "tests/support/*.py",
    "tests/support/scripts/*.py",
)
_NEVER_RUN = r"/tests/|\.(pyi|pyx|pxd|c|cpp|h|a)$|^[^/]+\.data/"
_UNUSED = {
    # We need one function of `scipy.special`.
    "scipy": r"^scipy/(?!_lib/|special/)[^/]+/",
    # These have the same in plain Python beside their compiled modules.
    "fonttools": r"\.so$",
    "sqlalchemy": r"\.so$",
}
"""Has a pattern for the further files that a package loses, unless it is asked for by name."""
_NEWEST_GLIBC = 28


@dataclass(frozen=True)
class Target:
    python: str
    machine: str

    def requirements(self, wheel: Path, extras: Iterable[str]) -> list[Requirement]:
        """Gives what a wheel needs there. pip would go by this machine's Python."""
        with zipfile.ZipFile(wheel) as archive:
            name = next(each for each in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", each))
            listed = parse_email(archive.read(name))[0].get("requires_dist", [])
        there = {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "platform_machine": self.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "os_name": "posix",
        }
        return [
            Requirement(f"{each.name}[{','.join(each.extras)}]{each.specifier}")
            for each in map(Requirement, listed)
            if canonicalize_name(each.name) not in NEVER_IMPORTED
            and (not each.marker or any(each.marker.evaluate(there | {"extra": x}) for x in ("", *extras)))
        ]

    def download(self, wanted: dict[str, Requirement], folder: Path) -> None:
        tags = ["2014", "2010", "1", *(f"_2_{minor}" for minor in range(5, _NEWEST_GLIBC + 1))]
        for_there = ["--only-binary=:all:", f"--python-version={self.python}"]
        for_there += [f"--platform=manylinux{tag}_{self.machine}" for tag in tags]
        if built := [str(each) for name, each in wanted.items() if name in WITHOUT_A_WHEEL]:
            pip("wheel", f"--wheel-dir={folder}", *built)
        if ready := [str(each) for name, each in wanted.items() if name not in WITHOUT_A_WHEEL]:
            pip("download", f"--dest={folder}", *for_there, *ready)


def build(kit: Path, target: Target, further: list[str], preset: int) -> None:
    """`further` names packages to carry whole, and `preset` is that of xz."""
    with tempfile.TemporaryDirectory(prefix="stepbench-") as scratch:
        downloads, draft = Path(scratch, "wheels"), Path(scratch, "kit")
        pip("wheel", f"--wheel-dir={draft}", str(ROOT))
        (ours,) = draft.glob("*.whl")
        needed = [*target.requirements(ours, ()), *map(Requirement, (*FOR_GPU_CHECK, *further))]
        packages = download_all(needed, target, downloads)
        (draft / "packages").mkdir()
        wheels = sorted(downloads.glob("*.whl"), key=lambda each: -each.stat().st_size)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            whole = {canonicalize_name(Requirement(each).name) for each in further}
            list(pool.map(lambda wheel: repack(wheel, draft / "packages", target, whole, preset), wheels))
        for file in (file for pattern in FILES_OF_GPU_CHECK for file in ROOT.glob(pattern)):
            (copy := draft / "check" / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        shutil.copy(Path(__file__).with_name("install.py"), draft)
        manifest = vars(target) | {"needs": list(map(str, needed)), "packages": packages}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1))
        if kit.exists():
            shutil.rmtree(kit)
        kit.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft, kit)


def download_all(needed: list[Requirement], target: Target, folder: Path) -> dict[str, list[str]]:
    """Downloads these and all that they need. Gives what each package needs, by its name."""
    packages: dict[str, list[str]] = {}
    while wanted := {
        name: each
        for each in needed
        if (name := str(canonicalize_name(each.name))) not in {*packages, *OF_THE_IMAGE}
    }:
        target.download(wanted, folder)
        wheels = {str(parse_wheel_filename(each.name)[0]): each for each in folder.glob("*.whl")}
        found = {name: target.requirements(wheels[name], each.extras) for name, each in wanted.items()}
        packages |= {name: list(map(str, own)) for name, own in found.items()}
        needed = [each for own in found.values() for each in own]
    return packages


def repack(wheel: Path, folder: Path, target: Target, whole: Container[str], preset: int) -> None:
    filters = [{"id": lzma.FILTER_X86}] if target.machine == "x86_64" else []
    filters.append({"id": lzma.FILTER_LZMA2, "preset": preset})
    name = parse_wheel_filename(wheel.name)[0]
    left_out = f"{_NEVER_RUN}|{_UNUSED[name]}" if name in _UNUSED and name not in whole else _NEVER_RUN
    with (
        zipfile.ZipFile(wheel) as source,
        lzma.open(folder / f"{name}.tar.xz", "wb", filters=filters) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        # Files of one kind compress better side by side.
        for member in sorted(source.infolist(), key=lambda each: PurePath(each.filename).suffix):
            if not (member.is_dir() or re.search(left_out, member.filename)):
                entry = tarfile.TarInfo(member.filename)
                entry.size = member.file_size
                archive.addfile(entry, source.open(member))


def pip(command: str, *arguments: str) -> None:
    options = ["--quiet", "--no-deps", "--disable-pip-version-check", f"--constraint={ROOT}/constraints.txt"]
    if subprocess.call([sys.executable, "-m", "pip", command, *options, *arguments]):
        sys.exit("No kit was built, since pip could not get a package for that Python and machine.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the version of the image's Python, such as 3.12")
    parser.add_argument("--machine", choices=["x86_64", "aarch64"], default="x86_64")
    parser.add_argument("--out", type=Path, default=ROOT / "dist/offline-kit")
    parser.add_argument("--with", dest="further", nargs="*", default=[], help="further packages to carry")
    parser.add_argument("--quick", action="store_true", help="packs sooner, into a larger kit")
    given = parser.parse_args()
    if not (version := re.fullmatch(r"(3\.(\d+))(\.\d+)?", given.python)) or int(version[2]) < 11:
        parser.error("name the image's Python, which must be 3.11 or later, as in `make offline-kit PY=3.12`")
    if given.out.exists() and not (given.out / MANIFEST).exists():
        parser.error(f"{given.out} exists, and is no kit")
    build(given.out, Target(version[1], given.machine), given.further, preset=0 if given.quick else 6)
    size_mb = sum(each.stat().st_size for each in given.out.rglob("*") if each.is_file()) / 1e6
    print(f"{given.out} takes {size_mb:.1f} MB. Copy it over, and run its install.py with torch's Python.")


if __name__ == "__main__":
    main()
