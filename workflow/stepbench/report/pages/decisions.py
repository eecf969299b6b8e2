"""Fills the first screen: what to switch on, its gain and cost, how sure that is, and what is unchecked."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stepbench.analysis import costs
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.findings import Conclusion, Findings
from stepbench.analysis.row import Row, groups
from stepbench.analysis.search.state import SearchState, gain
from stepbench.plan.expansion import describe
from stepbench.report import advising, phrases, racing, reasons, searching, unsettled, wording
from stepbench.report.numbers import number, ratio
from stepbench.worker.protocol import SAYS_NOTHING

_MOST_NOTES = 3


@dataclass
class Decision:
    advice: str
    changes: list[str] = field(default_factory=list)
    """The settings to change. It is empty unless something is recommended."""
    figure: str = ""
    gains: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)
    sure: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    avoid: str = ""
    reason: str = ""
    """Says why a point that is faster is not recommended."""


def decisions(findings: Findings) -> list[Decision]:
    if findings.experiment.layout == "imports":
        return [_of_imports(findings)]
    return [_decision(each, findings) for each in findings.conclusions]


def _decision(conclusion: Conclusion, findings: Findings) -> Decision:
    if conclusion.search:
        return _of_a_search(conclusion.search, findings)
    if not conclusion.row:
        return _without_a_verdict(findings)
    if conclusion.row.race:
        return _of_a_race(conclusion.row, findings)
    return (_for if conclusion.kind == "recommended" else _against)(conclusion.row, findings)


def _of_a_search(state: SearchState, findings: Findings) -> Decision:
    doubts = list(searching.cut_short(state, findings))
    is_open = state.decision.step or doubts or (state.finalist and state.finalist.verdict == "inconclusive")
    advice = "No answer" if state.obstacle else "Not settled" if is_open else "Change nothing"
    return Decision(advice, sure=searching.outcome(state, findings)[:1], doubts=doubts)


def _of_a_race(row: Row, findings: Findings) -> Decision:
    assert row.speedup and row.baseline
    found = Decision(
        _advice_against(row),
        gains=[racing.with_its_cure(row, findings)],
        costs=[*map(racing.way_there, (row, row.baseline))],
        sure=[racing.how_far(row)],
        doubts=["Nothing beyond the target is judged.", *map(_sentence, row.notes[:_MOST_NOTES])],
        avoid=_slower(row, findings),
        reason=_why_not_recommended(row),
    )
    if row.recommended:
        found.advice, found.changes = "", _changes(row, row.baseline)
    if row.recommended and row.speedup.figure:
        found.figure, found.sure = f"{ratio(row.speedup.figure)}x", found.gains + found.sure
        found.gains = [f"as fast to the target as {_called(row.baseline, row)}."]
    return found


def _without_a_verdict(findings: Findings) -> Decision:
    rows = findings.rows
    usable = [row for row in rows if row.status == "ok" and not row.is_wrong]
    failed = [row for row in rows if row not in usable and row.status != "pending"]
    if any(row.status == "pending" for row in rows):
        advice = "Not measured yet"
    elif not usable:
        advice = "No answer"
    elif len(usable) == 1 and failed:
        advice = f"Only '{usable[0].label}' works"
    elif len(usable) > 1:
        advice = "No verdict"
    else:
        advice = "Nothing to compare"
    doubts = _doubts(usable[0], findings) if usable else []
    return Decision(advice, gains=_figures(usable), doubts=doubts)


def _of_imports(findings: Findings) -> Decision:
    usable = [row for row in findings.rows if row.status == "ok"]
    if not usable:
        return _without_a_verdict(findings)
    ratios = [
        f"'{row.label}' ran at {ratio(row.speedup.ratio)}x the speed of '{row.baseline.label}'."
        for row in usable
        if row.speedup and row.baseline
    ]
    notes = phrases.labels_by_text({row: "; ".join(row.notes) for row in usable if row.notes})
    return Decision(
        "Imported runs get no recommendation",
        gains=phrases.first_few(ratios, str) + _figures(usable),
        doubts=phrases.first_few([f"{labels}: {text}." for text, labels in notes.items()], str, _MOST_NOTES),
    )


def _figures(rows: list[Row]) -> list[str]:
    """Says what was measured of points that get no verdict. Those with a throughput come first."""
    return phrases.first_few(sorted(rows, key=lambda row: (not row.samples_per_s, not row.step_ms)), _figure)


def _figure(row: Row) -> str:
    said, found = wording.figure(row), breakdown(row)
    if found and row.point.source:
        device = found.profiles[0].device or ("a CPU" if found.on_cpu else "a GPU")
        steps = f", with steps of {number(found.step_ms)} ms" if found.step_ms else ""
        if row.samples_per_s or row.step_ms or row.objection:
            said += f" Its profile is from {device}."
        else:
            said = f"'{row.label}' is a profile from {device}{steps}."
    return " ".join([said, *advising.waiting(found)])


def _for(row: Row, findings: Findings) -> Decision:
    assert row.speedup and row.baseline
    changes = _changes(row, row.baseline)
    is_named = set(row.label.split()) <= set(" ".join(changes).split())
    return Decision(
        "" if is_named else f"That is '{row.label}'.",
        changes,
        f"{ratio(row.speedup.ratio)}x",
        [f"the speed of {_called(row.baseline, row)}, in {_share(1 - 1 / row.speedup.ratio)} less time."],
        list(_costs(row, row.baseline)),
        list(_sureness(row, findings)),
        _doubts(row, findings),
        _slower(row, findings),
    )


def _against(row: Row, findings: Findings) -> Decision:
    """Describes the most promising point, where none is recommended."""
    assert row.speedup and row.baseline
    this, other = _called(row, row.baseline), _called(row.baseline, row)
    said = f"{this} ran at {ratio(row.speedup.ratio)}x the speed of {other}."
    reason = _why_not_recommended(row)
    return Decision(
        _advice_against(row),
        gains=[said],
        costs=[cost for cost in _costs(row, row.baseline) if cost != reason],
        sure=list(_sureness(row, findings)),
        doubts=[doubt for doubt in _doubts(row, findings) if doubt != reason],
        avoid=_slower(row, findings),
        reason=reason,
    )


def _advice_against(row: Row) -> str:
    assert row.speedup and row.baseline
    advice = {"faster": "Faster, but not recommended", "inconclusive": "Not settled"}
    return advice.get(row.speedup.verdict, f"Keep '{row.baseline.label}'")


def _why_not_recommended(row: Row) -> str:
    if row.verdict != "faster" or row.recommended:
        return ""
    assert row.baseline
    if notes := row.notes_of("learning", "doubted_switch"):
        return _sentence(notes[-1])
    if row.awaits_parity or (row.parity and row.parity.is_unverified):
        return phrases.held(row).strip()
    if row.adds_a_leak:
        return _sentence(str(row.leak))
    if row.emulates_fp8:
        return "A CPU only emulates fp8, so this says nothing of its gain on a GPU."
    if row.is_only_a_proof:
        return _sentence(next(note for note in row.notes if SAYS_NOTHING in note))
    if row.member.work != row.baseline.member.work:
        return "Its model, data, shape or rank count differs from the baseline's."
    return ""


def _called(row: Row, other: Row) -> str:
    """Names a point by its command where that alone tells the two apart, and else by its label."""
    mine, theirs = row.point.settings, other.point.settings
    differing = {name for name in mine | theirs if mine.get(name) != theirs.get(name)}
    if differing == {"command"} and (command := row.program.command_line()):
        return f"`{command}`"
    return f"'{row.label}'"


def _slower(row: Row, findings: Findings) -> str:
    """Names the slowest `slower` point, under any baseline, since the same switch may hurt there."""
    if not (
        slower := sorted(
            (each for each in findings.main_rows if each is not row and each.verdict == "slower"), key=gain
        )
    ):
        return ""
    more = f", and {len(slower) - 1} more" if len(slower) > 1 else ""
    speed = f", at {figure}x" if (figure := phrases.speedup_cell(slower[0].speedup)) else ""
    return f"Slower: '{slower[0].label}'{speed}{more}.{phrases.emulated(slower[0])}"


def _changes(row: Row, baseline: Row) -> list[str]:
    """Lists its changes as the config has them, without those that had nothing to act on."""
    mine, theirs = row.point.settings, baseline.point.settings
    idle = {name for name, seen in row.changes_seen.items() if seen.state == "nothing_to_act_on"}
    names = [name for name in row.point.asked | baseline.point.asked if mine.get(name) != theirs.get(name)]
    return [
        row.program.command_line()
        if name == "command" and row.program.command_line()
        else describe(name, row.point.asked.get(name, mine.get(name)))
        for name in names
        if name not in idle
    ] or [row.label]


def _costs(row: Row, baseline: Row) -> Iterator[str]:
    in_tensors = bool(row.tensor_memory_mb and baseline.tensor_memory_mb)
    ours_mb, theirs_mb = (
        each.tensor_memory_mb if in_tensors else each.peak_memory_mb for each in (row, baseline)
    )
    if ours_mb and theirs_mb:
        change = ours_mb / theirs_mb - 1
        how = "The same" if abs(change) < 0.01 else f"{abs(change):.0%} {'more' if change > 0 else 'less'}"
        yield f"{how} memory: {ours_mb:,.0f} MiB{' of tensors' if in_tensors else ''}."
    else:
        yield "Memory was not measured."
    if compile_s := row.mean("compile_s"):
        payback = f", paid back after {row.payback_steps or 0:,} steps" if row.payback_steps else ""
        yield f"{compile_s:,.0f} s of compiling{payback}."
    if (ours := costs.per_million_samples(row)) and (theirs := costs.per_million_samples(baseline)):
        yield f"A million samples cost {number(ours)} in the price's currency, against {number(theirs)}."
    if row.leak:
        yield _sentence(str(row.leak))


def _sureness(row: Row, findings: Findings) -> Iterator[str]:
    assert row.speedup and row.baseline
    if (speedup := row.speedup).low is None:
        yield "It has too few runs for an interval."
    elif speedup.verdict == "inconclusive":
        yield f"It is {unsettled.known(speedup)}."
        yield unsettled.explained(speedup, row, row.baseline, findings)
    else:
        basis = (
            f"{speedup.rounds}{' fresh' if speedup.is_fresh else ''} rounds"
            if speedup.rounds
            else "runs that are not paired"
        )
        yield f"95% interval {phrases.interval(speedup)}, from {basis}."
    if row.parity and row.parity.state == "pass" and not _does_other_work(row):
        yield _held(row)[0]
    if row.changes_seen and all(seen.state == "acted" for seen in row.changes_seen.values()):
        yield "The runs show that the change acted."


def _held(row: Row) -> tuple[str, str]:
    """Gives the sentence on how far the mathematics held, and then those on what that check left out."""
    held, stop, rest = phrases.held(row).strip().partition(". ")
    return held + stop.strip(), rest


def _does_other_work(row: Row) -> bool:
    """Says whether its work differs from the baseline's, so that parity speaks only of its switches."""
    is_checked = row.parity_against in (None, row.baseline)
    return bool(row.baseline and row.member.maths != row.baseline.member.maths and not is_checked)


