"""The object behind the Snakefile: it names the jobs, and tells Snakemake which are due."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, chdir
from functools import cached_property
from pathlib import Path
from typing import Any

from stepbench import records
from stepbench.analysis.changes import measured_again
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.forwarding.terminal import plain_errors
from stepbench.hardware.machine import probe
from stepbench.launch import guarding, slurm
from stepbench.launch.forks import fork_server_pool
from stepbench.measure import work
from stepbench.passes.base import Rule
from stepbench.pipeline import cluster, indexes, installation
from stepbench.pipeline.frozen import Frozen, frozen_path
from stepbench.pipeline.snakemake_internals import Snakemake
from stepbench.pipeline.starting import FOLDER, WRITES
from stepbench.pipeline.watch import Watch
from stepbench.plan.config import load_config
from stepbench.plan.overrides import parse_overrides
from stepbench.plan.planner import make_plan
from stepbench.records import Comparison, Plan
from stepbench.store import RESULT, Store, remove_tree, results_folder

Inputs = Callable[[Any], list[str]]
"""From a job's wildcards."""


class Sweep:
    """Nothing is planned until Snakemake builds its graph: a job on a cluster reads the Snakefile too."""

    tables = indexes.TABLES

    def __init__(self, workflow: Any) -> None:
        self._snakemake = Snakemake(workflow)
        self._folder = Path(os.environ.get(FOLDER, ".")).absolute()
        with plain_errors(), chdir(self._folder):
            given = self._snakemake.overrides.get("results")
            results_folder.choose(Path(str(given)) if given else None)
            self._store = Store(Store().root.absolute())
        if not self._snakemake.is_verbose:
            self._snakemake.hide_banner()

    def result(self, name: str) -> str:
        """A file of the results, as Snakemake names it from its own working folder."""
        return self._named(self._store.root / name)

    def script(self, name: str) -> list[str]:
        return [sys.executable, "-P", str(installation.ROOT / "scripts" / name)]

    def own_environment(self, wildcards: Any) -> None:
        """No rule gets a conda environment: the installed torch and libraries are what is being measured."""

    def all_cores(self, wildcards: Any) -> int:
        """Snakemake caps this at `--cores`, so nothing else of the sweep runs beside the job."""
        return self._snakemake.cores or 1

    def slurm_resources(self, rule: str) -> dict[str, Callable[[Any], int | str | None]]:
        """Off a cluster there are none, but for the one that Snakemake cannot do without."""

        def resource(name: str) -> Callable[[Any], int | str | None]:
            return lambda wildcards: self._frozen.resources.get(f"{rule} {wildcards[0]}", {"mem_mb": 0}).get(
                name
            )

        return {name: resource(name) for name in slurm.RESOURCES}

    def features(self, wildcards: Any) -> list[str]:
        names = {self._plan.points[point].features for point in self._comparison(wildcards).points}
        return [self._named(self._store.index("extract", name)) for name in sorted(filter(None, names))]

    def index(self, rule: Rule) -> Inputs:
        """The comparison's own, if that rule has work for it."""
        return lambda wildcards: self._indexes(rule, [self._comparison(wildcards)])

    def indexes(self, rule: Rule) -> Inputs:
        return lambda wildcards: self._indexes(rule, self._plan.comparisons)

    def rounds(self, wildcards: Any) -> list[str]:
        """Where a pass needs them: for the checkpoint of an earlier phase, or a search's winner."""
        comparison = self._comparison(wildcards)
        has_phases = any(self._plan.points[each].continues for each in comparison.points)
        return self._indexes(
            "measure", [comparison] * bool(has_phases or self._plan.experiment(comparison).search)
        )

    def sharing(self, rule: Rule) -> Inputs:
        """Those of earlier comparisons with a point in common, which two jobs must not measure at once."""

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

    @cached_property
    def _frozen(self) -> Frozen:
        with plain_errors():
            if not self._snakemake.is_main_process:
                return records.load(frozen_path(self._store), Frozen)
            with chdir(self._folder):
                frozen, due = self._begin()
            self._snakemake.force(map(self._named, due))
            return frozen

    def _begin(self) -> tuple[Frozen, list[Path]]:
        """Also gives the outputs that are due."""
        snakemake, store = self._snakemake, Store()
        files = snakemake.config_files or [installation.DEFAULT_CONFIG]
        if len(files) > 1:
            raise InputError(
                f"give one config file, not {len(files)}; a target goes before --configfile, not after it"
            )
        overrides, will_run, on_slurm = (
            parse_overrides({"writes": os.environ.get(WRITES, "")} | snakemake.overrides),
            snakemake.will_run_jobs,
            snakemake.uses_slurm,
        )
        config = load_config(files[0], overrides)
        if config.machines and will_run and not on_slurm:
            raise InputError(f"{files[0]} has `machines`, which are Slurm's; add `--profile slurm`")
        plan = make_plan(config, probe(snakemake.cores), overrides.tag, on_slurm)
        if will_run:
            self._take_over(plan)

        stored = StoredResults.read(plan, store)
        stale, manifest = stored.stale(retry_failed=bool(overrides.retry)), stored.manifest()
        progress = stored.without(stale)
        for sentence in measured_again(stored):
            print(f"stepbench: {sentence}", file=sys.stderr)
        for damage in (each for each in stored.damaged.values() if each.path.name == RESULT):
            verb = "is" if will_run else "would be"
            print(f"stepbench: {damage.why}. It {verb} set aside, and measured again.", file=sys.stderr)
            if will_run:
                damage.set_aside()
        if on_slurm and will_run:
            cluster.record_refusals(progress)
            # The plugin cannot say `--mem=0`, for all of a node's memory.
            os.environ["SBATCH_MEM_PER_NODE"] = "0"
            manifest = "" if progress.attempts.keys() != stored.attempts.keys() or stale else manifest
        frozen = Frozen(plan, stale, work.missing_parts(progress, work.all_left(progress, work.foreseen)))
        if on_slurm:
            frozen.resources = cluster.resources(progress, frozen.parts, asks_slurm=will_run)
        due = [path.absolute() for path in indexes.due(progress, frozen.parts, manifest)]
        if will_run:
            if due and not on_slurm:
                atexit.register((lasting := ExitStack()).close)
                frozen.servers = lasting.enter_context(fork_server_pool())
            records.save(frozen_path(store), frozen)
            atexit.register(Watch(self._store, snakemake, due).stop)
        return frozen, due

    def _take_over(self, plan: Plan) -> None:
        self._store.check_room()
        self._lock = self._store.exclusive()
        self._tidy()
        atexit.register(self._tidy)
        self._store.scratch.mkdir(0o700)
        needs_a_guard = any(guarding.is_guarded(each) and not each.is_remote for each in plan.points.values())
        if needs_a_guard and (why := guarding.obstacle(self._store.scratch)):
            raise InputError(why)
        self._store.save_plan(plan)

    def _tidy(self) -> None:
        remove_tree(self._store.scratch)
