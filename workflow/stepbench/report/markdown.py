"""Writes the conclusions as Markdown: in full for a job's summary, and briefly for a comment."""

import re
from collections.abc import Iterable, Iterator

from stepbench.analysis.decisions import decisions_of
from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row
from stepbench.analysis.statuses import what_happened
from stepbench.readers.kernel_names import shortened
from stepbench.records.answer import Answer, ExitStatus
from stepbench.report import reasons
from stepbench.report.keeping import lines_to_keep
from stepbench.report.numbers import number, signed
from stepbench.report.phrases import interval, speedup_cell
from stepbench.report.summary import importance
from stepbench.report.wording import commits, conclusions, kernels_moved, remarks

_ROWS, _DIFFS = 30, 4
_COMMENT_LINES, _COMMENT_DOUBTS = 4, 2
_GATE = {ExitStatus.OK: "passes", ExitStatus.FAILED: "fails", ExitStatus.UNDECIDED: "is undecided"}
_STARTS_MARKUP = r"@|(#|GH-)(?=\d)|:(?=//|[a-z0-9_+-]+:)|www(?=\.)|^\d+(?=[.)] )"
"""Finds the start of a mention, an issue's number, a link, an emoji or a numbered list."""
_MOST_CHARACTERS = 60_000
"""GitHub takes 65,536 characters in a comment."""


def summary(title: str, findings: list[Findings], pending: int, answer: Answer) -> str:
    """Gives the conclusions and the tables of all experiments."""
    blocks = [f"## {text(title)}"]
    if pending:
        blocks.append(f"This sweep is unfinished: {pending} or more runs and passes are missing.")
    for each in findings:
        if len("\n\n".join([*blocks, *(further := list(_experiment(each, answer)))])) > _MOST_CHARACTERS:
            blocks.append("The report has the other experiments.")
            break
        blocks += further
    return "\n\n".join(blocks) + "\n"


def comment(findings: list[Findings], answer: Answer) -> str:
    """Gives a few lines for a pull request: the gate's result, the reasons, the doubts and one next step."""
    decisions = [(decision, each) for each in findings for decision in decisions_of(each)]
    decisions.sort(key=lambda pair: importance(pair[0]), reverse=True)
    lines = []
    for decision, each in decisions[:_COMMENT_LINES]:
        where = f"{each.experiment.name}: " if len(findings) > 1 else ""
        reason = reasons.reason(decision, each)
        doubts = [doubt for doubt in reasons.doubts(decision.row) if doubt.lower() not in reason.lower()]
        lines.append(f"- {text(where + reason + _step_times(decision.row))}")
        lines += [f"  - {text(doubt)}" for doubt in doubts[:_COMMENT_DOUBTS]]
    if len(decisions) > _COMMENT_LINES:
        lines.append(f"- The report has {len(decisions) - _COMMENT_LINES} more.")
    is_a_gate = any(each.experiment.fails_on_slower for each in findings)
    heading = f"**stepbench: the gate {_GATE[answer.exit_status]}.**" if is_a_gate else "**stepbench**"
    next_steps = [f"Next: {text(reasons.next_step(*first))}" for first in decisions[:1]]
    if answer.exit_status and all(decision.choice == "keep" for decision, _ in decisions):
        next_steps = [f"But: {text(answer.problems[0])}."]
    which = map(text, commits([row for each in findings for row in each.rows]))
    return "\n\n".join([heading, "\n".join(lines), *next_steps, *which]) + "\n"


def _step_times(row: Row) -> str:
    baseline = row.baseline
    if row.objection or not (row.speedup and baseline and row.whole_step_ms and baseline.whole_step_ms):
        return ""
    return f" A step takes {number(row.whole_step_ms)} ms, against {number(baseline.whole_step_ms)} ms."


def text(words: object) -> str:
    """Escapes text, so that nothing in it becomes markup, a link, a mention or a formula."""
    plain = " ".join(str(words).split())
    escaped = re.sub(
        r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]", r"\\\g<0>", plain.replace("&", "&amp;")
    )
    escaped = escaped.replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(_STARTS_MARKUP, r"\g<0>&#8203;", escaped)


def _experiment(findings: Findings, answer: Answer) -> Iterator[str]:
    rows = findings.main_rows[:_ROWS]
    yield f"### {text(findings.experiment.name)}"
    if findings.experiment.fails_on_slower:
        yield _gate(answer)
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


def _gate(answer: Answer) -> str:
    """Words the gate's result. It passes only if the sweep exits with 0, since that gates a pull request."""
    why = "; ".join(each.rstrip(".") for each in answer.problems[:_ROWS])
    return f"**The gate {_GATE[answer.exit_status]}**: {text(why or 'the runs rule out a slow-down')}."


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(map(_cell, cells))} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cell(words: str) -> str:
    return words if re.fullmatch(r"[-+][\d.,e-]+", words) else text(words)
