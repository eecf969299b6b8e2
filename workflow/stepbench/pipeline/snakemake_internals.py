"""Every use of Snakemake's private attributes. tests/workflow holds a test for the effect of each."""

import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

_CHATTER = re.compile(
    r"Select jobs to execute|Execute \d+ jobs|Touching output file|No job memory information"
)


class Snakemake:
    """Wraps a Snakefile's `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def config_files(self) -> list[Path]:
        return [Path(file) for file in self._workflow.overwrite_configfiles or []]

    @property
    def overrides(self) -> dict[str, Any]:
        """What `--config` gave, apart from what the files hold."""
        given = dict(self._workflow.config_settings.config or {})
        # Snakemake makes numbers of values, and the tags 1.1 and 1.10 are not the same.
        typed = [match[1] for word in sys.argv if (match := re.fullmatch(r"(?:--config=)?tag=(.*)", word))]
        return given | ({"tag": typed[-1]} if typed and "tag" in given else {})

    @property
    def will_run_jobs(self) -> bool:
        """False for `-n`, `--dag`, `--touch` and the like. Known only once the graph is being built."""
        workflow = self._workflow
        return bool(
            workflow.is_main_process and workflow.executor_plugin and not (workflow.dryrun or workflow.touch)
        )

    @property
    def is_main_process(self) -> bool:
        return bool(self._workflow.is_main_process)

    @cached_property
    def uses_slurm(self) -> bool:
        """Also inside a Slurm job, and in a dry run, where only the command line tells."""
        if self.will_run_jobs:
            return "slurm" in self._workflow.executor_plugin.name
        return bool(re.search(r"--(executor|(workflow-)?profile)[= ]\S*slurm", " ".join(sys.argv)))

    @property
    def cores(self) -> int | None:
        """None when the user named no number. A dry run then assumes one, which would give other run ids."""
        if self.uses_slurm:
            return None
        if self.will_run_jobs:
            return int(self._workflow.cores)
        for argument, following in zip(sys.argv, [*sys.argv[1:], ""], strict=True):
            if flag := re.fullmatch(r"(?:--cores|--jobs|-[npqkF]*[cj])=?(\d*)", argument):
                return int(count) if (count := flag[1] or following).isdecimal() else None
        return None

    def judge_by_times_alone(self) -> None:
        """The report's inputs are new in every sweep, which would count as a change."""
        from snakemake.settings.enums import RerunTrigger

        self._workflow.dag_settings.rerun_triggers = frozenset({RerunTrigger.MTIME})

    def force(self, rule: str) -> None:
        self._workflow.dag.forcerules.add(self._workflow.get_rule(rule))

    def recover_from_kill(self) -> None:
        """Call only with proof that no other sweep is alive here."""
        for lock in Path(".snakemake/locks").glob("*"):
            lock.unlink()
        shutil.rmtree(".snakemake/iocache", ignore_errors=True)
        self._workflow.dag_settings.force_incomplete = True

    def quieten_scheduler(self) -> None:
        """The rate limiter starts a timer chain per finished job, which takes CPU time from timed runs."""
        scheduler = self._workflow.scheduler
        scheduler.job_rate_limiter = None
        # Our jobs run one at a time, so the default solver has nothing to optimise and is slow at it.
        scheduler._job_selector = scheduler.job_selector_greedy

    def drop_chatter(self) -> None:
        """Even under `--quiet`, these lines around every job would bury the one that the job prints."""
        from snakemake.logging import logger

        logger.addFilter(lambda record: not _CHATTER.match(str(record.msg)))

    def survive_closed_output(self) -> None:
        """As after `| head`. Raised while a failure is logged, the error would hang the scheduler."""
        from snakemake.logging import logger

        for handler in logger.handlers:
            handler.emit = _despite_broken_pipe(handler.emit)


def _despite_broken_pipe(emit: Callable[[Any], None]) -> Callable[[Any], None]:
    def guarded(record: Any) -> None:
        with suppress(BrokenPipeError):
            emit(record)

    return guarded
