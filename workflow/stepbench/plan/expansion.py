"""Expands an experiment's matrix, ladder and variants into its labelled points."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepbench.errors import InputError, suggest
from stepbench.plan.config import ExperimentConfig
from stepbench.plan.validation import validate
from stepbench.records import Values
from stepbench.settings.spec import Spec, TaskSettings, spec, spec_class

MAX_POINTS = 10_000


class Change(NamedTuple):
    where: str
    values: Values


class Choice(NamedTuple):
    """Holds one value, or one named bundle, on an axis of the matrix."""

    axis: str
    value: Any
    change: Change
    is_bundle: bool

    @property
    def label(self) -> str:
        return describe(self.axis, self.value)


class Alternative(NamedTuple):
    """Describes a variant, or a ladder's rung with all the rungs below it."""

    name: str | None
    changes: list[Change]
    rung: str | None = None
    """Says what it adds to the alternative before it."""
    left_out: str | None = None
    """Says what it lacks of the top rung."""
    choices: tuple[int, ...] = ()
    """In a search, gives the index of its value on each axis."""


@dataclass(frozen=True)
class Candidate:
    label: str
    cell: int
    asked: Values
    spec: Spec
    alternative: Alternative
    phase: int = 0
    """Counts from 1, and is 0 without phases. A later phase follows the one before it in the list."""
    is_continued: bool = False


def count_points(name: str, experiment: ExperimentConfig) -> int:
    """Counts points before `exclude` and `phases`. It builds none, so a huge sweep is refused at once."""
    where = f"experiments.{name}"
    cells = math.prod(len(given) for given in experiment.matrix.values() if isinstance(given, list | dict))
    searched = experiment.search if isinstance(experiment.search, dict) else {}
    count = cells * math.prod(len(given) for given in searched.values() if isinstance(given, list | dict))
    if (
        count := count if searched else count * sum(1 for _ in _alternatives(where, experiment))
    ) > MAX_POINTS:
        cure = (
            "search fewer values, and the rest in a second search from its winner"
            if searched
            else "shorten the matrix"
        )
        raise InputError(f"{where}: has {count:,} points, and the limit is {MAX_POINTS:,}; {cure}")
    return count


def expand(
    name: str, experiment: ExperimentConfig, schema_at: Callable[[object], type[TaskSettings]]
) -> list[Candidate]:
    """Lists an experiment's points. `schema_at` takes a `commit`, at which a class's settings may differ."""
    where, schema = f"experiments.{name}", schema_at(None)
    axes = [_axis(f"{where}.matrix", axis, given) for axis, given in experiment.matrix.items()]
    _refuse_overlap(where, axes, experiment, schema)
    alternatives = list(_alternatives(where, experiment))
    base = [Change(f"{where}.settings", experiment.settings)]
    if experiment.phases is not None:
        base.append(Change(where, {"phases": experiment.phases}))
    candidates, refusals = [], dict[tuple[int, ...], InputError]()
    searched = searched_axes(where, experiment)
    for number, cell, alternative in _crossed(where, axes, searched, alternatives, experiment.exclude):
        variant, changes = alternative.name, alternative.changes
        varied = [*(choice.change for choice in cell), *changes]
        phases = _phases(base, varied, schema)
        for phase, layers in phases.items():
            asked, origin = _merged([*base, *varied, *layers], schema)
            if phase:
                del asked["phases"]
            try:
                settings = validate(schema_at(asked.get("commit")), asked, where, origin)
            except InputError as error:
                if not any(alternative.choices):
                    raise
                refusals[alternative.choices] = error
                continue
            label = _label(cell, variant, changes, asked, settings) + (f" phase={phase}" if phase else "")
            candidates.append(
                Candidate(label, number, asked, spec(settings), alternative, phase, 0 < phase < len(phases))
            )
    # A search passes over values that rule each other out, but not over one that can never run.
    usable = {entry for each in candidates for entry in enumerate(each.alternative.choices)}
    for choices in sorted(refusals, key=sum):
        if not usable.issuperset(enumerate(choices)):
            raise refusals[choices]
    return candidates


def searched_axes(where: str, experiment: ExperimentConfig) -> list[list[Choice]]:
    given = experiment.search if isinstance(experiment.search, dict) else {}
    axes = [_axis(f"{where}.search", axis, values) for axis, values in given.items()]
    if axes and all(len(axis) == 1 for axis in axes):
        raise InputError(
            f"{where}.search: has nothing to try; give each setting the baseline's value, and others"
        )
    for choice in (choice for axis in axes for choice in axis):
        for name in choice.change.values.keys() & {"machine", "hosts", "phases"}:
            raise InputError(
                f"{where}.search: runs on one machine and without phases; move '{name}' to `matrix`"
            )
    return axes


