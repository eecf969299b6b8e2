"""What Snakemake's main process leaves for the jobs, so that none of them plans or probes again."""

from pathlib import Path

from msgspec import Struct

from stepbench.launch.forks import ForkServerPool
from stepbench.records import Plan
from stepbench.store import Store

Resources = dict[str, int | str | None]


class Frozen(Struct):
    """Holds the planned sweep. It has the config's secrets, so only the owner may read its folder."""

    plan: Plan
    stale: set[str]
    """Holds the folders of the attempts that are to be made again."""
    parts: dict[str, list[int]]
    """Lists the parts that are still to be extracted, by feature set."""
    resources: dict[str, Resources] = {}
    """Holds what each job asks of Slurm, by `rule name`."""
    servers: ForkServerPool | None = None
    """These fork servers are shared by the jobs that run on this machine."""


def frozen_path(store: Store) -> Path:
    return store.scratch / "sweep.json"


def events_path(store: Store) -> Path:
    return store.scratch / "events.jsonl"
