"""Builds a page's tables and pictures of profiles."""

from stepbench.analysis.advice.cures import Advice
from stepbench.analysis.breakdown import Breakdown, tuned_by_solution
from stepbench.analysis.profile_diff import Change, Diff
from stepbench.analysis.tables import records
from stepbench.analysis.why import IDLE, OVERLAP, Why
from stepbench.records import RankReport
from stepbench.report.pages import bars
from stepbench.report.pages.table import Cell, Table

DETAILED_POINTS = 100
"""In all, a page gives about this many points their kernels and diffs. The whole tables have every one."""
KERNEL_ROWS = 6000
"""A page's kernel tables share this many rows, so that it opens at once. Their downloads have the rest."""
_FIRST = 12
_TIMES = ("before_ms", "after_ms", "change_ms")


def waterfall(found: Why) -> bars.Bars:
    return bars.waterfall(
        [(term.name, term.change_ms) for term in (*found.categories, *found.rest)], found.total.name
    )


def waterfall_of_a_diff(found: Diff) -> bars.Bars:
    changes = [(each.name, each.change_ns / 1e6) for each in found.categories]
    if not (parts_ms := {each.name: each.change_ns / 1e6 for each in found.timeline}):
        return bars.waterfall(changes, found.total.name)
    overlap_ms = parts_ms["span"] - parts_ms["idle"] - found.total.change_ns / 1e6
    return bars.waterfall(
        [*changes, (OVERLAP, round(overlap_ms, 4)), (IDLE, parts_ms["idle"])], "time on the device"
    )


def parts(found: Why, name: str) -> Table:
    lines = [line for line in records.terms(found) if line["kind"] != "kernel"]
    return Table(f"{name}-why", "why", [*lines[1:], lines[0]], ["name", *_TIMES])


def moved(found: Why, name: str, most: int) -> Table:
    lines = [line for line in records.terms(found) if line["kind"] == "kernel"]
    for line, change in zip(lines, found.kernels, strict=True):
        line["name"] = _named(change)
    return Table(f"{name}-why-kernels", "why", lines, ["name", "category", *_TIMES], _FIRST // 2, most)


def kernels(found: Breakdown, name: str, most: int) -> Table:
    lines = [vars(each) | {"share": each.ms / (found.total_ms or 1)} for each in found.kernels]
    return Table(f"{name}-kernels", "profile", lines, first=_FIRST, most=most)


def ranks(found: Breakdown, name: str) -> Table:
    lines: list[records.Record] = []
    for place, (times, profile) in enumerate(zip(found.timelines(), found.profiles, strict=False)):
        rank = place if profile.rank is None else profile.rank
        lines.append(
            {"rank": Cell(rank, f"{rank} (slowest)" if place == found.slowest_rank else "")}
            | {f"{part.replace(' ', '_')}_ms": ms for part, ms in times.items()}
            | {"overlap_share": profile.timeline and profile.timeline.overlap_share}
        )
    lines.sort(key=lambda line: len(lines) > _FIRST and not line["rank"].text)
    return Table(f"{name}-timeline", "ranks", lines, first=_FIRST)


def products(advice: Advice, name: str) -> Table:
    lines = [
        {"dtype": each.arithmetic}
        | {size: getattr(each.gemm, size) for size in ("batch", "m", "n", "k", "calls", "total_ns", "tflops")}
        | records.roof(each)
        | {"roof": each.roof_tflops and ("memory" if each.is_under_memory else "arithmetic")}
        for each in advice.products
    ]
    return Table(f"{name}-gemms", "gemms", lines, first=8, most=50)


def tuned(reports: list[RankReport], name: str) -> Table:
    lines = [
        dict(zip(("operator", "shape", "solution"), key, strict=True))
        | {"ranks": ", ".join(map(str, uses)), "ms": next(iter(uses.values()))}
        for key, uses in tuned_by_solution(reports).items()
    ]
    return Table(f"{name}-tuning", "tuning", lines)


def changed_parts(changes: list[Change], name: str) -> Table:
    return Table(name, "diff", [{"name": each.name} | _times(each) for each in changes])


def changed_kernels(changes: list[Change]) -> Table:
    lines = []
    for each in changes:
        sides = {"old": each.old_names, "new": each.new_names}
        lines.append(
            {"name": _named(each), "category": each.category, "matched_by": each.matched_by}
            | _times(each)
            | {f"{side}_names": "\n".join(names) for side, names in sides.items()}
        )
    shown = ["name", "category", "matched_by", "change_ms", "old_ms", "new_ms"]
    return Table("kernels", "diff", lines, shown, 2 * _FIRST, KERNEL_ROWS)


def _named(change: Change) -> Cell:
    """Gives a change's name, and the longest kernel of each side where it groups several."""
    notes = [
        f"{side}: {names[0][:160]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        for side, names in (("old", change.old_names), ("new", change.new_names))
        if names
    ]
    return Cell(change.name, notes=notes)


def _times(change: Change) -> records.Record:
    return {"change_ms": change.change_ns / 1e6, "old_ms": change.old_ns / 1e6, "new_ms": change.new_ns / 1e6}
