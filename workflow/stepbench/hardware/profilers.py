"""The vendors' profilers: whether one fits a machine, and its command line."""

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from stepbench import backends
from stepbench.records import Machine

TOOLS = {tool.name: tool for backend in backends.every() for tool in backend.tools}

if TYPE_CHECKING:
    Profiler = str
else:
    Profiler = Literal[("auto", "torch", *TOOLS)]


def choose(machine: Machine, on_gpu: bool) -> tuple[str, str]:
    """Gives the profiler that `auto` stands for here, and the reason."""
    if not on_gpu or not machine.gpu_vendor:
        return "torch", "auto took torch, as this runs on a CPU"
    if not (name := backends.of_vendor(machine.gpu_vendor).automatic_tool):
        return "torch", f"auto took torch, as no other profiler is known for the {machine.gpus[0]}"
    if why := objection(name, machine):
        return "torch", f"auto took torch, as {why}"
    return name, f"auto took {name}"


def objection(name: str, machine: Machine) -> str | None:
    """Says why this tool cannot be used here, or gives None if it can."""
    if machine.gpus and machine.gpu_vendor != TOOLS[name].vendor:
        return f"{name} cannot profile the {machine.gpus[0]}, which is another vendor's"
    if machine.architecture and (limit := TOOLS[name].limit(machine.architecture)):
        return f"{name} cannot profile the {machine.gpus[0]} ({machine.architecture}): {limit}"
    return None if shutil.which(name) else f"{name} is not on PATH"


def version(name: str) -> str:
    return TOOLS[name].version()


def command(name: str, out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
    """Gives the profiler's part of the command line, and environment variables for the program."""
    return TOOLS[name].command(out, steps_are_marked)


def wrap(name: str, argv: list[str], out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
    """Gives the profiled command and its variables. `out` is an empty folder, whose parent is scratch."""
    words, variables = command(name, out, steps_are_marked)
    return [*words, *TOOLS[name].target(argv, out)], variables


def refusal(lines: list[str]) -> str | None:
    """Finds the log line in which a tool refuses. Some refusals show only once it meets the GPU."""
    signs = [sign for backend in backends.every() for sign in backend.tool_refusals]
    return next((line.strip() for line in lines if any(re.search(sign, line) for sign in signs)), None)
