"""Knows where things lie in a results folder."""

import fcntl
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import msgspec

from stepbench import records
from stepbench.errors import InputError
from stepbench.records import Job, Plan, Reading, Result
from stepbench.store import results_folder
from stepbench.store.masking import masked

_FOLDERS = {
    "run": "runs",
    **dict.fromkeys(("profile", "sampling", "cures"), "profiles"),
    "tune": "tuning",
    "checkpoint": "checkpoints/logs",
    "import": "imports",
    "card": "machine",
    "search": "batch",
    "trial": "batch",
    **dict.fromkeys(("trail", "first_weights", "twin"), "parity"),
}
"""Any other kind of job has a folder of its own name."""
_OWN_NAMES = (
    *(".sweep", ".lock", ".snakemake", results_folder.MARK, "ab.yaml", "tune.yaml", "bisect.yaml"),
    *("sweeps", "index", "logs", "dependencies", "runs", "repeats", "pilot", "parity", "profiles", "tuning"),
    *("imports", "machine", "batch", "tables", "plots", "best", "report.html", "summary.md", "profile.yaml"),
    *("summary.json", "comment.md", "benchmark.json", "race.yaml"),
)
RESULT, SET_ASIDE, READING = "result.json", "result.json.damaged", "reading.json"
LOCK = "STEPBENCH_LOCK"
"""Holds the descriptor of the lock, where a command took it before it started the sweep."""
_LEAST_BYTES, _LEAST_INODES = 2**20, 32


@dataclass(frozen=True)
class Attempt:
    folder: Path
    result: Result
    reader: str = ""
    """Is the digest of the readers that its profiles come from, if it has been parsed."""


@dataclass(frozen=True)
class Damage:
    """Describes a result that cannot be read."""

    path: Path
    why: str

    def set_aside(self) -> None:
        self.path.rename(self.path.with_name(SET_ASIDE))


