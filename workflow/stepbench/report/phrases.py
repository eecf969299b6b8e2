"""Builds phrases that several kinds of conclusion share. Those that follow a sentence start with a blank."""

import math
from collections.abc import Callable
from typing import TypeVar

from stepbench.analysis import costs
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.why import Why, why
from stepbench.report.numbers import number, ratio, signed

Item = TypeVar("Item")


def first_few(items: list[Item], sentence: Callable[[Item], str], most: int = 4) -> list[str]:
    said = [sentence(item) for item in items[:most]]
    if len(items) > most:
        said.append(f"The table has {len(items) - most} more.")
    return said


def labels_by_text(texts: dict[Row, str], most: int = 8) -> dict[str, str]:
    """Gives the points that share each text, as a list in words."""
    found: dict[str, list[str]] = {}
    for row, text in texts.items():
        found.setdefault(text, []).append(f"'{row.label}'")
    return {
        text: ", ".join(labels[:most]) + (f" and {len(labels) - most} more" if labels[most:] else "")
        for text, labels in found.items()
    }


def interval(speedup: Speedup | None) -> str:
    if speedup is None:
        return ""
    if speedup.low is None or speedup.high is None:
        return "none from two rounds" if speedup.rounds == 2 else "none from one run"
    if speedup.is_open and any(math.isclose(end, 1, rel_tol=1e-6) for end in (speedup.low, speedup.high)):
        return "over 1" if speedup.low else "under 1"
    if speedup.high == math.inf:
        return f"{ratio(speedup.low)} or more" if speedup.low else "open at both ends"
    if not speedup.low:
        return f"up to {ratio(speedup.high)}"
    return f"{ratio(speedup.low)} to {ratio(speedup.high)}"


def speedup_cell(speedup: Speedup | None) -> str:
    return ratio(speedup.figure) if speedup and speedup.figure else ""


def brief(speedup: Speedup) -> str:
    figure = f", {ratio(speedup.figure)}x" if speedup.figure else ""
    return f"{speedup.verdict}{figure} ({interval(speedup)})"


def held(row: Row) -> str:
    if row.awaits_parity:
        return " Its parity pass has not run yet."
    if not row.parity:
        return ""
    worse = "".join(f" It is {note}." for note in row.notes_of("learning"))
    if row.parity.state == "not checked":
        return f" Its mathematics was not checked: {row.parity.detail}.{worse}"
    between = "" if row.parity_against in (None, row.baseline) else " between its switches"
    return f" The mathematics held{between} {row.parity.seen}".rstrip() + f".{worse}"


def emulated(row: Row) -> str:
    return "".join(f" But {note}." for note in row.notes_of("emulated"))


def beyond_overlap(row: Row) -> list[str]:
    """Gives a note for a speed-up of `tp_overlap` that is more than overlapping could have caused."""
    if not (ceiling := row.metrics.get("overlap_ceiling")):
        return []
    highest = max(row.metrics["overlap_speedup"], row.speedup.ratio if row.speedup else 0)
    if round(highest, 2) <= round(ceiling, 2):
        return []
    return [
        f"overlap alone can give at most {ratio(ceiling)}x here, so the rest of its {ratio(highest)}x has "
        "another cause, such as noise or a faster exchange"
    ]


def cause(row: Row, baseline: Row) -> str:
    found = why(row, baseline)
    if not isinstance(found, Why) or not found.is_telling:
        return ""
    total = found.total.change_ms
    term = max(found.categories, key=lambda term: term.change_ms * total)
    if term.change_ms * total <= 0:
        return ""
    in_the_profile = f"in the profile, {term.name} changes by {signed(term.change_ms)} ms"
    return f" A step changes by {signed(total)} ms; {in_the_profile}."


def cost(found: costs.Cheapest) -> str:
    row, rival, advantage = found.row, found.rival, found.advantage
    own = f"'{row.label}' costs {number(costs.per_million_samples(row))} per million samples"
    if not (rival and advantage):
        return f"{own}."
    is_slower = (row.samples_per_s or 0) < (rival.samples_per_s or 0)
    theirs = number(costs.per_million_samples(rival))
    against = f"{own}, against {theirs} for {'the faster ' if is_slower else ''}'{rival.label}'"
    span = f"95% interval {interval(advantage)}" if advantage.low else "one run gives no interval"
    opening = {"faster": "Cheapest", "same": "As cheap"}.get(advantage.verdict, "Not surely the cheapest")
    return f"{opening}: {against}. It trains {ratio(advantage.ratio)}x the samples for one price ({span})."
