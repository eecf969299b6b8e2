"""Reads the logs in a run's folder, and the settings that go with them."""

import math
from collections.abc import Callable
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.files import NoSuchField, UnknownFormat, naming
from stepbench.readers.log_lines import lines
from stepbench.readers.logs.folder_files import EVENTS, SETTINGS, files_of
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.batch import Batch
from stepbench.records import TrainingLog

_ONE_RUN = 1.1
"""Files whose rates lie within this factor are taken as records of one run."""


def read(folder: Path, read_one: Callable[[list[Path]], TrainingLog]) -> TrainingLog:
    """A file that cannot be read may be the run's best log, or that of another run, so it is an error."""
    files, logs, missing = files_of(folder), {}, []
    for paths in _sources(folder, files):
        try:
            with naming((paths[0].parent if paths[1:] else paths[0]).relative_to(folder)):
                logs[paths[-1]] = read_one(paths)
        except UnknownFormat:
            continue  # A folder holds many files that are no logs.
        except NoSuchField as error:
            missing.append(error)
        except InputError as error:
            raise InputError(f"holds a file that may be its log, and {error}. Or name another log") from None
    if not logs:
        why = missing[0] if missing else "name a file to learn why"
        raise UnknownFormat(f"is a folder with no training log that can be read; {why}")
    log = logs[fullest := _fullest(folder, logs)]
    _add_the_batch(log, files, fullest)
    return log


def _sources(folder: Path, files: list[Path]) -> list[list[Path]]:
    """Gives the files of each log. A resumed run leaves several event files in one folder."""
    found: dict[Path, list[Path]] = {}
    for path in (each for each in files if not SETTINGS.search(each.name)):
        if path.parent != folder and names.is_of_evaluation(path.parent.name) and "_" not in path.parent.name:
            continue  # Keras keeps its validation's events in a folder of that name.
        found.setdefault(path.parent if EVENTS in path.name else path, []).append(path)
    return list(found.values())


def _fullest(folder: Path, logs: dict[Path, TrainingLog]) -> Path:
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


def _add_the_batch(log: TrainingLog, files: list[Path], best: Path) -> None:
    """Takes it from the files of settings that lie beside the log `best`, or above it."""
    batch = Batch()
    for path in (each for each in files if SETTINGS.search(each.name) and each.parent in best.parents):
        for line in lines(path):
            batch.take(line)
    # A known format may count something else than the updates that the settings describe.
    if "step" in log.fields:
        batch.add_to(log)


def _has_times(log: TrainingLog) -> bool:
    """A closing summary alone gives a rate too, but not the steady one."""
    return bool(log.steps_per_s) and any(step.seconds is not None or step.step_ms for step in log.steps)
