"""Says what has changed for the points that an earlier sweep measured, and that are to be measured again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepbench import records
from stepbench.dependencies.index import DependencyIndex
from stepbench.programs.matching import key
from stepbench.records import Plan, Point
from stepbench.store import Store
from stepbench.store.masking import Secrets, masked

_PLANS_SEARCHED = 10
_NAMES_SHOWN = 5


def measured_again(plan: Plan, store: Store, begun: set[str]) -> list[str]:
    """Gives a sentence for each set of causes, without a variable's value. `begun` points have a run."""
    dependencies = DependencyIndex(store, Path(plan.folder))
    new = {point.id: point for point in plan.points.values() if point.origin and point.id not in begun}
    saved = masked(plan) if new and store.plans() else None
    places = {point: _place(saved, saved.points[point]) for point in new} if saved else {}
    counts: dict[tuple[str, ...], int] = {}
    for earlier in _earlier_plans(store, plan.tag) if new else ():
        measured = store.repeats()
        twins = {
            _place(earlier, each): each
            for each in earlier.points.values()
            if each.id in measured and each.origin
        }
        for point in [point for point in new.values() if places[point.id] in twins]:
            then = twins[places[new.pop(point.id).id]]
            names = [*dependencies.changes(then, point.shell), *_in_its_id(earlier, then, plan, point)]
            if causes := tuple(dict.fromkeys(names)):
                counts[causes] = counts.get(causes, 0) + 1
        if not new:
            break
    sentences = [
        f"{count} point{'s are' if count > 1 else ' is'} measured again, since "
        f"{', '.join(causes[:_NAMES_SHOWN])}{' and more' if len(causes) > _NAMES_SHOWN else ''} changed."
        for causes, count in counts.items()
    ]
    return Secrets(plan).mask(sentences) if sentences else []


def _place(plan: Plan, point: Point) -> tuple[str, ...]:
    return key(plan, point), *point.hosts


def _earlier_plans(store: Store, tag: str) -> Iterator[Plan]:
    for path in store.plans()[::-1][:_PLANS_SEARCHED]:
        with suppress(records.Damaged):
            if (plan := records.load(path, Plan)).tag == tag:
                yield plan


def _in_its_id(earlier: Plan, then: Point, plan: Plan, now: Point) -> Iterator[str]:
    for old, new in (
        (then.contents, now.contents),
        (then.software, now.software),
        (earlier.inherited_env, plan.inherited_env),
    ):
        yield from sorted({name for name, _ in old.items() ^ new.items()} - now.env.keys())
    if then.features != now.features:
        yield "the data"
    if earlier.machine != plan.machine and not now.allocation:
        yield "the machine"
