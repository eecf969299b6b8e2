"""NVIDIA's own report files, which only their tools can open."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.files import is_gzip
from stepbench.readers.profiles import databases, ncu
from stepbench.readers.profiles.builder import ProfileBuilder

NCU_MAGIC = b"NVR\0"
NSYS_MAGIC = b"NVIDIA Tegra Profiler Report"


_EXPORTS = {
    "nsys": "nsys export --type sqlite --output OUT report.nsys-rep",
    "ncu": "ncu --import report.ncu-rep --csv --page raw --print-units base --log-file OUT",
}


def read_nsys(path: Path, builder: ProfileBuilder) -> str:
    with _exported(path, "nsys") as exported:
        return databases.read(exported, builder)


def read_ncu(path: Path, builder: ProfileBuilder) -> str:
    with _exported(path, "ncu") as exported:
        return ncu.read(exported, builder)


def make_portable(path: Path, tool: str) -> None:
    """Exports a report where its tool is, so that a machine without the tool can read it."""
    if tool in _EXPORTS:
        with suppress(InputError), _exported(path, tool) as exported:  # reading the report then says why
            shutil.move(exported, f"{path}.export")


def portable(path: Path) -> Path:
    return exported if (exported := Path(f"{path}.export")).exists() else path


@contextmanager
def _exported(path: Path, tool: str) -> Iterator[Path]:
    command = _EXPORTS[tool]
    if is_gzip(path):
        raise InputError("is a packed report; unpack it with gunzip")
    if not (program := shutil.which(tool)):
        raise InputError(f"needs {tool}, which is not on PATH; where it is, run `{command}` and bring OUT")
    with tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        # The tools go by a file's ending, expand % in its name, and may write beside it.
        Path(folder, f"report.{tool}-rep").symlink_to(path.resolve())
        done = subprocess.run(
            [Path(program).absolute(), *command.split()[1:]],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
        )
        exported = Path(folder, "OUT")
        if done.returncode or not exported.exists():
            said = (
                done.stdout
                + done.stderr
                + (exported.read_text(errors="replace") if tool == "ncu" and exported.exists() else "")
            )
            raise InputError(
                f"may be truncated, or newer than this {tool}, which says: {' '.join(said.split())[-300:]}"
            )
        yield exported
