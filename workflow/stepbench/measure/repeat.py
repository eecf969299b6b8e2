"""Measures one run of a saved plan again."""

import os
from pathlib import Path

import msgspec

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.hardware.machine import probe, version
from stepbench.measure.runner import DEFAULT_STEPS, run_alone
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.records import Job, Plan, Point
from stepbench.store import Attempt, Store, remove_tree
from stepbench.store.masking import MASK


def repeat_run(run_id: str, store: Store) -> tuple[StoredResults, Job, Attempt]:
    """Runs a job again with its saved settings, and the machine, software and scripts as they are now."""
    point_id, plans = run_id.partition("-")[0], (records.load(path, Plan) for path in reversed(store.plans()))
    known = (StoredResults.read(plan, store, [point_id]) for plan in plans if point_id in plan.points)
    if (stored := next((each for each in known if run_id in each.jobs), None)) is None:
        raise InputError(f"no plan in {store.root}/sweeps has the run '{run_id}'; runs.csv lists the ids")
    plan, job, before = stored.plan, stored.jobs[run_id], stored.result(run_id)
    point = plan.points[point_id] = _with_secrets(plan, plan.points[point_id])
    point.contents, point.threads = {}, variables.thread_counts(os.environ, point.env)
    if not point.interpreter:
        point.software |= {package: version(package) for package in point.software.keys() - {"commit"}}
    plan.machine, plan.inherited_env = probe(plan.machine.threads), variables.inherited(os.environ)
    steps = before.settings["steps"] if before and before.figures and point.has_auto_steps else DEFAULT_STEPS
    with store.exclusive():
        remove_tree(store.scratch)
        store.scratch.mkdir(0o700)
        try:
            return stored, job, run_alone(stored, job, Store(store.root / "repeats"), steps)
        finally:
            remove_tree(store.scratch)


def _with_secrets(plan: Plan, point: Point) -> Point:
    """Restores a saved point's secrets from the shell, or from the config while that still has the point."""
    point.env |= {
        name: os.environ[name] for name, value in point.env.items() if MASK in value and name in os.environ
    }
    used = [
        point.env,
        point.argv,
        {name: value for name, value in point.settings.items() if name != "env"},
    ]
    if MASK.encode() not in msgspec.json.encode(used):
        return point
    if (config := Path(plan.folder, plan.config)).is_file():
        now = make_plan(load_config(config), plan.machine, plan.tag, on_slurm=bool(point.allocation))
        if point.id in now.points:
            return now.points[point.id]
    for name in (name for name, value in point.env.items() if MASK in value):
        raise InputError(f"{name} looks like a secret and was not saved; export it, then repeat the run")
    raise InputError(
        "this run's settings hold a secret, which was not saved, and its config has changed since"
    )
