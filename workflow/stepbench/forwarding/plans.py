"""Makes the copies of a plan and of its results from which everything for people is written."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from stepbench import programs
from stepbench.forwarding import failures
from stepbench.forwarding.commands import Disclosure, Value, values_of
from stepbench.forwarding.titles import add_titles
from stepbench.records import Plan, Point, Result, Values
from stepbench.store.masking import hiding


class Forwarding:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._disclosure = plan, Disclosure()
        for experiment in plan.experiments:
            self._disclosure.add(values_given_to(plan.points[each.point]) for each in experiment.members)
        withheld = self._disclosure.withheld()
        self._hide_in_label = hiding(withheld)
        self._hide_in_message = failures.hiding_values(Value("", each) for each in withheld)

    def plan(self) -> Plan:
        """Gives the masked plan. It changes the labels of the plan it was given, which must be a copy."""
        plan = self._plan
        names = {each.argv[0] for each in plan.points.values() if each.argv}
        if any(name in plan.title for name in names):
            plan.title = self._hide_in_label(plan.title)
        for experiment in plan.experiments:
            for member in experiment.members:
                member.label = self._label(member.label)
                if member.against:
                    member.against = member.against[0], self._label(member.against[1])
            for pair in experiment.pairs:
                pair.change = self._label(pair.change)
            for axis in experiment.search.axes if experiment.search else ():
                axis.labels = [self._label(each) for each in axis.labels]
        points = {key: self._point(each) for key, each in plan.points.items()}
        for experiment in plan.experiments:
            add_titles(experiment, points)
        return replace(plan, points=points)

    def result(self, result: Result, point_id: str) -> Result:
        """Gives a masked copy of a result. Of the log, it keeps only the exception and its frames."""
        point = self._plan.points[point_id]
        return replace(
            result,
            asked=self._settings(result.asked, point),
            settings=self._settings(result.settings, point),
            reason=failures.with_masked_message(result.reason, self._hide_in_message),
            log_lines=failures.excerpt(result.log_lines, self._hide_in_message),
        )

    def _label(self, label: str) -> str:
        """Masks the values in a label made from settings. A variant's name is the user's own choice."""
        return self._hide_in_label(label) if "=" in label else label

    def _point(self, point: Point) -> Point:
        return replace(
            point,
            asked=self._settings(point.asked, point),
            settings=self._settings(point.settings, point),
            env=_rewritten(point.env, "", self._disclosure.value),
            argv=self._disclosure.command(point.argv) if point.argv else [],
        )

    def _settings(self, settings: Values, point: Point) -> Values:
        shown = dict(settings)
        for name in programs.of(point).opaque_settings() & settings.keys():
            shown[name] = _rewritten(settings[name], name, self._disclosure.value)
        if point.argv and isinstance(settings.get("command"), list):
            shown["command"] = self._disclosure.command([str(each) for each in settings["command"]])
        return shown


def values_given_to(point: Point) -> Iterator[Value]:
    """Yields the values in a point's command, its variables and the settings that are the user's own."""
    found: list[Value] = []

    def note(value: Value) -> str:
        found.append(value)
        return value.text

    for settings in (point.settings, point.asked, {"env": point.env}):
        for name in programs.of(point).opaque_settings() & settings.keys():
            _rewritten(settings[name], name, note)
    yield from found
    if point.argv:
        yield from values_of(point.argv)
        yield from values_of(point.settings.get("command", []))


def _rewritten(given: Any, name: str, change: Callable[[Value], str]) -> Any:
    if isinstance(given, dict):
        return {key: _rewritten(each, str(key), change) for key, each in given.items()}
    if isinstance(given, list):
        return [_rewritten(each, name, change) for each in given]
    return change(Value(name, given)) if isinstance(given, str) else given
