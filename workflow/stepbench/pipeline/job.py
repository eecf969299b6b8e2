"""What every job of the workflow has: the frozen sweep, a log, and a way to the terminal."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from stepbench import records
from stepbench.errors import InputError
from stepbench.guard.lifetime import die_with_parent
from stepbench.pipeline.frozen import Frozen, events_path, frozen_path
from stepbench.pipeline.starting import FOLDER
from stepbench.report.live import Event
from stepbench.store import Store
from stepbench.store.masking import Secrets

_MARGIN_S = 120
"""This much of a cluster job's time is kept for starting Snakemake there, and for ending."""


class WorkflowJob:
    def __init__(self, rule: str, log: str, name: str = "") -> None:
        self._log = Path(log).absolute()
        os.chdir(os.environ.get(FOLDER, "."))
        self.rule, self.name, self.store = rule, name, Store()
        self.frozen = records.load(frozen_path(self.store), Frozen)
        self.plan = self.frozen.plan
        self._key, self._secrets = f"{rule} {name}".strip(), Secrets(self.plan)
        minutes = self.frozen.resources.get(self._key, {}).get("runtime")
        self.deadline = time.monotonic() + 60 * int(minutes) - _MARGIN_S if minutes else None

    def note(self, text: str) -> None:
        """Writes a line to the job's log, and not to the terminal."""
        with self._log.open("a", errors="replace") as log:
            print(self._secrets.mask(text), file=log)

    def say(self, text: str) -> None:
        self.note(text)
        self.send(Event(self._key, line=text))

    def show(self, status: list[str], left_s: float | None = None) -> None:
        self.send(Event(self._key, status=status, left_s=left_s))

    def end(self) -> None:
        self.send(Event(self._key, has_ended=True))

    def send(self, event: Event) -> None:
        with events_path(self.store).open("ab") as events:
            events.write(msgspec.json.encode(self._secrets.mask(event)) + b"\n")


@contextmanager
def running(rule: str) -> Iterator[WorkflowJob]:
    """Sets up a rule's job from the process's arguments: the log, and a wildcard if the rule has one.

    It ends with Snakemake, and on an interrupt or bad input without a traceback.
    """
    die_with_parent()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    job = WorkflowJob(rule, *sys.argv[1:])
    # If Snakemake was killed while this process was starting, another sweep may hold the results by now.
    if job.frozen.servers and job.frozen.servers.owner != os.getppid():
        sys.exit("stepbench: the sweep that started this job has ended")
    try:
        job.show(["starting"])
        yield job
    except (InputError, OSError) as error:
        try:
            job.say(f"stepbench: {error}")
        except OSError:  # the disk is full
            print(f"stepbench: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except Exception:
        job.say(traceback.format_exc())
        raise SystemExit(1) from None
    finally:
        with suppress(OSError):
            job.end()


def _leave(number: int, frame: object) -> None:
    raise SystemExit(128 + number)
