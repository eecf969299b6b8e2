"""Brings a record of an earlier format to today's shape. No other module knows what a format was like.

Each function changes a record's JSON in place, from one format to the next. A field that a later format only
added needs none, since it has a default.
"""

import re
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_UNCHECKED_OUTPUT = (
    "it was measured by the first release, which did not check that what a command printed is its speed"
)


def migrated(kind: str, record: Json, version: int) -> Json:
    """Brings a record's JSON from that version to today's format. `kind` names the record's class."""
    for (each, old_version), migrate in _MIGRATIONS.items():
        if each == kind and old_version >= version:
            migrate(record)
    return record


def _plan_of_format_1(plan: Json) -> None:
    """Adds the comparisons that format 1 lacked: one per experiment, the first with the machine cards."""
    cards = [job["id"] for job in plan["jobs"].values() if job["kind"] == "card"]
    plan["comparisons"] = [
        {
            "name": f"experiment-{number}",
            "experiment": experiment["name"],
            "points": [member["point"] for member in experiment["members"]],
            "cards": cards if number == 1 else [],
        }
        for number, experiment in enumerate(plan["experiments"], 1)
    ]


def _plan_of_format_2(plan: Json) -> None:
    """Splits up a point's `program`: a class's name, a command, or a command with an `attachment`."""
    for experiment in plan["experiments"]:
        experiment["stopping_rule"] = experiment.pop("effort", {})
    for point in _points_of(plan):
        program = point.pop("program")
        if isinstance(program, str):
            point["task"] = program if program.startswith("stepbench.") else ""
            continue
        point["argv"], attachment = program["argv"], program.get("attachment")
        settings, ours = point["settings"], _attached_settings(attachment) if attachment else {}
        used = re.findall(r"\{([\w-]+)\}", str([settings["command"], *settings["env"].values()]))
        own = ["command", *(name for name in used if name in point["asked"])]
        switches = attachment["own_switches"] if attachment else []
        point["own_settings"] = {name: "switch" if name in switches else "work" for name in own}
        point["shadowed"] = {name: ours[name] for name in own if name in ours}
        point["readout"] = None if attachment else program


def _plan_of_format_3(plan: Json) -> None:
    """Renames a point's `course`, which the first plans with races had."""
    for point in _points_of(plan):
        if "course" in point:
            point["race_setup"] = point.pop("course")


def _points_of(plan: Json) -> list[Json]:
    stand_ins = [job["stand_in"] for job in plan["jobs"].values() if job.get("stand_in")]
    return [*plan["points"].values(), *stand_ins]


def _attached_settings(attachment: Json) -> Json:
    names = ("warmup_steps", "steps", "seed", "samples_per_step", "memory_limit")
    startup = {"startup_timeout": attachment["startup_timeout_s"]}
    return {name: attachment[name] for name in names} | startup | attachment["switches"]


def _result_of_format_1(result: Json) -> None:
    if result["workload"] == "command" and result.get("figures"):
        result["warnings"] = [*result.get("warnings", []), _UNCHECKED_OUTPUT]


def _result_of_format_2(result: Json) -> None:
    """Adds to the evidence what a program did by itself of a switch that was off, which was kept apart."""
    for rank in result.get("ranks", [])[:1]:
        own_use = {
            name: {"state": "in_effect", "seen": seen} for name, seen in rank.get("unasked", {}).items()
        }
        result["in_effect"] = own_use | result["in_effect"]
    if wrote := result.get("wrote"):
        result["warnings"] = [*result.get("warnings", []), f"it wrote {', '.join(wrote[:3])}"]


def _result_of_format_3(result: Json) -> None:
    """Numbers the seed of a race's run. In the first races that was the run's own number, and not stored."""
    if result.get("curve") and result.get("round"):
        result["round"].setdefault("seed", int(result["run_id"].rpartition("-r")[2]))


_MIGRATIONS: dict[tuple[str, int], Callable[[Json], None]] = {
    ("Plan", 1): _plan_of_format_1,
    ("Plan", 2): _plan_of_format_2,
    ("Plan", 3): _plan_of_format_3,
    ("Result", 1): _result_of_format_1,
    ("Result", 2): _result_of_format_2,
    ("Result", 3): _result_of_format_3,
}
"""Lists them by the record's class and the format that they start from, the oldest first."""
