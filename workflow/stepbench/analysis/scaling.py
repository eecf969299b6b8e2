"""Sets throughput against the number of ranks."""

from dataclasses import dataclass

from stepbench.analysis.row import Row
from stepbench.plan.expansion import as_text

_RANK_COUNTS = ("devices", "nodes")


@dataclass(frozen=True)
class Series:
    """Holds points that were asked for alike but for their rank count, fewest ranks first."""

    rows: list[Row]

    @property
    def label(self) -> str:
        shared = [
            word for word in self.rows[0].label.split() if all(word in row.label.split() for row in self.rows)
        ]
        return " ".join(shared) or "measured"

    def ideal(self, row: Row) -> float:
        """Gives the throughput of linear scaling from the first point to this point's ranks."""
        return (self.rows[0].samples_per_s or 0) * row.ranks / self.rows[0].ranks

    def efficiency(self, row: Row) -> float:
        return (row.samples_per_s or 0) / self.ideal(row)


def scaling_series(rows: list[Row]) -> list[Series]:
    alike: dict[str, list[Row]] = {}
    for row in rows:
        if row.can_be_judged and not row.point.source:
            asked = sorted(item for item in row.point.asked.items() if item[0] not in _RANK_COUNTS)
            alike.setdefault(as_text(asked), []).append(row)
    return [
        Series(sorted(group, key=lambda row: row.ranks))
        for group in alike.values()
        if len({row.ranks for row in group}) > 1
    ]
