"""The object behind the Snakefile: it names the jobs, and tells Snakemake which are due."""

import os
import sys
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.forwarding.terminal import plain_errors
from stepbench.launch import slurm
from stepbench.passes.base import Rule
from stepbench.pipeline import indexes
from stepbench.pipeline.frozen import Frozen, frozen_path
from stepbench.pipeline.planning import start_sweep
from stepbench.pipeline.snakemake_internals import Snakemake
from stepbench.pipeline.starting import FOLDER
from stepbench.pipeline.watch import Watch
from stepbench.records import Comparison, Plan
from stepbench.records.answer import Answer
from stepbench.store import Store, installation, results_folder

Inputs = Callable[[Any], list[str]]
"""Is a Snakemake input function, which gives a job's input files from its wildcards."""


class Sweep:
    """Serves the Snakefile. It plans just before the graph is built, as only then can it tell a dry run."""

    tables = indexes.TABLES
    started: "ClassVar[Sweep | None]" = None
    """Is the sweep that this process has planned. Snakemake makes it, and gives no way to it."""

    def __init__(self, workflow: Any) -> None:
        self._snakemake = Snakemake(workflow)
        self._folder = Path(os.environ.get(FOLDER, ".")).absolute()
        with plain_errors(), chdir(self._folder):
            given = self._snakemake.overrides.get("results")
            results_folder.choose(Path(str(given)) if given else None)
            self._store = Store(Store().root.absolute())
        if not self._snakemake.is_verbose:
            self._snakemake.hide_banner()
        self._frozen: Frozen
        self._watch: Watch | None = None
        self._snakemake.before_the_graph_is_built(self._start)

    @property
    def was_interrupted(self) -> bool:
        return bool(self._watch and self._watch.was_interrupted)

    def answer(self) -> Answer | None:
        """Gives the answer that was written with the report, unless that is missing or out of date."""
        with chdir(self._folder):
            manifest = StoredResults.read(self._plan, self._store).manifest()
            if not indexes.stands(self._store.index("report"), manifest):
                return None
        return msgspec.json.decode(self._store.answer.read_bytes(), type=Answer)

    def result(self, name: str) -> str:
        """Gives the path of a file in the results, relative to Snakemake's working folder."""
        return self._named(self._store.root / name)

    def script(self, name: str) -> list[str]:
        return [sys.executable, "-P", str(installation.ROOT / "scripts" / name)]

    def own_environment(self, wildcards: Any) -> None:
        """Gives no conda environment, since the installed torch and libraries are what is measured."""

    def all_cores(self, wildcards: Any) -> int:
        """Asks for all of `--cores`, so that nothing else of the sweep runs beside the job."""
        return self._snakemake.cores or 1

    def slurm_resources(self, rule: str) -> dict[str, Callable[[Any], int | str | None]]:
        """Gives a rule's Slurm resources. Off a cluster only `mem_mb` is set, which Snakemake needs."""

        def resource(name: str) -> Callable[[Any], int | str | None]:
            return lambda wildcards: self._frozen.resources.get(f"{rule} {wildcards[0]}", {"mem_mb": 0}).get(
                name
            )

        return {name: resource(name) for name in slurm.RESOURCES}

    def features(self, wildcards: Any) -> list[str]:
        names = {self._plan.points[point].features for point in self._comparison(wildcards).points}
        return [self._named(self._store.index("extract", name)) for name in sorted(filter(None, names))]

    def index(self, rule: Rule) -> Inputs:
        """Gives as input the comparison's index for that rule, if the rule has work for it."""
        return lambda wildcards: self._indexes(rule, [self._comparison(wildcards)])

    def indexes(self, rule: Rule) -> Inputs:
        return lambda wildcards: self._indexes(rule, self._plan.comparisons)

    def before_profiles(self, wildcards: Any) -> list[str]:
        """Waits for an earlier phase's checkpoint, a search's winner, or a parity pass that profiles."""
        comparison, plan = self._comparison(wildcards), self._plan
        has_phases = any(plan.points[each].continues for each in comparison.points)
        is_carried = any(plan.jobs[job].carries for member in plan.members(comparison) for job in member.jobs)
        return [
            *self._indexes(
                "measure", [comparison] if has_phases or plan.experiment(comparison).search else []
            ),
            *self._indexes("parity", [comparison] if is_carried else []),
        ]

    def sharing(self, rule: Rule) -> Inputs:
        """Waits for earlier comparisons that share a point, which two jobs must not measure at once."""

        def earlier(wildcards: Any) -> list[str]:
            own, every = self._comparison(wildcards), self._plan.comparisons
            points = set(own.points)
            return self._indexes(
                rule, [each for each in every[: every.index(own)] if not points.isdisjoint(each.points)]
            )

        return earlier

    def _named(self, path: Path) -> str:
        return os.path.relpath(path.parent.resolve() / path.name)

    def _indexes(self, rule: Rule, comparisons: list[Comparison]) -> list[str]:
        wanted = (each for each in comparisons if indexes.has_job(self._plan, each, rule))
        return [self._named(self._store.index(rule, each.name)) for each in wanted]

    def _comparison(self, wildcards: Any) -> Comparison:
        with plain_errors():
            return self._plan.comparison(wildcards.comparison)

    @property
    def _plan(self) -> Plan:
        return self._frozen.plan

    def _start(self) -> None:
        with plain_errors():
            if not self._snakemake.is_main_process:
                self._frozen = records.load(frozen_path(self._store), Frozen)
                return
            with chdir(self._folder):
                self._frozen, due, self._watch = start_sweep(self._snakemake)
            Sweep.started = self
            self._snakemake.force(map(self._named, due))
