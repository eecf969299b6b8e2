"""What a search may try. `auto` stands for the values that are worth it, for a workload on a machine."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from stepbench import switches
from stepbench.errors import InputError
from stepbench.hardware import backends
from stepbench.plan.config import Config, ExperimentConfig
from stepbench.plan.expansion import Candidate, as_text, searched_axes
from stepbench.records import Axis, Machine, Search, Values, digest
from stepbench.settings.base import TaskSettings
from stepbench.settings.names import hooks
from stepbench.switches.base import Place
from stepbench.workloads.programs import ProgramSettings
from stepbench.workloads.script.settings import OUTSIDE

WORKERS = "loader_workers"
_OPPOSITES = {
    spelt(one): spelt(other)
    for pair in (("false", "true"), ("no", "yes"), ("off", "on"), ("0", "1"))
    for one, other in (pair, pair[::-1])
    for spelt in (str.lower, str.title, str.upper)
}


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


def offers(
    baselines: list[tuple[Candidate, TaskSettings]], machine: Machine, experiment: ExperimentConfig
) -> Values:
    """As a `search` of named bundles, whose first leaves the setting as it is.

    Each cell's baseline comes with its settings as they are on its machine.
    """
    found: dict[str, Values] = {}
    bundles = (
        each or {}
        for given in experiment.matrix.values()
        if isinstance(given, dict)
        for each in given.values()
    )
    crossed = set(experiment.matrix).union(*bundles)
    for candidate, settings in baselines:
        now = hooks(settings).values()
        worthwhile = dict(_worth_trying(settings, machine))
        halves = [
            {},
            *[{"precision": "bf16"}]
            * ("bf16" in worthwhile.get("precision", []) and "precision" not in crossed),
        ]
        for name, values in worthwhile.items():
            for value in (each for each in values if each != now[name] and name not in crossed):
                # Some values need a half type, which the search may bring.
                if not any(
                    _is_valid(type(settings), candidate.asked | more | {name: value}) for more in halves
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


def _worth_trying(settings: TaskSettings, machine: Machine) -> Iterator[tuple[str, list[Any]]]:
    now, script = hooks(settings).values(), hooks(settings).script()
    if isinstance(settings, ProgramSettings):
        ours = set(OUTSIDE if script and script.attachment else ()) - hooks(settings).taken()
    else:
        ours = {switch.name for switch, _ in switches.of(settings)} | {WORKERS}  # type: ignore[arg-type]
    built_in, place = {switch.name: switch for switch in switches.every()}, _place(settings, machine)
    for name in (name for name in now if hooks(settings).role_of(name) == "switch"):
        if name == WORKERS and name in ours:
            most = max(1, machine.threads // hooks(settings).ranks())
            yield name, sorted({0, min(2, most), min(8, most)})
        elif name in ours:
            yield name, built_in[name].worth_trying(place)
        elif isinstance(now[name], bool):
            yield name, [not now[name]]
        elif script and str(now[name]) in _OPPOSITES:  # a program's own settings stay text
            yield name, [_OPPOSITES[now[name]]]
        else:
            yield name, hooks(settings).worth_trying(name)


def _place(settings: TaskSettings, machine: Machine) -> Place:
    now, is_script = hooks(settings).values(), bool(hooks(settings).script())
    is_here = not (settings.machine or settings.hosts)
    on_gpu = bool(machine.gpus) or not is_here if is_script else now["device"] != "cpu"
    of_gpus = [each for each in backends.every() if each.vendor and machine.gpu_vendor in (None, each.vendor)]
    return Place(
        of_gpus if on_gpu else [backends.of_vendor(None)],
        is_script,
        hooks(settings).ranks(),
        1 if is_script else now.get("accumulation", 1),
    )
