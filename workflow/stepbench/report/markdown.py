"""Writes the conclusions as Markdown, for a pull request's comment."""

import re
from collections.abc import Iterable, Iterator

from stepbench.analysis.findings import Findings
from stepbench.analysis.statuses import what_happened
from stepbench.report.keeping import lines_to_keep
from stepbench.report.numbers import number, signed
from stepbench.report.phrases import interval, speedup_cell
from stepbench.report.wording import conclusions, kernels_moved, remarks, shortened

_ROWS, _DIFFS = 30, 4
_MOST_CHARACTERS = 60_000
"""GitHub takes 65,536 characters in a comment."""


def summary(title: str, findings: list[Findings], pending: int, problems: list[str]) -> str:
    """Gives the whole comment. `problems` are all that makes the sweep exit non-zero."""
    blocks = [f"## {text(title)}"]
    if pending:
        problems = [*problems, "the sweep is unfinished"]
        blocks.append(f"This sweep is unfinished: {pending} or more runs and passes are missing.")
    for each in findings:
        if len("\n\n".join([*blocks, *(further := list(_experiment(each, problems)))])) > _MOST_CHARACTERS:
            blocks.append("The report has the other experiments.")
            break
        blocks += further
    return "\n\n".join(blocks) + "\n"


def text(words: object) -> str:
    """Escapes text, so that nothing in it becomes markup, a link, a mention or a formula."""
    plain = " ".join(str(words).split())
    escaped = re.sub(
        r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]", r"\\\g<0>", plain.replace("&", "&amp;")
    )
    escaped = escaped.replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(@|#(?=\d)|:(?=//)|www(?=\.))", r"\1&#8203;", escaped)


def _experiment(findings: Findings, problems: list[str]) -> Iterator[str]:
    rows = findings.main_rows[:_ROWS]
    yield f"### {text(findings.experiment.name)}"
    if findings.experiment.fails_on_slower:
        yield _gate(findings, problems)
    failures = [f"'{row.label}' {what_happened(row.status)}: {row.reason}" for row in rows if row.reason]
    yield "\n".join(f"- {text(sentence)}" for sentence in (*conclusions(findings), *failures))
    for lines in filter(None, map(lines_to_keep, findings.searches)):
        yield "To keep it:"
        yield "\n".join(f"    {line}" for line in lines)
    yield _table(
        ("Point", "Status", "Samples/s", "Speed-up", "95% interval", "Verdict", "Parity"),
        (
            (
                row.label,
                row.status,
                number(row.samples_per_s),
                speedup_cell(row.speedup),
                interval(row.speedup),
                row.verdict or "",
                row.parity.state if row.parity else "",
            )
            for row in rows
        ),
    )
    for row in [row for row in rows if row.verdict in ("faster", "slower") and kernels_moved(row)[0]][
        :_DIFFS
    ]:
        moved, caveat = kernels_moved(row)
        yield _table(
            (f"Kernel of '{row.label}'", "Before, ms", "After, ms", "Change, ms"),
            (
                (shortened(term.name), number(term.before_ms), number(term.after_ms), signed(term.change_ms))
                for term in moved
            ),
        )
        yield from filter(None, [caveat])
    yield from map(text, remarks(findings))
    yield from (text(f"{row.label}: {'; '.join(row.notes)}.") for row in rows if row.notes)


def _gate(findings: Findings, problems: list[str]) -> str:
    """Words the gate's result. It passes only if the sweep exits with 0, since that gates a pull request."""
    if problems:
        own = [each.removeprefix(f"{findings.experiment.name} / ") for each in problems]
        return f"**The gate fails**: {text('; '.join(own[:_ROWS]))}."
    if any(row.verdict == "inconclusive" for row in findings.rows):
        return "**The gate passes**: no point is confirmed as slower, but not all are settled."
    return "**The gate passes**: no point is confirmed as slower."


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(map(_cell, cells))} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cell(words: str) -> str:
    return words if re.fullmatch(r"[-+][\d.,e-]+", words) else text(words)
