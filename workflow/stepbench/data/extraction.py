"""Runs one extraction job."""

import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stepbench.data.dataset import Extraction, dataset_class
from stepbench.data.shards import part_folder, whole_shard, write_shard
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.records import FeatureSet, Plan, write_whole
from stepbench.store import Store

_NAMED_SKIPS = 10


def extract_or_record_failure(plan: Plan, features: FeatureSet, part: int, store: Store) -> None:
    """A bad dataset fails the runs that need it, and leaves the rest of the sweep to go on."""
    failure = store.extraction_failure_file(features.name, part)
    failure.unlink(missing_ok=True)
    try:
        on_cluster = any(point.allocation for point in plan.points.values())
        extract_part(plan, features, part, store, (probe() if on_cluster else plan.machine).threads)
    except InputError as error:
        print(f"stepbench: {error}", file=sys.stderr)
        write_whole(failure, str(error).encode(errors="replace"))


def extract_part(plan: Plan, features: FeatureSet, part: int, store: Store, threads: int) -> None:
    home = store.features(features.name)
    folder = part_folder(home, part)
    if whole_shard(folder):
        return
    dataset = dataset_class(features.kind).model_construct(**features.source)
    console = Console(markup=False, highlight=False, soft_wrap=True)
    title = TextColumn("{task.description}", markup=False)
    with Progress(title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), console=console) as bar:
        task = bar.add_task(f"{features.dataset}, part {part + 1} of {features.parts}", total=1)
        job = Extraction(
            Path(plan.folder),
            home,
            features.shape,
            part,
            threads,
            lambda share: bar.update(task, completed=share),
        )
        try:
            shard = write_shard(folder, dataset.extract(job), job.facts, job.skipped)
        except InputError as error:
            raise InputError(f"dataset '{features.dataset}': {error}") from None
        bar.update(task, completed=1)

    console.print(f"{features.dataset}: {shard.rows:,} rows, {len(shard.skipped):,} inputs skipped")
    for name, reason in list(shard.skipped.items())[:_NAMED_SKIPS]:
        console.print(f"  {name}: {reason}")
    if len(shard.skipped) > _NAMED_SKIPS:
        console.print(f"  all are listed in {folder / 'shard.json'}")

    shards = [whole_shard(part_folder(home, other)) for other in range(features.parts)]
    if all(other and not other.rows for other in shards):
        (folder / "shard.json").unlink()
        raise InputError(f"dataset '{features.dataset}' holds nothing to train on")
