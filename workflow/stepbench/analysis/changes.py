"""What has changed for the points that an earlier sweep measured, and that are to be measured again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.index import DependencyIndex
from stepbench.records import Plan, Point
from stepbench.store.masking import Secrets

_PLANS_SEARCHED = 10
_NAMES_SHOWN = 5


def measured_again(progress: StoredResults) -> list[str]:
    """One sentence for each set of causes. It names variables, and never shows their values."""
    plan, dependencies = progress.plan, DependencyIndex(progress.store, Path(progress.plan.folder))
    begun = progress.begun()
    new = {point.id: point for point in plan.points.values() if point.origin and point.id not in begun}
    counts: dict[tuple[str, ...], int] = {}
    for earlier in _earlier_plans(progress) if new else ():
        measured = progress.store.repeats()
        twins = {(each.key, *each.hosts): each for each in earlier.points.values() if each.id in measured}
        for point in [point for point in new.values() if (point.key, *point.hosts) in twins]:
            then = twins[new.pop(point.id).key, *point.hosts]
            names = [*dependencies.changes(then, point.shell), *_in_its_id(earlier, then, plan, point)]
            if causes := tuple(dict.fromkeys(names)):
                counts[causes] = counts.get(causes, 0) + 1
        if not new:
            break
    sentences = [
        f"{count} point{'s are' if count > 1 else ' is'} measured again, since "
        f"{', '.join(causes[:_NAMES_SHOWN])}{' and more' * (len(causes) > _NAMES_SHOWN)} changed."
        for causes, count in counts.items()
    ]
    return Secrets(plan).mask(sentences) if sentences else []


def _earlier_plans(progress: StoredResults) -> Iterator[Plan]:
    for path in progress.store.plans()[::-1][:_PLANS_SEARCHED]:
        with suppress(records.Damaged):
            if (plan := records.load(path, Plan)).tag == progress.plan.tag:
                yield plan


def _in_its_id(earlier: Plan, then: Point, plan: Plan, now: Point) -> Iterator[str]:
    for old, new in (
        (then.contents, now.contents),
        (then.software, now.software),
        (earlier.inherited_env, plan.inherited_env),
    ):
        yield from sorted({name for name, _ in old.items() ^ new.items()} - now.env.keys())
    yield from ["the data"] * (then.features != now.features)
    yield from ["the machine"] * (earlier.machine != plan.machine and not now.allocation)