def _doubts(row: Row, findings: Findings) -> list[str]:
    said, baseline = [], row.baseline if row.baseline is not row else None
    first = next(group[0] for group in groups(findings.rows) if row in group)
    if baseline and baseline.notes_of("stands_in"):
        speed = (
            f" That ran at {number(first.samples_per_s)} samples/s, and this at {number(row.samples_per_s)}."
        )
        said.append(
            f"It is not set against '{first.label}', which cannot be judged."
            + (speed if first.samples_per_s else "")
        )
    if row.speedup and not (row.parity and row.parity.state == "pass"):
        said.append(phrases.held(row).strip() or "Its mathematics was not checked.")
    elif _does_other_work(row):
        said.append(
            "It changes the work itself, so it computes something else. Only its switches were checked."
        )
    elif row.parity and row.parity.state == "pass" and (unchecked := _held(row)[1]):
        said.append(unchecked)
    said += [
        f"Whether `{name}` acted is unverified."
        if seen.state == "unverified"
        else f"No effect of `{name}` was seen."
        for name, seen in row.changes_seen.items()
        if seen.state not in ("acted", "in_effect")
    ]
    if row.verdict != "inconclusive" and (share := row.others_share or 0) >= unsettled.BUSY:
        said.append(f"Other processes took {share:.0%} of the cores, so a quiet machine may differ.")
    if not findings.searches and (
        count := sum(each.verdict == "inconclusive" for each in findings.rows if each is not row)
    ):
        said.append(f"{count} other point{'s are' if count > 1 else ' is'} inconclusive.")
    for state in (each for each in findings.searches if each.winner is row):
        said += searching.cut_short(state, findings)
    notes = [_sentence(text) for text in reasons.notes(row) if text not in row.notes_of("leak")]
    notes += map(_sentence, phrases.beyond_overlap(row))
    for note in baseline.typed_notes if baseline else ():
        if note not in row.typed_notes and note.kind != "stands_in":
            notes.append(f"Of the baseline: {note.text}.")
    said += notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        said.append(f"And {len(notes) - _MOST_NOTES} more, below its table.")
    return said


def _share(share: float) -> str:
    return f"{share:.{int(not 0.02 < share < 0.98)}%}"


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
