"""Runs one extraction job."""

import functools
from collections.abc import Callable
from pathlib import Path

from stepbench.data.dataset import Extraction, dataset_class
from stepbench.data.shards import part_folder, whole_shard, write_shard
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.records import FeatureSet, Plan, write_whole
from stepbench.store import Store, results_folder

_NAMED_SKIPS = 10


Say = Callable[[str], None]
Show = Callable[[list[str]], None]


def extract_or_record_failure(
    plan: Plan, features: FeatureSet, part: int, store: Store, say: Say, show: Show
) -> None:
    """Extracts one part. A bad dataset fails only the runs that need it, and the sweep goes on."""
    failure = store.extraction_failure_file(features.name, part)
    failure.unlink(missing_ok=True)
    try:
        on_cluster = any(point.allocation for point in plan.points.values())
        extract_part(
            plan, features, part, store, (probe() if on_cluster else plan.machine).threads, say, show
        )
    except InputError as error:
        say(f"stepbench: {error}")
        write_whole(failure, str(error).encode(errors="replace"))


def extract_part(
    plan: Plan,
    features: FeatureSet,
    part: int,
    store: Store,
    threads: int,
    say: Say = print,
    show: Show = lambda status: None,
) -> None:
    home = store.features(features.name)
    folder = part_folder(home, part)
    if whole_shard(folder):
        return
    results_folder.claim(store.root)
    dataset = dataset_class(features.kind).model_construct(**features.source)
    show_percent = functools.cache(lambda percent: show([f"part {part + 1} of {features.parts}, {percent}%"]))
    job = Extraction(
        Path(plan.folder), home, features.shape, part, threads, lambda share: show_percent(int(100 * share))
    )
    try:
        shard = write_shard(folder, dataset.extract(job), job.facts, job.skipped)
    except InputError as error:
        raise InputError(f"dataset '{features.dataset}': {error}") from None

    lines = [
        f"{features.dataset} ({features.kind}): {shard.rows:,} rows, {len(shard.skipped):,} inputs skipped"
    ]
    lines += [f"  {name}: {reason}" for name, reason in list(shard.skipped.items())[:_NAMED_SKIPS]]
    if len(shard.skipped) > _NAMED_SKIPS:
        lines.append(f"  all are listed in {folder / 'shard.json'}")
    say("\n".join(lines))

    shards = [whole_shard(part_folder(home, other)) for other in range(features.parts)]
    if all(other and not other.rows for other in shards):
        (folder / "shard.json").unlink()
        raise InputError(f"dataset '{features.dataset}' holds nothing to train on")
