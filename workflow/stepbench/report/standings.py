"""Says how a comparison stands between two of its rounds."""

import math
from collections.abc import Callable

from stepbench.analysis import pairing
from stepbench.analysis.row import Row, groups
from stepbench.analysis.search.history import Setup
from stepbench.analysis.search.policy import least_left_s
from stepbench.analysis.statistics import LOOKS, Speedup
from stepbench.analysis.stored_results import StoredResults, seconds_of
from stepbench.measure import rounds, work
from stepbench.records import Comparison
from stepbench.report.numbers import duration
from stepbench.report.phrases import brief
from stepbench.report.searching import best_so_far, doing

_SHOWN = 12
SecondsLeft = Callable[[], float | None]
"""Gives the time until the sweep's deadline, if it has one."""


class Standings:
    def __init__(self, stored: StoredResults, comparison: Comparison) -> None:
        self._stored, self._comparison = stored, comparison
        self._open: set[str] = set()
        """The points that the next round has."""
        self._ended: list[str] = []

    def status(self) -> tuple[list[str], float | None]:
        """Gives a heading and the verdicts so far, and the seconds that it may still take."""
        plan, comparison = self._stored.plan, self._comparison
        rows = rounds.rows_of(self._stored, comparison)
        left = work.left(self._stored, comparison, "measure")
        was_open, self._open = self._open, {job.point for job in left}
        texts = {row: f"{row.label}: {brief(found)}" for row, found in _speedups(rows).items()}
        self._ended = [
            f"{comparison.name} / {text}"
            for row, text in texts.items()
            if row.point.id in was_open - self._open
        ]
        last_s = {row.point.id: seconds_of(row.results[-1]) for row in rows if row.runs}
        done, spent_s = max(len(row.runs) for row in rows), rounds.spent_s(plan, comparison, rows)
        left_s = sum(last_s.get(job.point, 0) for job in left)
        heading = f"round {done + 1 if left else done}, after {duration(spent_s)}"
        if rows[0].stopping_rule.is_auto:  # a guess: as far as the next look but one
            further = [look - done for look in LOOKS if look > done][:2] or [0]
            spare_s = rounds.budget_s(plan, comparison) - spent_s + left_s
            left_s = max(left_s * (pairing.LEAST_ROUNDS - done), min(left_s * further[-1], spare_s))
        shown = sorted(texts, key=lambda row: row.point.id not in self._open)[:_SHOWN]
        return [heading, *(texts[row] for row in shown)], left_s or None

    def news(self) -> list[str]:
        """Gives a line for each point that the last `status` found to have ended."""
        lines = self._ended[:_SHOWN]
        if len(self._ended) > _SHOWN:
            lines.append(f"{self._comparison.name}: and {len(self._ended) - _SHOWN} more")
        return lines


class SearchStandings:
    """Says how a search stands, as `Standings` does for listed points."""

    def __init__(self, stored: StoredResults, comparison: Comparison, seconds_left: SecondsLeft) -> None:
        self._stored, self._comparison, self._seconds_left = stored, comparison, seconds_left
        self._said: list[tuple[str, Setup]] = []
        self._news: list[str] = []

    def status(self) -> tuple[list[str], float | None]:
        searches = rounds.searches_of(self._stored, self._comparison)
        going_on = [each for each in searches if each.decision.step]
        now, leaders = list(map(doing, going_on)), list(map(best_so_far, going_on))
        left_s = sum(
            max(
                each.space.budget_s - each.history.spent_s,
                least_left_s(each.decision, each.space, each.history),
            )
            for each in going_on
        )
        left_s = min(left_s, self._seconds_left() or math.inf)
        left = f"; up to {duration(left_s)} left" if going_on else ""
        stands = [(text, each.decision.finalist) for text, each in zip(now, going_on, strict=True)]
        self._news = [
            f"{self._comparison.name}: {stand[0]}; {leader}{left}"
            for stand, leader in zip(stands, leaders, strict=True)
            if stand not in self._said
        ]
        self._said = stands
        tried = sum(len(each.history.tried) for each in searches)
        spent_s = sum(each.history.spent_s for each in searches)
        heading = f"{now[0] if now else 'ended'}; {tried} tried in {duration(spent_s)}"
        return [heading, *leaders[:_SHOWN]], left_s or None

    def news(self) -> list[str]:
        return self._news[:_SHOWN]


def standings_of(
    stored: StoredResults, comparison: Comparison, seconds_left: SecondsLeft = lambda: None
) -> Standings | SearchStandings:
    if stored.plan.experiment(comparison).search:
        return SearchStandings(stored, comparison, seconds_left)
    return Standings(stored, comparison)


def _speedups(rows: list[Row]) -> dict[Row, Speedup]:
    sound = ([row for row in group if row.can_be_judged] for group in groups(rows))
    return {row: pairing.compare(row, group[0], len(group) - 1) for group in sound for row in group[1:]}
