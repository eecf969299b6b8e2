"""Collects what a reader finds, and sums it up."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from stepbench.errors import InputError
from stepbench.readers.categories import COMMUNICATION, Categories
from stepbench.readers.timeline import timeline
from stepbench.records import Gemm, Kernel, Launched, Profile, Stalls, Timeline


def adding_up(devices: int) -> str:
    return f"its totals add up {devices} devices"


class ProfileBuilder:
    def __init__(
        self, categories: Categories, steps_only: bool = False, with_launchers: bool = False
    ) -> None:
        self.steps_only, self.with_launchers = steps_only, with_launchers
        self.rank: int | None = None
        self.world_size: int | None = None
        self.categories = categories
        self.notes: list[str] = []
        self.steps: int | None = None
        self.step_ms: float | None = None
        self.on_cpu = False
        self.gemms: list[Gemm] = []
        self.stalls: Stalls | None = None
        self.launched: list[Launched] = []
        self.launch_calls = Counter[str]()
        """The number of the host's launch calls, by the name of the call."""
        self.device_name = ""
        self.devices: set[Hashable] = set()
        """The devices that a summary names."""
        self._totals: dict[tuple[str, bool], Kernel] = {}
        self._names: dict[tuple[str, bool], int] = {}
        self._launches: dict[Hashable, array[int]] = defaultdict(lambda: array("q"))

    def add(self, name: str, total_ns: float, calls: int = 1, is_copy: bool = False) -> None:
        """Adds kernel or copy time that has no place on a timeline."""
        if (kernel := self._totals.get((name, is_copy))) is None:
            kernel = self._totals[name, is_copy] = Kernel(name, 0, 0)
        kernel.calls += calls
        kernel.total_ns += round(total_ns)

    def launch(self, name: str, start_ns: int, end_ns: int, device: Hashable, is_copy: bool = False) -> None:
        if not -(2**62) < start_ns <= end_ns < 2**62:
            raise InputError(f"has a call of {name[:80]} that ends before it starts, or at no possible time")
        number = self._names.setdefault((name, is_copy), len(self._names))
        self._launches[device].extend((start_ns, end_ns, number))

    def profile(self, format: str, between: str | None = None) -> Profile:
        timelines = [
            found for launches in self._launches.values() if (found := self._sum_up(launches, between))
        ]
        if between and self._launches and not timelines:
            raise InputError("holds no kernel between the two marks of the profiled steps")
        working = [each for each in timelines if each.compute_ns or each.comm_ns]
        if (devices := max(1, len(working), len(self.devices))) > 1:
            self.notes.append(adding_up(devices))
        for each in reversed(self.launched):
            if self.categories.is_doubtful(each.kernel) and (
                kernel := self._totals.get((each.kernel, False))
            ):
                kernel.operator = each.operator
        ranked = sorted(self._totals.items(), key=lambda entry: -entry[1].total_ns)
        return Profile(
            format,
            kernels=[kernel for (_, is_copy), kernel in ranked if not is_copy],
            copies=[kernel for (_, is_copy), kernel in ranked if is_copy],
            steps=self.steps,
            on_cpu=self.on_cpu,
            step_ms=self.step_ms,
            devices=devices,
            timeline=max(working or timelines, key=lambda each: each.span_ns - each.idle_ns, default=None),
            gemms=self.gemms,
            notes=self.notes,
            rank=self.rank,
            device=self.device_name,
            stalls=self.stalls,
            world_size=self.world_size,
            launched=self.launched if self.with_launchers else [],
        )

    def _sum_up(self, launches: "array[int]", between: str | None) -> Timeline | None:
        """Adds one device's launches to the totals."""
        names = list(self._names)
        rows = np.frombuffer(launches, np.int64).reshape(-1, 3)
        if between:
            marks = rows[np.array([between in name for name, _ in names])[rows[:, 2]], 0]
            rows = rows[(rows[:, 0] > marks.min()) & (rows[:, 0] < marks.max())] if len(marks) else rows[:0]
        if not len(rows):
            return None
        intervals, which = rows[:, :2], rows[:, 2]
        totals = np.zeros(len(names), np.int64)
        np.add.at(totals, which, rows[:, 1] - rows[:, 0])
        for (name, is_copy), total, calls in zip(
            names, totals.tolist(), np.bincount(which).tolist(), strict=False
        ):
            if calls:
                self.add(name, total, calls, is_copy)
        copies = np.array([is_copy for _, is_copy in names])[which]
        comm = np.array([self.categories.of(name) == COMMUNICATION for name, _ in names])[which] & ~copies
        return timeline(intervals[~comm & ~copies], intervals[comm], intervals[copies])
