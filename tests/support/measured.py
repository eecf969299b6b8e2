"""Short ways to measure one experiment of small scripts, without Snakemake."""

import sys
from pathlib import Path

import sweeps
from stepbench.store import Store
from sweeps import plan_config, shell


def plan_of(workload="command", repeats=2, **experiment):
    experiments = {"e": {"workload": workload, "parity": False, **experiment}}
    return plan_config({"repeats": repeats, "machine_card": False, "experiments": experiments})


def measure(plan):
    """Gives the rows by label."""
    Store().save_plan(plan)
    return {row.label: row for row in sweeps.measure(plan).rows}


def printing(outputs, repeats=2, own=None, **settings):
    """One variant for each name, which prints those lines and has the settings of `own[name]`."""
    for name, lines in outputs.items():
        Path(f"{name}.txt").write_text("\n".join(lines) + "\n")
    variants = {name: {"name": name} | (own or {}).get(name, {}) for name in outputs}
    # `cat` needs no guard, which would take most of the time.
    settings = shell("cat {name}.txt", writes="/", **settings)
    return measure(plan_of(repeats=repeats, settings=settings, variants=variants))


def python(source, *arguments, **settings):
    """The settings of a `command` that runs this as train.py."""
    Path("train.py").write_text(source)
    return {"command": [sys.executable, "train.py", *arguments], "metric": "ips: ([0-9.]+)", **settings}
