"""Measures one run of a saved plan again."""

import os

import msgspec

from stepbench import masking, records
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.hardware.machine import probe, version
from stepbench.launch.job import outcome_line
from stepbench.launch.supervisor import supervise
from stepbench.records import Plan, Result
from stepbench.store import Store


def repeat_run(run_id: str, store: Store) -> Result:
    """It takes the saved settings, and the machine, software and scripts as they are now."""
    plans = (records.load(path, Plan) for path in reversed(store.plans()))
    if (plan := next((plan for plan in plans if run_id in plan.jobs), None)) is None:
        raise InputError(f"no plan in {store.root}/sweeps has the run '{run_id}'; runs.csv lists the ids")
    job = plan.jobs[run_id]
    point = plan.points[job.point]
    for name in [name for name, value in point.env.items() if value == masking.MASK]:
        if name not in os.environ:
            raise InputError(f"{name} looks like a secret and was not saved; export it, then repeat the run")
        point.env[name] = os.environ[name]
    point.contents = {}
    point.software = {package: version(package) for package in point.software}
    now = msgspec.structs.replace(
        plan, machine=probe(plan.machine.threads), inherited_env=variables.inherited(os.environ)
    )
    with store.exclusive():
        attempt = supervise(now, job, store, into=Store(store.root / "repeats"))
    print(f"{outcome_line(now, job, attempt.result)}\nRecord and logs: {attempt.folder}")
    return attempt.result
