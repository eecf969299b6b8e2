"""Writes the tables, the plots and the page."""

import base64
import os
import re
from pathlib import Path

from stepbench.analysis.machines import machines
from stepbench.analysis.progress import Progress
from stepbench.analysis.summary import Comparison, summarise
from stepbench.data.parallel import ordered_map
from stepbench.data.shards import part_folder, whole_shard
from stepbench.records import FeatureSet, Plan, Shard, write_whole
from stepbench.report import figure, terminal
from stepbench.report.page import write_page
from stepbench.report.plots import plots
from stepbench.report.tables import write_tables
from stepbench.store import Store

_EXPERIMENTS_PER_WORKER = 6
"""Fewer are drawn sooner than a process starts."""


def write_report(plan: Plan, store: Store) -> None:
    progress = Progress.read(plan, store)
    comparisons = summarise(progress)
    store.manifest.unlink(missing_ok=True)
    write_tables(comparisons, store.root / "tables")
    write_page(
        store.report,
        "report.html",
        plan=plan,
        comparisons=comparisons,
        images=_write_plots(comparisons, store.root / "plots"),
        datasets=_datasets(plan, store),
        results=[attempt.result for attempt in progress.attempts.values()],
        machines=machines(progress),
        cards=[
            (job, last)
            for job in plan.jobs.values()
            if job.kind == "card" and (last := progress.attempts.get(job.id))
        ],
        pending=len(plan.jobs) - len(progress.attempts),
    )
    write_whole(store.manifest, progress.manifest().encode())
    terminal.print_summary(comparisons, store.report)


def _datasets(plan: Plan, store: Store) -> list[tuple[FeatureSet, list[Shard]]]:
    """Those whose features are here, whole."""
    found = []
    for features in plan.features.values():
        parts = (whole_shard(part_folder(store.features(features.name), n)) for n in range(features.parts))
        if len(shards := [shard for shard in parts if shard]) == features.parts:
            found.append((features, shards))
    return found


def _write_plots(comparisons: list[Comparison], folder: Path) -> list[list[tuple[str, str]]]:
    """Gives each experiment's plots as (caption, data address)."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob("[0-9][0-9]*-*.[sp][vn]g"):
        old.unlink()
    jobs = [
        (each, folder, f"{number:02}-{re.sub(r'[^A-Za-z0-9_-]+', '_', each.experiment.name)[:60]}")
        for number, each in enumerate(comparisons, 1)
    ]
    workers = min(len(jobs) // _EXPERIMENTS_PER_WORKER, len(os.sched_getaffinity(0)))
    return list(ordered_map(_draw, jobs, workers) if workers > 1 else map(_draw, jobs))


def _draw(job: tuple[Comparison, Path, str]) -> list[tuple[str, str]]:
    comparison, folder, prefix = job
    with figure.style():
        saved = [(plot.caption, base64.b64encode(plot.save(folder, prefix))) for plot in plots(comparison)]
    return [(caption, f"data:image/svg+xml;base64,{svg.decode()}") for caption, svg in saved]
