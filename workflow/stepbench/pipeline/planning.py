"""Starts a sweep in Snakemake's main process: plans it, takes over the results, and finds what is due."""

import atexit
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.changes import measured_again
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.launch.forks import fork_server_pool
from stepbench.measure import retries, work
from stepbench.pipeline import cluster, indexes
from stepbench.pipeline.frozen import Frozen, frozen_path
from stepbench.pipeline.scratch import make_scratch
from stepbench.pipeline.snakemake_internals import Snakemake
from stepbench.pipeline.starting import WRITES
from stepbench.pipeline.watch import Watch
from stepbench.plan.config import load_config
from stepbench.plan.overrides import Overrides, parse_overrides
from stepbench.plan.planner import make_plan
from stepbench.records import Plan
from stepbench.report.build import Writer
from stepbench.report.summary import summary
from stepbench.store import RESULT, Store, installation


def start_sweep(snakemake: Snakemake) -> tuple[Frozen, list[Path], Watch | None]:
    """Gives what the jobs read, the outputs that are due, and their watch. A dry run changes nothing."""
    overrides = parse_overrides({"writes": os.environ.get(WRITES, "")} | snakemake.overrides)
    plan, store, will_run = _plan(snakemake, overrides), Store(), snakemake.will_run_jobs
    at_exit = ExitStack()
    if will_run:
        atexit.register(at_exit.close)
        _take_over(Store(store.root.absolute()), plan, at_exit)
    stored = StoredResults.read(plan, store)
    stored.plan = retries.with_further_rounds(stored, everywhere=overrides.retry == "undecided")
    if will_run:
        store.save_plan(stored.plan)
    _say_what_is_measured_again(stored, will_run)
    frozen, due = _find_what_is_due(stored, snakemake, retry_failed=overrides.retry == "failed")
    watch = None
    if will_run:
        if due and not snakemake.uses_slurm:
            frozen.servers = at_exit.enter_context(fork_server_pool())
        records.save(frozen_path(store), frozen)
        watch = Watch(Store(store.root.absolute()), snakemake, due)
        at_exit.callback(watch.stop)
        if set(due) <= {store.index("check").absolute()}:  # No job will print the answer.
            print(summary(Writer(stored).findings, store.report), flush=True)
    return frozen, due, watch


def _plan(snakemake: Snakemake, overrides: Overrides) -> Plan:
    files = snakemake.config_files or [installation.DEFAULT_CONFIG]
    if len(files) > 1:
        raise InputError(
            f"give one config file, not {len(files)}; a target goes before --configfile, not after it"
        )
    config = load_config(files[0], overrides)
    if config.machines and snakemake.will_run_jobs and not snakemake.uses_slurm:
        raise InputError(f"{files[0]} has `machines`, which are Slurm's; add `--profile slurm`")
    return make_plan(config, probe(snakemake.cores), overrides.tag, snakemake.uses_slurm)


def _take_over(store: Store, plan: Plan, at_exit: ExitStack) -> None:
    """Locks the results folder, and gives the sweep an empty scratch folder there."""
    store.check_room()
    at_exit.enter_context(store.exclusive())
    make_scratch(store, plan, at_exit)


def _say_what_is_measured_again(stored: StoredResults, will_run: bool) -> None:
    for sentence in measured_again(stored.plan, stored.store, stored.begun()):
        print(f"stepbench: {sentence}", file=sys.stderr)
    for damage in (each for each in stored.damaged.values() if each.path.name == RESULT):
        verb = "is" if will_run else "would be"
        print(f"stepbench: {damage.why}. It {verb} set aside, and measured again.", file=sys.stderr)
        if will_run:
            damage.set_aside()


def _find_what_is_due(
    stored: StoredResults, snakemake: Snakemake, retry_failed: bool
) -> tuple[Frozen, list[Path]]:
    stale, manifest = stored.stale(retry_failed), stored.manifest()
    standing = stored.without(stale)
    if snakemake.uses_slurm and snakemake.will_run_jobs:
        cluster.record_refusals(standing)
        if stale or standing.attempts.keys() != stored.attempts.keys():
            manifest = ""
    frozen = Frozen(stored.plan, stale, work.missing_parts(standing, work.all_left(standing, work.foreseen)))
    if snakemake.uses_slurm:
        frozen.resources = cluster.resources(standing, frozen.parts, asks_slurm=snakemake.will_run_jobs)
    return frozen, [path.absolute() for path in indexes.due(standing, frozen.parts, manifest)]
