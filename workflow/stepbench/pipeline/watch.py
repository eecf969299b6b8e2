"""Shows what the jobs report, and keeps Snakemake's chatter to its log. It runs in the main process."""

import logging
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from stepbench.pipeline.frozen import events_path
from stepbench.pipeline.snakemake_internals import Snakemake
from stepbench.report.live import Display, Event
from stepbench.store import Store

_EVERY_S = 1
_LOGS = ".snakemake/log"
_WORTH_SAYING = re.compile("Nothing to be done|has been submitted with SLURM")
_CTRL_C = "Terminating processes on user request"
STOPPING = "stepbench: stopping; finished runs are kept, and the same command resumes"
_SAID_BY_THE_JOB = re.compile(
    r"RuleException:\s+CalledProcessError|Exiting because a job execution failed|Shutting down, this might"
    r"|WorkflowError:\s+At least one job did not complete|Removing output files of failed job"
    r"|No job memory information"
)
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")


class Watch:
    def __init__(self, store: Store, snakemake: Snakemake, due: list[Path]) -> None:
        self._store, self._snakemake = store, snakemake
        self._display = Display(
            " ".join(path.relative_to(store.root / "index").with_suffix("").parts) for path in due
        )
        events_path(store).touch()
        self._read_to, self._lock, self._done = 0, threading.Lock(), threading.Event()
        self._said: set[str] = set()
        snakemake.divert_terminal(self._from_snakemake)
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def was_interrupted(self) -> bool:
        return STOPPING in self._said

    def stop(self) -> None:
        self._done.set()
        self._catch_up()
        self._display.hide()

    def _watch(self) -> None:
        while not self._done.wait(_EVERY_S):
            self._catch_up()
            if not self._done.is_set():
                self._display.draw()
            # Ctrl-C reaches the jobs too, but a program may send SIGINT to this process alone. Under Slurm
            # the children are Snakemake's calls of `scancel`, which must finish.
            if self._snakemake.is_told_to_stop or (self.was_interrupted and not self._snakemake.uses_slurm):
                self._once(STOPPING)
                for job in psutil.Process().children():
                    with suppress(psutil.Error):
                        job.terminate()

    def _catch_up(self) -> None:
        # Opened anew each time, which is when a network file system shows what other nodes wrote.
        with self._lock, suppress(OSError), events_path(self._store).open("rb") as file:
            file.seek(self._read_to)
            for line in (line for line in file if line.endswith(b"\n")):
                self._read_to += len(line)
                with suppress(msgspec.DecodeError):  # two nodes wrote at once
                    self._display.take(msgspec.json.decode(line, type=Event))

    def _from_snakemake(self, record: logging.LogRecord, text_of: Callable[[], str]) -> None:
        self._catch_up()
        text = text_of()
        if not text or text == "None":
            return
        if _FULL_DISK.search(text):
            self._once("stepbench: a disk is full, or out of inodes; free some and run the same command")
        elif self._snakemake.is_verbose:
            self._display.say(text, is_error=True)
        elif _CTRL_C in text:
            self._once(STOPPING)
        elif str(getattr(record, "event", "")) == "job_error":
            if (rule := getattr(record, "rule_name", "")) != "check" and STOPPING not in self._said:
                logs = ", ".join(str(Path(each).absolute()) for each in [*getattr(record, "log", []), _LOGS])
                self._once(f"stepbench: a job of the rule {rule} did not finish; see {logs}")
        elif self.was_interrupted:
            return  # Snakemake takes the end of its jobs for errors, with tracebacks. Its log keeps them.
        elif _WORTH_SAYING.search(text) or (
            record.levelno >= logging.WARNING and not _SAID_BY_THE_JOB.search(text)
        ):
            self._display.say(text, is_error=True)

    def _once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._display.say(text, is_error=True)
