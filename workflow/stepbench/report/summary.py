"""Prints what a sweep found: the answer, what makes it doubtful, one next step, and then the details."""

from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from stepbench.analysis import units
from stepbench.analysis.decisions import Decision, decisions_of
from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row
from stepbench.analysis.search.state import gain
from stepbench.readers.kernel_names import shortened
from stepbench.report import advising, racing, reasons, searching, unsettled, wording
from stepbench.report.console import console, table
from stepbench.report.devices import idle_gpus
from stepbench.report.keeping import lines_to_keep
from stepbench.report.numbers import number, signed
from stepbench.report.phrases import first_few, interval, labels_by_text, speedup_cell

_ROWS, _DIFFS, _ANSWERS = 30, 4, 6


def summary(findings: list[Findings], report: Path) -> str:
    """Gives the summary of a sweep, laid out for this terminal."""
    out = console()
    with out.capture() as text:
        for each in findings:
            out.print()
            if len(findings) > 1:
                out.print(f"== {each.experiment.name} ==", soft_wrap=True)
            _print_experiment(out, each, with_kernels=len(findings) == 1)
        out.print(f"\nReport: {report.absolute()}", soft_wrap=True)
    return "\n".join(line.rstrip() for line in text.get().splitlines())


def importance(decision: Decision) -> tuple[float, ...]:
    """Ranks highest what a reader needs first: what stops a gate, then the best point, then failures."""
    is_gated = decision.goal == "not_slower"
    return (
        is_gated and decision.choice == "reject",
        is_gated and decision.choice == "undecided",
        is_gated,
        decision.row.recommended,
        decision.ground in ("failed", "changes_the_maths"),
        gain(decision.row),
    )


def _print_experiment(out: Console, findings: Findings, with_kernels: bool) -> None:
    shown = findings.main_rows[:_ROWS]
    decisions = sorted(decisions_of(findings), key=importance, reverse=True)
    if findings.searches:
        answers = [searching.outcome(state, findings)[0] for state in findings.searches]
        next_step = searching.next_step(findings)
    else:
        answers = first_few(decisions, lambda each: reasons.reason(each, findings), _ANSWERS)
        next_step = reasons.next_step(decisions[0], findings)
    for sentence in (*idle_gpus(findings.rows), *answers):
        out.print(sentence, style="bold", soft_wrap=not out.is_terminal)
    if doubts := _doubts(shown, decisions, answers):
        out.print("Bear in mind:")
        _print_sentences(out, doubts)
    out.print(f"Next: {next_step}", soft_wrap=True)
    for lines in filter(None, map(lines_to_keep, findings.searches)):
        out.print("\n    ".join(["\n  To keep it:", *lines]), soft_wrap=True)

    out.print()
    out.print(_figures(findings, shown))
    out.print()
    _print_sentences(
        out, [each for each in _details(findings, decisions) if each not in (*answers, next_step)], "dim"
    )
    for row in shown[: 2 if findings.searches else _DIFFS + 1] if with_kernels else ():
        print_kernels(out, row)


def _doubts(rows: list[Row], decisions: list[Decision], answers: list[str]) -> list[str]:
    """Gives each note that the answers lack once, with the points that it is about."""
    by_text: dict[str, list[Row]] = {}
    for row in rows:
        for text in reasons.notes(row):
            by_text.setdefault(text, []).append(row)
    said = [
        f"{labels}: {text}."
        for text, about in by_text.items()
        for labels in labels_by_text(dict.fromkeys(about, text)).values()
        if not any(text.removeprefix("no verdict: ") in answer for answer in answers)
    ]
    open_rows = [each.row for each in decisions if each.ground == "unsettled" and not each.row.race]
    for row in open_rows[:1]:
        assert row.speedup and row.baseline
        said.append(f"{unsettled.cause(row.speedup, row, row.baseline)}.")
    return said


def _details(findings: Findings, decisions: list[Decision]) -> list[str]:
    if findings.experiment.target:
        return [*racing.ways_there(findings), *wording.remarks(findings)]
    if findings.searches:
        said = searching.conclusions(findings)
    else:
        compared = [each.row for each in decisions[:_ANSWERS] if each.row.speedup]
        said = [f"'{row.label}':{text}" for row in compared if (text := wording.explanation(row))]
        said += wording.across_points(findings)
    return [*said, *advising.next_steps(findings), *wording.remarks(findings)]


def _figures(findings: Findings, rows: list[Row]) -> Table:
    unit = units.of_all(findings.rows)
    memory = "tensors, MiB" if all(row.tensor_memory_mb for row in rows if row.figures) else "memory, MiB"
    numeric = ("step, ms", f"{unit}/s", memory, "speed-up")
    figures = table("", "point", *numeric, "95% interval", "verdict", "parity", numeric=numeric)
    figures.show_edge = False
    for row in rows:
        memory_mb = row.tensor_memory_mb if memory.startswith("tensors") else row.peak_memory_mb
        figures.add_row(
            row.label,
            "" if row.objection and row.objection.voids_figure else number(row.whole_step_ms),
            number(row.samples_per_s and row.rate(unit)),
            number(memory_mb),
            speedup_cell(row.speedup),
            interval(row.speedup),
            row.verdict if row.status == "ok" else row.status,
            row.parity.state if row.parity else "",
        )
    if len(findings.rows) > len(rows):
        figures.caption = f"and {len(findings.rows) - len(rows)} more"
    return figures


def _print_sentences(out: Console, sentences: list[str], style: str | None = None) -> None:
    for line in sentences:
        if out.is_terminal:
            out.print(Padding(line, (0, 0, 0, 2), expand=False), style=style)
        else:
            out.print(f"  {line}", soft_wrap=True)


def print_kernels(out: Console, row: Row) -> None:
    moved, caveat = wording.kernels_moved(row)
    if not (moved and row.baseline):
        return
    columns = ("before, ms", "after, ms", "change, ms")
    title = f"Kernels per step, from '{row.baseline.label}' to '{row.label}'"
    kernels = table(title, "kernel", "category", *columns, numeric=columns)
    kernels.show_edge, kernels.min_width = False, len(title)
    for term in moved:
        kernels.add_row(
            shortened(term.name),
            term.category,
            number(term.before_ms),
            number(term.after_ms),
            signed(term.change_ms),
        )
    out.print()
    out.print(kernels)
    if caveat:
        out.print(f"  {caveat}", soft_wrap=True)
