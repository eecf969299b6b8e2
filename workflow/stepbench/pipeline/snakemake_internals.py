"""Every use of Snakemake's private attributes. tests/workflow holds a test for the effect of each."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any


class Snakemake:
    """Wraps a Snakefile's `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def config_files(self) -> list[Path]:
        return [Path(file) for file in self._workflow.overwrite_configfiles or []]

    @property
    def overrides(self) -> dict[str, Any]:
        """Gives the values of `--config`, without those of the config files."""
        given = dict(self._workflow.config_settings.config or {})
        # Snakemake makes numbers of values, and the tags 1.1 and 1.10 are not the same.
        typed = [match[1] for word in sys.argv if (match := re.fullmatch(r"(?:--config=)?tag=(.*)", word))]
        return given | ({"tag": typed[-1]} if typed and "tag" in given else {})

    @property
    def will_run_jobs(self) -> bool:
        """Says whether jobs will run, unlike with `-n`, `--dag` or `--touch`. Ask as the graph is built."""
        workflow = self._workflow
        return bool(
            workflow.is_main_process and workflow.executor_plugin and not (workflow.dryrun or workflow.touch)
        )

    @property
    def is_main_process(self) -> bool:
        return bool(self._workflow.is_main_process)

    @cached_property
    def uses_slurm(self) -> bool:
        """Says whether Slurm is used. Inside its jobs and in a dry run, only the command line tells."""
        if self.will_run_jobs:
            return "slurm" in self._workflow.executor_plugin.name
        return bool(
            re.search(r"--(executor|(workflow-)?profile)[= ]\S*slurm", " ".join(sys.argv))
        ) or "slurm" in os.environ.get("SNAKEMAKE_PROFILE", "")

    @property
    def cores(self) -> int | None:
        """Gives `--cores`, or None without a number. A dry run would assume 1, and get other run ids."""
        if self.uses_slurm:
            return None
        if self.will_run_jobs:
            return int(self._workflow.cores)
        for argument, following in zip(sys.argv, [*sys.argv[1:], ""], strict=True):
            if flag := re.fullmatch(r"(?:--cores|--jobs|-[npqkF]*[cj])=?(\d*)", argument):
                return int(count) if (count := flag[1] or following).isdecimal() else None
        return None

    @property
    def is_verbose(self) -> bool:
        settings = self._workflow.output_settings
        return bool(settings.verbose or settings.printshellcmds)

    @property
    def is_told_to_stop(self) -> bool:
        """Says whether SIGTERM came. Snakemake would then wait for its jobs, each a whole comparison."""
        return getattr(self._workflow.scheduler, "_user_kill", None) == "graceful"

    def before_the_graph_is_built(self, act: Callable[[], None]) -> None:
        """Has `act` called before the graph is built. `onstart` is too late, and `--no-hooks` skips it."""
        build = self._workflow._build_dag

        def act_and_build() -> None:
            act()
            build()

        self._workflow._build_dag = act_and_build

    def force(self, outputs: Iterable[str]) -> None:
        self._workflow.dag.forcefiles.update(outputs)

    def divert_terminal(self, take: Callable[[logging.LogRecord, Callable[[], str]], None]) -> None:
        """Sends the terminal's records to `take`, each with a way to its text. The log file keeps all."""

        def divert(handler: logging.Handler) -> None:
            handler.emit = lambda record: take(record, lambda: handler.format(record))  # type: ignore[method-assign]

        for handler in _terminal_handlers():
            divert(handler)

    def hide_banner(self) -> None:
        """Hides the twenty lines that Snakemake prints before the graph is built."""

        def is_shown(record: logging.LogRecord) -> bool:
            is_start = str(getattr(record, "event", "")) == "workflow_started"
            return not (is_start or str(record.msg).startswith(("Building DAG", "Assuming unrestricted")))

        for handler in _terminal_handlers():
            handler.addFilter(is_shown)


def _terminal_handlers() -> list[logging.Handler]:
    from snakemake.logging import logger

    return [handler for handler in logger.handlers if handler.name == "DefaultStreamHandler"]
