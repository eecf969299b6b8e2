"""What every Snakemake job of the sweep does first, and the line that a finished run prints."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepbench import records
from stepbench.errors import plain_errors
from stepbench.lifetime import die_with_parent
from stepbench.records import Job, Plan, Result


@contextmanager
def frozen_plan(path: str, log: str) -> Iterator[Plan]:
    """The job ends with Snakemake, and on an interrupt or bad input it ends without a traceback.

    Jobs talk to the terminal. Only the traceback of a bug also goes to the rule's log.
    """
    die_with_parent()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    try:
        with plain_errors():
            yield records.load(Path(path), Plan)
    except Exception:
        Path(log).write_text(traceback.format_exc())
        raise


def outcome_line(plan: Plan, job: Job, result: Result) -> str:
    figure = f", {result.figures.samples_per_s:,.5g} samples/s" if result.figures else ""
    if result.search and result.search.batch:
        figure = f", batch {result.search.batch}"
    return f"{plan.describe(job)}: {result.status}{figure}{': ' + result.reason if result.reason else ''}"


def _leave(number: int, frame: object) -> None:
    raise SystemExit(128 + number)