@dataclass(frozen=True)
class Store:
    root: Path = field(default_factory=results_folder.current)

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def summary(self) -> Path:
        return self.root / "summary.md"

    @property
    def answer(self) -> Path:
        """Holds what `--json` prints."""
        return self.root / "summary.json"

    @property
    def comment(self) -> Path:
        """Holds a few lines for a pull request."""
        return self.root / "comment.md"

    @property
    def benchmark(self) -> Path:
        """Holds the figures for github-action-benchmark."""
        return self.root / "benchmark.json"

    @property
    def findings(self) -> Path:
        return self.root / "index" / "findings.msgpack"

    @property
    def best(self) -> Path:
        """Holds a config for each search's winner."""
        return self.root / "best"

    @property
    def scratch(self) -> Path:
        """Holds the running sweep's own files, which go when it ends."""
        return self.root / ".sweep"

    @property
    def dependencies(self) -> Path:
        return self.root / "dependencies"

    def own_entries(self) -> list[Path]:
        """Lists our own entries, without `checkpoints` and `features`, which a user's script may share."""
        return [self.root / name for name in _OWN_NAMES]

    def index(self, rule: str, name: str = "") -> Path:
        return self.root / "index" / (f"{rule}/{name}.json" if name else f"{rule}.json")

    def features(self, name: str) -> Path:
        return self.root / "features" / name

    def extraction_failure_file(self, name: str, part: int) -> Path:
        return self.features(name) / f"failure-{part:05}.txt"

    def extraction_failure(self, name: str) -> str | None:
        files = sorted(self.features(name).glob("failure-*.txt"))
        return files[0].read_text(encoding="utf-8") if files else None

    def checkpoint(self, point_id: str) -> Path:
        return self.root / "checkpoints" / f"{point_id}.safetensors"

    def check_room(self) -> None:
        """Raises if the disk is full, where a run fails in ways that would be stored as its own fault."""
        disk = os.statvfs(next(each for each in (self.root, *self.root.absolute().parents) if each.exists()))
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_BYTES:
            lack = "is full; free some space"
        elif disk.f_files and disk.f_favail < _LEAST_INODES:
            lack = "is full: it is out of inodes; delete some files"
        else:
            return
        raise InputError(f"the disk that holds {self.root.absolute()} {lack} and run the same command")

    def exclusive(self) -> TextIO:
        """Locks the results folder until the file is closed or this process ends, however it ends."""
        results_folder.claim(self.root)
        inherited = os.environ.pop(LOCK, None)
        lock = open(int(inherited) if inherited else self.root / ".lock", "a")  # noqa: PTH123, SIM115 (the caller closes it)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise InputError(
                f"another sweep is running in {self.root.absolute()}; wait for it, or stop it"
            ) from None
        return lock

    def look_up(self, job: Job) -> Attempt | Damage | None:
        """Gives a job's last attempt that ended. One that was interrupted does not count."""
        for _, folder in reversed(_numbered(self._home(job), "attempt-")):
            try:
                return _with_reading(folder, records.load(folder / RESULT, Result))
            except (FileNotFoundError, NotADirectoryError):
                if (folder / SET_ASIDE).exists():
                    return Damage(folder / SET_ASIDE, f"{folder / SET_ASIDE} could not be read")
            except records.Damaged as error:
                return Damage(folder / RESULT, str(error))
            except OSError as error:
                return Damage(folder / RESULT, f"{folder / RESULT} cannot be read: {error.strerror}")
        return None

    def latest(self, job: Job) -> Attempt | None:
        return found if isinstance(found := self.look_up(job), Attempt) else None

    def repeats(self) -> dict[str, list[int]]:
        """Gives for each point the numbers of the runs that were ever begun."""
        found: dict[str, list[int]] = {}
        for path in (self.root / _FOLDERS["run"]).glob("*-r*"):
            point, _, number = path.name.rpartition("-r")
            found.setdefault(point, []).extend([int(number)] if number.isdecimal() else [])
        return found

    def new_attempt(self, job: Job) -> Path:
        """Makes a new, empty folder for a job's next attempt. Earlier attempts stay as they are."""
        results_folder.claim(self.root)
        earlier = _numbered(self._home(job), "attempt-")
        folder = self._home(job) / f"attempt-{earlier[-1][0] + 1 if earlier else 1}"
        folder.mkdir(parents=True)
        return folder

    def plans(self) -> list[Path]:
        """Lists the saved plans, oldest first."""
        return [path for _, path in _numbered(self.root / "sweeps", "plan-")]

    def latest_plan(self) -> Plan:
        if not (plans := self.plans()):
            raise InputError(f"{self.root} holds no saved plan; start a sweep with `stepbench run`")
        return records.load(plans[-1], Plan)

    def save_plan(self, plan: Plan) -> None:
        results_folder.claim(self.root)
        plan, earlier = masked(plan).with_unique_labels(), _numbered(self.root / "sweeps", "plan-")
        with suppress(records.Damaged):
            if earlier and records.load(earlier[-1][1], Plan) == plan:
                return
        records.save(self.root / "sweeps" / f"plan-{earlier[-1][0] + 1 if earlier else 1:04}.json", plan)

    def _home(self, job: Job) -> Path:
        return self.root / _FOLDERS.get(job.kind, job.kind) / job.id


def remove_tree(path: Path) -> None:
    """Removes a file or folder of ours, even if a run has made it read-only. It follows no link."""
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.unlink()
        path.chmod(0o700)
        with os.scandir(path) as entries:
            for folder in [entry for entry in entries if entry.is_dir(follow_symlinks=False)]:
                remove_tree(Path(folder))
        shutil.rmtree(path, ignore_errors=True)
    return None


def _with_reading(folder: Path, result: Result) -> Attempt:
    if result.profiler:
        with suppress(FileNotFoundError, records.Damaged):  # which has it parsed again
            reading = records.load(folder / READING, Reading)
            result = msgspec.structs.replace(result, profiles=reading.profiles)
            if reading.failure:
                result.status, result.reason = reading.failure.status, reading.failure.reason
            return Attempt(folder, result, reading.reader)
    return Attempt(folder, result)


def _numbered(folder: Path, prefix: str) -> list[tuple[int, Path]]:
    numbers = ((path.stem.removeprefix(prefix), path) for path in folder.glob(f"{prefix}*"))
    return sorted((int(number), path) for number, path in numbers if number.isdecimal())


def log_path(attempt: Path, rank: int) -> Path:
    return attempt / f"rank-{rank}.log"


def reads_path(attempt: Path) -> Path:
    return attempt / "reads"
