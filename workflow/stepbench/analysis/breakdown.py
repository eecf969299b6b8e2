"""Breaks a point's profile down into milliseconds per step."""

from __future__ import annotations

import functools
import statistics
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepbench.analysis.stragglers import Straggler, straggler
from stepbench.readers.categories import COMMUNICATION, OTHER, Categories
from stepbench.records import Profile, RankReport

if TYPE_CHECKING:  # `stepbench kernels` is spared the third of a second that it takes to import
    from stepbench.analysis.row import Row


@dataclass(frozen=True)
class KernelTime:
    name: str
    category: str
    calls: float
    ms: float


@dataclass(frozen=True)
class Breakdown:
    """Holds kernel times as means over ranks and steps. If steps are unknown, the capture counts as one."""

    profiler: str
    profiles: list[Profile]
    kernels: list[KernelTime]
    """The longest kernel comes first."""
    ranks: int
    late: Straggler | None = None

    @property
    def on_cpu(self) -> bool:
        return self.profiles[0].on_cpu

    @property
    def is_per_step(self) -> bool:
        return all(profile.steps for profile in self.profiles)

    @property
    def unit(self) -> str:
        return "per step" if self.is_per_step else "in the whole capture"

    @functools.cached_property
    def total_ms(self) -> float:
        return sum(kernel.ms for kernel in self.kernels)

    @property
    def step_ms(self) -> float | None:
        """Gives the mean step time under the profiler, if every profile has one."""
        times = [profile.step_ms for profile in self.profiles if profile.step_ms]
        return statistics.fmean(times) if len(times) == len(self.profiles) else None

    def by_category(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for kernel in self.kernels:
            totals[kernel.category] += kernel.ms
        return dict(totals)

    def timelines(self) -> list[dict[str, float]]:
        """Gives the parts of each rank's span, in milliseconds. It is empty unless all ranks have them."""
        found = [
            {part: time_ns / 1e6 / self._steps(profile) for part, time_ns in profile.timeline.parts().items()}
            for profile in self.profiles
            if profile.timeline
        ]
        return found if len(found) == len(self.profiles) else []

    @property
    def idle_share(self) -> float | None:
        """Gives the share of the time from its first kernel to its last in which a device ran nothing."""
        timelines = self.timelines()
        span_ms = sum(sum(parts.values()) for parts in timelines)
        return sum(parts["idle"] for parts in timelines) / span_ms if span_ms else None

    def stalls(self) -> dict[str, float]:
        """Gives the stalls' mean milliseconds over the ranks. It is empty unless all ranks have them."""
        if not all(profile.stalls for profile in self.profiles):
            return {}
        return {
            name: statistics.fmean(
                getattr(each.stalls, f"{name}_ns") / 1e6 / self._steps(each) for each in self.profiles
            )
            for name in ("span", "loader", "sync", "launch")
        }

    @property
    def copies_ms(self) -> float:
        """Gives the time of the memory copies that no kernel made."""
        total_ns = sum(copy.total_ns / self._steps(each) for each in self.profiles for copy in each.copies)
        return total_ns / 1e6 / sum(each.devices for each in self.profiles)

    @property
    def calls(self) -> int:
        """Counts the kernel calls in all its profiles."""
        return sum(kernel.calls for profile in self.profiles for kernel in profile.kernels)

    @property
    def slowest_rank(self) -> int | None:
        """Gives the place of the rank that the others wait for, or else of the one that computes longest."""
        if self.late:
            return [profile.rank or 0 for profile in self.profiles].index(self.late.rank)
        compute = [parts["compute"] for parts in self.timelines()]
        return compute.index(max(compute)) if len(compute) > 1 else None

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(note for profile in self.profiles for note in profile.notes))
        times = self.by_category()
        if self.on_cpu:
            notes.append("on a CPU, operators stand in for kernels, each with its self time")
        if self.profiler.startswith("ncu"):
            notes.append(
                "ncu flushes caches, fixes clocks and replays kernels, so these are not training times"
            )
        elif self.ranks > 1 and COMMUNICATION not in times:
            notes.append(f"{self.ranks} ranks show no communication: it is missing, or filed elsewhere")
        return [*notes, f"{times.get(OTHER, 0) / (self.total_ms or 1):.1%} of the time is unclassified"]

    def _steps(self, profile: Profile) -> int:
        return profile.steps if profile.steps and self.is_per_step else 1


_MADE: weakref.WeakKeyDictionary[Row, dict[str, Breakdown]] = weakref.WeakKeyDictionary()
"""Caches the breakdowns, since tables, sentences and pictures ask for each a dozen times."""


def breakdown(row: Row, profiler: str | None = None) -> Breakdown | None:
    """Gives the breakdown of a point's profile, by default from its first profiler."""
    if not (profiler := profiler or next(iter(row.profiles), None)):
        return None
    made = _MADE.setdefault(row, {})
    if profiler not in made:
        made[profiler] = of_profiles(profiler, row.profiles[profiler], row.categories, row.ranks)
    return made[profiler]


def of_profiles(profiler: str, profiles: list[Profile], categories: Categories, ranks: int = 1) -> Breakdown:
    is_per_step = all(profile.steps for profile in profiles)
    sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0])
    devices = sum(profile.devices for profile in profiles)
    for profile in profiles:
        share = 1 / (devices * (profile.steps if profile.steps and is_per_step else 1))
        for kernel, kind in categories.of_all(profile):
            sums[kernel.name, kind][0] += share * kernel.calls
            sums[kernel.name, kind][1] += share * kernel.total_ns / 1e6
    kernels = [KernelTime(name, kind, calls, ms) for (name, kind), (calls, ms) in sums.items()]
    kernels.sort(key=lambda kernel: -kernel.ms)
    return Breakdown(profiler, profiles, kernels, max(devices, ranks), straggler(profiles, categories))


def tuned_by_solution(ranks: list[RankReport]) -> dict[tuple[str, str, str], dict[int, float | None]]:
    """Gives, for each operator, shape and solution, the ranks that chose it and their time per call."""
    uses: dict[tuple[str, str, str], dict[int, float | None]] = defaultdict(dict)
    for rank in ranks:
        for gemm in rank.tuned:
            uses[gemm.operator, gemm.shape, gemm.solution][rank.rank] = gemm.time_ms
    return dict(sorted(uses.items()))
