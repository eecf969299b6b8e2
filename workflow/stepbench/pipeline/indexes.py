"""Handles the rules' outputs: small index files that stand for stored results, and may go out of date."""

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
    """Holds a digest of what was asked of the job."""
    results: list[str] = []
    files: list[str] = []
    """Lists the files that the job wrote for people."""


def asked(plan: Plan, comparison: Comparison, rule: Rule) -> str:
    return digest([job.id for job in work.planned(plan, comparison, rule)])


def stands(path: Path, made_for: str) -> bool:
    """Says whether an index is current. One dated in the future is not: Snakemake would see clock skew."""
    with suppress(OSError, records.Damaged):
        index = records.load(path, Index)
        is_whole = all(Path(file).exists() for file in index.files)
        return index.made_for == made_for and is_whole and path.stat().st_mtime <= time.time()
    return False


def outdate_products(store: Store) -> None:
    """Marks the tables and report as outdated. Their indexes stay, since a running sweep may need them."""
    for path in (store.index(rule) for rule in PRODUCTS):
        if path.exists():
            records.save(path, Index(made_for="nothing"))


def due(stored: StoredResults, parts: dict[str, list[int]], manifest: str) -> list[Path]:
    """Lists the indexes to make again. Snakemake alone would skip a missing one while the report exists."""
    store, plan = stored.store, stored.plan
    found = [
        path
        for name in plan.features
        if not stands(path := store.index("extract", name), name) or name in parts
    ]
    for comparison in plan.comparisons:
        for rule in (rule for rule in work.RULES if has_job(stored.plan, comparison, rule)):
            path = store.index(rule, comparison.name)
            if not stands(path, asked(stored.plan, comparison, rule)) or work.left(stored, comparison, rule):
                found.append(path)
    return found + [path for rule in PRODUCTS if not stands(path := store.index(rule), manifest)]


def has_job(plan: Plan, comparison: Comparison, rule: Rule) -> bool:
    return bool(
        work.planned(plan, comparison, rule) or (rule == "parse" and has_job(plan, comparison, "profile"))
    )
