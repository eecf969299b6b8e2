"""The rules' outputs: small files that stand for stored results, and whether each still does."""

import time
from contextlib import suppress
from pathlib import Path

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.measure import work
from stepbench.passes.base import Rule
from stepbench.records import Comparison, Plan, Stored, digest
from stepbench.store import Store

TABLES = ("summary", "runs", "steps", "kernels", "timelines", "gemms", "why", "ladder")
PRODUCTS = ("tables", "plots", "report", "check")


class Index(Stored):
    made_for: str
    """A digest of what was asked of the job."""
    results: list[str] = []
    files: list[str] = []
    """Those that it wrote for people."""


def asked(plan: Plan, comparison: Comparison, rule: Rule) -> str:
    return digest([job.id for job in work.planned(plan, comparison, rule)])


def stands(path: Path, made_for: str) -> bool:
    """One that is dated in the future would trip Snakemake's check for skewed clocks."""
    with suppress(OSError, records.Damaged):
        index = records.load(path, Index)
        is_whole = all(Path(file).exists() for file in index.files)
        return index.made_for == made_for and is_whole and path.stat().st_mtime <= time.time()
    return False


def outdate_products(store: Store) -> None:
    """For one who writes them outside a sweep. The indexes stay, since a running sweep may need them."""
    for path in (store.index(rule) for rule in PRODUCTS):
        if path.exists():
            records.save(path, Index(made_for="nothing"))


def due(progress: StoredResults, parts: dict[str, list[int]], manifest: str) -> list[Path]:
    """Snakemake alone would leave a missing index unmade while the report exists."""
    store, plan = progress.store, progress.plan
    found = [
        path
        for name in plan.features
        if not stands(path := store.index("extract", name), name) or name in parts
    ]
    for comparison in plan.comparisons:
        for rule in (rule for rule in work.RULES if has_job(progress.plan, comparison, rule)):
            path = store.index(rule, comparison.name)
            if not stands(path, asked(progress.plan, comparison, rule)) or work.left(
                progress, comparison, rule
            ):
                found.append(path)
    return found + [path for rule in PRODUCTS if not stands(path := store.index(rule), manifest)]


def has_job(plan: Plan, comparison: Comparison, rule: Rule) -> bool:
    return bool(
        work.planned(plan, comparison, rule) or (rule == "parse" and has_job(plan, comparison, "profile"))
    )
