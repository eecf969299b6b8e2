"""Lists what a search may try. `auto` stands for the values worth trying, for a workload on a machine."""

from pydantic import ValidationError

from stepbench import switches
from stepbench.errors import InputError
from stepbench.plan.config import Config, ExperimentConfig
from stepbench.plan.expansion import Candidate, as_text, searched_axes
from stepbench.plan.places import Places
from stepbench.records import Axis, Search, Values, digest
from stepbench.settings.spec import TaskSettings


def record(name: str, experiment: ExperimentConfig, config: Config) -> Search:
    slow = [switch.name for switch in switches.every() if switch.starts_slowly]

    def starts_slowly(values: Values) -> bool:
        return any(str(values.get(name)).lower() not in ("none", "false", "no", "off", "0") for name in slow)

    axes = [
        Axis(
            axis[0].axis,
            [choice.label for choice in axis],
            [n for n, choice in enumerate(axis) if n and starts_slowly(choice.change.values)],
        )
        for axis in searched_axes(name, experiment)
    ]
    repeats = experiment.repeats if isinstance(experiment.repeats, int) else None
    return Search(digest(name), axes, config.surroundings, dict(experiment.roles), repeats)


def offers(baselines: list[Candidate], places: Places, experiment: ExperimentConfig) -> Values:
    """Expands `search: auto` into axes of named bundles, whose first leaves the setting as it is.

    `baselines` has the baseline of each cell.
    """
    found: dict[str, Values] = {}
    bundles = (
        each or {}
        for given in experiment.matrix.values()
        if isinstance(given, dict)
        for each in given.values()
    )
    crossed = set(experiment.matrix).union(*bundles)
    for candidate in baselines:
        spec = places.resolved(candidate.spec)
        now, place = spec.values(), places.described(spec)
        worthwhile = {name: spec.worth_trying(name, place) for name in spec.of_roles("switch")}
        halves: list[Values] = [{}]
        if "bf16" in worthwhile.get("precision", []) and "precision" not in crossed:
            halves.append({"precision": "bf16"})
        for name, values in worthwhile.items():
            for value in (each for each in values if each != now[name] and name not in crossed):
                # Some values need a half type, which the search may bring.
                if not any(
                    _is_valid(type(spec.settings), candidate.asked | more | {name: value}) for more in halves
                ):
                    continue
                found.setdefault(name, {as_text(now[name]): {}}).setdefault(as_text(value), {name: value})
    if not found:
        raise InputError(
            "`search: auto` finds no switch to try; list the settings and their values, as in "
            "`search: {workers: [0, 2, 4]}`"
        )
    return found


def _is_valid(schema: type[TaskSettings], asked: Values) -> bool:
    try:
        schema.model_validate(asked)
    except ValidationError:
        return False
    return True
