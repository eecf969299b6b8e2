"""One profiler pass on one node: wraps each rank, keeps the raw files, and reads them."""

import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from stepbench.errors import InputError, Unsupported
from stepbench.hardware import profilers
from stepbench.launch import ranks
from stepbench.launch.processes import Launch
from stepbench.readers.categories import Categories
from stepbench.readers.log_lines import last_lines
from stepbench.readers.profiles import read_profile
from stepbench.records import Profile, Rules

_REFUSAL = re.compile(
    r"ERR_NVGPUCTRPERM|does not have permission to (access|profile)|[Pp]rofiling is not supported"
    r"|nvprof is not supported on devices"
)


@dataclass(frozen=True)
class Capture:
    profiler: str
    folder: Path
    """The attempt's."""
    scratch: Path
    """The tools write here, since they would expand a % in the attempt's path, or split it at a space."""
    is_script: bool
    on_gpu: bool

    def wrapped(self, launch: Launch, rank: int) -> Launch:
        env = launch.env | {profilers.PROFILER: self.profiler}
        if self.profiler == "torch":
            return replace(launch, env=env)
        out, argv = self.scratch / self._name(rank), launch.argv
        out.mkdir()
        tool, variables = profilers.command(self.profiler, out, steps_are_marked=not self.is_script)
        if self.profiler == "rocprof":  # it joins its arguments, and has a shell split them again
            (script := self.scratch / f"rank-{rank}.sh").write_text(f"exec {shlex.join(argv)}\n")
            argv = ["/bin/sh", str(script)]
        return replace(launch, argv=[*tool, *argv], env=env | variables, dumps_stack=False)

    def keep(self, rank: int) -> None:
        if (out := self.scratch / self._name(rank)).is_dir() and any(out.iterdir()):
            shutil.move(out, self.folder / self._name(rank))

    def check_accepted(self, rank: int) -> None:
        """Some refusals show only once the tool meets the GPU."""
        log = ranks.log_path(self.folder, rank)
        for line in last_lines(log) if log.exists() else []:
            if _REFUSAL.search(line):
                raise Unsupported(f"{self.profiler} was refused: {line.strip()}")

    def read(self, rank: int, rules: Rules, limit_mb: int) -> list[Profile]:
        """A script may start many processes that use a GPU. A rank is one."""
        if self.profiler == "torch":
            files, between = [ranks.trace_path(self.folder, rank)], None
        else:
            tool = profilers.TOOLS[self.profiler]
            files = sorted((self.folder / self._name(rank)).glob(tool.output))
            files = [file for file in files if file.stat().st_size]
            is_marked = tool.vendor == "amd" and self.on_gpu and not self.is_script
            between = profilers.MARK_KERNEL if is_marked else None
        profiles = [read_profile(file, Categories(rules), limit_mb, between) for file in files]
        profiles = [each for each in profiles if each.kernels and not (each.on_cpu and self.on_gpu)]
        if not profiles and not self.on_gpu and self.profiler != "torch":
            raise Unsupported(f"{self.profiler} records the kernels of a GPU, and this ran without one")
        if not profiles:
            raise InputError(f"the capture is empty: {self.profiler} recorded no kernel of rank {rank}")
        if len(profiles) > 1 and not self.is_script:
            raise InputError(f"{len(profiles)} processes of rank {rank} ran kernels, and only one should")
        if self.profiler == "ncu":
            for profile in profiles:
                profile.notes.append("NCCL's kernels are left out, as ncu would make them hang")
        return profiles

    def _name(self, rank: int) -> str:
        return f"rank-{rank}.{self.profiler}"
