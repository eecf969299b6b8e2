"""Measures the machine card: the peaks that a set of devices reaches."""

import msgspec

from stepbench.passes.base import Pass, Rank
from stepbench.records import Job


class Card(Pass):
    kind, rule = "card", "prepare"

    def title(self, job: Job) -> str:
        return "machine card"

    def run(self, rank: Rank) -> None:
        from stepbench.training import card

        rank.channel.report.further["peaks"] = msgspec.to_builtins(card.measure(rank.context.device))
