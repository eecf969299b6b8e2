"""Writes report.html."""

import base64
import re
from pathlib import Path
from typing import NamedTuple

from stepbench.analysis.findings import Findings
from stepbench.analysis.machines import machines
from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.tables.columns import layouts
from stepbench.data.shards import part_folder, whole_shard
from stepbench.passes import of
from stepbench.passes.card import Card
from stepbench.records import FeatureSet, Job, Plan, Shard
from stepbench.report import devices
from stepbench.report.pages import failures, profiles, questions
from stepbench.report.pages.decisions import Decision, decisions
from stepbench.report.pages.page import write_page
from stepbench.report.pages.points import Points
from stepbench.report.pages.table import Cell, Download, Table
from stepbench.report.reasons import gate
from stepbench.report.spreadsheet import as_csv
from stepbench.store import Attempt, Store
from stepbench.store.masking import masked

LARGEST_DOWNLOAD_BYTES = 8 * 2**20
"""The limit on a table's packed size. A larger table would keep the page from being mailed."""
_QUESTIONS = {
    r"-(race|scaling|memory-\d+)\.svg$": "decisive",
    r"-overlap\.svg$": "parts",
    r"-ladder\.svg$": "file only",
    "": "further",
}


class Section(NamedTuple):
    anchor: str
    findings: Findings
    decisions: list[Decision]
    points: Points
    pictures: dict[str, list[tuple[str, str]]]
    """Holds each picture's caption and address, by the question that it answers."""


def write(
    stored: StoredResults,
    findings: list[Findings],
    plots: list[dict[Path, str]],
    plotted: int,
    pending: int,
) -> None:
    """Writes the page. `plots` has each experiment's files and captions; the first `plotted` have all."""
    cards = [
        (job, last)
        for job in stored.jobs.values()
        if isinstance(of(job), Card) and (last := stored.attempts.get(job.id))
    ]
    detailed = max(1, profiles.DETAILED_POINTS // len(findings))
    profiled = sum(len(row.profiles) for each in findings for row in each.rows[:detailed])
    runs = {
        job.id: last.result
        for each in findings
        for row in each.rows
        for job, last in row.runs
        if not row.point.source
    }
    used = {row.device for each in findings for row in each.rows if row.device and not row.point.source}
    sections = [
        Section(
            f"experiment-{number}",
            each,
            decisions(each),
            Points(each, f"experiment-{number}"),
            _pictures(drawn),
        )
        for number, (each, drawn) in enumerate(zip(findings, plots, strict=True), 1)
    ]
    write_page(
        stored.store.report,
        "report.html",
        plan=stored.plan,
        sections=sections,
        recommended_first=sorted(sections, key=lambda each: not each.decisions[0].changes),
        questions=questions,
        gate=gate,
        plotted=plotted,
        detailed=detailed,
        most_kernels=max(12, profiles.KERNEL_ROWS // (2 * profiled or 1)),
        run_count=len(runs),
        idle_gpus=devices.idle_gpus,
        used_gpus=sorted(used - {"cpu"}),
        is_on_cpus=bool(runs) and (used == {"cpu"} or not any(each.hardware.gpus for each in runs.values())),
        datasets=[
            (features, shards, _skipped(features, shards))
            for features, shards in masked(_datasets(stored.plan, stored.store))
        ],
        machines=machines(stored),
        cards=_cards(cards),
        failed_cards=failures.among(cards, "machine card", "machine"),
        downloads=_downloads(stored.store),
        pending=pending,
        damaged=[each.why for each in stored.damaged.values()],
    )


def _pictures(drawn: dict[Path, str]) -> dict[str, list[tuple[str, str]]]:
    found: dict[str, list[tuple[str, str]]] = {question: [] for question in _QUESTIONS.values()}
    for path, caption in drawn.items():
        question = next(question for pattern, question in _QUESTIONS.items() if re.search(pattern, path.name))
        found[question].append(
            (caption, f"data:image/svg+xml;base64,{base64.b64encode(path.read_bytes()).decode()}")
        )
    return found


def _downloads(store: Store) -> list[tuple[str, str, Download | None]]:
    """Gives each whole table's name, what a row stands for, and the file unless it is too large."""
    files = layouts().files
    texts = {name: (store.root / "tables" / f"{name}.csv").read_bytes() for name in files}
    texts["columns"] = as_csv(
        [("table", "column", "unit", "meaning")]
        + [
            (table, name, column.unit, column.meaning)
            for table, layout in (files | layouts().pages).items()
            for name, column in (layout.columns | layout.further).items()
        ]
    )
    made = {name: Download.of(name, text) for name, text in texts.items() if text.count(b"\n") > 1}
    return [
        (
            name,
            files[name].row if name in files else "column of any table, with its unit and meaning",
            each if len(each.address) < LARGEST_DOWNLOAD_BYTES else None,
        )
        for name, each in made.items()
    ]


def _cards(cards: list[tuple[Job, Attempt]]) -> Table:
    lines = [
        {"card": Cell(job.note, notes=last.result.warnings)}
        | {f"{kind}_tflops": tflops for kind, tflops in peaks.gemm_tflops.items()}
        | {"memory_gb_per_s": peaks.memory_gb_per_s, "all_reduce_gb_per_s": peaks.all_reduce_gb_per_s}
        for job, last in cards
        if last.result.status == "ok" and (peaks := last.result.ranks[0].peaks)
    ]
    return Table("machine", "machine", lines)


def _datasets(plan: Plan, store: Store) -> list[tuple[FeatureSet, list[Shard]]]:
    """Gives the datasets whose features are all in this store, with their shards."""
    found = []
    for features in plan.features.values():
        parts = (whole_shard(part_folder(store.features(features.name), n)) for n in range(features.parts))
        if len(shards := [shard for shard in parts if shard]) == features.parts:
            found.append((features, shards))
    return found


def _skipped(features: FeatureSet, shards: list[Shard]) -> Table:
    lines = [{"input": name, "reason": why} for shard in shards for name, why in shard.skipped.items()]
    return Table(f"{features.name}-skipped", "skipped", lines, first=12, most=200)
