"""The vendors' profilers: whether one fits a machine, and its command line."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stepbench.records import Machine

Profiler = Literal["auto", "torch", "nsys", "ncu", "nvprof", "rocprof", "rocprofv3"]

PROFILER = "STEPBENCH_PROFILER"
"""Tells a rank which profiler records it."""
ROCTX = "STEPBENCH_ROCTX"
"""Names the library through which a rank resumes and pauses rocprofv3."""
MARK_KERNEL = "spin_kernel"
"""What `torch.cuda._sleep` launches. On AMD, a rank runs it before and after the profiled steps."""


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


TOOLS = {
    tool.name: tool
    for tool in (
        # The default end of the range would send SIGTERM, and without `node` a CUDA graph hides its kernels.
        Tool(
            "nsys",
            "nvidia",
            "profile --trace=cuda,nvtx --sample=none --cuda-graph-trace=node --output=OUT/capture",
            "*.nsys-rep",
            "--capture-range=cudaProfilerApi --capture-range-end=stop",
        ),
        # NCCL's kernels wait for their peers, and would hang while ncu runs one kernel at a time.
        Tool(
            "ncu",
            "nvidia",
            "--target-processes all --metrics gpu__time_duration.sum --kernel-name regex:^(?!nccl) "
            "--export OUT/capture",
            "*.ncu-rep",
            "--profile-from-start off",
        ),
        Tool(
            "nvprof",
            "nvidia",
            "--profile-child-processes --print-gpu-trace --csv --normalized-time-unit ns "
            "--log-file OUT/capture.%p.csv",
            "capture.*.csv",
            "--profile-from-start off",
        ),
        Tool("rocprof", "amd", "--stats -o OUT/capture.csv", "capture.csv"),
        Tool(
            "rocprofv3",
            "amd",
            "--kernel-trace --stats --output-format csv -d OUT -o %pid%",
            "**/*_kernel_trace.csv",
        ),
    )
}
_CURRENT = {"nvidia": "nsys", "amd": "rocprofv3"}
_ROCPROF_TARGETS = re.compile(r"gfx(8..|90[068a]|94.)")


def choose(machine: Machine, on_gpu: bool) -> tuple[str, str]:
    """What `auto` stands for, and why."""
    if not on_gpu or not machine.gpu_vendor:
        return "torch", "auto took torch, as this runs on a CPU"
    name = _CURRENT[machine.gpu_vendor]
    if why := objection(name, machine):
        return "torch", f"auto took torch, as {why}"
    return name, f"auto took {name}"


def objection(name: str, machine: Machine) -> str | None:
    """Why this tool cannot be used here."""
    if machine.gpus and machine.gpu_vendor != TOOLS[name].vendor:
        return f"{name} cannot profile the {machine.gpus[0]}, which is another vendor's"
    if machine.architecture and (limit := _limit(name, machine.architecture)):
        return f"{name} cannot profile the {machine.gpus[0]} ({machine.architecture}): {limit}"
    return None if shutil.which(name) else f"{name} is not on PATH"


def _limit(name: str, architecture: str) -> str | None:
    if name == "rocprof" and not _ROCPROF_TARGETS.fullmatch(architecture):
        return "use rocprofv3"
    if name == "nvprof" and float(architecture) >= 8:
        return "it refuses compute capability 8.0 and up; use nsys"
    if name in ("nsys", "ncu") and float(architecture) < 7.5 and re.match(r"202[6-9]|20[3-9]", version(name)):
        return "its releases from 2026 on need compute capability 7.5; use an earlier one"
    return None


def version(name: str) -> str:
    if not (program := shutil.which(name)):
        return "not installed"
    said = _ask(program, "--version")
    found = re.search(r"version:? +v?(\d+(?:\.\d+)+)", said, re.IGNORECASE)
    return found[1] if found else "unknown"


def command(name: str, out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
    """What goes before the program's own arguments, and variables for the program."""
    tool, program = TOOLS[name], Path(shutil.which(name) or name).absolute()
    arguments = [word.replace("OUT", str(out)) for word in tool.arguments.split()]
    variables = {}
    if steps_are_marked:
        arguments += tool.for_steps.split()
    if name == "rocprofv3":
        roctx = program.resolve().parent.parent / "lib" / "librocprofiler-sdk-roctx.so"
        if steps_are_marked and roctx.exists() and "--selected-regions" in _ask(str(program), "--help"):
            arguments.append("--selected-regions")
            variables[ROCTX] = str(roctx)
        arguments.append("--")
    return [str(program), *arguments], variables


def _ask(program: str, option: str) -> str:
    try:
        return subprocess.run(
            [program, option],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
