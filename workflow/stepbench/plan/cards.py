"""Plans one machine card for each set of devices that the points use."""

import os
from contextlib import suppress

from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.hardware.machine import automatic_device, version
from stepbench.passes.card import Card
from stepbench.plan import identity
from stepbench.plan.expansion import describe
from stepbench.plan.places import Places
from stepbench.records import Job, Machine, Plan, Point, Values
from stepbench.settings.training import DeviceSettings

CARD_REVISION = 1
TIMEOUT_S = 600
_DEVICES = (*identity.PLACE, "devices", "nodes")


def add_cards(plan: Plan, places: Places) -> None:
    cards: dict[str, Job] = {}
    threads = variables.thread_counts(os.environ, {})
    for point in [point for point in plan.points.values() if not point.command]:
        if not (asked := _devices(point, plan.machine)):
            continue
        note = " ".join(describe(*entry) for entry in asked.items())
        if note not in cards:
            settings, software = (
                DeviceSettings.model_validate(asked | {"timeout": TIMEOUT_S}),
                {"torch": version("torch")},
            )
            card_id = identity.point_id(
                f"card {CARD_REVISION}",
                settings,
                features=None,
                contents=[],
                hardware=places.hardware(settings),
                software=software,
                inherited_env=plan.inherited_env | threads,
                tag=plan.tag,
            )
            plan.points[card_id] = Point(
                card_id,
                "card",
                asked,
                settings.values(),
                {},
                point.ranks,
                settings.timeout,
                software,
                "",
                nodes=point.nodes,
                hosts=point.hosts,
                allocation=point.allocation,
                threads=threads,
            )
            cards[note] = Job(f"{card_id}-card", Card.kind, card_id, note=note)
        point.card = cards[note].id
    plan.jobs.update((job.id, job) for job in cards.values())


def _devices(point: Point, here: Machine) -> Values:
    if not point.attachment:
        return {
            name: point.settings[name]
            for name in _DEVICES
            if point.settings[name] and (name != "nodes" or point.nodes > 1)
        }
    # A script chooses its own. The card is that of one device here, if our own torch can use it.
    with suppress(InputError):
        return {} if point.is_remote else {"device": automatic_device(here), "devices": 1}
    return {}
