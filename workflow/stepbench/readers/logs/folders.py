"""Finds the logs in a run's folder, and the settings that go with them."""

import itertools
import math
import re
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.log_lines import lines
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.batch import Batch
from stepbench.records import TrainingLog

_EVENTS = "tfevents"
_LOG = re.compile(
    rf"{_EVENTS}|\.(jsonl|csv|log|out|err|txt)(\.gz)?$|(scalars|\.log|trainer_state)\.json$|metrics/.*loss"
)
_SETTINGS = re.compile(r"(args|config|hparams)\.(json|ya?ml)$")
_MOST_LOGS = 200
_ONE_RUN = 1.1
"""Files whose rates lie within this factor are taken as records of one run."""


def files_of(path: Path) -> list[Path]:
    """Lists all that reading a log, or a run's folder, may open."""
    if not path.is_dir():
        return [path]
    named = ((each, each.relative_to(path).as_posix()) for each in path.rglob("*"))
    fitting = (
        each for each, name in named if (_LOG.search(name) or _SETTINGS.search(name)) and each.is_file()
    )
    if len(found := sorted(itertools.islice(fitting, _MOST_LOGS + 1))) > _MOST_LOGS:
        raise InputError(f"holds over {_MOST_LOGS} files that may be logs; name one run's folder, or its log")
    return found


def sources(folder: Path) -> list[list[Path]]:
    """Gives the files of each log. A resumed run leaves several event files in one folder."""
    found: dict[Path, list[Path]] = {}
    for path in (each for each in files_of(folder) if not _SETTINGS.search(each.name)):
        if path.parent != folder and names.is_of_evaluation(path.parent.name) and "_" not in path.parent.name:
            continue  # Keras keeps its validation's events in a folder of that name.
        found.setdefault(path.parent if _EVENTS in path.name else path, []).append(path)
    return list(found.values())


def fullest(folder: Path, logs: dict[Path, TrainingLog]) -> Path:
    """Gives the fullest of the folder's logs, provided that those with times agree."""

    def fullness(path: Path) -> tuple[bool, ...]:
        log = logs[path]
        has_losses = any(step.loss is not None for step in log.steps)
        return _has_times(log), log.has_rate, not log.step_is_an_epoch, has_losses, bool(log.samples_per_s)

    best = max(logs, key=lambda path: (fullness(path), logs[path].logged_steps))
    log, name = logs[best], best.relative_to(folder).as_posix()
    for path, other in logs.items():
        if not (_has_times(other) and other.step_is_an_epoch == log.step_is_an_epoch):
            continue
        assert log.steps_per_s and other.steps_per_s
        if other.format == log.format and path.parent != best.parent:
            raise InputError(f"holds several runs, such as {name} and {path.relative_to(folder)}; name one")
        if abs(math.log(other.steps_per_s / log.steps_per_s)) > math.log(_ONE_RUN):
            raise InputError(
                f"holds logs that disagree: {name} gives {log.steps_per_s:.4g} steps/s, and "
                f"{path.relative_to(folder)} gives {other.steps_per_s:.4g}; name the one that you mean"
            )
    log.facts = {"file": name} | log.facts
    return best


def add_the_batch(log: TrainingLog, folder: Path, best: Path) -> None:
    """Takes it from the files of settings that lie beside the log `best`, or above it."""
    batch = Batch()
    for path in (
        each for each in files_of(folder) if _SETTINGS.search(each.name) and each.parent in best.parents
    ):
        for line in lines(path):
            batch.take(line)
    if (
        "step" in log.fields
    ):  # A known format may count something else than the updates that the settings describe.
        batch.add_to(log)


def _has_times(log: TrainingLog) -> bool:
    """A closing summary alone gives a rate too, but not the steady one."""
    return bool(log.steps_per_s) and any(step.seconds is not None or step.step_ms for step in log.steps)