def describe(name: str, value: Any) -> str:
    if name == "env" and isinstance(value, dict):
        return " ".join(f"{key}={text}" for key, text in value.items()) or "env={}"
    return f"{name}={as_text(value)}"


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _axis(where: str, axis: str, given: Any) -> list[Choice]:
    if isinstance(given, list) and given:
        return [Choice(axis, value, Change(where, {axis: value}), False) for value in given]
    if isinstance(given, dict) and given and all(isinstance(b, dict | None) for b in given.values()):
        return [
            Choice(axis, name, Change(f"{where}.{axis}.{name}", bundle or {}), True)
            for name, bundle in given.items()
        ]
    raise InputError(
        f"{where}.{axis}: should be a list of values, as in [1, 2], or named bundles of settings"
    )


def _refuse_overlap(
    where: str, axes: list[list[Choice]], experiment: ExperimentConfig, schema: type[TaskSettings]
) -> None:
    """Refuses a setting given in two places that are crossed, since one of the labels would be untrue."""
    crossed = {f"matrix.{axis[0].axis}": [choice.change.values for choice in axis] for axis in axes}
    crossed |= {
        f"search.{axis[0].axis}": [choice.change.values for choice in axis]
        for axis in searched_axes(where, experiment)
    }
    crossed["ladder"] = experiment.ladder or []
    crossed["variants"] = list((experiment.variants or {}).values())
    owners: dict[str, str] = {}
    for place, layers in crossed.items():
        for layer in layers:
            variables = layer["env"] if isinstance(layer.get("env"), dict) else {}
            for key in [*(key for key in layer if key != "env"), *(f"env.{name}" for name in variables)]:
                if (owner := owners.setdefault(_spellings(key, schema)[0], place)) != place:
                    raise InputError(f"{where}: '{key}' is set by both {owner} and {place}; keep one")


def _spellings(key: str, schema: type[TaskSettings]) -> tuple[str, ...]:
    """Gives the setting, and those that say the same thing in another way."""
    return next((names for names in spec_class(schema).alternatives if key in names), (key,))


def _alternatives(where: str, experiment: ExperimentConfig) -> Iterator[Alternative]:
    if axes := searched_axes(where, experiment):
        for choices in itertools.product(*(range(len(axis)) for axis in axes)):
            chosen = [axis[place] for axis, place in zip(axes, choices, strict=True)]
            name = " ".join(each.label for each in itertools.compress(chosen, choices)) or "baseline"
            yield Alternative(name, [each.change for each in chosen], choices=choices)
    elif experiment.variants:
        for name, values in experiment.variants.items():
            yield Alternative(name, [Change(f"{where}.variants.{name}", values)])
    elif experiment.ladder:
        rungs = [Change(f"{where}.ladder, rung {n}", values) for n, values in enumerate(experiment.ladder, 1)]
        yield Alternative("baseline", [])
        for height, rung in enumerate(rungs, 1):
            yield Alternative(
                None, rungs[:height], " ".join(describe(*entry) for entry in rung.values.items())
            )
        top = {key: value for rung in rungs for key, value in rung.values.items()}
        for key in top if experiment.leave_one_out else []:
            rest = [
                Change(
                    f"{place}, without {key}", {name: value for name, value in values.items() if name != key}
                )
                for place, values in rungs
            ]
            yield Alternative(
                f"all but {key}", rest, left_out=key if key == "env" else describe(key, top[key])
            )
    else:
        yield Alternative(None, [])


def _phases(base: list[Change], varied: list[Change], schema: type[TaskSettings]) -> dict[int, list[Change]]:
    """Gives each phase's number and changes. Without phases, the number is 0."""
    asked, origin = _merged([*base, *varied], schema)
    if "phase" in schema.model_fields and "phase" in asked:
        raise InputError(f"{origin['phase']}: unknown key 'phase'; did you mean 'phases'?")
    if "phases" not in asked:
        return {0: []}
    where, phases = f"{origin['phases']}.phases", asked["phases"]
    if "phase" not in schema.model_fields:
        raise InputError(f"{where}: only training workloads have phases")
    if not (isinstance(phases, list) and phases and all(isinstance(phase, dict | None) for phase in phases)):
        raise InputError(
            f"{where}: should be a list with each phase's settings, as in [{{}}, {{seq_len: 512}}]"
        )
    for key in sorted({key for phase in phases for key in phase or {}} - {"env"}):
        if key in ("model", "optimizer", "phase", "phases"):
            raise InputError(f"{where}: '{key}' must be the same in all phases; move it to `settings`")
        for change in varied:
            if any(name in change.values for name in _spellings(key, schema)):
                raise InputError(f"{where}: '{key}' would override {change.where}; set it in one place")
    return {
        n: [Change(f"{where}, phase {n}", (phase or {}) | {"phase": n})] for n, phase in enumerate(phases, 1)
    }


