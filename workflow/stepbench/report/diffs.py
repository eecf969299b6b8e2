"""Writes what `stepbench diff` says: in the terminal, as JSON or as a page."""

from pathlib import Path
from typing import Any

from stepbench.analysis.profile_diff import Change, Diff, Side
from stepbench.readers.kernel_names import shortened
from stepbench.report.advising import slow_rank
from stepbench.report.console import console, table
from stepbench.report.numbers import milliseconds, number, signed

_NAME_CHARS = 90
_TIMES = ("change, ms", "old, ms", "new, ms")


def headline(found: Diff) -> str:
    whole = next(iter(found.timeline), found.total)
    what = "The time on the device" if found.timeline else "The kernels' time"
    unit = "per step" if found.is_per_step else "in all"
    share = f" ({whole.change_ns / whole.old_ns:+.1%})" if whole.old_ns else ""
    return f"{what} went from {number(whole.old_ns / 1e6)} to {number(whole.new_ns / 1e6)} ms {unit}{share}."


def described(side: Side) -> str:
    first = side.profiles[0]
    facts = [
        first.format,
        first.device,
        f"{side.steps} step{'s' if side.steps != 1 else ''}" if side.steps else "",
        f"{side.ranks} ranks" if side.ranks > 1 else "",
    ]
    text = f"{side.name}: {', '.join(filter(None, facts))}."
    if not (late := side.straggler):
        return text + (" No rank keeps the others waiting." if side.ranks > 1 else "")
    return f"{text} The {slow_rank(late, bool(side.steps))}"


def as_json(found: Diff) -> dict[str, Any]:
    def brief(change: Change) -> dict[str, Any]:
        return {"name": change.name, "old_ns": change.old_ns, "new_ns": change.new_ns}

    def of_side(side: Side) -> dict[str, Any]:
        slowest = side.straggler and side.straggler.rank
        return {"path": side.name, "steps": side.steps, "ranks": side.ranks, "slowest_rank": slowest}

    return {
        "per_step": found.is_per_step,
        "old": of_side(found.old),
        "new": of_side(found.new),
        "kernels": [change._asdict() for change in found.kernels],
        "categories": list(map(brief, found.categories)),
        "timeline": list(map(brief, found.timeline)),
        "warnings": found.warnings,
    }


def write_diff(found: Diff, path: Path) -> None:
    from stepbench.report.pages.page import write_page  # it takes a second to import

    sides = {"Old": described(found.old), "New": described(found.new)}
    write_page(path, "diff.html", found=found, headline=headline(found), sides=sides)


def print_diff(found: Diff, top: int) -> None:
    out = console()
    for line in (headline(found), f"Old: {described(found.old)}", f"New: {described(found.new)}"):
        out.print(line, soft_wrap=True)
    for title, changes in (("timeline", found.timeline), ("category", [found.total, *found.categories])):
        rows = table("", *_TIMES, title, numeric=_TIMES)
        for change in changes:
            rows.add_row(*_times(change), change.name)
        if changes:
            out.print(rows)
    rows = table("", *_TIMES, "category", "matched by", "kernel", numeric=_TIMES)
    for change in found.kernels[:top]:
        lines = [shortened(change.name, _NAME_CHARS)]
        for side, names in (("old", change.old_names), ("new", change.new_names)):
            lines += [
                f"  {side}: {shortened(name, _NAME_CHARS)}"
                + (f" and {len(names) - 1} more" if len(names) > 1 else "")
                for name in names[:1]
            ]
        rows.add_row(*_times(change), change.category, change.matched_by, "\n".join(lines))
    rows.caption = (
        f"and {len(found.kernels) - top:,} more; --top shows them" if len(found.kernels) > top else None
    )
    out.print(rows)
    for warning in found.warnings:
        out.print(warning, soft_wrap=True)


def _times(change: Change) -> tuple[str, str, str]:
    return signed(change.change_ns / 1e6), milliseconds(change.before_ms), milliseconds(change.after_ms)
