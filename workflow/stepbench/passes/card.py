"""The machine card: the peaks that a set of devices reaches."""

from stepbench.passes.base import Pass, Rank
from stepbench.records import Job


class Card(Pass):
    kind, rule = "card", "prepare"

    def title(self, job: Job) -> str:
        return "machine card"

    def run(self, rank: Rank) -> None:
        from stepbench.training import card

        rank.report.peaks = card.measure(rank.context.device)