def _crossed(
    where: str,
    axes: list[list[Choice]],
    searched: list[list[Choice]],
    alternatives: list[Alternative],
    exclude: list[Values],
) -> Iterator[tuple[int, tuple[Choice, ...], Alternative]]:
    """Yields each cell that is not excluded, with its number and each of its alternatives."""
    if not searched:
        for number, cell in enumerate(_cells(where, axes, exclude)):
            yield from ((number, cell, alternative) for alternative in alternatives)
        return
    by_choices = {alternative.choices: alternative for alternative in alternatives}
    cells = itertools.groupby(_cells(where, [*axes, *searched], exclude), lambda each: each[: len(axes)])
    for number, (cell, kept) in enumerate(cells):
        places = [tuple(map(list.index, searched, each[len(axes) :])) for each in kept]
        if any(places[0]):
            raise InputError(
                f"{where}.exclude: leaves out the baseline of the search; put other values first"
            )
        yield from ((number, cell, by_choices[choices]) for choices in places)


def _cells(where: str, axes: list[list[Choice]], exclude: list[Values]) -> list[tuple[Choice, ...]]:
    cells = list(itertools.product(*axes))
    excluded: set[int] = set()
    for rule in exclude:
        for key in rule:
            if key not in (names := [axis[0].axis for axis in axes]):
                raise InputError(
                    f"{where}.exclude: '{key}' is not an axis of the matrix; {suggest(key, names)}"
                )
        hits = {
            number
            for number, cell in enumerate(cells)
            if all(_same(choice.value, rule[choice.axis]) for choice in cell if choice.axis in rule)
        }
        if not hits:
            shown = " ".join(describe(key, value) for key, value in rule.items())
            raise InputError(f"{where}.exclude: {shown} matches no combination; correct it or remove it")
        excluded |= hits
    if len(excluded) == len(cells):
        raise InputError(f"{where}.exclude: leaves no point to run")
    return [cell for number, cell in enumerate(cells) if number not in excluded]


def _same(one: Any, other: Any) -> bool:
    try:
        return float(one) == float(other)
    except (TypeError, ValueError):
        spellings = {"yes": "true", "on": "true", "no": "false", "off": "false"}
        first, second = as_text(one).casefold(), as_text(other).casefold()
        return spellings.get(first, first) == spellings.get(second, second)


def _merged(layers: list[Change], schema: type[TaskSettings]) -> tuple[Values, dict[str, str]]:
    """Merges layers of settings, and gives where each came from. Later layers win, but `env` adds up."""
    asked: Values = {}
    origin: dict[str, str] = {}
    for where, values in layers:
        for names in spec_class(schema).alternatives:
            if len(given := [name for name in names if name in values]) > 1:
                raise InputError(f"{where}: give {' or '.join(given)}, not both")
            if given:
                asked = {key: value for key, value in asked.items() if key not in names}
        for key, value in values.items():
            adds_up = key == "env" and isinstance(value, dict) and isinstance(asked.get(key), dict)
            asked[key] = asked[key] | value if adds_up else value
            origin[key] = where
    return asked, origin


def _label(
    cell: tuple[Choice, ...],
    variant: str | None,
    changes: list[Change],
    asked: Values,
    settings: TaskSettings,
) -> str:
    values = {"phases": "own"} | spec(settings).values()
    words = [
        describe(
            choice.axis, choice.value if choice.is_bundle or choice.axis == "env" else values[choice.axis]
        )
        for choice in cell
    ]
    if variant is not None:
        return " ".join([*words, variant])
    for key in dict.fromkeys(
        key for change in changes for key in change.values if key in asked or key == "phases"
    ):
        variables = {name: text for change in changes for name, text in change.values.get("env", {}).items()}
        words.append(describe(key, variables if key == "env" else values[key]))
    return " ".join(words) or "baseline"
