"""Explains the difference between two points' step times, by a diff of their profiles that adds up."""

import statistics
from dataclasses import dataclass

from stepbench.analysis.breakdown import Breakdown, breakdown
from stepbench.analysis.profile_diff import Change, by_category, by_kernel, by_work
from stepbench.analysis.row import Row

MEASURED = "measured step"
OVERLAP = "kernels that overlap"
IDLE = "idle device"
REMAINDER = "unexplained"
SLOW_DOWN = "less the profiler's slow-down"
_MOST_DISAGREEMENT = 1 / 3


@dataclass(frozen=True)
class Why:
    """Holds changes, largest first. `categories` and `rest` add up to `total`, `kernels` to `categories`."""

    unit: str
    categories: list[Change]
    rest: list[Change]
    total: Change
    kernels: list[Change]
    notes: list[str]

    @property
    def is_telling(self) -> bool:
        """Says whether the kernels account for much of a measured difference."""
        in_kernels = sum(
            term.change_ms
            for term in (*self.categories, *self.rest)
            if term.name not in (IDLE, REMAINDER, SLOW_DOWN)
        )
        return self.total.name == MEASURED and abs(in_kernels - self.total.change_ms) < abs(
            self.total.change_ms
        )


def why(after: Row, before: Row) -> Why | str | None:
    """Gives the diff of two points' profiles, the reason why there can be none, or None if one is missing."""
    shared = next((profiler for profiler in after.profiles if profiler in before.profiles), None)
    old, new = breakdown(before, shared), breakdown(after, shared)
    if not (old and new):
        return None
    if old.is_per_step != new.is_per_step:
        vague = after if old.is_per_step else before
        return f"'{vague.label}' does not tell how many steps its profile holds; give `steps`"
    notes = [] if shared else [f"the profiles come from different tools ({old.profiler}, {new.profiler})"]
    if len({any(profile.copies for profile in side.profiles) for side in (old, new)}) > 1 and not shared:
        notes.append("only one of them holds memory copies, so a change in those may not be real")
    if not new.is_per_step:
        notes.append(
            "neither profile tells its number of steps, so this holds only if both cover the same work"
        )

    # Each level refines the one before it, and counts only where both sides have it.
    total, rest = _in_ms("all kernels", old.total_ms, new.total_ms), list[Change]()

    def reach(name: str, gap: str, before_ms: float | None, after_ms: float | None) -> bool:
        nonlocal total
        if before_ms is None or after_ms is None:
            return False
        rest.append(_in_ms(gap, before_ms - total.before_ms, after_ms - total.after_ms))
        total = _in_ms(name, before_ms, after_ms)
        return True

    reach("busy device", OVERLAP, _span_ms(old, idle=False), _span_ms(new, idle=False))
    reach("first kernel to last", IDLE, _span_ms(old, idle=True), _span_ms(new, idle=True))
    if new.is_per_step:
        profiled = reach("step under the profiler", REMAINDER, old.step_ms, new.step_ms)
        if not reach(MEASURED, SLOW_DOWN if profiled else REMAINDER, before.step_ms, after.step_ms):
            notes.append("a measured step time is missing, so the total is the profile's own")
        elif not profiled:
            notes.append("the profiler's slow-down is unknown, and is part of what is unexplained")
        elif round(before.samples_per_step or 0) != round(after.samples_per_step or 0):
            notes.append("the two steps hold different numbers of samples")

    if new.on_cpu and (reason := _disagreement(after, total, rest)):
        return reason
    if _name_kernels_alike(after, before):
        kernels = by_kernel(old, new)
    else:
        kernels = by_work(old, new, after.categories)
    return Why(new.unit, by_category(old, new), rest, total, kernels, notes)


def _name_kernels_alike(one: Row, other: Row) -> bool:
    """Says whether both ran on the same device and libraries, so that another name means another kernel."""
    if one.point.source or other.point.source:
        return False
    return one.device == other.device and one.point.software == other.point.software


def _disagreement(after: Row, total: Change, rest: list[Change]) -> str:
    """Says why two profiles cannot explain a difference. On a CPU, noise in a step is in its kernels too."""
    off_ms = sum(term.change_ms for term in rest if term.name == SLOW_DOWN)
    if after.verdict not in ("faster", "slower") or abs(off_ms) <= _MOST_DISAGREEMENT * abs(total.change_ms):
        return ""
    return (
        f"the profiles are too noisy to explain it: a step changes by {total.change_ms - off_ms:+,.2f} ms "
        f"under the profiler, but by {total.change_ms:+,.2f} ms in the timed runs"
    )


def _span_ms(found: Breakdown, idle: bool) -> float | None:
    """Gives the ranks' mean span, or None if a file has several devices, as it has only one's timeline."""
    if not (timelines := found.timelines()) or any(profile.devices > 1 for profile in found.profiles):
        return None
    return statistics.fmean(sum(parts.values()) - (0 if idle else parts["idle"]) for parts in timelines)


def _in_ms(name: str, before_ms: float, after_ms: float) -> Change:
    return Change(name, "", round(1e6 * before_ms, 3) or 0.0, round(1e6 * after_ms, 3) or 0.0)
