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
    """`OUT` stands for the folder of one rank's files."""
    output: str
    """A glob for the files that hold the kernels."""
    for_steps: str = ""
    """Arguments with which it records only what the rank marks."""
    mark: str | None = None
    """The kernel that a rank on a GPU runs before and after the profiled steps."""
    note: str = ""
    """What the reader of its profiles must be told."""

    def limit(self, architecture: str) -> str | None:
        """Why it cannot profile such a card, and the cure."""
        return None

    def command(self, out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
        """What goes before the program's own arguments, and variables for the program."""
        arguments = [word.replace("OUT", str(out)) for word in self.arguments.split()]
        return [str(self.program()), *arguments, *(self.for_steps.split() if steps_are_marked else [])], {}

    def target(self, argv: list[str], out: Path) -> list[str]:
        """The program's own arguments, in a form that the tool hands on unharmed."""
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
