"""What stepbench must know about one vendor's profiler."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tool:
    name: str
    vendor: str
    arguments: str
    """The profiler's arguments. `OUT` stands for the folder of one rank's files."""
    output: str
    """A glob for the files that hold the kernels."""
    for_steps: str = ""
    """Further arguments, with which the profiler records only what the rank marks."""
    mark: str | None = None
    """The kernel that a rank on a GPU runs before and after the profiled steps."""
    note: str = ""
    """A caveat that is shown with this tool's profiles."""

    def limit(self, architecture: str) -> str | None:
        """Says why the tool cannot profile this GPU architecture and what to do, or gives None."""
        return None

    def command(self, out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
        """Gives the profiler's part of the command line, and environment variables for the program."""
        arguments = [word.replace("OUT", str(out)) for word in self.arguments.split()]
        return [str(self.program()), *arguments, *(self.for_steps.split() if steps_are_marked else [])], {}

    def target(self, argv: list[str], out: Path) -> list[str]:
        """Gives the program's own arguments, in a form that the tool hands on unharmed."""
        return argv

    def program(self) -> Path:
        return Path(shutil.which(self.name) or self.name).absolute()

    def version(self) -> str:
        if not shutil.which(self.name):
            return "not installed"
        found = re.search(r"version:? +v?(\d+(?:\.\d+)+)", self.ask("--version"), re.IGNORECASE)
        return found[1] if found else "unknown"

    def ask(self, option: str) -> str:
        try:
            return subprocess.run(
                [self.program(), option],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=60,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""
