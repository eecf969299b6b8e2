"""Turns a first look at a script into the search of `stepbench tune`."""

import math

from stepbench import backends, switches
from stepbench.records import Point, RankReport, Result, Values
from stepbench.records.diagnosis import Diagnosis
from stepbench.switches.base import LEAST_PROMISE, Place, ScriptFacts

MOST_SETUPS = 2500
"""Each set-up is planned, which takes a few milliseconds."""


def facts_of(found: Diagnosis, report: RankReport) -> ScriptFacts:
    shares: dict[str, float] = {
        part.kind: part.ms / found.whole_ms for part in (*found.phases, *found.chores)
    }
    on_gpu = report.device != "cpu"
    return ScriptFacts(
        shares, found.operators, report.precision, on_gpu, found.has_loader, found.loader_workers
    )


def place_of(look: Result, point: Point) -> Place:
    """Describes where the first look ran, which need not be the machine on which the command was given."""
    node, on_gpu = look.hardware, look.ranks[0].device != "cpu"
    backend = backends.of_vendor(node.gpu_vendor if on_gpu else None)
    return Place([backend], node.threads * point.nodes, len(look.ranks), 1)


def axes(seen: ScriptFacts, report: RankReport, place: Place) -> tuple[Values, list[str]]:
    """Gives the search's axes, in the order in which they are tried, and the switches that it leaves out."""
    own = {"loader_workers": seen.loader_workers, "precision": seen.precision}
    found: Values = {}
    left_out = []
    for switch in sorted(switches.of_scripts(), key=lambda each: -each.promise(seen)):
        is_in_use = switch.default is False and switch.name in report.evidence
        values = [each for each in switch.worth_trying(place) if each != own.get(switch.name)]
        values = [switch.default, *(each for each in values if each != switch.default)]
        if is_in_use or switch.promise(seen) < LEAST_PROMISE or len(values) == 1:
            continue
        if len(values) * math.prod(map(len, found.values())) > MOST_SETUPS:
            left_out.append(switch.name)
        else:
            found[switch.name] = values
    slow = [switch.name for switch in switches.of_scripts() if switch.starts_slowly]
    return {name: found[name] for name in sorted(found, key=lambda name: name in slow)}, left_out
