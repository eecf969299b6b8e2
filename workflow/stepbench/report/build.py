"""Runs the three stages that write for people: tables, plots and the page."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from stepbench.analysis.findings import Findings
from stepbench.analysis.judgement import judge, storage
from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.tables.build import tables
from stepbench.backends import host
from stepbench.measure.work import all_left
from stepbench.records import Plan, write_whole
from stepbench.report import answers, keeping, markdown
from stepbench.report.spreadsheet import as_csv
from stepbench.store import Store, results_folder
from stepbench.store.masking import masked

CAPTIONS = "captions.json"
_MOST_PLOTS, _FURTHER_PLOTS = 30, 5
"""A plot takes a fifth of a second. All experiments get their main plots, and the first few the rest."""
_POINTS_PER_WORKER = 18
"""Fewer points than this are drawn sooner than a process starts. An experiment itself counts as two."""


class Writer:
    """Writes the tables, plots and page. Each stage imports only its own library, which takes about 1 s."""

    def __init__(self, stored: StoredResults, judges: bool = False) -> None:
        """With `judges` it makes the findings, and otherwise it reads those that `tables` has stored."""
        results_folder.claim(stored.store.root)
        self.stored = stored.for_people()
        self.findings = judge(self.stored) if judges else storage.load(self.stored)
        self._unmasked = stored
        self._plots = stored.store.root / "plots"

    @property
    def _detailed(self) -> int:
        """Counts the experiments that get all their plots."""
        return (_MOST_PLOTS - len(self.findings)) // _FURTHER_PLOTS

    def tables(self) -> None:
        storage.save(self.findings, self.stored)
        for name, table in tables(self.findings).items():
            write_whole(self.stored.store.root / "tables" / f"{name}.csv", as_csv(table))

    def plots(self) -> None:
        from stepbench.data.parallel import ordered_map

        self._plots.mkdir(parents=True, exist_ok=True)
        self._remove_old_plots()
        # Plots have no use for the whole plan, which would be sent to a worker with each experiment.
        bare = msgspec.structs.replace(self.stored.plan, experiments=[], points={}, jobs={}, comparisons=[])
        jobs = [
            (
                replace(each, plan=bare),
                self._plots,
                f"{number:02}-{re.sub(r'[^A-Za-z0-9_-]+', '_', each.experiment.name)[:60]}",
                number <= self._detailed,
            )
            for number, each in enumerate(self.findings, 1)
        ]
        workers = min(
            sum(len(each.rows) + 2 for each in self.findings) // _POINTS_PER_WORKER,
            len(jobs),
            host.cores(),
        )
        drawn = list(ordered_map(_draw, jobs, workers) if workers > 1 else map(_draw, jobs))
        write_whole(self._plots / CAPTIONS, msgspec.json.encode(drawn))

    def _remove_old_plots(self) -> None:
        """Removes the plots that the captions list, since only those are ours."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            for name in (name for each in self._captions() for name in each):
                for suffix in (".svg", ".png"):
                    (self._plots / Path(name).name).with_suffix(suffix).unlink(missing_ok=True)

    def _captions(self) -> list[dict[str, str]]:
        """Reads, for each experiment, the caption of each SVG file."""
        return msgspec.json.decode((self._plots / CAPTIONS).read_bytes(), type=list[dict[str, str]])

    def page(self) -> None:
        from stepbench.report.pages import report

        stored, pending = self.stored, len(all_left(self._unmasked))
        keeping.write_configs(self.findings, masked(self._unmasked.plan), stored.store)
        answer = answers.of_a_sweep(stored, self.findings, pending)
        whole = markdown.summary(stored.plan.title, self.findings, pending, answer)
        write_whole(stored.store.summary, whole.encode(errors="replace"))
        write_whole(stored.store.comment, markdown.comment(self.findings, answer).encode(errors="replace"))
        write_whole(stored.store.answer, msgspec.json.encode(answer))
        write_whole(stored.store.benchmark, msgspec.json.encode(answers.benchmark_entries(self.findings)))
        plots = [{self._plots / name: caption for name, caption in each.items()} for each in self._captions()]
        report.write(stored, self.findings, plots, self._detailed, pending)


def write_report(plan: Plan, store: Store) -> Writer:
    """Runs all three stages, outside Snakemake."""
    writer = Writer(StoredResults.read(plan, store), judges=True)
    writer.tables()
    writer.plots()
    writer.page()
    return writer


def _draw(job: tuple[Findings, Path, str, bool]) -> dict[str, str]:
    """Draws one experiment's plots, and gives each SVG file's caption."""
    from stepbench.report.plots import figure, runs

    findings, folder, prefix, in_detail = job
    with figure.style():
        return {plot.save(folder, prefix): plot.caption for plot in runs.plots(findings, in_detail)}
