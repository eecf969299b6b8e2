"""Divides each experiment into the comparisons that Snakemake's jobs are named for."""

import re

from msgspec.structs import replace

from stepbench.records import Comparison, Member, Plan, digest
from stepbench.store.masking import Secrets


def add_comparisons(plan: Plan) -> None:
    """Adds one comparison per experiment; on a cluster, one per cell with its own baseline, side by side."""
    cards: set[str | None] = {None}
    names, secrets = set[str](), Secrets()
    for experiment in plan.experiments:
        parts: dict[object, list[str]] = {}
        for member in experiment.members:
            parts.setdefault(_part(plan, member), []).append(member.point)
        for number, points in enumerate(parts.values(), 1):
            name = file_name(secrets.mask(experiment.name)) + (f".{number}" if len(parts) > 1 else "")
            if name in names:
                name += f"-{digest([experiment.name, number])[:6]}"
            first = [card for point in points if (card := plan.points[point].card) not in cards and card]
            plan.comparisons.append(Comparison(name, experiment.name, points, list(dict.fromkeys(first))))
            cards.update(first)
            names.add(name)


def _part(plan: Plan, member: Member) -> object:
    point = plan.points[member.point]
    if not point.allocation:
        return tuple(point.hosts)
    # A later phase needs the checkpoint of an earlier one, which is in another cell.
    return replace(point.allocation, gpus=0), None if point.phase else member.group


def file_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name).strip("-")[:50] or "_"
