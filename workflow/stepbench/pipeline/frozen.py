"""What Snakemake's main process leaves for the jobs, so that none of them plans or probes again."""

from pathlib import Path

from msgspec import Struct

from stepbench.launch.forks import ForkServerPool
from stepbench.records import Plan
from stepbench.store import Store

Resources = dict[str, int | str | None]


class Frozen(Struct):
    """It keeps the config's secrets, so it lies in a folder that only its owner may read."""

    plan: Plan
    stale: set[str]
    """The folders of the attempts that are to be made again."""
    parts: dict[str, list[int]]
    """By feature set: those to extract."""
    resources: dict[str, Resources] = {}
    """What each job asks of Slurm, by `rule name`."""
    servers: ForkServerPool | None = None
    """For the jobs that run on this machine."""


def frozen_path(store: Store) -> Path:
    return store.scratch / "sweep.json"


def events_path(store: Store) -> Path:
    return store.scratch / "events.jsonl"
