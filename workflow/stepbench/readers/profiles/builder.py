"""Collects what a reader finds, and sums it up."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepbench.errors import InputError
from stepbench.readers.categories import COMMUNICATION, Categories
from stepbench.readers.timeline import Intervals, timeline
from stepbench.records import Gemm, Kernel, Launched, Profile, Stalls, Timeline

_LATEST_NS = 2**62


def adding_up(devices: int) -> str:
    return f"its totals add up {devices} devices"


def _impossible_time(name: str) -> InputError:
    return InputError(f"has a call of {name[:80]} that ends before it starts, or at no possible time")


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
        if not -_LATEST_NS < start_ns <= end_ns < _LATEST_NS:
            raise _impossible_time(name)
        number = self._names.setdefault((name, is_copy), len(self._names))
        self._launches[device].extend((start_ns, end_ns, number))

    def launch_all(
        self, names: list[str], intervals: Intervals, devices: NDArray[np.integer[Any]], is_copy: bool
    ) -> None:
        """Does what `launch` does, for many calls at once."""
        if (is_reversed := intervals[:, 0] > intervals[:, 1]).any():
            raise _impossible_time(names[is_reversed.argmax()])
        numbers = {
            name: self._names.setdefault((name, is_copy), len(self._names)) for name in dict.fromkeys(names)
        }
        rows = np.column_stack([intervals, np.array([numbers[name] for name in names], np.int64)])
        for device in dict.fromkeys(devices.tolist()):
            self._launches[device].frombytes(rows[devices == device].tobytes())

    def profile(self, format: str, between: str | None = None) -> Profile:
        operators = self.categories.informative_operators(self.launched)
        timelines = [
            found
            for launches in self._launches.values()
            if (found := self._sum_up(launches, between, operators))
        ]
        if between and self._launches and not timelines:
            raise InputError("holds no kernel between the two marks of the profiled steps")
        working = [each for each in timelines if each.compute_ns or each.comm_ns]
        if (devices := max(1, len(working), len(self.devices))) > 1:
            self.notes.append(adding_up(devices))
        for name, operator in operators.items():
            if kernel := self._totals.get((name, False)):
                kernel.operator = operator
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

    def _sum_up(
        self, launches: "array[int]", between: str | None, operators: dict[str, str]
    ) -> Timeline | None:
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
        kinds = [self.categories.of_kernel(Kernel(name, 0, 0, operators.get(name, ""))) for name, _ in names]
        comm = np.array([kind == COMMUNICATION for kind in kinds])[which] & ~copies
        return timeline(intervals[~comm & ~copies], intervals[comm], intervals[copies])
