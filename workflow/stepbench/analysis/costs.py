"""Works out what a point's samples cost, and which point is the cheapest."""

from dataclasses import dataclass, replace

from stepbench.analysis import pairing
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup

UNKNOWN_DEVICES = "it has no cost, since the GPUs that a command uses cannot be seen; give `devices`"


@dataclass(frozen=True)
class Cheapest:
    row: Row
    rival: Row | None
    """The fastest of the points that do the same work, or else the next cheapest."""
    advantage: Speedup | None
    """The ratio of its samples to the rival's, for the same money."""


def hourly(row: Row) -> float | None:
    """Gives the price of an hour on all of its devices."""
    if not (price := row.point.price_per_hour) or not row.results:
        return None
    return price * devices if (devices := row.program.paid_devices(row.results)) else None


def per_million_samples(row: Row) -> float | None:
    return price / 3600 / row.samples_per_s * 1e6 if (price := hourly(row)) and row.samples_per_s else None


def to_the_target(row: Row) -> float | None:
    seconds = row.race.median("seconds") if row.race else None
    return price / 3600 * seconds if seconds and (price := hourly(row)) else None


def notes(row: Row) -> list[str]:
    return [UNKNOWN_DEVICES] if row.point.price_per_hour and row.samples_per_s and not hourly(row) else []


def cheapest(rows: list[Row]) -> list[Cheapest]:
    """Gives the cheapest point for each kind of sample. A sample is the same on any number of devices."""
    kinds: dict[str, list[Row]] = {}
    for row in rows:
        if per_million_samples(row) and row.can_be_judged and not (row.is_wrong or row.awaits_parity):
            kinds.setdefault(row.member.sample, []).append(row)
    return [_among(kind) for kind in kinds.values()]


def _among(rows: list[Row]) -> Cheapest:
    best, *others = sorted(rows, key=lambda row: per_million_samples(row) or 0)
    if not others:
        return Cheapest(best, None, None)
    fastest = max(rows, key=lambda row: row.samples_per_s or 0)
    rival = others[0] if fastest is best else fastest
    found, factor = pairing.compare(best, rival, len(others)), (hourly(rival) or 0) / (hourly(best) or 1)
    low, high = (each and each * factor for each in (found.low, found.high))
    return Cheapest(best, rival, replace(found, ratio=found.ratio * factor, low=low, high=high))
