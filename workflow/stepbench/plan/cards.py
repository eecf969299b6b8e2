"""Plans one machine card for each set of devices that the points use."""

import os

from stepbench import programs
from stepbench.hardware import variables
from stepbench.hardware.machine import version
from stepbench.passes.card import Card
from stepbench.plan import identity
from stepbench.plan.expansion import describe
from stepbench.plan.places import Places
from stepbench.records import Job, Plan, Point
from stepbench.settings.spec import spec
from stepbench.settings.training import DeviceSettings

CARD_REVISION = 1
TIMEOUT_S = 600


def add_cards(plan: Plan, places: Places) -> None:
    cards: dict[str, Job] = {}
    threads = variables.thread_counts(os.environ, {})
    for point in list(plan.points.values()):
        if not (asked := programs.of(point).card_settings(plan.machine)):
            continue
        note = " ".join(describe(*entry) for entry in asked.items())
        if note not in cards:
            settings = spec(DeviceSettings.model_validate(asked | {"timeout": TIMEOUT_S}))
            software = {"torch": version("torch")}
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
                TIMEOUT_S,
                software,
                nodes=point.nodes,
                hosts=point.hosts,
                allocation=point.allocation,
                threads=threads,
            )
            cards[note] = Job(f"{card_id}-card", Card.kind, card_id, note=note)
        point.card = cards[note].id
    plan.jobs.update((job.id, job) for job in cards.values())
